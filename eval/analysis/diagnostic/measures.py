"""Every figure of a diagnostic study, as rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np
from sklearn.metrics import brier_score_loss, confusion_matrix

from eval.analysis.diagnostic.estimates import Figure, Flags, auroc, auroc_difference, proportion, proportion_difference
from eval.analysis.diagnostic.findings import UNANSWERED, Finding, Rater, Subgroups
from eval.analysis.diagnostic.thresholds import Thresholds, half_cut
from eval.analysis.kappa import weighted_kappa
from eval.analysis.stats import Numbers, Places, holm
from eval.runs.power import patients_needed

Figures = Iterator[tuple[str, Figure]]


class Row(TypedDict):
    """docs/diagnostic.md explains the keys."""

    run: str
    label: str
    dataset: str
    finding: str
    by: str | None
    group: str | None
    metric: str
    value: float | None
    low: float | None
    high: float | None
    n: int
    against: str | None
    p: float | None
    p_uncorrected: float | None


def measure(
    dataset: str,
    findings: Sequence[Finding],
    subgroups: Mapping[str, Subgroups],
    thresholds: Mapping[str, Thresholds],
    difference: float | None = None,
) -> list[Row]:
    """`subgroups` are by column, and `thresholds` are by run."""
    rows = []
    for whole in findings:
        for by, group, finding in _parts(whole, subgroups):
            for rater, other, metric, figure in _figures(finding, thresholds, None if by else difference):
                rows.append(
                    Row(
                        run=rater.name,
                        label=rater.label,
                        dataset=dataset,
                        finding=finding.name,
                        by=by,
                        group=group,
                        metric=metric,
                        value=figure.value,
                        low=figure.low,
                        high=figure.high,
                        n=figure.n,
                        against=other.name if other else None,
                        p=figure.p,
                        p_uncorrected=figure.p,
                    )
                )
    families = defaultdict(list)
    for row in rows:
        families[row["metric"], row["by"]].append(row)
    for family in families.values():
        for row, p in zip(family, holm([row["p"] for row in family]), strict=True):
            row["p"] = p
    return rows


def calibration(confidence: Numbers, right: Flags) -> tuple[Numbers, Numbers, Places]:
    """The mean confidence, the accuracy and the number of answers in each tenth of confidence that has any."""
    bins = np.searchsorted(np.arange(1, 10) / 10, confidence)
    counts, sure, hits = np.bincount(bins), np.bincount(bins, confidence), np.bincount(bins, right)
    return sure[counts > 0] / counts[counts > 0], hits[counts > 0] / counts[counts > 0], counts[counts > 0]


def _parts(finding: Finding, subgroups: Mapping[str, Subgroups]) -> Iterator[tuple[str | None, str | None, Finding]]:
    yield None, None, finding
    for column, members in subgroups.items():
        for value, ids in members.items():
            if len(places := np.flatnonzero([question.id in ids for question in finding.questions])):
                yield column, value, finding.among(places)


def _figures(
    finding: Finding, thresholds: Mapping[str, Thresholds], difference: float | None
) -> Iterator[tuple[Rater, Rater | None, str, Figure]]:
    """Each run is set against the first run and against each reader."""
    runs = [rater for rater in finding.raters if rater.is_run]
    for at, rater in enumerate(finding.raters):
        own = replace(finding, raters=[rater]).among(np.flatnonzero(rater.counted))
        figures = dict(_of_rater(own, thresholds.get(rater.name)))
        counts = {name: rater.outcome == name for name in UNANSWERED} | {"not_counted": ~rater.counted}
        figures |= {f"n_{name}": Figure(int(which.sum()), len(which)) for name, which in counts.items()}
        yield from ((rater, None, *pair) for pair in figures.items())
        if difference and len(runs) == 1 and rater.is_run:
            yield from ((rater, None, *pair) for pair in _sizes(figures, own, difference, runs=2))
        for other in [*runs[:1] * bool(at), *finding.raters[len(runs) :]] if rater.is_run else ():
            both = replace(finding, raters=[rater, other]).among(np.flatnonzero(rater.counted & other.counted))
            differences = dict(_differences(both))
            yield from ((rater, other, f"{name}_difference", figure) for name, figure in differences.items())
            yield from ((rater, other, *pair) for pair in (_sizes(differences, both, difference) if difference else ()))


def _of_rater(finding: Finding, thresholds: Thresholds | None) -> Figures:
    (rater,), clusters, n = finding.raters, finding.clusters, len(finding.questions)
    yield "accuracy", proportion(rater.right, clusters)
    yield "n_patients", Figure(len(np.unique(clusters)), n)
    if finding.is_yes_or_no:
        yield from _of_yes_or_no(finding, thresholds.probability.get(finding.name) if thresholds else None)
    elif finding.classes:
        yield from _of_classes(finding)
    if (known := ~np.isnan(rater.confidence)).any():
        surest = rater.confidence >= half_cut(rater.confidence)
        yield "accuracy_surest_half", proportion(rater.right[surest], clusters[surest])
        yield "confidence_auroc", auroc(rater.right[known], rater.confidence[known], clusters[known])
        sure, hits, counts = calibration(rater.confidence[known], rater.right[known])
        yield "calibration_error", Figure(float(np.average(abs(sure - hits), weights=counts)), int(known.sum()))
    if thresholds:
        kept = rater.confidence >= thresholds.confidence
        yield "confidence_threshold", Figure(thresholds.confidence, n)
        yield "share_answered", proportion(kept, clusters)
        yield "accuracy_answered", proportion(rater.right[kept], clusters[kept])


def _of_yes_or_no(finding: Finding, threshold: float | None) -> Figures:
    (rater,), clusters, truth = finding.raters, finding.clusters, finding.truth == "yes"
    yes, no, known = rater.said == "yes", rater.said == "no", ~np.isnan(rater.probability)
    cells = {"tp": (truth, yes), "fn": (truth, no), "fp": (~truth, yes), "tn": (~truth, no)}
    cells |= {"unanswered_positive": (truth, ~yes & ~no), "unanswered_negative": (~truth, ~yes & ~no)}
    yield from ((name, Figure(int((side & said).sum()), int(side.sum()))) for name, (side, said) in cells.items())
    yield "prevalence", proportion(truth, clusters)

    def of_calls(yes: Flags, no: Flags, suffix: str = "") -> Figures:
        right = np.where(truth, yes, no)
        for name, among in {"sensitivity": truth, "specificity": ~truth, "ppv": yes, "npv": no}.items():
            yield name + suffix, proportion(right[among], clusters[among])

    yield from of_calls(yes, no)
    for name, among in {
        "sensitivity_answered": truth & (yes | no),
        "specificity_answered": ~truth & (yes | no),
    }.items():
        yield name, proportion(rater.right[among], clusters[among])
    yield "auroc", auroc(truth[known], rater.probability[known], clusters[known])
    if known.any():
        brier = brier_score_loss(truth[known], rater.probability[known], labels=[False, True], pos_label=True)
        yield "brier", Figure(float(brier), int(known.sum()))
    if threshold is not None:
        yield "threshold", Figure(threshold, len(truth))
        yield from of_calls(rater.probability >= threshold, rater.probability < threshold, "_at_threshold")


def _of_classes(finding: Finding) -> Figures:
    (rater,), truth, classes = finding.raters, finding.truth, list(finding.classes)
    answered = np.isin(rater.said, classes)
    pairs = list(zip(truth[answered], rater.said[answered], strict=True))
    if pairs:
        value, low, high = weighted_kappa(pairs, finding.clusters[answered].tolist(), classes, weighted=finding.ordered)
        yield "weighted_kappa" if finding.ordered else "kappa", Figure(value, len(pairs), low, high)
    if len(truth):
        counts = confusion_matrix(truth, np.where(answered, rater.said, ""), labels=[*classes, ""])
        for reference, line in zip(classes, counts, strict=False):
            for said, count in zip([*classes, "(unanswered)"], line, strict=True):
                yield f"confusion: {reference} > {said}", Figure(int(count), int(line.sum()))


def _differences(finding: Finding) -> Figures:
    (rater, other), clusters, truth = finding.raters, finding.clusters, finding.truth == "yes"
    sides = {"sensitivity": truth, "specificity": ~truth} if finding.is_yes_or_no else {}
    for name, among in {"accuracy": np.ones(len(truth), bool), **sides}.items():
        yield name, proportion_difference(rater.right[among], other.right[among], clusters[among])
    known = ~np.isnan(rater.probability + other.probability)
    if sides and known.any() and rater.source == other.source:
        yield (
            "auroc",
            auroc_difference(truth[known], rater.probability[known], other.probability[known], clusters[known]),
        )


def _sizes(figures: Mapping[str, Figure], finding: Finding, difference: float, runs: int = 1) -> Figures:
    """With `runs=2` the figures are one run's, and a second is taken to err as often, and independently."""
    patients = len(np.unique(finding.clusters))
    for name in ("accuracy", "sensitivity", "specificity", "auroc"):
        if (figure := figures.get(name)) and figure.error is not None:
            # Two runs that differ by so much disagree at least so often, whatever the pilot shows.
            least = 0 if name == "auroc" else difference * (1 - difference) / figure.n
            if variance := max(runs * figure.error**2, least):
                yield f"{name}_patients_needed", Figure(patients_needed(variance * patients, difference), figure.n)
