"""The figures that a report shows beside the scores."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from eval.analysis.stats import clustered_mean
from eval.analysis.study import Group, Run
from eval.records import Record

_MOST_VALUES = 40
"""A column with more values than this names cases and does not group them."""


def by_column(group: Group, metric: str) -> dict[str, list[Record]]:
    """For each extra column that groups the questions, every run's score on each of its values."""
    extras = []
    for rows in zip(*(run.rows for run in group.runs), strict=True):
        kind = "closed" if any(row["closed"] for row in rows) else "open"
        extras.append({"open or closed": kind, **{name: value for row in rows for name, value in row["extra"].items()}})
    tables = {}
    for column in dict.fromkeys(name for extra in extras for name in extra):
        members: dict[str, list[int]] = {}
        for index, extra in enumerate(extras):
            members.setdefault(extra.get(column) or "(empty)", []).append(index)
        if 1 < len(members) <= _MOST_VALUES and len(members) < len(extras):
            tables[column] = [
                {
                    "value": value,
                    "n": len(indices),
                    "scores": [_score(group, run, metric, indices) for run in group.runs],
                }
                for value, indices in sorted(members.items(), key=lambda item: -len(item[1]))
            ]
    return tables


def _score(group: Group, run: Run, metric: str, indices: Sequence[int]) -> list[float | None] | None:
    known = [index for index in indices if run.rows[index][metric] is not None]
    if not known:
        return None
    mean = clustered_mean([run.rows[index][metric] for index in known], [group.clusters[index] for index in known])
    return [mean.value, *(bound if bound is None else min(max(bound, 0), 100) for bound in mean.interval())]


def specialist_use(run: Run) -> dict[str, float]:
    """The percentage of questions on which each specialist was consulted. Empty for a method without any."""
    offered = run.folder.manifest.get("identity", {}).get("method", {}).get("specialists", ())
    counts = Counter(dict.fromkeys(offered, 0))
    for row in run.rows:
        counts.update(row["specialists"] or ["(none)"])
    return {name: 100 * count / len(run.rows) for name, count in counts.items()} if set(counts) - {"(none)"} else {}


def coverage_curve(run: Run, metric: str) -> list[tuple[float, float]]:
    """(share answered, score on that share), answering the most confident questions first."""
    scored = [row for row in run.rows if row[metric] is not None]
    if all(row["confidence"] is None for row in scored):
        return []
    curve, total, answered = [], 0.0, 0
    ranked = sorted(((row["confidence"] or 0.0, row[metric]) for row in scored), reverse=True)
    for _, tied in groupby(ranked, key=lambda entry: entry[0]):
        scores = [score for _, score in tied]
        total, answered = total + sum(scores), answered + len(scores)
        curve.append((100 * answered / len(scored), total / answered))
    return curve
