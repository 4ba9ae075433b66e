"""The figures that the paper reports, which paper_results.csv holds."""

import csv
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from eval.analysis.scored import MEAN, Group
from eval.records import Record

_DATASETS = ("path_vqa", "vqa_rad", "slake")
_COLUMNS = {"paper_recall": "recall", "accuracy": "accuracy"}


def published_rows(groups: Sequence[Group], tables: Sequence[str]) -> list[Record]:
    """For the methods and datasets at hand, in the shape of our own rows."""
    methods = {run.labels["method"] for group in groups for run in group.runs}
    datasets = [name for name in _DATASETS if name in {group.name for group in groups}] or list(_DATASETS)
    with Path(__file__).with_name("paper_results.csv").open(encoding="utf-8") as stream:
        entries = [entry for entry in csv.DictReader(stream) if entry["table"] in tables]
    entries, rows = [entry for entry in entries if entry["method"] in methods] or entries, {}
    for entry, dataset, metric in product(entries, datasets + [MEAN] * (len(datasets) == 3), _COLUMNS):
        label = f"{entry['method']} (published: {entry['mllm']}, {entry['llm']}, judge DeepSeek-V2)"
        row = {"run": label, "label": label, "dataset": dataset, "metric": metric, "published": True}
        rows[label, dataset, metric] = {**row, "score": float(entry[f"{dataset}_{_COLUMNS[metric]}"])}
    return list(rows.values())
