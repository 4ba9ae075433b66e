"""A run's metric, in the forms that DSPy's optimisers take."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dspy

from backends.errors import CallFailed, StopRun
from backends.prompting.answers import find_answer
from eval.grading.answer import Answer, needs_judge
from eval.grading.judges import BEST_GRADE, Case, Judge
from eval.grading.metrics import Metric, words
from eval.questions import Question
from eval.threads import concurrently
from programs.method import Method

_WORDY = 3
"""An answer of this many times the reference's length is called wordy."""


class Objective:
    """An example's `truth` is its `Question`."""

    def __init__(self, metric: Metric, judge: Judge | None) -> None:
        self.metric, self._judge = metric, judge
        self._grades: dict[Case, int | None] = {}
        self.stopped: str | None = None
        """Why judging had to stop. DSPy's evaluators swallow errors, so it is kept here."""

    def __call__(self, example: dspy.Example, prediction: dspy.Prediction, trace: Any = None) -> float:
        return self.gain(self._graded(example.truth, prediction))

    def with_feedback(self, example: dspy.Example, prediction: dspy.Prediction, *_: Any) -> dspy.Prediction:
        """The form that GEPA takes."""
        answer = self._graded(example.truth, prediction)
        return dspy.Prediction(score=self.gain(answer), feedback=self._feedback(answer))

    def gain(self, answer: Answer) -> float:
        """Over a failed question, to which DSPy gives 0. With our metrics it is at most 1."""
        value, failed = self.metric.score(answer), self.metric.score(self._failed(answer.question))
        gain = 0.0 if value is None else (value - (failed or 0.0)) / (100 if self.metric.bounds else 1)
        return gain if self.metric.higher_is_better else -gain

    def evaluate(self, program: Method, examples: Sequence[dspy.Example], concurrency: int) -> list[Answer]:
        def answer(index: int) -> tuple[int, Answer]:
            with dspy.context(trace=None):
                try:
                    return index, self._graded(examples[index].truth, program(**examples[index].inputs()))
                except CallFailed as error:
                    return index, replace(self._failed(examples[index].truth), error=str(error))

        return [own for _, own in sorted(concurrently(answer, range(len(examples)), concurrency))]

    def _failed(self, question: Question) -> Answer:
        return self._graded(question, dspy.Prediction())

    def _graded(self, question: Question, prediction: dspy.Prediction) -> Answer:
        answer = Answer.of(question, find_answer(prediction.get("answer") or ""))
        if not (self._judge and needs_judge(question)):
            return answer
        grades: list[int | None] = [1]
        if answer.text and not answer.declined:
            rationale = prediction.get("rationale") or ""
            for case in self._judge.cases(question.question, question.references, answer.text, rationale):
                grades += [] if BEST_GRADE in grades else [self._grade(self._judge, case)]
        return replace(answer, grade=max(grades, key=lambda grade: grade or BEST_GRADE - 0.5), judged=True)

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
        elif not self.metric.bounds:
            verdict = f"has a {self.metric.name} of {value}, where {'more' if self.metric.higher_is_better else 'less'}"
            verdict += " is better"
        elif answer.grade == 2:
            verdict = "offers several guesses instead of one"
        else:
            verdict = "is right" if value == 100 else "is only partly right" if value else "is wrong"
        longest = max(len(words(reference)) for reference in question.references)
        wordy = value != 100 and not question.options and len(words(answer.text)) > _WORDY * longest
        truth = " or ".join(f'"{reference}"' for reference in question.references)
        return (
            f'The final answer "{answer.text}" {verdict}. The reference is {truth}.'
            + " It is much longer than the reference." * wordy
        )
