"""Changes to the questions that show what a score rests on."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from backends.errors import UserError
from eval.loaders.options import Options
from eval.records import Question, fingerprint

_BY_PLACE = re.compile(
    r"\b(?:the|all|none|both|neither|of|as) (?:above|below|foregoing|preceding|previous|following|former|latter)"
    r"(?: (?:options?|choices?|answers?|statements?|are|is|mentioned)\b|\W*$)"
    r"|\b(?:first|last|second|third) (?:two|three|options?|choices?|answers?)(?: options| choices| answers)?\W*$"
    r"|以上[都均皆全]|上述",
    re.IGNORECASE,
)
_ON_THE_REST = re.compile(
    r"(?:all|none|both|neither|other)(?: of (?:these|them|those|the (?:options|choices|answers)))?\W*", re.IGNORECASE
)
_LINKS = set(
    "both all and or nor neither either only but not except of the are is correct true option options choice choices "
    "answer answers".split()
)
_BY_LETTER = re.compile(
    r"\b(?:[Oo]ptions?|[Cc]hoices?|[Aa]nswers?|[Ss]ame as|[Bb]oth) \(?[A-Z]\b(?![-'])"
    r"|\b[A-Z]\)?(?:,? (?:and|or|nor) | ?[&+,/] ?)\(?[A-Z]\b(?!-)|[A-Z][和与或及、][A-Z]"
)


def swap_images(questions: Sequence[Question], seed: int, among: Sequence[Question] = ()) -> list[Question]:
    """Show each question the next images in a seeded ring of all images, so that none gets one of its own.

    `among` are the questions of which these are a sample.
    """
    names = {path: name for own in among or questions for path, name in zip(own.paths, own.images, strict=True)}
    if any(len(set(question.paths)) == len(names) for question in questions):
        raise UserError("dataset.swap_images needs questions on at least two images, and none that shows them all.")
    ring = sorted(names, key=lambda path: fingerprint([seed, "swap", names[path]]))
    following = dict(zip(ring, [*ring[1:], *ring[:1]], strict=True))
    masks = {own.path: own.mask_path for own in among or questions if own.mask_path}
    swapped = []
    for question in questions:
        others: list[str] = []
        for path in question.paths:
            taken = {*question.paths, *others}
            while path in (taken if len(taken) < len(ring) else question.paths):
                path = following[path]
            others.append(path)
        first, *more = others
        mask = question.mask_path and masks.get(first)  # Its own would not fit, and would show where to look.
        swapped.append(replace(question, path=first, more_paths=tuple(more), shown=names[first], mask_path=mask))
    return swapped


def shuffle_options(questions: Sequence[Question], seed: int) -> tuple[list[Question], int]:
    """Each question's options in an order drawn from the seed and its id, and how many questions had none to move."""
    shuffled, fixed = [], 0
    for question in questions:
        groups = [] if _names_letters(question) else _movable(question.options)
        fixed += bool(question.options) and not groups
        options = dict(question.options)
        for letters in groups:
            drawn = sorted(letters, key=lambda letter: fingerprint([seed, "options", question.id, letter]))
            options |= {place: question.options[letter] for place, letter in zip(letters, drawn, strict=True)}
        shuffled.append(replace(question, options=options))
    return shuffled, fixed


def _movable(options: Options) -> list[list[str]]:
    """The groups of letters whose texts can change places without changing what any option means.

    "Both A and B" holds A and B in place. Rewriting it would be wrong where A and B are the panels of a figure.
    Nothing passes "none of the above".
    """
    held = {letter for letter, text in options.items() if _ON_THE_REST.fullmatch(text)}
    walls = {letter for letter, text in options.items() if _BY_PLACE.search(text)}
    if any(re.search(r"first|second|third|last|former|latter|as ", options[letter], re.IGNORECASE) for letter in walls):
        return []
    for letter, text in options.items():
        if named := _letters_in(text, options):
            held |= {letter, *named}
    runs = [list(run) for is_wall, run in groupby(options, walls.__contains__) if not is_wall]
    return [free for run in runs if len(free := [letter for letter in run if letter not in held]) > 1]


def _letters_in(text: str, options: Options) -> set[str]:
    words = re.findall(r"[A-Za-z]+|[^\W_]", text)
    only_letters = all(word.upper() in options or word.lower() in _LINKS for word in words)
    named = {word.upper() if only_letters else word for word in words} & options.keys()
    if only_letters and len(span := sorted(named)) == 2 and re.search("[-–]", text):  # A-C
        return {letter for letter in options if span[0] <= letter <= span[1]}
    return named if only_letters or _BY_LETTER.search(text) else set()


def _names_letters(question: Question) -> bool:
    """Whether the question itself ties an option to its letter."""
    return bool(question.options) and any(
        f"{letter}{mark}{space}{text}" in question.question
        for letter, text in question.options.items()
        for mark in ".):"
        for space in ("", " ")
    )
