"""Intervals and p-values for means of scores that are clustered by image or patient. See docs/comparing.md."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
SCORE = (0.0, 100.0)
DIFFERENCE = (-100.0, 100.0)
_FEWEST_EXCEPTIONS = 5
"""The usual rule for a normal approximation: with fewer exceptions to the commonest value, their spread says little."""

Numbers = NDArray[np.float64]
Places = NDArray[np.intp]


@dataclass(frozen=True)
class Mean:
    """A mean with its standard error. With fewer than two clusters the error is unknown, and so is all that follows."""

    value: float
    error: float | None
    freedom: float
    bounds: tuple[float, float] = (-math.inf, math.inf)
    """What a single value can be."""
    uniform_over: float = 0.0
    """If nearly all values are equal, the number of clusters, counting unequal ones as fewer. Otherwise 0."""

    def interval(self, comparisons: int = 1) -> tuple[float, float] | tuple[None, None]:
        """At 95%. With several comparisons, all their intervals hold together at 95% (Bonferroni)."""
        if self.error is None:
            return None, None
        tail, (least, most) = ALPHA / 2 / comparisons, self.bounds
        below = above = float(stdtrit(self.freedom, 1 - tail)) * self.error
        if self.uniform_over:
            # So large a share of clusters could be quite different and yet be missed by the sample (Clopper-Pearson).
            unseen = 1 - tail ** (1 / self.uniform_over)
            below, above = max(below, unseen * (self.value - least)), max(above, unseen * (most - self.value))
        return max(self.value - below, least), min(self.value + above, most)

    @property
    def p(self) -> float | None:
        """Two-sided, against a true mean of zero. With bounds, it is under 0.05 just if the interval leaves out 0."""
        if self.error is None:
            return None
        size = abs(self.value)
        if size < 1e-12:
            return 1.0
        by_spread = float(2 * stdtr(self.freedom, -size / self.error)) if self.error > 1e-12 else 0.0
        if self.uniform_over:
            most = self.bounds[1]
            return min(1.0, max(by_spread, 2 * (most / (most + size)) ** self.uniform_over))
        # Where every cluster agrees, a t-test would claim certainty, so this is the sign test's figure.
        return by_spread if self.error > 1e-12 else min(1.0, 0.5**self.freedom)


def clustered_mean(values: Sequence[float], clusters: Sequence[Hashable]) -> Mean:
    """The CR2 standard error with Bell and McCaffrey's degrees of freedom, which hold up with few, unequal clusters."""
    return _clustered(np.asarray(values, dtype=float), numbered(clusters))


def bounded_mean(values: Sequence[float], clusters: Sequence[Hashable], bounds: tuple[float, float] = SCORE) -> Mean:
    """As `clustered_mean`, with an interval that stays within `bounds` and does not take a lack of spread for proof."""
    scores, index = np.asarray(values, dtype=float), numbered(clusters)
    mean = replace(_clustered(scores, index), bounds=bounds)
    if mean.error is None:
        return mean
    sizes = np.bincount(index)
    if _exceptional(np.bincount(index, scores) / sizes).sum() < _FEWEST_EXCEPTIONS:
        # Clusters that happen to agree are no better evidence than independent questions.
        mean = replace(mean, error=max(mean.error, float(scores.std(ddof=1)) / math.sqrt(len(scores))))
    if len(np.unique(index[_exceptional(scores)])) < _FEWEST_EXCEPTIONS:
        mean = replace(mean, uniform_over=float(sizes.sum() ** 2 / (sizes**2).sum()))
    return mean


def with_repeats(mean: Mean, repeats: Numbers, clusters: Sequence[Hashable]) -> Mean:
    """Widen a mean over questions by what whole repeats differ, as in two-way clustering.

    `repeats` has a row of scores for each repeat, with NaN where there is none. The mean of each question's repeats
    already carries their independent noise, so only the excess over that is added.
    """
    repeats = repeats[~np.isnan(repeats).all(axis=1)]
    if len(repeats) < 2 or mean.error is None:
        return mean
    excess, index = 0.0, numbered(clusters)
    for departures in repeats - np.nanmean(repeats, axis=0):
        known = ~np.isnan(departures)
        shift = _clustered(departures[known], np.unique(index[known], return_inverse=True)[1])
        excess += shift.value**2 - (shift.error or 0.0) ** 2
    added = excess / (len(repeats) - 1) / len(repeats)
    if added < 1e-12:
        return mean
    variance = mean.error**2 + added
    freedom = variance**2 / (mean.error**4 / mean.freedom + added**2 / (len(repeats) - 1))
    return replace(mean, error=math.sqrt(variance), freedom=min(freedom, mean.freedom))


def numbered(clusters: Sequence[Hashable]) -> Places:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(cluster, len(numbers)) for cluster in clusters], dtype=np.intp)


def _exceptional(values: Numbers) -> NDArray[np.bool_]:
    """Which values are not the commonest."""
    _, kinds, counts = np.unique(values.round(6), return_inverse=True, return_counts=True)
    return np.not_equal(kinds, counts.argmax())


def _clustered(scores: Numbers, index: Places) -> Mean:
    mean = float(scores.mean())
    if not index.any():
        return Mean(mean, None, 0)
    share = np.bincount(index) / len(scores)
    residuals = np.bincount(index, scores - mean) / len(scores)
    # The sum of the squared entries of the matrix whose eigenvalues weight the variance's chi-squared terms.
    spread = share**2 / (1 - share)
    squares = (share**2).sum() + spread.sum() ** 2 - (spread**2).sum()
    return Mean(mean, math.sqrt((residuals**2 / (1 - share)).sum()), float(1 / squares))


def average(means: Sequence[Mean]) -> Mean:
    """The unweighted mean over independent datasets, with Satterthwaite's degrees of freedom."""
    value, bounds = sum(mean.value for mean in means) / len(means), means[0].bounds
    variances = [(honest_error(mean) / len(means)) ** 2 for mean in means if mean.error is not None]
    if len(variances) < len(means):
        return Mean(value, None, 0, bounds)
    scale = sum(variance**2 / mean.freedom for variance, mean in zip(variances, means, strict=True))
    freedom = sum(variances) ** 2 / scale if scale else sum(mean.freedom for mean in means)
    return Mean(value, math.sqrt(sum(variances)), freedom, bounds)


def honest_error(mean: Mean) -> float:
    """For nearly equal values, the error that the longer arm of their interval amounts to."""
    low, high = mean.interval()
    if not mean.uniform_over or low is None or high is None:
        return mean.error or 0.0
    arm = max(mean.value - low, high - mean.value)
    return max(mean.error or 0.0, arm / float(stdtrit(mean.freedom, 1 - ALPHA / 2)))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """P-values corrected for their number. The function of statsmodels collects garbage on each call, which is slow."""
    known = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, index) in enumerate(known):
        corrected[index] = highest = max(highest, min(1.0, p * (len(known) - rank)))
    return corrected
