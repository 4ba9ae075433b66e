"""Reads which option a reply chooses. What is not clear is left unread, and never guessed."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import dropwhile
from typing import NamedTuple

from backends.prompting.answers import find_answer
from backends.prompting.words import LABELLED, words

_ENDS = r"(?=[ \t]*(?:$|[.,;:!)\]。]|[-–—][ ]|\(|(?:is|because|since|as|or|and|with|seems|would)\b))"
_LETTER = re.compile(
    rf"""
      (?<!\w)[(\[]([A-Za-z])[)\]]
    | ^[ \t>#•-]*([A-Za-z])(?:[):]|\.(?![a-z]\.)(?!(?<=[A-Z]\.)[ ]?(?:coli|diff|aureus|pylori|albicans))|[ \t]*$)
    | ^[ \t]*([A-Z]){_ENDS}
    | (?<![\w(])([A-Z])\)
    | (?i:\b(?:option|choice|letter)[ ](?:is[ ])?)([A-Z]\b|[a-z]{_ENDS})
    | (?i:\b(?:answer|is|be|it's|choose|select|pick|go[ ]with|say|think|not|so|thus|hence|therefore|leaves|leaving)
      [:,]?[ ])([A-Z]){_ENDS}
    | (?i:\banswer[ ]is[ ])([a-z])\.?$ | (?<=[.!?][ ])([A-Z])\.?$
    | [选是为][择项]?[ ]?([A-Z])(?![A-Za-z\d])(?=\W|$)
    """,
    re.VERBOSE | re.MULTILINE,
)
_LOOSE_LETTER = re.compile(r"(?:(\w+) )?(?<![\w'-])(?![AI] [a-z])([A-Z])(?![\w'+-]|\. ?[a-z]| cell)")
_MATH = re.compile(r"\\[(\[]\s*|\s*\\[)\]]|\$(?=[A-Z]\$)|(?<=\$[A-Z])\$")
_FONT = re.compile(r"\\(?:text|math)[a-z]*\{([^{}]*)\}")
_BY_LETTER, _BY_TEXT = 0xF0000, 0xF0020
"""While a reply is read, a character for private use stands for each mention of an option."""
_MARK = "[\U000f0000-\U000f003f]"
_FURTHER_LETTER = re.compile(
    rf"({_MARK}\.?[ ]?(?:,|/|&|,? ?or|,? ?and)[ ]?(?:maybe |possibly )?)([A-Za-z]{_ENDS}|[A-Z](?= (?:are|do)))"
)
_SENTENCE_END = re.compile(r"[.!?;]\s|[。\n]")
_CLAUSE_END = re.compile(r"[,:]|\b(?:but|because|since|so)\b", re.IGNORECASE)
_DENIES = set("not no neither nor never without than instead unlike whether exclude eliminate reject rule".split())
_DISMISSES = {"not", "wrong", "incorrect", "unlikely", "excluded", "eliminated", "ruled", "absent", "less"}
_VERBS = {"is", "are", "can", "do", "does", "would", "seem"}
_ALSO_PARTICLES = (["yes"], ["no"], ["none"])


class _Mention(NamedTuple):
    letter: str
    by_letter: bool
    affirmed: bool


def read_choice(text: str, options: Mapping[str, str], plain: bool = False) -> str | None:
    """The letter of the one option that `text` chooses, by letter or by its text. `options` has texts by letter.

    With `plain`, a reply that weighs several options is left unread, since its model can be asked.
    """
    answer = _MATH.sub("", _FONT.sub(r"\1", find_answer(text)))
    if whole := _whole(text, options) or _whole(answer, options):
        return whole
    marked = _marked(unicodedata.normalize("NFKC", answer), options)
    sentences = _SENTENCE_END.split(marked)
    if len(sentences) == 2 and _whole(answer[3:], options):
        sentences = [marked]  # A letter, perhaps with another option's text.
    mentions = [list(_mentions(sentence, options)) for sentence in sentences]
    wavers = re.search(rf"\b(?:or|also|maybe|actually)\b.{{0,20}}{_MARK}", marked, re.IGNORECASE)
    # A reply that opens with its bare choice may go on to discuss the others. One that lists them has not chosen.
    opens = mentions[0] and not re.search(r"\w", sentences[0]) and len(re.findall(rf"(?m)^\W*?{_MARK}", marked)) == 1
    loose = {letter for noun, letter in _LOOSE_LETTER.findall(marked) if noun.lower() not in LABELLED} & set(options)
    if opens and not wavers and not (plain and loose):
        return _only({own.letter for own in mentions[0]}, options)
    chosen = {own.letter for sentence in mentions for own in sentence if own.affirmed}
    if loose - chosen:
        return None
    if plain:
        return _only({own.letter for sentence in mentions for own in sentence}, options) if chosen else None
    # Once a letter is given, another option's text in another sentence is part of the reasons.
    lettered = [sentence for sentence in mentions if any(own.by_letter and own.affirmed for own in sentence)]
    if lettered and not wavers:
        chosen = {own.letter for sentence in lettered for own in sentence if own.affirmed}
    return _only(chosen, options)


def _only(letters: set[str], options: Mapping[str, str]) -> str | None:
    return min(letters) if len({options[letter] for letter in letters}) == 1 else None


def _whole(text: str, options: Mapping[str, str]) -> str | None:
    """The option, if `text` is nothing but its letter, its text, or both."""
    if (bare := text.strip(" \t\n.()[]*\"'").upper()) in options:
        return bare
    stripped, given = text.strip(), words(text)
    both = re.fullmatch(r"\(?([A-Z])[).:] *(.+)", stripped, re.DOTALL)
    if both and both[2].rstrip(".") == options.get(both[1], "").strip().rstrip("."):
        return both[1]
    same = {letter for letter, option in options.items() if stripped == option}
    return _only(same or {letter for letter, option in options.items() if given and words(option) == given}, options)


def _marked(text: str, options: Mapping[str, str]) -> str:
    """`text` with a mark for each letter, and for each option that it quotes: those may hold letters themselves."""
    marks = {letter: chr(_BY_LETTER + at) for at, letter in enumerate(options)}
    text = re.sub(rf"{_MARK}|[*_`\"“”]", "", text)
    for at, option in sorted(enumerate(options.values()), key=lambda own: -len(own[1])):
        option = option.strip().rstrip(".")
        if re.search(r"\w\W+\w", option) and not any(_within(option, other) for other in options.values()):
            text = re.sub(rf"(?<![\w<>.-]){re.escape(option)}(?![\w+-])", chr(_BY_TEXT + at), text, flags=re.IGNORECASE)

    def mark(match: re.Match[str]) -> str:
        own = marks.get(match[match.lastindex or 0].upper(), " ")
        return "not " * match[0].lower().startswith("not") + own + "." * match[0].endswith(".")

    text = _LETTER.sub(mark, text)
    for _ in options:
        text = _FURTHER_LETTER.sub(lambda match: match[1] + marks.get(match[2].upper(), match[2]), text)
    return text


def _within(option: str, other: str) -> bool:
    inner, outer = (f" {' '.join(words(text))} " for text in (option, other))
    return inner != outer and inner in outer


def _mentions(sentence: str, options: Mapping[str, str]) -> Iterator[_Mention]:
    for clause in _CLAUSE_END.split(sentence):
        tokens: list[str] = []
        for piece in re.split(f"({_MARK})", clause):
            tokens += [piece] if re.fullmatch(_MARK, piece) else _with_marks(words(piece), options)
        for at, token in enumerate(tokens):
            if re.fullmatch(_MARK, token):
                after = list(dropwhile(lambda word: re.fullmatch(f"{_MARK}|and|or|both", word), tokens[at:]))[:3]
                dismissed = _DISMISSES & set(after) and after[0] in _VERBS
                denied = any(word in _DENIES or word[0] in "不没无未非" for word in tokens[:at])
                yield _Mention(list(options)[ord(token) % 32], ord(token) < _BY_TEXT, not dismissed and not denied)


def _with_marks(tokens: list[str], options: Mapping[str, str]) -> list[str]:
    """The longest option first, so that "left lung" is not found again in "left lung and heart"."""
    for at, wanted in sorted(enumerate(map(words, options.values())), key=lambda option: -len(option[1])):
        # The "no" of "no idea" is no option, and neither is any "a".
        if not wanted or (tokens != wanted and (wanted in _ALSO_PARTICLES or re.fullmatch("[a-z]", "".join(wanted)))):
            continue
        start = 0
        while start <= len(tokens) - len(wanted):
            if tokens[start : start + len(wanted)] == wanted:
                tokens[start : start + len(wanted)] = [chr(_BY_TEXT + at)]
            start += 1
    return tokens
