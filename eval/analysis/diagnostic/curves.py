"""Draws ROC curves, calibration, and accuracy against the share of questions answered."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score, roc_curve

from backends.errors import UserError
from eval.analysis.diagnostic.findings import Finding, Rater, findings_of
from eval.analysis.diagnostic.measures import calibration
from eval.analysis.diagnostic.thresholds import accuracy_by_share
from eval.analysis.figures import COLOURS, MARKERS, SETTINGS, UNDATED
from eval.analysis.scored import Group
from eval.files import replacing

_COLUMNS, _INCHES = 3, 3.6


@dataclass(frozen=True)
class Panel:
    kind: str
    draw: Callable[[Axes], None]


def figures(group: Group) -> list[tuple[str, str]]:
    """For the report. No further column names a figure there, since the user may not have shared it."""
    return by_kind(panels_of(findings_of(group, column=False)))


def by_kind(panels: Sequence[Panel]) -> list[tuple[str, str]]:
    """A title and an SVG for each kind of curve."""
    drawn = []
    for kind in dict.fromkeys(panel.kind for panel in panels):
        stream = io.StringIO()
        _save([panel for panel in panels if panel.kind == kind], stream, ".svg")
        drawn.append((kind, stream.getvalue()))
    return drawn


def write_curves(out: Path, panels: Sequence[Panel]) -> None:
    if not panels:
        raise UserError("These runs have no confidences to draw. Run them with confidence=samples.")
    with replacing(out) as draft:
        _save(panels, draft, out.suffix.lower())


def panels_of(findings: Sequence[Finding]) -> list[Panel]:
    """An ROC curve for each finding. The other two are over all questions, and apart for each source of confidence."""
    panels = [
        Panel("ROC", partial(_draw_roc, finding, source))
        for finding in findings
        if finding.is_yes_or_no and len(set(finding.truth)) == 2
        for source in dict.fromkeys(own.source for own in finding.raters if not np.isnan(own.probability).all())
    ]
    # Each finding lists the same runs first.
    runs = [own for own in zip(*(finding.raters for finding in findings), strict=False) if own[0].source]
    runs = [raters for raters in runs if any(own.counted.any() for own in raters)]
    for source in dict.fromkeys(own[0].source for own in runs):
        for kind, draw in (("Calibration", _draw_calibration), ("Accuracy against the share answered", _draw_shares)):
            panels.append(Panel(kind, partial(_draw_runs, runs, source, kind, draw)))
    return panels


def _save(panels: Sequence[Panel], target: Any, suffix: str) -> None:
    columns = min(len(panels), _COLUMNS)
    lines = math.ceil(len(panels) / columns)
    with matplotlib.rc_context(SETTINGS):
        figure = Figure(figsize=(_INCHES * columns, (_INCHES + 0.5) * lines), layout="constrained")
        for number, panel in enumerate(panels, 1):
            axes = figure.add_subplot(lines, columns, number, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
            panel.draw(axes)
            named = [own for own in axes.lines if own.get_gid()]
            labels = [str(own.get_label()) for own in named]
            axes.legend(named, labels, loc="upper left", bbox_to_anchor=(0, -0.17), frameon=False, fontsize=7.5)
        figure.savefig(target, format=suffix[1:], dpi=300, metadata=UNDATED.get(suffix))


def _style(at: int, label: str) -> dict[str, Any]:
    return {"color": COLOURS[at % len(COLOURS)], "label": label, "gid": f"rater{at}", "markersize": 5}


def _draw_roc(finding: Finding, source: str | None, axes: Axes) -> None:
    """The marker is where the answers themselves stand."""
    axes.plot([0, 1], [0, 1], color="#bbbbbb", linewidth=0.8)
    truth = finding.truth == "yes"
    for at, rater in enumerate(finding.raters):
        known, label = ~np.isnan(rater.probability), f"{rater.label}, n={rater.counted.sum()}"
        if rater.source == source and len(set(truth[known])) == 2:
            axes.plot(*roc_curve(truth[known], rater.probability[known])[:2], color=COLOURS[at % len(COLOURS)])
            label = f"{rater.label}, AUROC {roc_auc_score(truth[known], rater.probability[known]):.3f}, n={known.sum()}"
        if len(set(truth[rater.counted])) == 2:
            point = 1 - rater.right[rater.counted & ~truth].mean(), rater.right[rater.counted & truth].mean()
            axes.plot(*point, marker=MARKERS[at % len(MARKERS)], linestyle="none", **_style(at, label))
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
    axes.set_title(f"{finding.name} (from {source})", loc="left", fontweight="bold", fontsize=9)


def _draw_runs(
    runs: Sequence[Sequence[Rater]], source: str | None, title: str, draw: Callable[..., None], axes: Axes
) -> None:
    for at, raters in enumerate(runs):
        if raters[0].source == source:
            confidence = np.concatenate([own.confidence[own.counted] for own in raters])
            right = np.concatenate([own.right[own.counted] for own in raters])
            label = f"{raters[0].label}, n={(~np.isnan(confidence)).sum()} of {len(right)}"
            draw(axes, confidence, right, _style(at, label))
    axes.set_title(title, loc="left", fontweight="bold", fontsize=9)
    axes.set_xlabel(f"{axes.get_xlabel()} (confidence from {source})")


def _draw_calibration(axes: Axes, confidence: Any, right: Any, style: dict[str, Any]) -> None:
    """A marker's area is its share of the answers."""
    known = ~np.isnan(confidence)
    sure, hits, counts = calibration(confidence[known], right[known])
    axes.plot([0, 1], [0, 1], color="#bbbbbb", linewidth=0.8, zorder=0)
    axes.plot(sure, hits, **style)
    axes.scatter(sure, hits, 8 + 150 * counts / max(counts.sum(), 1), color=style["color"], clip_on=False)
    axes.set(xlabel="Mean in each tenth", ylabel="Accuracy")


def _draw_shares(axes: Axes, confidence: Any, right: Any, style: dict[str, Any]) -> None:
    _, shares, accuracies = accuracy_by_share(confidence, right)
    axes.plot(shares, accuracies, marker="." if len(shares) < 30 else "", **style)
    axes.set(xlabel="Share answered", ylabel="Accuracy on those")
