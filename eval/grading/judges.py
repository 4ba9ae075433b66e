"""Judges grade an answer from 1 to 4. They are given question, reference and answer, and never the image."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.errors import CallFailed, StopRun
from backends.local.devices import choose_device, choose_precision
from backends.local.weights import resolve_revision
from backends.prompting.parsing import read_form
from backends.roles import Model, open_model
from backends.steps import recording
from eval.grading import nli_judge, terms, word_rules
from eval.grading.answer import Answer, needs_judge
from eval.grading.custom import UserFunction
from eval.grading.overlap import word_scores
from eval.grading.settings import EntailmentConfig, FunctionConfig, NoJudge, YesNoConfig
from eval.records import fingerprint
from eval.threads import concurrently

if TYPE_CHECKING:
    from eval.config import Config

BEST_GRADE = 4
_NLI_CHUNK = 128
_BY_WORDS = "Decided by the words alone."


@dataclass(frozen=True)
class Case:
    question: str
    reference: str
    answer: str
    rationale: str = ""


@dataclass(frozen=True)
class Verdict:
    case: Case
    grade: int | None
    """None if the judge failed or its reply was unreadable."""
    reply: str = ""
    cost: float | None = 0.0
    stopped: str | None = None
    """Why no further case can be judged."""


def rank(grade: int | None) -> float:
    """Orders an answer's grades. While one reference is unjudged, only the best grade is sure to be the answer's."""
    return grade or BEST_GRADE - 0.5


class Judge(ABC):
    identity: dict[str, Any]
    """All that decides its grades."""
    reads_rationale = False

    @abstractmethod
    def grade(self, cases: Sequence[Case]) -> Iterator[Verdict]:
        """Verdicts as they are reached, in any order."""

    def cases_of(self, answer: Answer) -> list[Case]:
        """One for each reference, the nearest first, since the best grade spares the rest.

        An answer that says nothing has none. It gets grade 1 unasked, so it counts even where the judge fails.
        """
        question, rationale = answer.question, answer.rationale * self.reads_rationale
        if not needs_judge(question) or not answer.text or answer.declined:
            return []
        nearest = sorted(dict.fromkeys(question.references), key=lambda own: -word_scores(own, answer.text)["f1"])
        return [Case(question.question, reference, answer.text, rationale) for reference in nearest]

    def reread(self, case: Case, grade: int, reply: str) -> int | None:
        """What a stored verdict says under the present rules."""
        return grade

    def key(self, case: Case) -> str:
        return fingerprint([self.identity, case.question, case.reference, case.answer, case.rationale])


class EntailmentJudge(Judge):
    def __init__(self, config: EntailmentConfig) -> None:
        self._thresholds = {"covers": config.covers, "follows": config.follows}
        revision, device = resolve_revision(config.name, config.revision), choose_device(config.device)
        self._model = config.name, revision, device, choose_precision(config.dtype, device)
        self.identity = {"kind": "nli", "name": config.name, "revision": revision, **_rules(), **self._thresholds}

    def reread(self, case: Case, grade: int, reply: str) -> int | None:
        return grade if nli_judge.in_one_script(case.reference, case.answer) else None

    def grade(self, cases: Sequence[Case]) -> Iterator[Verdict]:
        from backends.local.encoders import entailment

        for start in range(0, len(cases), _NLI_CHUNK):
            chunk = cases[start : start + _NLI_CHUNK]
            items = [(case.question, case.reference, case.answer) for case in chunk]
            found = nli_judge.weigh(items, lambda pairs: entailment(pairs, *self._model))
            for case, evidence in zip(chunk, found, strict=True):
                # The other direction is asked only where it can count.
                follows = f", and follows from it at {evidence.follows:.2f}" * evidence.shares_words
                reason = f"The answer entails the reference at {evidence.covers:.2f}{follows}."
                if evidence.unreadable:
                    yield Verdict(case, None, "The answer and the reference differ in script. Use an LLM judge.")
                else:
                    yield Verdict(case, evidence.grade(**self._thresholds), _BY_WORDS if evidence.settled else reason)


class ChatJudge(Judge):
    def __init__(self, model: Model, reads_rationale: bool, concurrency: int) -> None:
        import dspy

        from signatures.judge import GradeAnswer

        self._model, self.reads_rationale, self._concurrency = model, reads_rationale, concurrency
        self._predict = dspy.Predict(GradeAnswer, stage="grade", keep_whole=("question", "reference", "answer"))
        self.identity = {
            "kind": "llm",
            **self._model.engine.identity,
            "reads_rationale": self.reads_rationale,
            "prompt": fingerprint(GradeAnswer.instructions),
        }

    def grade(self, cases: Sequence[Case]) -> Iterator[Verdict]:
        return concurrently(self._grade, cases, self._concurrency, lambda verdict: verdict.stopped)

    def reread(self, case: Case, grade: int, reply: str) -> int | None:
        from backends.prompting.prompts import form_of

        values = read_form(reply, form_of(self._predict.signature))
        return int(values["result"]) if values else None

    def _grade(self, case: Case) -> Verdict:
        import dspy

        with self._model.active(), dspy.context(trace=None), recording() as steps:
            try:
                (grade,) = self._predict(**vars(case)).values()
            except StopRun as error:
                return Verdict(case, None, stopped=str(error))
            except CallFailed as error:
                return Verdict(case, None, str(error), steps[-1].cost)
        return Verdict(case, grade, steps[-1].reply, steps[-1].cost)


class YesNoJudge(ChatJudge):
    """A local model that is too small to grade. It says yes or no where the words leave an answer open."""

    def __init__(self, model: Model, reads_rationale: bool, concurrency: int) -> None:
        import dspy

        from signatures.judge import CheckAnswer

        super().__init__(model, reads_rationale, concurrency)
        self._predict = dspy.Predict(CheckAnswer, stage="grade", keep_whole=("question", "reference"))
        self.identity |= {"kind": "yes_no", "prompt": fingerprint(CheckAnswer.instructions), **_rules()}

    def reread(self, case: Case, grade: int, reply: str) -> int | None:
        return grade

    def _grade(self, case: Case) -> Verdict:
        reading = word_rules.read(case.question, case.reference, case.answer)
        if reading.settled:
            return Verdict(case, reading.settled, _BY_WORDS)
        verdict = super()._grade(case)
        if verdict.grade is None:
            return verdict
        grade = 2 if reading.hedged else 3 if reading.shares and not reading.whole else 4
        return replace(verdict, grade=grade if verdict.grade else 1)


class FunctionJudge(Judge):
    """A user's function, which returns a grade, or whether the answer is right."""

    def __init__(self, config: FunctionConfig) -> None:
        self._function = UserFunction(config.name, ("answer", "reference", "question", "rationale"))
        self._file = self._function.source_hash(whole_file=True)
        self.reads_rationale = "rationale" in self._function.named
        self.identity = {"kind": "function", "name": config.name, "code": self._function.source_hash()}

    def key(self, case: Case) -> str:
        """Any edit to its file may change its grades. Without a file, none is reused."""
        return fingerprint([super().key(case), self._file or id(self)])

    def grade(self, cases: Sequence[Case]) -> Iterator[Verdict]:
        for case in cases:
            try:
                found = self._function(**vars(case))
                grade = (BEST_GRADE if found else 1) if isinstance(found, bool | np.bool_) else found
                yield Verdict(
                    case, int(grade) if grade in range(1, BEST_GRADE + 1) else None, f"It returned {found!r}."
                )
            except Exception as error:
                yield Verdict(case, None, f"It raised {type(error).__name__}: {error}")


def _rules() -> dict[str, Any]:
    return {"rules": nli_judge.RULES_VERSION, "terms": fingerprint(terms.TABLE.read_text(encoding="utf-8"))}


def open_judge(config: "Config", budget: Budget) -> Judge | None:
    """The judge that the `judge` setting names. Its model loads only when there is something to grade."""
    if isinstance(config.judge, NoJudge):
        return None
    if isinstance(config.judge, EntailmentConfig):
        return EntailmentJudge(config.judge)
    if isinstance(config.judge, FunctionConfig):
        return FunctionJudge(config.judge)
    kind = YesNoJudge if isinstance(config.judge, YesNoConfig) else ChatJudge
    model = open_model("judge", config.judge, ReplyCache() if config.cache else None, budget)
    return kind(model, config.judge.reads_rationale, config.concurrency)
