"""A run's metric, in the forms that DSPy's optimisers take."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Any

import dspy

from backends.errors import CallFailed, StopRun, UserError
from backends.prompting.answers import find_answer
from backends.prompting.words import words
from eval.grading.answer import Answer, needs_judge
from eval.grading.custom import metric_named
from eval.grading.judges import BEST_GRADE, Case, Judge, rank
from eval.grading.metrics import Metric, leading
from eval.questions import Question
from optimize.examples import each
from optimize.settings import OptimizeConfig
from programs.method import Method

logger = logging.getLogger(__name__)

_WORDY = 3
"""An answer of this many times the reference's length is called wordy."""


def metric_of(config: OptimizeConfig, questions: Sequence[Question]) -> Metric:
    """What `optimizer.metric` names, which may be the last word of one of `metrics`. By default the leading one."""
    name, judged = config.optimizer.metric, config.judge.backend != "none"
    if name is None:
        return leading(questions, judged)[0]
    metric = metric_named(next((own for own in config.metrics if own.endswith(f".{name}")), name))
    if name == "accuracy" and not judged:
        raise UserError("optimizer.metric=accuracy needs a judge. Choose one with judge=, or another metric.")
    if not any(map(metric.covers, questions)):
        usual = leading(questions, judged)[0].name
        raise UserError(f"optimizer.metric={name} applies to none of these questions. {usual} does.")
    return metric


class Objective:
    """An example's `truth` is its `Question`."""

    def __init__(self, metric: Metric, judge: Judge | None) -> None:
        self.metric, self._judge = metric, judge
        self._grades: dict[Case, int | None] = {}
        self.stopped: str | None = None
        """Why scoring had to stop. DSPy's evaluators swallow errors, so it is kept here."""

    def __call__(self, example: dspy.Example, prediction: dspy.Prediction, trace: Any = None) -> float:
        return self.gain(self._graded(example.truth, prediction))

    def with_feedback(self, example: dspy.Example, prediction: dspy.Prediction, *_: Any) -> dspy.Prediction:
        """The form that GEPA takes."""
        answer = self._graded(example.truth, prediction)
        return dspy.Prediction(score=self.gain(answer), feedback=self._feedback(answer))

    def gain(self, answer: Answer) -> float:
        """Over a failed question, to which DSPy gives 0. For a metric with bounds it is at most 1."""
        try:
            value, failed = self.metric.score(answer), None
        except UserError as error:
            self.stopped = str(error)
            raise
        with suppress(UserError):  # A user's metric need not take an empty answer, as long as no model gives one.
            failed = self.metric.score(self._failed(answer.question))
        least, most = self.metric.bounds or (0, 1)
        gain = 0.0 if value is None else (value - (failed or 0.0)) / (most - least)
        return gain if self.metric.higher_is_better else -gain

    def evaluate(self, program: Method, examples: Sequence[dspy.Example], concurrency: int) -> list[Answer]:
        def answer(example: dspy.Example) -> Answer:
            try:
                return self._graded(example.truth, program(**example.inputs()))
            except CallFailed as error:
                return replace(self._failed(example.truth), error=str(error))

        return each(answer, examples, concurrency)

    def compare(self, before: Sequence[Answer], after: Sequence[Answer]) -> dict[str, float]:
        """The means under the old and the new prompts, on the questions that have a score under both.

        A passing fault must not make the new prompts look better, and their own failures count against them.
        """
        metric, asked = self.metric, list(zip(before, after, strict=True))
        graded = [
            pair for pair in asked if not (pair[0].error or (metric.needs_judge and None in map(metric.score, pair)))
        ]
        if len(graded) <= len(asked) // 2:
            raise UserError(
                f"Only {len(graded)} of the {len(asked)} questions to choose on were answered and graded, so no "
                "prompts were written. `mccot run` with these models and this judge shows why."
            )
        if incomplete := len(asked) - sum(not new.error for _, new in graded):
            logger.warning("%d questions failed or got no grade. The same command tries them again.", incomplete)
        scores = [(metric.score(old), None if new.error else metric.score(new), new.error) for old, new in graded]
        known = [value for own in scores for value in own[:2] if value is not None]
        worst = (min if metric.higher_is_better else max)(known, default=0.0)
        pairs = [(old, worst if error else new) for old, new, error in scores]
        if not (pairs := [pair for pair in pairs if None not in pair]):
            raise UserError(f"{metric.name} gave no value for any question to choose on, so no prompts were written.")
        old, new = map(fmean, zip(*pairs, strict=True))
        return {
            f"{metric.name}_before": old,
            f"{metric.name}_after": new,
            "n_choose": len(pairs),
            "n_incomplete": incomplete,
        }

    def _failed(self, question: Question) -> Answer:
        return self._graded(question, dspy.Prediction())

    def _graded(self, question: Question, prediction: dspy.Prediction) -> Answer:
        text, rationale = find_answer(prediction.get("answer") or ""), prediction.get("rationale") or ""
        answer = Answer.of(question, text, rationale=rationale)
        if not (self._judge and needs_judge(question)):
            return answer
        grades: list[int | None] = []
        for case in self._judge.cases_of(answer):
            grades += [] if BEST_GRADE in grades else [self._grade(self._judge, case)]
        return replace(answer, grade=max(grades, key=rank, default=1), judged=True)

    def _grade(self, judge: Judge, case: Case) -> int | None:
        if self._grades.get(case) is None:
            (verdict,) = judge.grade([case])
            if verdict.stopped:
                self.stopped = verdict.stopped
                raise StopRun(verdict.stopped)
            self._grades[case] = verdict.grade
        return self._grades[case]

    def _feedback(self, answer: Answer) -> str:
        question, value = answer.question, self.metric.score(answer)
        if question.options and not answer.choice:
            verdict = "does not choose exactly one of the options"
        elif self.metric.source:
            better = "more" if self.metric.higher_is_better else "less"
            verdict = f"has a {self.metric.name} of {value}, where {better} is better"
        elif answer.grade == 2:
            verdict = "offers several guesses instead of one"
        else:
            verdict = "is right" if value == 100 else "is only partly right" if value else "is wrong"
        longest = max(len(words(reference)) for reference in question.references)
        is_short_of_best = not (self.metric.source or question.options or value == 100)
        wordy = is_short_of_best and len(words(answer.text)) > _WORDY * longest
        truth = " or ".join(f'"{reference}"' for reference in question.references)
        return (
            f'The final answer "{answer.text}" {verdict}. The reference is {truth}.'
            + " It is much longer than the reference." * wordy
        )
