"""Lays a comparison out as tables."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from eval.analysis.differences import MEAN
from eval.analysis.rows import Comparison
from eval.analysis.scored import Group
from eval.analysis.typesetting import Table as Table
from eval.command import printable
from eval.grading.answer import SHORTFALLS
from eval.grading.metrics import METRICS
from eval.records import Record
from eval.runs.prompt_sources import MEANINGS
from eval.runs.summary import dollars, number, print_table

_TITLES = {
    "path_vqa": "PathVQA",
    "vqa_rad": "VQA-RAD",
    "slake": "SLAKE",
    "pmc_vqa": "PMC-VQA",
    "omnimedvqa": "OmniMedVQA",
    "medxpertqa": "MedXpertQA",
    "mmmu_health": "MMMU Health",
    MEAN: "Mean",
}


def title(dataset: str) -> str:
    name, space, split = dataset.partition(" ")
    return _TITLES.get(name, name) + space + split


def score_table(groups: Sequence[Group], own: Sequence[Comparison], papers: Sequence[Record], for_paper: bool) -> Table:
    """A row for each method, and the leading metrics of each dataset."""
    rows: list[Mapping[str, Any]] = [*own, *papers]
    cells = {(row["label"], row["dataset"], row["metric"]): row for row in rows}
    chief = {group.name: group.leading for group in groups}
    common = [metric for metric in groups[0].leading if all(metric in names for names in chief.values())]
    datasets = sorted(dict.fromkeys(row["dataset"] for row in rows), key=MEAN.__eq__)
    columns = [(dataset, metric) for dataset in datasets for metric in chief.get(dataset, common)]
    body = [
        [label, *(_cell(cells.get((label, *column))) for column in columns), *_usage(label, own)]
        for label in dict.fromkeys(row["label"] for row in rows)
    ]
    for metric in METRICS.values():
        floors = {(row["dataset"], metric.name): row.get(metric.floor.name) for row in rows[: len(own)] if metric.floor}
        if metric.floor and any(map(floors.get, columns)):
            line = [metric.floor.label, *(number(floors.get(column)) for column in columns), *_usage("", own)]
            body.insert(len({row["label"] for row in own}), line)
    sizes = ", ".join(f"{title(group.name)} {len(group.runs[0].rows)}" for group in groups)
    judge = next(filter(None, (run.judge for group in groups for run in group.runs)), "none")
    caption = [
        f"Scores from 0 to 100. Questions: {sizes}. Judge: {judge}. Scoring rules: version {groups[0].runs[0].rules}."
    ]
    if any("(n=" in cell for line in body for cell in line[1:]):
        caption.append("A score that rests on fewer questions gives their number as n.")
    if papers:
        caption.append(
            "Published rows are from Wei et al. 2024, on the paper's full lists. Accuracies from different judges "
            "are not comparable."
        )
    scores = (f"{title(dataset)}\n{METRICS[metric].label if for_paper else metric}" for dataset, metric in columns)
    header = ["Method", *scores, "Questions", "Calls per\nquestion", "Tokens per\nquestion", "Cost", "Failed"]
    return Table(" ".join([*caption, *caveats(groups)]), header, body)


def difference_table(
    groups: Sequence[Group], rows: Sequence[Comparison], metrics: Sequence[str], for_paper: bool
) -> Table:
    own = [row for row in rows if row["metric"] in (metrics or [name for group in groups for name in group.leading])]
    columns = {
        "Dataset": [title(row["dataset"]) for row in own],
        "Metric": [METRICS[row["metric"]].label if for_paper else row["metric"] for row in own],
        "Method": [row["label"] for row in own],
        "n": [_size(row["n_scored"], row["repeats"]) for row in own],
        "Score": [_figure(row, "score", ".1f") + _interval(row["score_low"], row["score_high"]) for row in own],
        "Difference": [
            _figure(row, "delta", "+.1f") + _interval(row["low"], row["high"]) if row["baseline"] else "baseline"
            for row in own
        ],
        "p": ["-" if row["p"] is None else "<0.001" if row["p"] < 0.001 else f"{row['p']:.3f}" for row in own],
        "Words per\nanswer": [f"{row['answer_words']:.1f}" for row in own],
    }
    counts = {name.title(): [str(row.get(f"n_{name}")) for row in own] for name in SHORTFALLS}
    columns |= {name: cells for name, cells in counts.items() if set(cells) != {"0"}}
    caption = (
        f"Paired differences from the first run on n questions, with 95% intervals clustered by {clustering(groups)}. "
        "P-values are Holm-corrected within each dataset and metric."
    )
    body = [list(line) for line in zip(*columns.values(), strict=True)]
    return Table(" ".join([caption, *caveats(groups)]), list(columns), body, 3)


def print_tables(scores: Table, differences: Table) -> None:
    """The differences go a dataset and metric at a time, to fit a terminal."""
    print(printable(scores.caption))
    print_table([text.replace("\n", " ") for text in scores.header], scores.rows)
    print(printable(differences.caption))
    for (dataset, metric), rows in groupby(differences.rows, key=lambda row: row[:2]):
        print_table([f"{dataset}: {metric}", *differences.header[3:]], [row[2:] for row in rows])


def clustering(groups: Sequence[Group]) -> str:
    return " or ".join(dict.fromkeys(group.clustered_by for group in groups))


def caveats(groups: Sequence[Group]) -> list[str]:
    """What the reader of any table or figure must know."""
    runs = [run for group in groups for run in group.every_run]
    found = [f"A method marked {mark} {MEANINGS[mark]}." for mark in MEANINGS if any(mark in run.marks for run in runs)]
    if any(run.further for run in runs):
        found.append("Repeats are averaged, and sizes are questions × repeats. Intervals cover both.")
    if any(row["outcome"] == "unjudged" for run in runs for row in run.rows):
        found.append("Where unjudged answers could move a figure by more than a point, its bounds stand in its place.")
    return found + [f"{title(group.name)}: {note}" for group in groups for note in group.notes]


def _figure(row: Mapping[str, Any], name: str, form: str) -> str:
    if row[name] is None:
        return "-" if row[f"{name}_min"] is None else f"{row[f'{name}_min']:{form}} to {row[f'{name}_max']:{form}}"
    return format(row[name], form)


def _cell(row: Mapping[str, Any] | None) -> str:
    if row is None:
        return "-"
    fewer = row["score"] is not None and row.get("n_scored", 0) < row.get("n", 0)
    return _figure(row, "score", ".2f") + (f" (n={row['n_scored']})" if fewer else "")


def _size(questions: int, repeats: int) -> str:
    return f"{questions} × {repeats}" if repeats > 1 else str(questions)


def _interval(low: float | None, high: float | None) -> str:
    return "" if low is None else f" [{low:.1f}, {high:.1f}]"


def _usage(label: str, rows: Sequence[Comparison]) -> list[str]:
    """Over all datasets. A method that lacks some has no mean, and gets no figures that would pass for one."""
    own = {row["dataset"]: row for row in rows if row["label"] == label}
    if MEAN not in own and len(own) != 1:
        return ["-"] * 5
    row = own.get(MEAN) or own.popitem()[1]
    size, failed = _size(row["n"], row["repeats"]), str(row["n_failed"])
    if row["calls"] is None:
        return [size, "-", "-", "-", failed]
    tokens = ((row["input_tokens"] or 0) + (row["output_tokens"] or 0)) / row["n"]
    return [size, f"{row['calls_per_question']:.1f}", f"{tokens:,.0f}", dollars(row["cost"]), failed]
