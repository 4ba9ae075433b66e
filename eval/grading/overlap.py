"""How far an answer's words or tokens are those of its reference, from 0 to 100."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from backends.local.weights import model_folder
from backends.prompting.words import words

PAPER_TOKENIZER = "google-bert/bert-base-uncased"

_SHORTEST_HALF = 3


def word_scores(reference: str, answer: str) -> dict[str, float]:
    """`recall`, `f1` and `exact`. Words count once, so repeating one gains nothing."""
    wanted, given = words(reference), words(answer)
    wanted, given = _compounded(wanted, set(given)), _compounded(given, set(wanted))
    shared = len(set(wanted) & set(given))
    if not shared:
        return {"recall": 0.0, "f1": 0.0, "exact": 0.0}
    return {
        "recall": 100 * shared / len(set(wanted)),
        "f1": 200 * shared / (len(set(wanted)) + len(set(given))),
        "exact": 100.0 * (wanted == given),
    }


def _compounded(own: list[str], others: set[str]) -> list[str]:
    """With "gall bladder" as one word, if the other text writes it so."""
    joined: list[str] = []
    for word in own:
        if joined and word.isalpha() and min(len(joined[-1]), len(word)) >= _SHORTEST_HALF:
            if joined[-1] + word in others:
                joined[-1] += word
                continue
        joined.append(word)
    return joined


def best_word_scores(references: Sequence[str], answer: str) -> dict[str, float]:
    """Each score against the reference that suits it best."""
    each = [word_scores(reference, answer) for reference in references]
    return {name: max(scores[name] for scores in each) for name in each[0]}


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
