"""The scores of one answer that need no judge, each from 0 to 100."""

import re
import unicodedata
from functools import cache
from typing import Any

from backends.local.weights import model_folder

PAPER_TOKENIZER = "google-bert/bert-base-uncased"

_ARTICLES = {"a", "an", "the"}
_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: value for value, word in enumerate(_UNITS.split())} | {
    word: 20 + 10 * index for index, word in enumerate(_TENS.split())
}
_COMPOUND = re.compile(rf"\b({'|'.join(_TENS.split())})[ -]({'|'.join(_UNITS.split()[1:10])})\b")


def words(text: str) -> list[str]:
    """Words without case, punctuation or articles, and with numbers as digits."""
    text = re.sub(r"['’]", "", unicodedata.normalize("NFKC", text).casefold())
    text = _COMPOUND.sub(lambda match: str(_NUMBERS[match[1]] + _NUMBERS[match[2]]), text)
    found = [str(_NUMBERS.get(word, word)) for word in re.findall(r"\d+\.\d+|[^\W_]+", text)]
    return [word for word in found if word not in _ARTICLES] or found


def word_scores(reference: str, answer: str) -> dict[str, float]:
    """`recall`, `f1` and `exact`. Words count once, so repeating one gains nothing."""
    wanted, given = words(reference), words(answer)
    shared = len(set(wanted) & set(given))
    if not shared:
        return {"recall": 0.0, "f1": 0.0, "exact": 0.0}
    return {
        "recall": 100 * shared / len(set(wanted)),
        "f1": 200 * shared / (len(set(wanted)) + len(set(given))),
        "exact": 100.0 * (wanted == given),
    }


@cache
def paper_tokenizer() -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(model_folder(PAPER_TOKENIZER, weights=False) / "tokenizer.json"))


def paper_recall(reference: str, answer: str) -> float:
    """The paper's recall: over BERT token ids, with [CLS] and [SEP], which always match."""
    wanted, given = (
        set(paper_tokenizer().encode(text.encode("utf-8", "replace").decode()).ids) for text in (reference, answer)
    )
    return 100 * len(wanted & given) / len(wanted)


def is_yes_or_no(reference: str | None) -> bool:
    return words(reference or "") in (["yes"], ["no"])


def closed_is_right(question: str, reference: str, answer: str) -> bool:
    """Whether the answer gives the reference, as whole words, and not its alternative as well."""
    wanted, given = words(reference), words(answer)
    if is_yes_or_no(reference):
        # In "Yes, there is no fluid" the "no" is not a second answer. In "yes and no" and "Yes. No." it is.
        standalone = re.findall(
            r"(?:^|[.,;:!?/]|\b(?:and|or|but)\b)\W*(yes|no)\s*(?=$|[^\w\s]|(?:and|or|but)\b)", answer.casefold()
        )
        said = {*standalone, given[0]} if given and given[0] in ("yes", "no") else set(given)
        return said & {"yes", "no"} == set(wanted)
    if not wanted or not set(wanted) <= set(given):
        return False
    if any(before == "not" and word == wanted[0] for before, word in zip(given, given[1:], strict=False)):
        return False
    asked = words(question)
    offered = {asked[side] for at, word in enumerate(asked[1:-1], 1) if word == "or" for side in (at - 1, at + 1)}
    # "Left or right lung?" answered with both sides is no answer.
    return not (offered & set(wanted) and (offered - set(wanted)) & set(given)) and (
        "or" in wanted or "or" not in given
    )
