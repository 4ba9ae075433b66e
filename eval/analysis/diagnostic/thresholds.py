"""Thresholds, which are chosen on one run and applied to other patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.metrics import roc_curve

from backends.errors import UserError
from eval.analysis.diagnostic.estimates import Flags
from eval.analysis.diagnostic.findings import Finding, confidences_of, findings_of
from eval.analysis.scored import Group, Run
from eval.analysis.stats import Numbers
from eval.questions import Question, cluster_key
from eval.records import Settings, flattened
from eval.runs.finding import find_run

_PROGRAM = ("method", "prompts", "model", "llm")


@dataclass(frozen=True)
class Thresholds:
    confidence: float
    """Below it, an answer is "unsure"."""
    probability: dict[str, float] = field(default_factory=dict)
    """By finding: from it up, the finding is called present."""
    source: str | None = None
    """Where the confidences came from on which they were chosen."""
    note: str = ""

    def unsure(self, result: Mapping[str, Any]) -> str | None:
        """What to show in place of this answer, if it is not sure enough."""
        confidence, source = result.get("confidence"), result.get("confidence_from") or "method"
        if confidence is None:
            return "unsure (the answer has no confidence; try confidence=samples)"
        if self.source not in (None, source):
            return f"unsure (its confidence is from {source}, and the threshold was chosen on {self.source})"
        if confidence < self.confidence:
            digits = next((own for own in range(2, 9) if round(confidence, own) != round(self.confidence, own)), 9)
            return f"unsure (confidence {confidence:.{digits}f}, below the threshold of {self.confidence:.{digits}f})"
        return None


def open_threshold(setting: float | str | None, settings: Settings | None = None) -> Thresholds | None:
    """Of the setting `threshold`: a confidence, or a run whose surest half sets it. `settings` are the command's."""
    if setting is None:
        return None
    try:
        confidence = float(setting)
    except ValueError:
        pilot = Run.open(str(find_run(str(setting))))
        if settings and (change := _other_program(pilot, settings)):
            raise UserError(f"A threshold holds only for its own method and models, and {setting} {change}.") from None
        return choose(pilot)
    if not 0 <= confidence <= 1:
        raise UserError(f"threshold must be a confidence from 0 to 1, or a run folder, not {setting}.")
    return Thresholds(confidence)


def pilot_of(run: Run, pilots: Sequence[Run]) -> Run:
    """The one that has the run's method, prompts and models."""
    if len(pilots) == 1 and pilots[0].folder.manifest["imported"] and run.folder.manifest["imported"]:
        return pilots[0]
    fitting = [own for own in pilots if all(own.labels.get(key) == run.labels.get(key) for key in _PROGRAM)]
    if len(fitting) != 1:
        raise UserError(
            f"threshold= must name one run with the method, prompts and models of {run.given}, and names "
            f"{len(fitting)}. For several: threshold=[FIRST,SECOND]"
        )
    return fitting[0]


def choose(
    pilot: Run, tested: Run | None = None, accuracy: float | None = None, sensitivity: float | None = None
) -> Thresholds:
    """On the pilot's questions that share no patient and no image with `tested`."""
    taken = {key for row in (tested.rows if tested else ()) for key in _subjects(row)}
    apart = Run(pilot.given, pilot.folder, [row for row in pilot.rows if taken.isdisjoint(_subjects(row))])
    if not apart.rows:
        raise UserError(
            f"All of {pilot.given} is on the patients or images that are reported, so a threshold chosen there would "
            "flatter them. Choose it on a run of other patients."
        )
    source, findings = confidences_of(apart)[0], findings_of(Group("", [apart]))
    if not source:
        raise UserError(f"{pilot.given} has no confidences. Run it with confidence=samples.")
    if all(np.isnan(finding.raters[0].confidence[finding.raters[0].counted]).all() for finding in findings):
        raise UserError(f"{pilot.given} needs references, and a grade for each answer that takes one.")
    if tested and (other := confidences_of(tested)[0]) != source:
        raise UserError(
            f"The confidences of {pilot.given} are from {source}, and those of {tested.given} from {other}."
        )
    raters = [finding.raters[0].among(np.flatnonzero(finding.raters[0].counted)) for finding in findings]
    confidence, right = (
        np.concatenate([own.confidence for own in raters]),
        np.concatenate([own.right for own in raters]),
    )
    cuts, shares, accuracies = accuracy_by_share(confidence, right)
    bar = half_cut(confidence) if accuracy is None else min(cuts[accuracies >= accuracy], default=None)
    if bar is None:
        raise UserError(
            f"No confidence gives accuracy={accuracy} on {pilot.given}. The best is {max(accuracies, default=0):.2f}."
        )
    by_finding = {own.name: cut for own in findings if (cut := _probability_cut(own, sensitivity)) is not None}
    shared = len(pilot.rows) - len(apart.rows)
    sure = "its surest half" if accuracy is None else f"an accuracy of {accuracy:g}"
    likely = "the largest Youden index" if sensitivity is None else f"a sensitivity of {sensitivity:g}"
    note = (
        f"Thresholds were chosen on {len(apart.rows):,} questions of another run"
        + f", leaving out {shared:,} on patients or images that are reported here" * bool(shared)
        + f": that of confidence for {sure}, and those of probability for {likely}."
    )
    return Thresholds(float(bar), by_finding, source, note)


def accuracy_by_share(confidence: Numbers, right: Flags) -> tuple[Numbers, Numbers, Numbers]:
    """For each confidence, from the highest down: the share of all questions that reach it, and their accuracy."""
    known = ~np.isnan(confidence)
    cuts, places, counts = np.unique(-confidence[known], return_inverse=True, return_counts=True)
    kept = np.cumsum(counts)
    return -cuts, kept / len(confidence), np.cumsum(np.bincount(places, right[known])) / kept


def half_cut(confidence: Numbers) -> float:
    """The highest confidence that at least half of all questions reach. Equal confidences are never parted."""
    known = np.sort(confidence[~np.isnan(confidence)])[::-1]
    return float(known[: (len(confidence) + 1) // 2][-1])


def _probability_cut(finding: Finding, sensitivity: float | None) -> float | None:
    scores = finding.raters[0].probability
    truth = (finding.truth == "yes")[~np.isnan(scores)]
    if not finding.is_yes_or_no or truth.all() or not truth.any():
        return None
    false, true, cuts = (own[1:] for own in roc_curve(truth, scores[~np.isnan(scores)], drop_intermediate=False))
    at = np.argmax(true - false if sensitivity is None else true >= sensitivity)
    # Half way to the next lower score, so that a like case does not fall just short.
    return float(cuts[at : at + 2].mean())


def _other_program(pilot: Run, settings: Settings) -> str | None:
    """The first way in which the pilot's method, prompts or models are not those of `settings`."""
    if pilot.folder.manifest["imported"]:
        return None
    before, now = flattened(pilot.folder.manifest["settings"]), flattened(settings)
    keys = ["choices.method", "choices.prompts", *(f"{own}.name" for own in ("model", "llm") if pilot.labels[own])]
    key = next((own for own in keys if before.get(own) != now.get(own)), None)
    return key and f"had {key.removeprefix('choices.')}={before.get(key)}, not {now.get(key)}"


def _subjects(row: Mapping[str, Any]) -> set[str]:
    question, scans = Question.of(row), [own for own in (row["scan"], *row.get("more_scans", ())) if own]
    images = {own["sha256"] for own in scans} or {f"image {question.image or [question.id, question.question]}"}
    return images | {f"patient {cluster_key(own)}" for own in [question.patient] if own}
