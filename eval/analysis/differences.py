"""Each run's paired difference from the first run on its questions."""

from collections.abc import Sequence

from eval.analysis.stats import Mean, average, holm
from eval.analysis.study import METRICS, Group, Run
from eval.records import Record

MEAN = "mean"
"""Stands for the dataset in rows that average over all datasets."""
_USAGE = (
    "n",
    "n_failed",
    "n_unjudged",
    "calls",
    "calls_per_question",
    "input_tokens",
    "output_tokens",
    "cost",
    "answer_words",
    "paper_recall_floor",
)


def differences(groups: Sequence[Group]) -> list[Record]:
    """A row for each run and metric. The first run of a dataset has a score and no difference."""
    rows = []
    for metric in METRICS:
        found: dict[str, list[tuple[Run, Mean, Mean | None]]] = {}
        for group in groups:
            for run in group.runs:
                if score := group.mean(run, metric):
                    delta = None if run is group.runs[0] else group.mean(run, metric, minus=group.runs[0])
                    found.setdefault(group.name, []).append((run, score, delta))
        for dataset, entries in found.items():
            rows += _family(dataset, metric, [([run], score, delta) for run, score, delta in entries])
        if len(found) == len(groups) > 1 and len({group.runs[0].label for group in groups}) == 1:
            rows += _family(MEAN, metric, _averaged(list(found.values())))
    return rows


def _averaged(by_dataset: list[list[tuple[Run, Mean, Mean | None]]]) -> list[tuple[list[Run], Mean, Mean | None]]:
    averaged = []
    for first, _, _ in by_dataset[0]:
        own = [entry for entries in by_dataset for entry in entries if entry[0].label == first.label]
        deltas = [delta for _, _, delta in own if delta]
        if len(own) == len(by_dataset):
            averaged.append(
                (
                    [run for run, _, _ in own],
                    average([score for _, score, _ in own]),
                    average(deltas) if len(deltas) == len(own) else None,
                )
            )
    return averaged


def _family(dataset: str, metric: str, entries: list[tuple[list[Run], Mean, Mean | None]]) -> list[Record]:
    """The comparisons of one metric on one dataset, which are corrected together."""
    comparisons = sum(delta is not None for _, _, delta in entries)
    rows = []
    for (runs, score, delta), p in zip(
        entries, holm([delta.p if delta else None for _, _, delta in entries]), strict=True
    ):
        low, high = score.interval()
        row = {
            "run": runs[0].given if len(runs) == 1 else runs[0].label,
            "label": runs[0].label,
            "dataset": dataset,
            "metric": metric,
            "score": score.value,
            "score_low": None if low is None else max(low, 0.0),
            "score_high": None if high is None else min(high, 100.0),
            "delta": delta and delta.value,
            **dict(zip(("low", "high"), delta.interval() if delta else (None, None), strict=True)),
            **dict(
                zip(
                    ("low_corrected", "high_corrected"),
                    delta.interval(comparisons) if delta else (None, None),
                    strict=True,
                )
            ),
            "p": p,
            "p_uncorrected": delta and delta.p,
            "comparisons": comparisons,
        }
        for name in _USAGE:
            values = [run.folder.metrics[name] for run in runs]
            averages = name in ("calls_per_question", "answer_words", "paper_recall_floor")
            row[name] = None if None in values else sum(values) / len(values) if averages else sum(values)
        rows.append(row)
    return rows
