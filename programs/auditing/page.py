"""audit.html: the verdicts in a figure and a table, and behind each the questions that flipped."""

import io
from base64 import b64encode
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from eval.command import NOTICE
from eval.files import write_text
from eval.page.gallery import Gallery
from eval.privacy import Screen
from programs.auditing.verdicts import RULED_OUT, Audited, Estimate, Finding, Pair, Scored

VERDICTS = {"holds": "holds", "fails": "fails", "too_few": "too few questions to say", "skipped": "skipped"}
_COLOURS = {"holds": "#009e73", "fails": "#d55e00", "too_few": "#666666"}
_MARKERS = "osD^vP"
_MOST_SHOWN, _SIDE = 50, 384


def figure_of(estimate: Estimate, signed: bool = False) -> str:
    if estimate.value is None:
        return "-"
    form = "+z.1f" if signed else "z.1f"
    interval = "" if estimate.low is None else f" ({estimate.low:{form}} to {estimate.high:{form}})"
    return f"{estimate.value:{form}}{interval}"


def write_audit_page(file: Path, methods: Sequence[Audited], images: bool) -> None:
    gallery, manifest = Gallery(images, _SIDE), methods[0].folder.manifest
    screen = Screen.of([method.folder.manifest for method in methods])

    def side(answer: Scored) -> dict[str, Any]:
        shown = zip_longest(answer.question.paths, answer.scans, [answer.question.mask_path])
        pictures = [number for path, scan, mask in shown for number in gallery.add(path, "", scan, answer.view, mask)]
        return {"answer": answer, "pictures": pictures}

    def listed(finding: Finding) -> dict[str, Any]:
        pairs = [pair for pair in finding.pairs if _is_listed(finding, pair)]
        shown = [
            {"id": screen.question(pair.before.question).id, "sides": [side(pair.before), side(pair.after)]}
            for pair in sorted(pairs, key=lambda pair: not pair.before.right)[:_MOST_SHOWN]
        ]
        return {"finding": finding, "row": finding.row(), "count": len(pairs), "shown": shown}

    checks = [list(map(listed, findings)) for findings in zip(*(method.findings for method in methods), strict=True)]
    folders = [Path(__file__).parent, Path(__file__).parents[2] / "eval" / "page"]
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(folders), autoescape=True, trim_blocks=True)
    page = templates.get_template("audit.html").render(
        dataset=screen.dataset(manifest["labels"]["dataset"]),
        methods=methods,
        checks=checks,
        figure=b64encode(_figure(methods)).decode(),
        pictures=[data for _, data in gallery.blocks()],
        figure_of=figure_of,
        verdicts=VERDICTS,
        ruled_out=RULED_OUT,
        notice=NOTICE,
    )
    write_text(file, page)
    gallery.warn()


def _is_listed(finding: Finding, pair: Pair) -> bool:
    """Where the answer should have followed the change, those that did not are what a reader looks for."""
    return pair.flipped or (finding.check.expects == "right" and bool(finding.effect.of(pair)))


def _figure(methods: Sequence[Audited]) -> bytes:
    checks, count = [finding.check for finding in methods[0].findings], len(methods)
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9, "svg.hashsalt": ""}):
        figure = Figure(figsize=(9, 0.8 + len(checks) * (0.24 + 0.17 * count)), layout="constrained")
        axes = figure.subplots()
        for number, method in enumerate(methods):
            marker = _MARKERS[number % len(_MARKERS)]
            axes.plot([], [], marker, color="#333333", label=method.label)
            for place, finding in enumerate(method.findings):
                y, size, verdict = place + (number - (count - 1) / 2) * 0.7 / count, finding.size, finding.verdict
                colour = _COLOURS.get(verdict, "#999999")
                if size.value is not None:
                    axes.plot([size.value], [y], marker, color=colour, markersize=5, clip_on=False)
                    if size.low is not None and size.high is not None:
                        axes.plot([size.low, size.high], [y, y], color=colour)
                    line = finding.scale * finding.effect.threshold
                    axes.vlines(line, place - 0.45, place + 0.45, "#333333", ":", linewidth=1)
                axes.text(1.02, y, VERDICTS[verdict], color=colour, va="center", transform=axes.get_yaxis_transform())
        names = [f"{own.check.name}\n{own.effect.label}" for own in methods[0].findings]
        axes.set_yticks(range(len(checks)), names)
        axes.set(ylim=(len(checks) - 0.5, -0.5), xlim=(min(-5, axes.get_xlim()[0]), 101))
        axes.set_xlabel("The effect of each change, with its interval. The dotted line is what counts as one.")
        axes.axvline(0, color="#cccccc", linewidth=0.8, zorder=0)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=min(count, 3), frameon=False)
        figure.savefig(drawn := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return drawn.getvalue()
