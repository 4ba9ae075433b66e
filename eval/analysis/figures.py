"""Draws a comparison for a paper: differences with their intervals, and the score against calls."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from backends.errors import UserError
from eval.analysis.layout import USAGE, Layout
from eval.analysis.rows import Comparison
from eval.analysis.scored import Group
from eval.analysis.tables import caveats, clustering, sources
from eval.files import replacing

Style = Mapping[str, Any]

# Text stays text in the file, as journals ask, and a dollar sign in a name is no formula.
SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""Okabe and Ito's, which colour-blind readers tell apart. The markers do that in grey print."""
MARKERS = "osD^vPX<>*"
UNDATED: dict[str, dict[str, Any]] = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}


def write_figure(out: Path, groups: Sequence[Group], rows: Sequence[Comparison], layout: Layout) -> None:
    """A pair of plots for each dataset and metric. Unless the layout names metrics, for each dataset's chief one."""
    panels: dict[tuple[str, str], list[Comparison]] = {}
    metrics = layout.metrics or [name for name in layout.columns if name not in USAGE]
    chief = {group.name: [group.metric] for group in groups}
    common = [groups[0].metric] * (len({group.metric for group in groups}) == 1)
    for row in rows:
        if row["metric"] in (metrics or chief.get(row["dataset"], common)):
            panels.setdefault((row["dataset"], row["metric"]), []).append(row)
    if not panels:
        raise UserError("These runs have no such score to draw. Choose another with metrics=.")
    drawn = [row for panel in panels.values() for row in panel]
    styles = {
        label: {"color": COLOURS[at % len(COLOURS)], "marker": MARKERS[at % len(MARKERS)], "markersize": 5.5}
        for at, label in enumerate(dict.fromkeys(row["label"] for row in drawn))
    }
    footnote = [layout.caption, f"Bars are 95% intervals, clustered by {clustering(groups)}.", *caveats(groups, layout)]
    lines = textwrap.wrap(" ".join(footnote).strip(), 150)
    heights = [max(2.3, 0.9 + 0.38 * len(panel)) for panel in panels.values()]
    with matplotlib.rc_context(SETTINGS):
        figure = Figure(figsize=(9, sum(heights) + 0.15 * len(lines)), layout="constrained")
        grid = figure.subplots(len(panels), 2, squeeze=False, height_ratios=heights)
        for (left, right), panel in zip(grid, panels.values(), strict=True):
            heading = layout.heading(groups, panel[0]["metric"])
            left.set_title(layout.title(panel[0]["dataset"]), loc="left", fontweight="bold")
            _draw_differences(left, panel, styles, heading)
            _draw_calls(right, panel, styles, heading)
        figure.supxlabel("\n".join(lines), fontsize=7.5, color="#444444")
        suffix = out.suffix.lower()
        named = {"Subject" if suffix == ".pdf" else "Description": "\n".join(["Runs:", *sources(groups)])}
        with replacing(out) as draft:
            figure.savefig(draft, format=suffix[1:], dpi=300, metadata=named | UNDATED.get(suffix, {}))


def _draw_differences(axes: Axes, rows: Sequence[Comparison], styles: Mapping[str, Style], metric: str) -> None:
    """Its names and markers are also the legend of the plot beside it."""
    names = []
    for place, row in enumerate(rows):
        is_baseline = row["baseline"] is None
        size = f"n={row['n_scored'] if is_baseline else row['n_paired']}"
        size += f" × {row['repeats']}" * (row["repeats"] > 1)
        names.append(textwrap.fill(f"{row['label']}, {'baseline, ' * is_baseline}{size}", 44, break_on_hyphens=False))
        if is_baseline or row["delta"] is not None:
            _point(axes, row["delta"] or 0.0, place, styles[row["label"]])
        elif row["delta_min"] is not None:
            axes.hlines(place, row["delta_min"], row["delta_max"] or 0, color="#999999", linestyle=":")
            names[-1] += "\n(unjudged: only its bounds)"
        if row["low"] is not None and row["high"] is not None:
            axes.hlines(place, row["low"], row["high"], color=styles[row["label"]]["color"])
    axes.axvline(0, color="#999999", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(rows)), names)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel(f"{metric}: difference from the baseline")


def _draw_calls(axes: Axes, rows: Sequence[Comparison], styles: Mapping[str, Style], metric: str) -> None:
    counted = [(row["calls_per_question"], row) for row in rows if row["calls_per_question"] is not None]
    widest = max((calls for calls, _ in counted), default=0) + 1
    for calls, row in counted:
        # Methods with equally many calls stand side by side.
        alike = [other["label"] for own, other in counted if abs(own - calls) < 0.05]
        x = calls + (alike.index(row["label"]) - (len(alike) - 1) / 2) * widest * 0.02
        if row["score"] is not None:
            _point(axes, x, row["score"], styles[row["label"]])
        if row["score_low"] is not None and row["score_high"] is not None:
            axes.vlines(x, row["score_low"], row["score_high"], color=styles[row["label"]]["color"])
    if rows[0]["metric"] == "choice_accuracy" and (chance := rows[0]["choice_chance"]) is not None:
        axes.axhline(chance, color="#999999", linewidth=0.8, linestyle="--", label=f"chance, {chance:.1f}")
        axes.legend(frameon=False)
    unknown = len(rows) - len(counted)
    axes.set_xlabel("Calls per question" + f"\n(unknown for {unknown} of {len(rows)}, being imported)" * bool(unknown))
    axes.set_ylabel(metric)
    axes.set_xlim(-0.04 * widest, widest)
    axes.autoscale(axis="y")
    axes.grid(axis="y", color="#e5e5e5")
    axes.set_axisbelow(True)


def _point(axes: Axes, x: float, y: float, style: Style) -> None:
    axes.plot([x], [y], linestyle="none", clip_on=False, **style)
