"""The metric that optimisers climb: the judge's grade, F1 where there is no judge, or whether the choice is right."""

from collections.abc import Sequence
from typing import Any

import dspy

from backends.errors import CallFailed, StopRun
from backends.prompting.answers import find_answer
from backends.prompting.choices import read_choice
from eval.grading.judges import BEST_GRADE, Case, Judge
from eval.grading.metrics import best_word_scores, words
from eval.threads import concurrently
from programs.method import Method

_VERDICTS = {1: "is wrong", 2: "offers several guesses instead of one", 3: "is only partly right", 4: "is right"}
_WORDY = 3
"""An answer of this many times the reference's length is called wordy."""


class Metric:
    """Scores from 0 to 1."""

    def __init__(self, judge: Judge | None) -> None:
        self._judge = judge
        self._grades: dict[Case, int] = {}
        self.name = "accuracy" if judge else "f1"
        self.stopped: str | None = None
        """Why judging had to stop. DSPy's evaluators swallow errors, so it is kept here."""
        self.unjudged = 0

    def __call__(self, example: dspy.Example, prediction: dspy.Prediction, trace: Any = None) -> float:
        return float(self.with_feedback(example, prediction).score)

    def with_feedback(self, example: dspy.Example, prediction: dspy.Prediction, *_: Any) -> dspy.Prediction:
        """The form that GEPA takes."""
        answer = find_answer(prediction.get("answer") or "")
        references = [example.answer, *(example.get("alternatives") or ())]
        if options := example.get("options"):
            choice = read_choice(answer, options)
            score = float(choice is not None and options[choice] in references)
            verdict = "is right" if score else "is wrong" if choice else "does not choose exactly one of the options"
        elif self._judge:
            cases = self._judge.cases(example.question, references, answer, prediction.get("rationale") or "")
            grade = 1
            for case in cases:
                grade = grade if grade == BEST_GRADE else max(grade, self._grade(self._judge, case))
            score, verdict = (grade - 1) / 3, _VERDICTS[grade]
        else:
            score = best_word_scores(references, answer)["f1"] / 100
            verdict = "is right" if score == 1 else "is only partly right" if score else "is wrong"
        wordy = " It is much longer than the reference." * (
            score < 1 and not options and len(words(answer)) > _WORDY * max(len(words(own)) for own in references)
        )
        truth = " or ".join(f'"{reference}"' for reference in references)
        return dspy.Prediction(
            score=score, feedback=f'The final answer "{answer}" {verdict}. The reference is {truth}.{wordy}'
        )

    def _grade(self, judge: Judge, case: Case) -> int:
        if not case.answer.strip():
            return 1
        if case not in self._grades:
            (verdict,) = judge.grade([case])
            if verdict.stopped:
                self.stopped = verdict.stopped
                raise StopRun(verdict.stopped)
            if verdict.grade is None:
                self.unjudged += 1
                return 1
            self._grades[case] = verdict.grade
        return self._grades[case]


def evaluate(program: Method, examples: Sequence[dspy.Example], metric: Metric, concurrency: int) -> list[float | None]:
    """Each example's score, or None where the question failed."""

    def score(index: int) -> tuple[int, float | None]:
        with dspy.context(trace=None):
            try:
                return index, metric(examples[index], program(**examples[index].inputs()))
            except CallFailed:
                return index, None

    return [value for _, value in sorted(concurrently(score, range(len(examples)), concurrency))]
