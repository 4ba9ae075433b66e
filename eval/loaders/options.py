"""The options of a multiple-choice question, and the one that a file's answer names."""

import re
from collections.abc import Collection, Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from backends.errors import UserError
from backends.limits import MAX_QUESTION_CHARACTERS
from eval.loaders.tables.cells import cell_of, listed, shortened, structure, text_of

Options = dict[str, str]

_LABEL = re.compile(r"[(\[（]([A-Za-z])[)\]）][.:]?\s*|([A-Za-z])(?:\.\s+|\.(?=\w\w)|\s*[):：、．]\s*|\s+[-–]\s+)")
"""The letter before an option's text: (A) text, A. text, A) text, A:text."""
_LETTER = re.compile(r"(?:(?:option|choice|answer)[\s_:]*)?[(\[（]?([a-z])[)\]）]?[.:]?", re.IGNORECASE)
_LABEL_KEYS = ("label", "letter", "key", "id")
_TEXT_KEYS = ("text", "value", "option", "content")
_LEAD_IN = re.compile(r"(?:answer\s+)?(?:choices|options)\s*:?\s*$", re.IGNORECASE)


def read_options(given: str | Sequence[Any] | Mapping[Any, Any] | None) -> Options:
    """Texts by capital letter, from a list, a mapping, or a cell that holds either. Empty if there are none."""
    return lettered(labelled(given))


def labelled(given: str | Sequence[Any] | Mapping[Any, Any] | None) -> Options:
    """Texts by the file's own labels, which are letters or numbers."""
    cell = cell_of(dict(given) if isinstance(given, Mapping) else list(given) if isinstance(given, tuple) else given)
    value = structure(cell)
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = _from_objects(value)
    if isinstance(value, dict):
        return _from_mapping(value)
    texts = listed(cell)
    if texts is None:
        texts = _divided(cell) if cell else []
    return _by_letter(texts)


def _by_letter(texts: Collection[str]) -> Options:
    if len(texts) > len(ascii_uppercase):
        raise UserError(f"There are {len(texts)} options, and letters for {len(ascii_uppercase)}.")
    return dict(zip(ascii_uppercase, texts, strict=False))


def lettered(texts: Options) -> Options:
    """The options that have a text. Numbers become letters, and a letter that each text repeats is taken off."""
    if not all(label.isalpha() for label in texts):
        texts = _by_letter(texts.values())
    options = {letter: text for letter, text in texts.items() if text}
    if all(without_label(letter, text) != text for letter, text in options.items()):
        options = {letter: bare for letter, text in options.items() if (bare := without_label(letter, text))}
    if len(options) == 1:
        raise UserError(f"There is only one option, {shortened(min(options.values()))!r}. Divide options by |.")
    if any(len(text) > MAX_QUESTION_CHARACTERS for text in options.values()):
        raise UserError(f"An option is over the limit of {MAX_QUESTION_CHARACTERS:,} characters. Shorten it.")
    return options


def without_label(letter: str, text: str) -> str:
    label = _LABEL.match(text)
    return text[label.end() :] if label and (label[1] or label[2]).upper() == letter else text


def _from_objects(items: list[dict[Any, Any]]) -> dict[Any, Any] | None:
    """[{"label": "A", "text": ...}, ...] or [{"A": ...}, ...]."""
    pairs = []
    for letter, item in zip(ascii_uppercase, items, strict=False):
        fields = {str(key).lower(): value for key, value in item.items()}
        if texts := [fields[key] for key in _TEXT_KEYS if key in fields]:
            pairs.append((next((fields[key] for key in _LABEL_KEYS if key in fields), letter), texts[0]))
        else:
            pairs += item.items()
    if len(dict(pairs := [(text_of(label), text) for label, text in pairs])) != len(items):
        raise UserError("The options are not understood. Give a list of texts, or a mapping from letter to text.")
    return dict(pairs)


def _from_mapping(given: dict[Any, Any]) -> Options:
    if any(isinstance(value, (list, dict)) for value in given.values()):
        raise UserError("The options are not understood. Give a list of texts, or a mapping from letter to text.")
    texts = {text_of(key): text_of(value) for key, value in given.items()}
    if all(key.isdecimal() and len(key) < 4 for key in texts):
        return {key: texts[key] for key in sorted(texts, key=int)}
    options = {match[1].upper(): text for key, text in texts.items() if (match := _LETTER.fullmatch(key))}
    if len(options) != len(given):
        raise UserError(f"The options' keys must be letters, each used once, not {shortened(', '.join(texts))}.")
    return dict(sorted(options.items()))


def _divided(cell: str) -> list[str]:
    """A comma divides nothing here, since options hold commas."""
    if "|" in cell:
        return [text.strip() for text in cell.strip("|").split("|")]
    if len(lines := [line.strip() for line in cell.splitlines() if line.strip()]) > 1:
        return lines
    return _by_labels(cell) or [text.strip() for text in cell.strip(";").split(";")]


def _by_labels(cell: str) -> list[str]:
    """ "A. liver B. spleen", where every label is written as the first is."""
    first = _LABEL.match(cell)
    if not first or (own := first[1] or first[2]).upper() != "A":
        return []
    starts = [0]
    for letter in ascii_uppercase[1:]:
        label = first[0].rstrip().replace(own, letter if own.isupper() else letter.lower())
        places = [match.start() for match in re.compile(rf"(?<=[\s,;]){re.escape(label)}").finditer(cell, starts[-1])]
        if len(places) > 1:
            raise UserError(f"The options have the label {label} twice. Divide them by |.")
        if not places:
            break
        starts += places
    texts = [cell[start:end].rstrip(" ,;") for start, end in zip(starts, [*starts[1:], None], strict=True)]
    return texts if len(texts) > 1 else []


def right_option(answer: str, options: Options, labels: Sequence[str] = ()) -> str:
    """The text of the option that `answer` names, by its letter, its text or both.

    `labels` are the file's own, in order, where it numbers its options.
    """
    by_text = matching(answer, options)
    letter = match[1].upper() if (match := _LETTER.fullmatch(answer)) else None
    if (number := answer.removesuffix(".0")).isdecimal() and number in labels:
        letter = ascii_uppercase[labels.index(number)]
    elif not letter and (label := _LABEL.match(answer)):
        own = (label[1] or label[2]).upper()
        letter = own if own in matching(answer[label.end() :], options) else None
    if letter in options and (not by_text or letter in by_text):
        return options[letter]
    if len(by_text) == 1 and letter not in options:
        return options[by_text[0]]
    if by_text:
        first, second = [*([letter] if letter in options else []), *by_text][:2]
        raise UserError(
            f"The answer {shortened(answer)!r} is ambiguous: it can mean option {first} or option {second}. "
            f"Write the letter in brackets, as in ({first})."
        )
    choices = ", ".join(f"{letter}. {shortened(text, 40)}" for letter, text in options.items())
    hint = " A number is not taken for a position, which may count from 0 or from 1." * answer.isdecimal()
    raise UserError(
        f"The answer {shortened(answer)!r} names none of the options ({choices}).{hint} Give one letter or text."
    )


def matching(answer: str, options: Options) -> list[str]:
    """The letters of the options that have this text. Case counts only where it tells two apart."""
    if exact := [letter for letter, text in options.items() if text == answer]:
        return exact
    return [letter for letter, text in options.items() if _folded(text) == _folded(answer)]


def _folded(text: str) -> str:
    """A spreadsheet or pandas may write 2 as 2.0 in one column and not in the next."""
    text = " ".join(text.casefold().split()).removesuffix(".")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def listed_in(question: str) -> Options:
    """The options with which a question ends, if it lists them by letter."""
    starts = [match.start() for match in re.finditer(r"(?<!\S)(?:\(A\)|A[.):])", question)]
    texts = _by_labels(" ".join(question[starts[-1] :].split())) if starts else []
    options = lettered(_by_letter(texts))
    return options if without_listing(question, options) != question else {}


def without_listing(question: str, options: Options) -> str:
    """The question without the options, where it ends by listing them all. They are sent apart, and may be shuffled."""
    rest = question
    for letter, text in reversed(options.items()):
        rest, text = rest.rstrip(" \t\r\n,;."), text.rstrip(",;.")
        if not rest.endswith(text):
            return question
        rest = rest.removesuffix(text).rstrip()
        labels = [form.format(own) for own in (letter, letter.lower()) for form in ("({})", "{}.", "{})", "{}:")]
        if not (label := next(filter(rest.endswith, labels), None)):
            return question
        rest = rest.removesuffix(label)
    rest = rest.rstrip()
    return (rest[:-30] + _LEAD_IN.sub("", rest[-30:])).strip() or question if options else question
