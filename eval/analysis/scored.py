"""A scored run, and the runs on one set of questions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, cast

import numpy as np

from backends.errors import UserError
from eval.analysis.rows import StudyRow, score_in
from eval.analysis.stats import Mean, Numbers, Places, bounded_mean, clustered_mean, with_repeats
from eval.grading.answer import Answer, needs_judge
from eval.grading.metrics import METRICS, Metric, is_settled, leading, metrics_of, suited
from eval.questions import Question
from eval.records import Record, flattened
from eval.runs.prompt_sources import NOT_ZERO_SHOT, marks_of
from eval.runs.scoring import score_line
from eval.runs.store import RunFolder
from eval.runs.usage import cost_of

MEAN = "mean"
"""Stands for the dataset in rows that average over all datasets."""


@dataclass(eq=False)
class Run:
    """A scored run. `rows` are its questions, with their scores but without their steps."""

    given: str
    """The folder as the user named it."""
    folder: RunFolder
    rows: list[StudyRow]
    label: str = ""
    method: str = ""
    """The label without the model, for a table that has a block for each."""
    model: str = ""
    further: list["Run"] = field(default_factory=list)
    """Its other repeats and tuning seeds, which share its row in a table."""

    @classmethod
    def open(cls, path: str) -> "Run":
        folder = RunFolder(path)
        if missing := len(folder.manifest["question_ids"]) - folder.metrics["n"]:
            raise UserError(f"{path} has {missing} questions left to answer. Repeat the command that started it.")
        scores, rows = folder.scores_by_id(), dict[str, dict[str, Any]]()
        for _, result in folder.answers.entries():
            if result["id"] in scores:
                steps = result["steps"]
                rows[result["id"]] = {
                    **{key: value for key, value in result.items() if key != "steps"},
                    **scores[result["id"]],
                    "specialists": sorted({step["specialist"] for step in steps if step["specialist"]}),
                    "calls": len(steps),
                    "input_tokens": sum(step["input_tokens"] for step in steps),
                    "output_tokens": sum(step["output_tokens"] for step in steps),
                    "cost": cost_of(result, folder),
                }
        if rows.keys() != set(folder.manifest["question_ids"]):
            raise UserError(f"The scores of {path} do not match its answers. Score it again: mccot score {path}")
        judged = bool(folder.manifest["judge"])
        return cls(path, folder, [_completed(rows[id_], judged) for id_ in folder.manifest["question_ids"]])

    @property
    def repeats(self) -> list["Run"]:
        return [self, *self.further]

    @property
    def labels(self) -> Record:
        return cast(Record, self.folder.manifest["labels"])

    @property
    def identity(self) -> Record:
        return cast(Record, self.folder.manifest.get("identity", {}))

    @property
    def tuning(self) -> Record:
        """How its prompts were compiled, where that is recorded."""
        tuning = self.folder.manifest.get("tuning") or {}
        return tuning if tuning.get("settings") else {}

    @property
    def repeat(self) -> int:
        return int(self.identity.get("repeat", 0))

    @property
    def replicate(self) -> tuple[int, int]:
        """What sets it apart from the other runs in its row."""
        return self.tuning.get("seed") or 0, self.repeat

    @cached_property
    def _files(self) -> dict[str, str]:
        rows: Sequence[Mapping[str, Any]] = self.rows
        return {PurePath(path).name: digest for row in rows for path, digest in row.get("files", {}).items()}

    def has_program_of(self, other: "Run") -> bool:
        """Whether code, prompts and the files that both read are the same. Each tuning has prompts of its own."""
        parts = ("method", "code", *["prompts"] * (not (self.tuning and other.tuning)))
        one, two = (flattened({part: run.identity.get(part, {}) for part in parts}) for run in (self, other))
        # Some stages run only on some datasets.
        keys = {
            key for key in one.keys() | two.keys() if not key.startswith("prompts.") or key in one.keys() & two.keys()
        }
        files = self._files.keys() & other._files.keys()
        return all(one.get(key) == two.get(key) for key in keys) and all(
            self._files[own] == other._files[own] for own in files
        )

    @property
    def marks(self) -> list[str]:
        """Those of any run in its row, since one tuning seed may keep worked examples where another does not."""
        return sorted({mark for run in self.repeats for mark in marks_of(run.folder.manifest)}, reverse=True)

    @property
    def zero_shot(self) -> bool:
        return NOT_ZERO_SHOT not in self.marks

    @property
    def judge(self) -> str | None:
        judge = self.folder.manifest["judge"]
        return str(judge["name"]) if judge else None

    @property
    def rules(self) -> int:
        """The version of the rules that it was scored by."""
        return int(self.folder.manifest.get("scoring_rules", 1))


def _completed(row: Record, judged: bool) -> StudyRow:
    """With the outcome and the metrics that follow from it, if the release that scored it did not store them."""
    if "outcome" not in row:
        question, text = Question.of(row), str(row.get("scored_answer", row["answer"]))
        missing = bool(row.get("unparsed")) and not text
        answer = Answer(
            question, text, row.get("choice"), row["grade"], judged and needs_judge(question), "", row["error"], missing
        )
        row = score_line(answer, (metric for metric in METRICS.values() if metric.name not in row)) | row
    return cast(StudyRow, row)


@dataclass(frozen=True)
class Estimate:
    """A mean with what it rests on."""

    mean: Mean
    n: int
    sides: tuple[float, ...]
    """The score of each run on those questions."""
    limits: tuple[float, float] | None = None
    """Where answers are unjudged, the least and the most that the mean could be."""
    repeats: tuple[float, ...] = ()
    """The first run's score in each of its repeats."""

    @property
    def reported(self) -> Mean | None:
        """The mean, unless unjudged answers could move it too far."""
        return self.mean if self.limits is None or is_settled(self.mean.value, self.limits) else None

    def figures(self) -> tuple[float | None, float | None, float | None]:
        """The reported value, and the ends of its interval."""
        low, high = self.mean.interval()
        return (self.mean.value, low, high) if self.reported else (None, None, None)


@dataclass(eq=False)
class Group:
    """The runs on one set of questions, with their rows in one order."""

    name: str
    runs: list[Run]
    notes: list[str] = field(default_factory=list)
    """What a reader of its figures must know, such as that questions were left out."""
    baselines: dict[Run, Run] = field(default_factory=dict)
    """What each run is tested against, where that is not the first."""
    _scores: dict[tuple[Run, str, float], Numbers] = field(default_factory=dict, init=False, repr=False)

    @property
    def every_run(self) -> list[Run]:
        """With each repeat for itself."""
        return [repeat for run in self.runs for repeat in run.repeats]

    @cached_property
    def questions(self) -> list[Question]:
        """As the first run that is no control or import asked them, with what only other runs know."""

        def second_hand(run: Run) -> bool:
            return bool(run.folder.manifest["imported"] or run.labels["swapped"] or run.labels.get("shuffled"))

        questions = []
        for rows in zip(*(run.rows for run in sorted(self.runs, key=second_hand)), strict=True):
            asked = [Question.of(row) for row in rows]
            known: dict[str, Any] = {
                name: next(filter(None, (getattr(own, name) for own in asked)), getattr(asked[0], name))
                for name in ("image", "cluster", "clustered_by", "closed", "context", "options")
            }
            extra = {name: text for own in (*asked, asked[0]) for name, text in own.extra.items()}
            questions.append(replace(asked[0], extra=extra, **known))
        return questions

    @cached_property
    def clusters(self) -> list[str]:
        """Each question's `cluster`, else its image. Without either, a question stands alone."""
        return [
            f"\1{question.cluster}" if question.cluster else question.image or f"\0{index}"
            for index, question in enumerate(self.questions)
        ]

    @property
    def clustered_by(self) -> str:
        if not any(question.cluster for question in self.questions):
            return "image"
        columns = (run.folder.manifest["settings"].get("dataset", {}).get("cluster") for run in self.runs)
        return str(next(filter(None, (*(own.clustered_by for own in self.questions), *columns)), "cluster"))

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Those that suit the questions, with the runs' own."""
        known = {name: own for run in self.every_run for name, own in metrics_of(run.folder.manifest).items()}
        return {own.name: self._bounded(own) for own in suited(known, self.questions) if own.name in known}

    def _bounded(self, metric: Metric) -> Metric:
        """A user's metric that looks like a share or a percentage is taken for one, so that it gets our intervals."""
        if metric.bounds:
            return metric
        values = [own for run in self.every_run for row in run.rows if (own := score_in(row, metric.name)) is not None]
        least, most = min(values, default=-1), max(values, default=0)
        return replace(metric, bounds=(0.0, max(most, 1.0))) if least >= 0 and (most <= 1 or most == 100) else metric

    @cached_property
    def leading(self) -> list[str]:
        """The metrics that say most about these questions, and then the runs' own."""
        chief = [metric.name for metric in leading(self.questions, bool(self.runs[0].judge))]
        return chief + [name for name in self.metrics if name not in METRICS]

    @property
    def metric(self) -> str:
        return self.leading[0]

    def estimate(
        self, run: Run, metric: str, minus: Run | None = None, among: Sequence[int] | None = None
    ) -> Estimate | None:
        """Of a run's scores or, with `minus`, of the paired differences where both runs have a score.

        It may be only `among` some questions. A question's score is the mean of its repeats.
        """
        if metric not in self.metrics:
            return None
        chosen = np.arange(len(run.rows)) if among is None else np.array(among)
        limits, bounds = self._limits(run, metric, minus, chosen), self.metrics[metric].bounds
        sides = [self.scores(own, metric) for own in (run, minus) if own]
        known = _known(sides, chosen)
        if not len(known):
            return limits and Estimate(Mean(sum(limits) / 2, None, 0), 0, (), limits)
        means, clusters = [np.nanmean(side[:, known], axis=0) for side in sides], [self.clusters[at] for at in known]
        values = (means[0] - means[1] if minus else means[0]).tolist()
        if bounds and minus:
            bounds = bounds[0] - bounds[1], bounds[1] - bounds[0]
        mean = bounded_mean(values, clusters, bounds) if bounds else clustered_mean(values, clusters)
        for side in sides:
            mean = with_repeats(mean, side[:, known], clusters)
        each = sorted(zip(run.repeats, sides[0][:, known], strict=True), key=lambda pair: pair[0].replicate)
        repeats = tuple(float(np.nanmean(own)) for _, own in each if not np.isnan(own).all())
        return Estimate(mean, len(known), tuple(float(side.mean()) for side in means), limits, repeats)

    def scores(self, run: Run, metric: str, unjudged: float = np.nan) -> Numbers:
        """A row for each repeat and a column for each question, with NaN where there is no score."""

        def value(row: StudyRow) -> float | None:
            return unjudged if row["outcome"] == "unjudged" and row.get(metric, 0) is None else score_in(row, metric)

        if (key := (run, metric, unjudged)) not in self._scores:
            self._scores[key] = np.array([list(map(value, own.rows)) for own in run.repeats], dtype=float)
        return self._scores[key]

    def _limits(self, run: Run, metric: str, minus: Run | None, chosen: Places) -> tuple[float, float] | None:
        if not (bounds := self.metrics[metric].bounds) or not self.metrics[metric].needs_judge:
            return None
        ends = []
        for own, other in (bounds, bounds[::-1]):
            sides = [self.scores(side, metric, end) for side, end in ((run, own), (minus, other)) if side]
            if not len(known := _known(sides, chosen)):
                return None
            first, *rest = (float(np.nanmean(side[:, known], axis=0).mean()) for side in sides)
            ends.append(first - sum(rest))
        return (ends[0], ends[1]) if ends[0] < ends[1] else None


def _known(sides: Sequence[Numbers], chosen: Places) -> Places:
    """The chosen questions that have a score on every side."""
    return chosen[np.all([~np.isnan(side[:, chosen]).all(axis=0) for side in sides], axis=0)]
