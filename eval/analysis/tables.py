"""Lays a comparison out as tables, in Markdown or LaTeX."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from eval.analysis.differences import MEAN
from eval.analysis.study import Group
from eval.records import Record
from eval.runs.summary import dollars, number

_TITLES = {"path_vqa": "PathVQA", "vqa_rad": "VQA-RAD", "slake": "SLAKE", MEAN: "Mean"}
_PAPER_METRICS = {"paper_recall": "recall", "accuracy": "accuracy"}
_PAPER_JUDGE = "DeepSeek-V2"
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
}


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]


def published_rows(groups: Sequence[Group], tables: Sequence[str]) -> list[Record]:
    """The paper's figures for the methods and datasets at hand, in the shape of our own rows."""
    methods = {run.folder.manifest["labels"]["method"] for group in groups for run in group.runs}
    datasets = [name for name in _TITLES if name in {group.name for group in groups}] or list(_TITLES)
    with Path(__file__).with_name("paper_results.csv").open(encoding="utf-8") as stream:
        entries = [entry for entry in csv.DictReader(stream) if entry["table"] in tables]
    rows = {}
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


def paper_layout(groups: Sequence[Group], rows: Sequence[Record]) -> Table:
    """A row for each method, and recall and accuracy for each dataset."""
    judge = groups[0].runs[0].folder.manifest["judge"]
    metrics = ["paper_recall", "accuracy" if judge else "f1"]
    columns = [
        (dataset, metric)
        for dataset in sorted(dict.fromkeys(row["dataset"] for row in rows), key=MEAN.__eq__)
        for metric in metrics
    ]
    cells = {(row["label"], row["dataset"], row["metric"]): row["score"] for row in rows}
    own = [row for row in rows if row["metric"] == "f1"]
    body = []
    for label in dict.fromkeys(row["label"] for row in rows):
        usage = next((row for row in reversed(own) if row["label"] == label), None)
        body.append([label, *(number(cells.get((label, *column))) for column in columns), *_usage(usage)])
    floors = {(row["dataset"], "paper_recall"): row["paper_recall_floor"] for row in own}
    body.insert(
        len({row["label"] for row in own}),
        ["an empty answer (the floor)", *(number(floors.get(column)) for column in columns), *_usage(None)],
    )
    sizes = ", ".join(f"{_TITLES.get(group.name, group.name)} {len(group.runs[0].rows)}" for group in groups)
    caption = f"Scores from 0 to 100. Questions: {sizes}. Judge: {judge['name'] if judge else 'none'}."
    if any(row.get("published") for row in rows):
        caption += (
            " Published rows are from Wei et al. 2024, on the paper's full lists. Accuracies from different judges "
            "are not comparable."
        )
    header = [
        "Method",
        *(f"{_TITLES.get(dataset, dataset)} {metric}" for dataset, metric in columns),
        "Calls per question",
        "Tokens per question",
        "Cost",
        "Failed",
    ]
    return Table(caption, header, body)


def difference_table(rows: Sequence[Record], metrics: Sequence[str]) -> Table:
    def interval(low: float | None, high: float | None) -> str:
        return "" if low is None else f" [{low:.1f}, {high:.1f}]"

    body = [
        [
            _TITLES.get(row["dataset"]) or row["dataset"],
            row["metric"],
            row["label"],
            f"{row['score']:.1f}{interval(row['score_low'], row['score_high'])}",
            "baseline" if row["delta"] is None else f"{row['delta']:+.1f}{interval(row['low'], row['high'])}",
            "-" if row["p"] is None else "<0.001" if row["p"] < 0.001 else f"{row['p']:.3f}",
            f"{row['answer_words']:.1f}",
            str(row["n_unjudged"]) if row["metric"] == "accuracy" else "-",
        ]
        for row in rows
        if row["metric"] in metrics and not row.get("published")
    ]
    caption = (
        "Paired differences from the first run, with 95% intervals clustered by image. P-values are Holm-corrected "
        "within each dataset and metric."
    )
    return Table(
        caption, ["Dataset", "Metric", "Method", "Score", "Difference", "p", "Words per answer", "Unjudged"], body
    )


def _usage(row: Record | None) -> list[str]:
    if row is None or row["calls"] is None:
        return ["-"] * 4
    tokens = (row["input_tokens"] + row["output_tokens"]) / row["n"]
    return [f"{row['calls_per_question']:.1f}", f"{tokens:,.0f}", dollars(row["cost"]), str(row["n_failed"])]


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*|<>$&]|(?<!\w)_|_(?!\w)|\](?=[(\[])", r"\\\g<0>", " ".join(text.split()))

    lines = [list(map(escaped, row)) for row in (table.header, ["---"] * len(table.header), *table.rows)]
    return escaped(table.caption) + "\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\~^<>|\[\]&%$#_{}]", lambda mark: _LATEX.get(mark[0], f"\\{mark[0]}"), " ".join(text.split()))

    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in (table.header, *table.rows))
    opening = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escaped(table.caption)}}}",
        r"\resizebox{\linewidth}{!}{%",
    ]
    tabular = [
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return "\n".join([*opening, *tabular, r"\end{table}", ""])
