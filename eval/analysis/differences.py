"""Each run's paired difference from its baseline."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import cast

from backends.errors import UserError
from eval.analysis.layout import choose_baselines
from eval.analysis.rows import Comparison, Difference, Usage, score_in
from eval.analysis.scored import MEAN, Estimate, Group, Run
from eval.analysis.stats import average, holm
from eval.analysis.study import open_study
from eval.grading.answer import SHORTFALLS, count_outcomes

logger = logging.getLogger(__name__)

_SPENT = ("calls", "input_tokens", "output_tokens", "cost")
_AVERAGED = ("calls_per_question", "answer_words", "paper_recall_floor", "choice_chance")


@dataclass(frozen=True)
class _Entry:
    """One run, or equal runs on several datasets."""

    runs: list[Run]
    score: Estimate
    delta: Estimate | None
    baseline: str | None


def compare_runs(paths: Sequence[str | Path], *, shared: bool = False, baseline: str = "") -> list[Comparison]:
    """The rows of eval.compare's JSON. With `shared`, runs on overlapping questions are compared on the shared ones."""
    return later_rows(scored_rows(open_comparison(paths, shared=shared, baseline=baseline)))


def open_comparison(paths: Sequence[str | Path], *, shared: bool = False, baseline: str = "") -> list[Group]:
    groups = open_study(paths, paired=len(paths) > 1, shared=shared)
    if baseline:
        choose_baselines(groups, baseline)
    log_notes(groups)
    return groups


def scored_rows(groups: Sequence[Group]) -> list[Comparison]:
    """With the folders behind each, which a page must not show."""
    if not (rows := differences(groups)):
        raise UserError(
            "These runs have no references, so there are no scores to compare. Read them with mccot report."
        )
    for row in rows:
        runs = (run for group in groups if row["dataset"] in (group.name, MEAN) for run in group.runs)
        row["runs"] = " | ".join(own.given for run in runs if run.label == row["label"] for own in run.repeats)
    return rows


def log_notes(groups: Sequence[Group]) -> None:
    for group in groups:
        for note in group.notes:
            logger.warning("%s: %s", group.name, note)


def later_rows(rows: Sequence[Comparison]) -> list[Comparison]:
    """Without the baseline's, unless all the runs are its repeats."""
    return [row for row in rows if row["baseline"] is not None] or list(rows)


def differences(groups: Sequence[Group]) -> list[Comparison]:
    """A row for each run and metric. A baseline has a score and no difference."""
    rows, usages = [], {run: usage_of(run) for group in groups for run in group.runs}
    baselines = {frozenset(run.label for run in group.baselines.values() or group.runs[:1]) for group in groups}
    for metric in dict.fromkeys(name for group in groups for name in group.metrics):
        found = {group.name: entries for group in groups if (entries := _entries(group, metric))}
        if len(found) == len(groups) > 1 and len(baselines) == 1:
            found[MEAN] = _averaged(list(found.values()))
        for dataset, entries in found.items():
            for entry, difference in zip(entries, _family(entries), strict=True):
                first, (score, low, high) = entry.runs[0], entry.score.figures()
                least, most = entry.score.limits or (None, None)
                spread = stdev(entry.score.repeats) if score is not None and len(entry.score.repeats) > 1 else None
                rows.append(
                    Comparison(
                        run=first.given if len(entry.runs) == 1 else first.label,
                        label=first.label,
                        method=first.method,
                        model=first.model,
                        dataset=dataset,
                        metric=metric,
                        n_scored=entry.score.n,
                        score=score,
                        score_low=low,
                        score_high=high,
                        score_sd=spread,
                        score_min=least,
                        score_max=most,
                        **difference,
                        **_together([usages[run] for run in entry.runs]),
                        zero_shot=first.zero_shot,
                    )
                )
    return rows


def against(group: Group, metric: str, baseline: Run) -> dict[str, Difference]:
    """By label, each run's difference from any one of them."""
    entries = _entries(group, metric, baseline)
    return {entry.runs[0].label: own for entry, own in zip(entries, _family(entries), strict=True)}


def _entries(group: Group, metric: str, baseline: Run | None = None) -> list[_Entry]:
    entries = []
    for run in group.runs:
        other = baseline or group.baselines.get(run, group.runs[0])
        if score := group.estimate(run, metric):
            tested = (None, None) if run is other else (group.estimate(run, metric, other), other.label)
            entries.append(_Entry([run], score, *tested))
    return entries


def _averaged(by_dataset: list[list[_Entry]]) -> list[_Entry]:
    def mean_of(estimates: list[Estimate]) -> Estimate:
        sides = tuple(map(fmean, zip(*(own.sides for own in estimates), strict=False)))
        least, most = map(fmean, zip(*(own.limits or (own.mean.value,) * 2 for own in estimates), strict=True))
        limits = (least, most) if least < most else None
        even = len({len(own.repeats) for own in estimates}) == 1
        repeats = tuple(map(fmean, zip(*(own.repeats for own in estimates), strict=True))) if even else ()
        return Estimate(
            average([own.mean for own in estimates]), sum(own.n for own in estimates), sides, limits, repeats
        )

    averaged = []
    for first in by_dataset[0]:
        own = [entry for entries in by_dataset for entry in entries if entry.runs[0].label == first.runs[0].label]
        deltas = [entry.delta for entry in own if entry.delta]
        if len(own) == len(by_dataset):
            score, delta = mean_of([entry.score for entry in own]), mean_of(deltas) if len(deltas) == len(own) else None
            averaged.append(_Entry([entry.runs[0] for entry in own], score, delta, first.baseline))
    return averaged


def _family(entries: Sequence[_Entry]) -> list[Difference]:
    """The comparisons of one metric on one dataset, which are corrected together."""
    comparisons = sum(entry.delta is not None for entry in entries)
    means, rows = [entry.delta.reported if entry.delta else None for entry in entries], []
    for entry, mean, p in zip(entries, means, holm([mean.p if mean else None for mean in means]), strict=True):
        delta = entry.delta
        low, high = mean.interval() if mean else (None, None)
        low_corrected, high_corrected = mean.interval(comparisons) if mean else (None, None)
        least, most = (delta and delta.limits) or (None, None)
        rows.append(
            Difference(
                baseline=entry.baseline,
                n_paired=delta.n if delta else None if entry.baseline is None else 0,
                paired_score=delta.sides[0] if delta and mean else None,
                paired_baseline=delta.sides[1] if delta and mean else None,
                delta=mean.value if mean else None,
                delta_min=least,
                delta_max=most,
                low=low,
                high=high,
                low_corrected=low_corrected,
                high_corrected=high_corrected,
                p=p,
                p_uncorrected=mean.p if mean else None,
                comparisons=comparisons,
            )
        )
    return rows


def usage_of(run: Run) -> Usage:
    """Of the questions that are compared, which may be fewer than metrics.json covers."""
    rows, repeats = [row for repeat in run.repeats for row in repeat.rows], len(run.repeats)

    def spent(amounts: Iterable[float | None]) -> float | None:
        known = list(amounts)
        if run.folder.manifest["imported"] or None in known:  # A file of predictions does not say what they took.
            return None
        total = sum(amount for amount in known if amount is not None)
        return total if repeats == 1 else total / repeats

    def mean(name: str) -> float | None:
        known = [value for row in rows if (value := score_in(row, name)) is not None]
        return fmean(known) if known else None

    outcomes = count_outcomes(rows)
    totals = {name: spent(score_in(row, name) for row in rows) for name in _SPENT}
    return cast(
        Usage,
        {
            "n": len(run.rows),
            "repeats": repeats,
            **{f"n_{name}": outcomes[name] for name in SHORTFALLS},
            **totals,
            "calls_per_question": totals["calls"] and totals["calls"] / len(run.rows),
            **{name: mean(name) for name in _AVERAGED[1:]},
        },
    )


def _together(usages: Sequence[Usage]) -> Usage:
    """Over datasets, which weigh equally as in the scores."""
    together = {}
    for name in usages[0]:
        values = [cast(float, usage.get(name)) for usage in usages]
        combine = min if name == "repeats" else fmean if name in _AVERAGED else sum
        together[name] = None if any(value is None for value in values) else combine(values)
    return cast(Usage, together)
