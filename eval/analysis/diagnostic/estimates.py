"""Proportions, AUROC and their paired differences, with 95% intervals that allow for clusters."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score
from statsmodels.stats.proportion import proportion_confint

from eval.analysis.stats import ALPHA, Numbers, Places, bounded_mean, clustered_mean

Flags = NDArray[np.bool_]

_FEWEST_CLUSTERS = 5
"""With fewer clusters of the rarer outcome, the data cannot show how alike a cluster's answers are."""


@dataclass(frozen=True)
class Figure:
    value: float | None
    n: int
    low: float | None = None
    high: float | None = None
    p: float | None = None
    error: float | None = None
    """The standard error, for planning a larger study."""


def proportion(hits: Flags, clusters: Places) -> Figure:
    """Korn and Graubard's interval, which is Clopper and Pearson's where every answer has its own cluster."""
    if not (n := len(hits)):
        return Figure(None, 0)
    value, size = float(hits.mean()), _as_independent(clusters)
    mean = clustered_mean(hits.tolist(), clusters.tolist())
    if mean.error is not None and min(_count(clusters[hits]), _count(clusters[~hits])) >= _FEWEST_CLUSTERS:
        design_effect = max(1.0, mean.error**2 / (value * (1 - value) / (n - 1)))
        size = max(size, n / design_effect * (_quantile(n - 1) / _quantile(mean.freedom)) ** 2)
    low, high = proportion_confint(value * size, size, ALPHA, method="beta")
    return Figure(value, n, float(low), float(high), error=mean.error)


def proportion_difference(hits: Flags, others: Flags, clusters: Places) -> Figure:
    """The test is McNemar's exact one unless a cluster differs by several answers, and then the clustered t-test."""
    if not len(hits):
        return Figure(None, 0)
    differences = hits.astype(float) - others
    mean = bounded_mean(differences.tolist(), clusters.tolist(), (-1.0, 1.0))
    net, p = np.bincount(clusters, differences), mean.p
    if abs(net).max() == 1:
        p = float(stats.binomtest(int((net > 0).sum()), np.count_nonzero(net)).pvalue)
    low, high = mean.interval()
    if low is not None and high is not None and p is not None and p >= ALPHA:
        low, high = min(low, 0.0), max(high, 0.0)  # With few disagreements, the exact test is the stricter.
    return Figure(mean.value, len(hits), low, high, p, mean.error)


def auroc(truth: Flags, scores: Numbers, clusters: Places) -> Figure:
    """Newcombe's score interval, which holds at 1.0 too, widened to DeLong's variance over clusters (Obuchowski)."""
    if truth.all() or not truth.any():
        return Figure(None, len(truth))
    value, sides = float(roc_auc_score(truth, scores)), (clusters[truth], clusters[~truth])
    error = _error(_influences(truth, scores), truth, clusters)
    few = error is None or min(map(_count, sides)) < 2 * _FEWEST_CLUSTERS or value in (0, 1)
    ill, well = (_as_independent(side) if few else len(side) for side in sides)

    def variance(area: float) -> float:
        shape = (1 - area) / (2 - area) + area / (1 + area)
        return area * (1 - area) * (1 + ((ill + well) / 2 - 1) * shape) / (ill * well)

    width = float(stats.norm.isf(ALPHA / 2))
    if error:
        width = max(width, _quantile(_count(clusters) - 1) * error / math.sqrt(variance(value)))

    def end(bound: float) -> float:
        if bound == value:
            return bound
        start = value + math.copysign(1e-12, bound - value)
        return float(brentq(lambda area: abs(area - value) - width * math.sqrt(variance(area)), start, bound))

    return Figure(value, len(truth), end(0.0), end(1.0), error=error)


def auroc_difference(truth: Flags, scores: Numbers, others: Numbers, clusters: Places) -> Figure:
    """DeLong's paired test over clusters, with the degrees of freedom of the smaller side."""
    if truth.all() or not truth.any():
        return Figure(None, len(truth))
    value = float(roc_auc_score(truth, scores) - roc_auc_score(truth, others))
    error = _error(_influences(truth, scores) - _influences(truth, others), truth, clusters)
    if not error:  # No spread is no proof.
        return Figure(value, len(truth), p=None if value or error is None else 1.0)
    freedom = max(min(_as_independent(clusters[truth]), _as_independent(clusters[~truth])) - 1, 1)
    arm, p = _quantile(freedom) * error, float(2 * stats.t.sf(abs(value) / error, freedom))
    return Figure(value, len(truth), max(value - arm, -1), min(value + arm, 1), p, error)


def _influences(truth: Flags, scores: Numbers) -> Numbers:
    """What each answer adds to the area's departure from its mean."""
    beaten = stats.rankdata(scores)
    for side, sign in ((truth, 1), (~truth, -1)):
        share = (beaten[side] - stats.rankdata(scores[side])) / (~side).sum()
        beaten[side] = sign * (share - share.mean()) / side.sum()
    return np.asarray(beaten)


def _error(influences: Numbers, truth: Flags, clusters: Places) -> float | None:
    counts = np.where(truth, _count(clusters[truth]), _count(clusters[~truth]))
    if counts.min() < 2:
        return None
    return round(float(np.linalg.norm(np.bincount(clusters, influences * np.sqrt(counts / (counts - 1))))), 12)


def _count(clusters: Places) -> int:
    return len(np.unique(clusters))


def _as_independent(clusters: Places) -> float:
    """How many independent answers these are worth if each cluster's are all alike (Kish)."""
    return float(len(clusters) ** 2 / (np.bincount(clusters) ** 2).sum())


def _quantile(freedom: float) -> float:
    return float(stats.t.isf(ALPHA / 2, freedom))
