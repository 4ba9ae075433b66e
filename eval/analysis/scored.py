"""A scored run, and the runs on one set of questions."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from backends.errors import UserError
from eval.analysis.rows import StudyRow, score_in
from eval.analysis.stats import DIFFERENCE, SCORE, Mean, Numbers, bounded_mean, with_repeats
from eval.questions import Question
from eval.runs.store import RunFolder


@dataclass(eq=False)
class Run:
    """A scored run. `rows` are its questions, with their scores but without their steps."""

    given: str
    """The folder as the user named it."""
    folder: RunFolder
    rows: list[StudyRow]
    label: str = ""
    further: list["Run"] = field(default_factory=list)
    """Its other repeats, which share its row in a table."""

    @classmethod
    def open(cls, path: str) -> "Run":
        folder = RunFolder(path)
        if missing := len(folder.manifest["question_ids"]) - folder.metrics["n"]:
            raise UserError(f"{path} has {missing} questions left to answer. Repeat the command that started it.")
        scores, rows = folder.scores_by_id(), dict[str, dict[str, Any]]()
        for _, result in folder.answers.entries():
            if result["id"] in scores:
                steps = result["steps"]
                costs = [rows.get(result["id"], {}).get("cost", 0.0), *(step["cost"] for step in steps)]
                rows[result["id"]] = {
                    **{key: value for key, value in result.items() if key != "steps"},
                    **scores[result["id"]],
                    "specialists": sorted({step["specialist"] for step in steps if step["specialist"]}),
                    "calls": len(steps),
                    "input_tokens": sum(step["input_tokens"] for step in steps),
                    "output_tokens": sum(step["output_tokens"] for step in steps),
                    "cost": None if None in costs else sum(filter(None, costs), 0.0),
                }
        if rows.keys() != set(folder.manifest["question_ids"]):
            raise UserError(
                f"The scores of {path} do not match its answers. Score it again: python -m eval.score {path}"
            )
        return cls(path, folder, [cast(StudyRow, rows[id_]) for id_ in folder.manifest["question_ids"]])

    @property
    def repeats(self) -> list["Run"]:
        return [self, *self.further]

    @property
    def repeat(self) -> int:
        return int(self.folder.manifest.get("identity", {}).get("repeat", 0))

    @property
    def zero_shot(self) -> bool:
        return not self.folder.manifest["labels"].get("cases")

    @property
    def judge(self) -> str | None:
        judge = self.folder.manifest["judge"]
        return str(judge["name"]) if judge else None

    @property
    def rules(self) -> int:
        """The version of the rules that it was scored by."""
        return int(self.folder.manifest.get("scoring_rules", 1))

    def scores(self, metric: str) -> Numbers:
        """A row for each repeat and a column for each question, with NaN where there is no score."""
        return np.array([[score_in(row, metric) for row in run.rows] for run in self.repeats], dtype=float)


@dataclass(frozen=True)
class Estimate:
    """A mean with what it rests on."""

    mean: Mean
    n: int
    sides: tuple[float, ...]
    """The score of each run on those questions."""


@dataclass(eq=False)
class Group:
    """The runs on one set of questions, with their rows in one order."""

    name: str
    runs: list[Run]
    notes: list[str] = field(default_factory=list)
    """What a reader of its figures must know, such as that questions were left out."""
    _scores: dict[tuple[Run, str], Numbers] = field(default_factory=dict, init=False, repr=False)

    @property
    def every_run(self) -> list[Run]:
        """With each repeat for itself."""
        return [repeat for run in self.runs for repeat in run.repeats]

    @cached_property
    def questions(self) -> list[Question]:
        """As the first run that is no control or import asked them, with what only other runs know."""

        def second_hand(run: Run) -> bool:
            labels = run.folder.manifest["labels"]
            return bool(run.folder.manifest["imported"] or labels["swapped"] or labels.get("shuffled"))

        questions = []
        for rows in zip(*(run.rows for run in sorted(self.runs, key=second_hand)), strict=True):
            asked = [Question.of(row) for row in rows]
            known: dict[str, Any] = {
                name: next(filter(None, (getattr(own, name) for own in asked)), getattr(asked[0], name))
                for name in ("image", "cluster", "closed", "context", "options")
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
        return str(next(filter(None, columns), "cluster"))

    @cached_property
    def metric(self) -> str:
        """The score that says most about these questions."""
        scored = [row for row in self.runs[0].rows if row["f1"] is not None or "choice_accuracy" in row]
        if scored and all(score_in(row, "choice_accuracy") is not None for row in scored):
            return "choice_accuracy"
        return "accuracy" if self.runs[0].judge else "f1"

    def mean(self, run: Run, metric: str, minus: Run | None = None) -> Mean | None:
        """Of a run's scores or, with `minus`, of the paired differences where both runs have a score."""
        estimate = self.estimate(run, metric, minus)
        return estimate.mean if estimate else None

    def estimate(
        self, run: Run, metric: str, minus: Run | None = None, among: list[int] | None = None
    ) -> Estimate | None:
        """As `mean`, perhaps only `among` some questions. A question's score is the mean of its repeats."""
        sides = [self._scores_of(own, metric) for own in (run, minus) if own]
        chosen = np.arange(len(run.rows)) if among is None else np.array(among)
        known = chosen[np.all([~np.isnan(side[:, chosen]).all(axis=0) for side in sides], axis=0)]
        if not len(known):
            return None
        means, clusters = [np.nanmean(side[:, known], axis=0) for side in sides], [self.clusters[at] for at in known]
        values = means[0] - means[1] if minus else means[0]
        mean = bounded_mean(values.tolist(), clusters, DIFFERENCE if minus else SCORE)
        for side in sides:
            mean = with_repeats(mean, side[:, known], clusters)
        return Estimate(mean, len(known), tuple(float(side.mean()) for side in means))

    def _scores_of(self, run: Run, metric: str) -> Numbers:
        if (run, metric) not in self._scores:
            self._scores[run, metric] = run.scores(metric)
        return self._scores[run, metric]
