"""An answer as metrics see it, and its outcome, which means the same wherever it is counted."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from backends.prompting.choices import read_choice
from backends.prompting.parsing import is_abstention, is_refusal
from backends.prompting.words import words
from eval.grading import closed, word_rules
from eval.grading.overlap import best_word_scores
from eval.questions import Question

LOWEST_RIGHT_GRADE = 3
SHORTFALLS = ("failed", "refused", "abstained", "unparsed", "unjudged")
"""The outcomes that are counted beside a score. All but the last count as wrong."""
_REFUSED_BY_PROVIDER = ("refusal:", "content_filter:")


@dataclass(frozen=True)
class Answer:
    question: Question
    text: str = ""
    """Without thinking and rationale. Empty if the question failed."""
    choice: str | None = None
    grade: int | None = None
    judged: bool = False
    """The run has a judge."""
    rationale: str = ""
    error: str | None = None
    missing: bool = False
    """There is a reply, and it holds no answer."""

    @classmethod
    def of(cls, question: Question, text: str, **fields: Any) -> Self:
        return cls(question, text, read_choice(text, question.options) if question.options else None, **fields)

    @property
    def content(self) -> str:
        """What is set against the reference: a choice goes by its option's text."""
        return self.question.options.get(self.choice or "", "") if self.question.options else self.text

    @cached_property
    def overlap(self) -> dict[str, float]:
        return best_word_scores(self.question.references, self.content)

    @cached_property
    def declined(self) -> str | None:
        """`refused` or `abstained`. An answer is neither if its reference or its option says the same."""
        if self.error:
            return "refused" if self.error.startswith(_REFUSED_BY_PROVIDER) else None
        if self.choice or words(self.text) in map(words, self.question.references):
            return None
        if is_refusal(self.text):
            return "refused"
        return "abstained" if is_abstention(self.text) and not self._answers_after_all() else None

    def _answers_after_all(self) -> bool:
        """As does "It is hard to say. The mass is in the liver."."""
        asked = self.question.question
        readings = (word_rules.read(asked, reference, self.text) for reference in self.question.references)
        says = self.question.closed and bool(closed.verdicts(asked, self.text))
        return says or any(own.shares or (own.settled or 1) > 1 for own in readings)

    @cached_property
    def _settled(self) -> bool | None:
        found = {closed.settle_closed(self.question.question, own, self.text) for own in self.question.references}
        return True if True in found else None if None in found else False

    @property
    def right(self) -> bool | None:
        """None if that takes a grade, and the judge gave none."""
        if self.question.options:
            return self.choice in self.question.right_letters
        if self.declined:
            return False
        if self.question.closed and self._settled is not None:
            return self._settled
        if self.judged:
            return None if self.grade is None else self.grade >= LOWEST_RIGHT_GRADE
        return not self.question.closed and self.overlap["recall"] == 100

    @property
    def said(self) -> str | None:
        """`yes` or `no`, to a question that asks for one of these."""
        wanted = closed.polarity(self.question.reference or "")
        verdicts = {wanted} if wanted is not None and self.right else closed.verdicts(self.question.question, self.text)
        return None if self.declined or len(verdicts) != 1 else "yes" if True in verdicts else "no"

    @property
    def outcome(self) -> str:
        question = self.question
        if self.declined or self.error:
            return self.declined or "failed"
        if self.missing or (question.options and not self.choice):
            return "unparsed"
        if not question.references:
            return "no reference"
        if self.judged and needs_judge(question) and self.grade is None:
            return "unjudged"
        if question.closed and not (question.options or self.judged) and self._settled is None:
            return "unparsed"
        return "right" if self.right else "wrong"


def needs_judge(question: Question) -> bool:
    """A choice among options is right or wrong without one."""
    return question.reference is not None and not question.options


def count_outcomes(rows: Iterable[Mapping[str, Any]]) -> Counter[str]:
    """Of rows with an `outcome` and an `error`. A provider's refusal leaves no answer, so it has also `failed`."""
    return Counter(name for row in rows for name in {row["outcome"], *["failed"] * bool(row["error"])})
