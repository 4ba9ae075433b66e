"""Lays a comparison out as tables."""

import csv
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import cast

from eval.analysis.differences import MEAN
from eval.analysis.labels import NOT_ZERO_SHOT
from eval.analysis.rows import Comparison, Figure
from eval.analysis.scored import Group
from eval.analysis.typesetting import Table as Table
from eval.analysis.typesetting import latex as latex
from eval.analysis.typesetting import markdown as markdown
from eval.command import printable
from eval.runs.summary import dollars, number, print_table

HEADINGS = {
    "accuracy": "Accuracy",
    "choice_accuracy": "Choice accuracy",
    "closed_accuracy": "Closed accuracy",
    "paper_recall": "Token recall",
    "recall": "Word recall",
    "f1": "F1",
    "exact": "Exact match",
}
"""The metrics as a paper would name them."""
_PAPER_DATASETS = {"path_vqa": "PathVQA", "vqa_rad": "VQA-RAD", "slake": "SLAKE"}
_TITLES = {
    **_PAPER_DATASETS,
    "pmc_vqa": "PMC-VQA",
    "omnimedvqa": "OmniMedVQA",
    "medxpertqa": "MedXpertQA",
    "mmmu_health": "MMMU Health",
    MEAN: "Mean",
}
_PAPER_METRICS = {"paper_recall": "recall", "accuracy": "accuracy"}
_PAPER_JUDGE = "DeepSeek-V2"


def title(dataset: str) -> str:
    name, space, split = dataset.partition(" ")
    return _TITLES.get(name, name) + space + split


def published_rows(groups: Sequence[Group], tables: Sequence[str]) -> list[Figure]:
    """The paper's figures for the methods and datasets at hand, in the shape of our own rows."""
    methods = {run.folder.manifest["labels"]["method"] for group in groups for run in group.runs}
    datasets = [name for name in _PAPER_DATASETS if name in {group.name for group in groups}] or list(_PAPER_DATASETS)
    with Path(__file__).with_name("paper_results.csv").open(encoding="utf-8") as stream:
        entries = [entry for entry in csv.DictReader(stream) if entry["table"] in tables]
    rows: dict[tuple[str, str, str], Figure] = {}
    for entry in [entry for entry in entries if entry["method"] in methods] or entries:
        label = f"{entry['method']} (published: {entry['mllm']}, {entry['llm']}, judge {_PAPER_JUDGE})"
        for dataset in datasets + [MEAN] * (len(datasets) == 3):
            for metric, column in _PAPER_METRICS.items():
                score = float(entry[f"{dataset}_{column}"])
                rows[label, dataset, metric] = {
                    "run": label,
                    "label": label,
                    "dataset": dataset,
                    "metric": metric,
                    "score": score,
                    "published": True,
                }
    return list(rows.values())


def paper_layout(groups: Sequence[Group], rows: Sequence[Figure], headings: Mapping[str, str] | None = None) -> Table:
    """A row for each method, and recall and accuracy for each dataset. Without `headings`, metrics go by their keys."""
    own = _own(rows)
    cells = {(row["label"], row["dataset"], row["metric"]): row for row in rows}
    columns = _columns(groups, rows)
    labels = list(dict.fromkeys(row["label"] for row in own))
    body = []
    for label in dict.fromkeys(row["label"] for row in rows):
        usage = next(
            (row for row in sorted(own, key=lambda row: row["dataset"] != MEAN) if row["label"] == label), None
        )
        body.append([label, *(_cell(cells.get((label, *column))) for column in columns), *_usage(usage, own)])
    for name, metric, floors in (
        ("a random choice (chance)", "choice_accuracy", {row["dataset"]: row["choice_chance"] for row in own}),
        ("an empty answer (the floor)", "paper_recall", {row["dataset"]: row["paper_recall_floor"] for row in own}),
    ):
        line = [number(floors.get(dataset) if shown == metric else None) for dataset, shown in columns]
        if set(line) != {"-"}:
            body.insert(len(labels), [name, *line, *_usage(None, own)])
    sizes = ", ".join(f"{title(group.name)} {len(group.runs[0].rows)}" for group in groups)
    judge = next(filter(None, (run.judge for group in groups for run in group.runs)), "none")
    caption = [
        f"Scores from 0 to 100. Questions: {sizes}. Judge: {judge}. Scoring rules: version {groups[0].runs[0].rules}."
    ]
    if any("(n=" in cell for line in body for cell in line[1:]):
        caption.append("A score that rests on fewer questions gives their number as n.")
    caption += caveats(own)
    if len(own) < len(rows):
        caption.append(
            "Published rows are from Wei et al. 2024, on the paper's full lists. Accuracies from different judges "
            "are not comparable."
        )
    between = "\n" if headings else " "
    header = [
        "Method",
        *(title(dataset) + between + (headings or {}).get(metric, metric) for dataset, metric in columns),
        "Questions",
        f"Calls per{between}question",
        f"Tokens per{between}question",
        "Cost",
        "Failed",
    ]
    return Table(" ".join([*caption, *notes(groups)]), header, body)


def difference_table(
    rows: Sequence[Figure],
    metrics: Sequence[str],
    headings: Mapping[str, str] | None = None,
    groups: Sequence[Group] = (),
) -> Table:
    own = [row for row in _own(rows) if row["metric"] in metrics]
    between = "\n" if headings else " "
    columns = {
        "Dataset": [title(row["dataset"]) for row in own],
        "Metric": [(headings or {}).get(row["metric"], row["metric"]) for row in own],
        "Method": [row["label"] for row in own],
        "n": [_size(row["n_scored"], row["repeats"]) for row in own],
        "Score": [f"{row['score']:.1f}{_interval(row['score_low'], row['score_high'])}" for row in own],
        "Chance": [_only("choice_accuracy", row, f"{row['choice_chance'] or 0:.1f}") for row in own],
        f"Scores on{between}paired questions": [_paired(row, own) for row in own],
        "Difference": [_difference(row) for row in own],
        "p": ["-" if row["p"] is None else "<0.001" if row["p"] < 0.001 else f"{row['p']:.3f}" for row in own],
        f"Words per{between}answer": [f"{row['answer_words']:.1f}" for row in own],
        "Unjudged": [_only("accuracy", row, str(row["n_unjudged"])) for row in own],
        "Unparsed": [str(row["n_unparsed"]) if row["metric"].endswith("_accuracy") else "-" for row in own],
    }
    columns = {name: cells for name, cells in columns.items() if set(cells) != {"-"} or name in ("Difference", "p")}
    caption = [
        f"Paired differences from the first run on n questions, with 95% intervals clustered by {clustering(groups)}. "
        "P-values are Holm-corrected within each dataset and metric."
    ]
    if any(name.startswith("Scores on") for name in columns):
        caption.append(
            "Where answers are unjudged, a difference rests on the questions that both runs have a score for, and "
            "is that of their scores on those."
        )
    body = [list(line) for line in zip(*columns.values(), strict=True)]
    return Table(" ".join([*caption, *caveats(own), *notes(groups)]), list(columns), body, 3)


def print_tables(scores: Table, differences: Table) -> None:
    """The differences go a dataset and metric at a time, and without empty columns, to fit a terminal."""
    print(printable(scores.caption))
    print_table(scores.header, scores.rows)
    print(printable(differences.caption))
    for (dataset, metric), rows in groupby(differences.rows, key=lambda row: row[:2]):
        columns = list(zip([dataset, metric, f"{dataset}: {metric}", *differences.header[3:]], *rows, strict=True))
        header, *body = zip(*(column for column in columns[2:] if set(column[1:]) != {"-"}), strict=True)
        print_table(header, body)


def clustering(groups: Sequence[Group]) -> str:
    return " or ".join(dict.fromkeys(group.clustered_by for group in groups)) or "image"


def caveats(rows: Sequence[Comparison]) -> list[str]:
    found = []
    if any(row["repeats"] > 1 for row in rows):
        found.append("Repeats are averaged, and sizes are questions × repeats. Intervals cover both.")
    if not all(row["zero_shot"] for row in rows):
        found.append(f"A method marked {NOT_ZERO_SHOT} draws on solved cases.")
    return found


def notes(groups: Sequence[Group]) -> list[str]:
    return [f"{title(group.name)}: {note}" for group in groups for note in group.notes]


def _own(rows: Sequence[Figure]) -> list[Comparison]:
    return [cast(Comparison, row) for row in rows if not row.get("published")]


def _columns(groups: Sequence[Group], rows: Sequence[Figure]) -> list[tuple[str, str]]:
    """Each dataset with its chief metrics. The mean has those that all have."""
    present = {(row["dataset"], row["metric"]) for row in rows}
    chief = {}
    for group in groups:
        words = [] if group.metric == "choice_accuracy" else ["paper_recall", group.metric]
        chief[group.name] = words + ["choice_accuracy"] * ((group.name, "choice_accuracy") in present)
    common = [metric for metric in chief[groups[0].name] if all(metric in own for own in chief.values())]
    datasets = sorted(dict.fromkeys(row["dataset"] for row in rows), key=MEAN.__eq__)
    return [(dataset, metric) for dataset in datasets for metric in chief.get(dataset, common)]


def _cell(row: Figure | None) -> str:
    if row is None:
        return "-"
    return number(row["score"]) + "".join(
        f" (n={own['n_scored']})" for own in _own([row]) if own["n_scored"] < own["n"]
    )


def _size(questions: int, repeats: int) -> str:
    return f"{questions} × {repeats}" if repeats > 1 else str(questions)


def _only(metric: str, row: Comparison, text: str) -> str:
    return text if row["metric"] == metric else "-"


def _interval(low: float | None, high: float | None) -> str:
    return "" if low is None else f" [{low:.1f}, {high:.1f}]"


def _difference(row: Comparison) -> str:
    if row["delta"] is None:
        return "baseline" if row["baseline"] is None else "no paired question"
    return f"{row['delta']:+.1f}{_interval(row['low'], row['high'])}"


def _paired(row: Comparison, rows: Sequence[Comparison]) -> str:
    """Only where the difference is not that of the two scores in the table."""
    family = (own for own in rows if (own["dataset"], own["metric"]) == (row["dataset"], row["metric"]))
    sizes = {own["n_scored"] for own in family if own["label"] in (row["label"], row["baseline"])}
    if row["delta"] is None or sizes == {row["n_paired"]}:
        return "-"
    return f"{row['paired_score']:.1f} against {row['paired_baseline']:.1f} (n={row['n_paired']})"


def _usage(row: Comparison | None, rows: Sequence[Comparison]) -> list[str]:
    """Over all datasets. A method that lacks some has no mean, and gets no figures that would pass for one."""
    if row is None or (
        row["dataset"] != MEAN and len({own["dataset"] for own in rows if own["label"] == row["label"]}) > 1
    ):
        return ["-"] * 5
    size, failed = _size(row["n"], row["repeats"]), str(row["n_failed"])
    if row["calls"] is None:
        return [size, "-", "-", "-", failed]
    tokens = ((row["input_tokens"] or 0) + (row["output_tokens"] or 0)) / row["n"]
    return [size, f"{row['calls_per_question']:.1f}", f"{tokens:,.0f}", dollars(row["cost"]), failed]
