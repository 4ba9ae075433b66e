"""The figures that a report shows beside the scores."""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import Any, TypedDict

from eval.analysis.column_values import read_dates, read_numbers
from eval.analysis.scored import Group, Run
from eval.grading.metrics import kind_of
from eval.privacy import Screen

_MOST_VALUES = 40
_MOST_NUMBERS = 12
_RANGES = 6
_EMPTY = "(empty)"
_PERIODS = ("D", "W", "M", "Q", "Y")
_MOST_PERIODS = 8
_IDENTIFIER = re.compile(r"(^|[\W_])(?i:u?id|qid|mrn|accession)$|[a-z]I[Dd]$")

Members = dict[str, list[int]]
"""The questions under each value, by their place."""


class Part(TypedDict):
    """The questions with one value of a column."""

    value: str
    n: int
    scores: list[list[float | None] | None]
    """For each run, the score and its interval."""
    limits: list[tuple[float, float] | None]
    """For each run with unjudged answers, the least and the most that the score could be."""
    n_scored: list[int]
    """For each run, the questions behind that score."""


def by_column(group: Group, metric: str, screen: Screen | None = None) -> dict[str, list[Part]]:
    """For each extra column that groups the questions, every run's score on each of its values."""
    return {
        column: [_part(group, metric, value, indices) for value, indices in members.items()]
        for column, (members, _) in _groupings(group, screen).items()
        if members
    }


def left_out(group: Group, screen: Screen | None = None) -> dict[str, str]:
    """By column, what `by_column` leaves out or merges."""
    return {column: note for column, (_, note) in _groupings(group, screen).items() if note}


def _part(group: Group, metric: str, value: str, indices: list[int]) -> Part:
    estimates = [group.estimate(run, metric, among=indices) for run in group.runs]
    return Part(
        value=value,
        n=len(indices),
        scores=[list(own.figures()) if own and own.reported else None for own in estimates],
        limits=[own.limits if own else None for own in estimates],
        n_scored=[own.n if own else 0 for own in estimates],
    )


def _groupings(group: Group, screen: Screen | None) -> dict[str, tuple[Members, str]]:
    questions = [screen.question(question) for question in group.questions] if screen else group.questions
    kinds = members_of([kind_of(question) for question in questions])
    groupings = {"open or closed": (kinds, "")} if len(kinds) > 1 else {}
    for column in dict.fromkeys(name for question in questions for name in question.extra):
        groupings[column] = grouping(column, [question.extra.get(column) or "" for question in questions])
    return groupings


def members_of(values: Sequence[str]) -> Members:
    """The commonest value first. Values that differ in case or spacing are one, under their commonest spelling."""
    alike: Members = {}
    for index, value in enumerate(values):
        alike.setdefault(" ".join(value.casefold().split()), []).append(index)
    ordered = sorted(alike.values(), key=len, reverse=True)
    return {
        Counter(values[at].strip() for at in indices).most_common(1)[0][0] or _EMPTY: indices for indices in ordered
    }


def grouping(column: str, values: Sequence[str]) -> tuple[Members, str]:
    """The groups that a column makes, if any, and a note on what was merged or why there are none."""
    members = members_of(values)
    numbers, is_id = read_numbers(members), _IDENTIFIER.search(column)
    if len(members) == 1:
        return {}, "All questions have the same value."
    if not is_id and (readings := read_dates(members)):
        periods, note = _periods(members, readings)
        return _with_the_rest(periods, members, readings[0], note) if periods else ({}, note)
    if not is_id and len(set(numbers.values())) > max(_MOST_NUMBERS, len(members) / 2):
        return _with_the_rest(
            _ranges(members, numbers), members, numbers, f"Its {len(numbers)} numbers are put in ranges."
        )
    if len(members) == len(values):
        return {}, f"Each of its {len(members)} values belongs to one question."
    if len(members) <= _MOST_VALUES and numbers:
        return dict(sorted(members.items(), key=lambda item: numbers.get(item[0], math.inf))), ""
    return _commonest(members, _MOST_VALUES)


def _with_the_rest(ranges: Members, members: Members, placed: Container[str], note: str) -> tuple[Members, str]:
    others = {value: indices for value, indices in members.items() if value not in placed}
    others, merged = _commonest(others, _MOST_VALUES - len(ranges))
    return ranges | others, f"{note} {merged}".strip()


def _periods(members: Members, readings: Sequence[Mapping[str, Any]]) -> tuple[Members, str]:
    """The shortest of days, weeks, months, quarters and years that gives few groups under every reading."""
    note = f"Its {len(readings[0])} dates are put in ranges."
    if readings[0] != readings[-1]:
        note = "Its dates may have the day or the month first, so only their years are used. Write them as 2024-03-31."
    for length in _PERIODS:
        first, *others = ({value: day.to_period(length) for value, day in own.items()} for own in readings)
        if len(set(first.values())) <= _MOST_PERIODS and all(own == first for own in others):
            periods: Members = {str(period): [] for period in sorted(first.values())}
            for value, period in first.items():
                periods[str(period)] += members[value]
            return periods if len(periods) > 1 else {}, note
    return _ranges(members, {value: day.year for value, day in readings[0].items()}), note


def _commonest(members: Members, most: int) -> tuple[Members, str]:
    if len(members) <= most:
        return members, ""
    kept = {value: indices for value, indices in list(members.items())[: most // 2] if len(indices) > 1}
    rest = [index for value, indices in members.items() if value not in kept for index in indices]
    note = f"Of {len(members)} values, all but the {len(kept)} commonest are taken together."
    return kept | {f"({len(members) - len(kept)} other values)": rest}, note


def _ranges(members: Members, numbers: Mapping[str, float]) -> Members:
    """Cut at round numbers near the quantiles, so that an outlier cannot squeeze the rest into one range."""
    ordered = sorted(number for value, number in numbers.items() for _ in members[value])
    distinct = sorted(set(ordered))
    spread = distinct[len(distinct) * 3 // 4] - distinct[len(distinct) // 4] or 1.0
    power = 10.0 ** math.floor(math.log10(spread / 2))
    step = power * (5 if spread / 2 >= 5 * power else 1)
    quantiles = (ordered[len(ordered) * at // _RANGES] for at in range(1, _RANGES))
    edges = sorted({float(f"{round(quantile / step) * step:.12g}") for quantile in quantiles})
    edges = [edge for edge in edges if ordered[0] < edge <= ordered[-1]] or [distinct[min(1, len(distinct) - 1)]]
    texts = [f"{edge:.12g}" for edge in edges]
    names = [f"under {texts[0]}", *map("{} to under {}".format, texts, texts[1:]), f"{texts[-1]} or more"]
    ranges: Members = {name: [] for name in names}
    for value, number in numbers.items():
        ranges[names[bisect_right(edges, number)]] += members[value]
    return {name: indices for name, indices in ranges.items() if indices}


def specialist_use(run: Run) -> dict[str, float]:
    """The percentage of questions on which each specialist was consulted. Empty for a method without any."""
    offered = run.identity.get("method", {}).get("specialists", ())
    counts, rows = Counter(dict.fromkeys(offered, 0)), [row for repeat in run.repeats for row in repeat.rows]
    for row in rows:
        counts.update(row["specialists"] or ["(none)"])
    return {name: 100 * count / len(rows) for name, count in counts.items()} if set(counts) - {"(none)"} else {}
