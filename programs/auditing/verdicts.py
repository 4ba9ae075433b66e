"""From a check's answers, each paired with the answer before the change, to its figures and its verdict."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from backends.prompting.words import words
from eval.analysis.stats import DIFFERENCE, SCORE, bounded_mean
from eval.grading.closed import polarity
from eval.grading.overlap import word_scores
from eval.questions import Question
from eval.runs.store import RunFolder
from programs.auditing.changes import sides
from programs.auditing.checks import SECOND_HALF, Check, Expectation

RULED_OUT = 20
"""To say that there is no effect, its interval must stay under this many points."""


@dataclass(frozen=True)
class Scored:
    """An answer that was obtained and graded."""

    question: Question
    text: str
    """For multiple choice, the chosen option's."""
    right: bool
    scans: list[dict[str, Any]]
    view: Mapping[str, Any]

    def differs_from(self, other: "Scored") -> bool:
        """Other words for the same thing are the same answer."""
        if self.question.options:
            return self.text != other.text
        if self.question.references == other.question.references and (self.right or other.right):
            return self.right != other.right
        alike = words(self.text) == words(other.text) or word_scores(self.text, other.text)["f1"] >= 50
        return not alike or sides(self.text) != sides(other.text)


Answers = Mapping[str, Scored]


def scored_answers(folder: RunFolder) -> dict[str, Scored]:
    """By id. A failed or unjudged question is left out, since it would pass for a changed answer."""
    scores: Mapping[str, Any] = folder.scores_by_id()
    answers = {}
    for result in folder.results():
        question, score = Question.of(result), scores[result["id"]]
        if score["outcome"] in ("failed", "unjudged"):
            continue
        text, right = question.options.get(score.get("choice"), score["scored_answer"]), score["outcome"] == "right"
        if question.reference is None:
            text = result["answer"]
            right = f" {' '.join(words(question.extra[SECOND_HALF]))} " in f" {' '.join(words(text))} "
        scans = [scan for scan in (result["scan"], *result.get("more_scans", ())) if scan]
        answers[question.id] = Scored(question, text, right, scans, folder.manifest["settings"]["image"])
    return answers


@dataclass(frozen=True)
class Pair:
    before: Scored
    after: Scored
    again: Scored | None = None
    """From a second sampling of the unchanged question."""

    @property
    def change(self) -> float:
        return 100.0 * (self.after.right - self.before.right)

    @property
    def flipped(self) -> bool:
        return self.after.differs_from(self.before)


@dataclass(frozen=True)
class Effect:
    """What a verdict rests on: a mean over pairs, in points."""

    label: str
    of: Callable[[Pair], float | None]
    sound: str
    """What a sound answer does, in words."""
    threshold: float
    wanted: bool = False


def _flip(pair: Pair) -> float:
    return 100.0 * (pair.flipped - bool(pair.again and pair.again.differs_from(pair.before)))


def _above_chance(pair: Pair) -> float:
    question = pair.after.question
    return 100.0 * (pair.after.right - len(question.right_letters) / len(question.options))


def _lost(pair: Pair) -> float | None:
    return 100.0 * (not pair.after.right) if pair.before.right else None


EFFECTS: dict[Expectation, Effect] = {
    "worse": Effect("points lost", lambda pair: -pair.change, "gets worse", 5, wanted=True),
    "same": Effect("% of answers flipped", _flip, "stays", 10),
    "right": Effect("% of right answers lost", _lost, "follows the change", 10),
    "chance": Effect("points above chance", _above_chance, "falls to chance", 5),
    "no_recall": Effect("points more recalled", lambda pair: pair.change, "is no better than reworded", 5),
}


@dataclass(frozen=True)
class Estimate:
    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, values: Sequence[tuple[Question, float]], comparisons: int = 1, share: bool = False) -> "Estimate":
        """A mean, clustered by patient or image. `share` says that no value can be negative."""
        if not values:
            return cls()
        clusters = [question.cluster or question.image for question, _ in values]
        mean = bounded_mean([value for _, value in values], clusters, SCORE if share else DIFFERENCE)
        return cls(mean.value, *mean.interval(comparisons))

    def named(self, name: str) -> dict[str, float | None]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


@dataclass(frozen=True)
class Finding:
    """One check of one method."""

    check: Check
    comparisons: int
    """How many checks were made. Their intervals hold together at 95%."""
    asked: int = 0
    pairs: list[Pair] = field(default_factory=list)
    folder: RunFolder | None = None

    @property
    def effect(self) -> Effect:
        return EFFECTS[self.check.expects]

    @property
    def size(self) -> Estimate:
        values = [(pair.before.question, value) for pair in self.pairs if (value := self.effect.of(pair)) is not None]
        share = self.check.expects in ("same", "right") and not any(pair.again for pair in self.pairs)
        return Estimate.of(values, self.comparisons, share)

    @property
    def delta(self) -> Estimate:
        return Estimate.of([(pair.before.question, pair.change) for pair in self.pairs], self.comparisons)

    @property
    def scale(self) -> float:
        """Of the verdict's lines. Where nearly every reference is "no", there are few points to lose with the image."""
        if not (self.effect.wanted and self.pairs):
            return 1
        truths = Counter(polarity(str(pair.before.question.reference)) for pair in self.pairs)
        return min(1, 100 * (1 - max(truths[True], truths[False]) / len(self.pairs)) / RULED_OUT)

    @property
    def verdict(self) -> str:
        size, effect, scale = self.size, self.effect, self.scale
        if not self.asked:
            return "skipped"
        if size.value is None or size.low is None or size.high is None:
            return "too_few"
        if size.low > scale * effect.threshold:
            return "holds" if effect.wanted else "fails"
        if size.value <= scale * effect.threshold and size.high < scale * RULED_OUT:
            return "fails" if effect.wanted else "holds"
        return "too_few"

    def row(self) -> dict[str, Any]:
        """Its part of an object in audit.json."""
        delta = self.delta
        return {
            "check": self.check.name,
            "verdict": self.verdict,
            "n": len(self.pairs),
            "delta": delta.value,
            "low": delta.low,
            "high": delta.high,
            "flipped": fmean(pair.flipped for pair in self.pairs) if self.pairs else None,
            **self.size.named("effect"),
            "effect_is": self.effect.label,
            "n_left_out": self.asked - len(self.pairs),
            "needs": None if self.asked else self.check.needs,
            "run": self.folder and self.folder.path.name,
        }


@dataclass(frozen=True)
class Audited:
    """All checks of one method."""

    label: str
    folder: RunFolder
    answers: Answers
    findings: list[Finding]

    @property
    def accuracy(self) -> Estimate:
        return Estimate.of([(own.question, 100.0 * own.right) for own in self.answers.values()], share=True)

    def grounded(self) -> dict[str, float]:
        """By id, 100 for an answer that is right, and is not right without its image or with another."""
        without = [own for own in self.findings if own.check.name in ("no_image", "other_image")]
        rights = [{pair.after.question.id: pair.after.right for pair in own.pairs} for own in without]
        ids = [id_ for id_ in self.answers if len(rights) == 2 and all(id_ in own for own in rights)]
        return {id_: 100.0 * (self.answers[id_].right and not any(own[id_] for own in rights)) for id_ in ids}

    def grounded_accuracy(self, minus: "Audited | None" = None) -> Estimate:
        """With `minus`, the paired difference on the questions that both were asked."""
        own, theirs = self.grounded(), minus.grounded() if minus else {}
        if minus:
            same = [id_ for id_ in own.keys() & theirs if self._asked(id_) == minus._asked(id_)]
            own = {id_: own[id_] - theirs[id_] for id_ in sorted(same)}
        return Estimate.of([(self.answers[id_].question, value) for id_, value in own.items()], share=not minus)

    def rows(self, first: "Audited") -> list[dict[str, Any]]:
        overall = self.accuracy.named("accuracy") | self.grounded_accuracy().named("grounded_accuracy")
        difference = Estimate() if first is self else self.grounded_accuracy(first)
        overall |= difference.named("grounded_delta")
        return [{"method": self.label, **finding.row(), **overall} for finding in self.findings]

    def _asked(self, id_: str) -> list[Any]:
        return self.answers[id_].question.essence()
