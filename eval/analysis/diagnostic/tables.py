"""A diagnostic study's rows as tables, and as a page."""

import base64
import html
from collections.abc import Iterator, Sequence

import numpy as np
import pandas

from eval.analysis.diagnostic.findings import Finding
from eval.analysis.diagnostic.measures import Row
from eval.analysis.scored import Group
from eval.analysis.typesetting import Table
from eval.command import NOTICE
from eval.runs.prompt_sources import MEANINGS

_SHARES = {"sensitivity": "Sensitivity", "specificity": "Specificity", "ppv": "PPV", "npv": "NPV"}
_CHIEF = {"accuracy": "Accuracy", "sensitivity": "Sensitivity", "specificity": "Specificity", "auroc": "AUROC"}
_TABLES = {
    "Diagnostic accuracy, with 95% intervals and denominators. An unanswered question counts against sensitivity or "
    "specificity, and is in neither predictive value.": {**_SHARES, "auroc": "AUROC"},
    "Counts, and the figures without the unanswered questions.": {
        **{name: name.upper() for name in ("tp", "fn", "fp", "tn")},
        "unanswered_positive": "Positive, unanswered",
        "unanswered_negative": "Negative, unanswered",
        "sensitivity_answered": "Sensitivity of those answered",
        "specificity_answered": "Specificity of those answered",
    },
    "Accuracy, and the questions without an answer, which count as wrong.": {
        "accuracy": "Accuracy",
        "weighted_kappa": "Weighted kappa",
        "kappa": "Kappa",
        "n_patients": "Patients or images",
        **{f"n_{name}": name.capitalize() for name in ("failed", "refused", "abstained", "unparsed")},
        "n_not_counted": "Not read or not judged",
    },
    "Confidence. Its AUROC says how well it tells right answers from wrong ones.": {
        "accuracy_surest_half": "Accuracy on the surest half",
        "confidence_auroc": "AUROC of confidence",
        "calibration_error": "Calibration error",
        "brier": "Brier score",
    },
    "At a threshold of probability that was chosen on other patients.": {
        "threshold": "Threshold",
        **{f"{name}_at_threshold": title for name, title in _SHARES.items()},
    },
    "At a threshold of confidence that was chosen on other patients.": {
        "confidence_threshold": "Threshold",
        "share_answered": "Share answered",
        "accuracy_answered": "Accuracy on those",
    },
    "Paired differences, with 95% intervals. Each column's p-values are corrected for their number (Holm).": {
        f"{name}_difference": title for name, title in _CHIEF.items()
    },
    "Patients needed (or images, where no patient is known), for 80% power at the 5% level.": {
        f"{name}_patients_needed": title for name, title in _CHIEF.items()
    },
}
_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Diagnostic accuracy</title>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>body{font:15px system-ui;margin:2em}table{border-collapse:collapse;margin-bottom:2em}img{max-width:100%}
td,th{padding:.3em .7em;text-align:left;border-bottom:1px solid #ccc}</style><h1>Diagnostic accuracy</h1>
"""


def tables_of(rows: Sequence[Row]) -> list[Table]:
    labels = {row["run"]: row["label"] for row in rows}
    several = len({row["dataset"] for row in rows}) > 1

    def place(row: Row) -> tuple[str, str]:
        finding = f"{row['dataset']}: " * several + row["finding"] + f", {row['by']} {row['group']}" * bool(row["by"])
        return finding, row["label"] + f" against {labels.get(row['against'] or '')}" * bool(row["against"])

    tables = []
    for caption, titles in _TABLES.items():
        lines: dict[tuple[str, str], dict[str, Row]] = {}
        for row in rows:
            if row["metric"] in titles:
                lines.setdefault(place(row), {})[row["metric"]] = row
        if names := [name for name in titles if any(name in line for line in lines.values())]:
            cells = [[*key, *(_cell(line.get(name)) for name in names)] for key, line in lines.items()]
            tables.append(Table(caption, ["Finding", "Run or reader", *(titles[name] for name in names)], cells, 2))
    matrices: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        if row["metric"].startswith("confusion: "):
            matrices.setdefault(place(row), []).append(row)
    return tables + [_confusion(", ".join(key), own) for key, own in matrices.items()]


def notes_of(group: Group, findings: Sequence[Finding]) -> list[str]:
    """What the reader of the tables must know."""
    notes = [f"Intervals and tests are grouped by {group.clustered_by}.", *group.notes]
    for at, run in enumerate(group.every_run):
        raters = [finding.raters[at] for finding in findings]
        label, source = raters[0].label, raters[0].source
        confidence = np.concatenate([own.confidence for own in raters])
        notes += [f"{label} {MEANINGS[mark]}." for mark in run.marks]
        if source:
            known = f"{(~np.isnan(confidence)).sum():,} of {len(confidence):,}"
            notes.append(f"{label}: {known} answers have a confidence from {source}, and only those are ranked.")
        else:
            notes.append(f"{label} has no confidences, and so no AUROC. Run it with confidence=samples.")
        if not all(own.counted.any() for own in raters):
            notes.append(f"{label} has too many unjudged answers for some figures. Grade them with `mccot score`.")
    if not group.runs[0].judge and not all(question.closed for finding in findings for question in finding.questions):
        notes.append("Without a judge, an open answer counts as right if it holds every word of its reference.")
    left_out = group.runs[0].folder.manifest.get("left_out") or {}
    return notes + [f"Left out before the run: {n:,} ({cause.replace('_', ' ')})." for cause, n in left_out.items()]


def page(tables: Sequence[Table], notes: Sequence[str], figures: Sequence[tuple[str, str]]) -> str:
    def parts() -> Iterator[str]:
        yield from (f"<p>{html.escape(note)}</p>" for note in (*notes, NOTICE))
        for table in tables:
            yield f"<h3>{html.escape(table.caption)}</h3>"
            yield pandas.DataFrame(table.rows, columns=table.header).to_html(index=False, border=0)
        for title, svg in figures:
            source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
            yield f'<h3>{html.escape(title)}</h3><img alt="{html.escape(title)}" src="{source}">'

    return _PAGE + "\n".join(parts())


def _confusion(title: str, rows: Sequence[Row]) -> Table:
    """The rows come line by line, and each line has one cell more than there are classes."""
    size = int(len(rows) ** 0.5)
    lines = [rows[at : at + size + 1] for at in range(0, len(rows), size + 1)]
    classes = [line[-1]["metric"].removeprefix("confusion: ").rpartition(" > ")[0] for line in lines]
    cells = [[name, *map(_cell, line)] for name, line in zip(classes, lines, strict=True)]
    return Table(f"{title}: references down, answers across.", ["Reference", *classes, "Unanswered"], cells)


def _cell(row: Row | None) -> str:
    if row is None or (value := row["value"]) is None:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    if row["metric"] in ("threshold", "confidence_threshold"):
        return f"{value:.7g}"
    interval = f" ({row['low']:.2f} to {row['high']:.2f})" if row["low"] is not None else ""
    p = "" if row["p"] is None else ", p<0.001" if row["p"] < 0.001 else f", p={row['p']:.3f}"
    return f"{value:{'+' * bool(row['against'])}.3f}{interval}, n={row['n']:,}{p}"
