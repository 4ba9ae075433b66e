"""Intervals and p-values for means of scores that are clustered by image."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

ALPHA = 0.05


@dataclass(frozen=True)
class Mean:
    """A mean with its standard error. With fewer than two clusters the error is unknown, and so is all that follows."""

    value: float
    error: float | None
    freedom: float

    def interval(self, comparisons: int = 1) -> tuple[float, float] | tuple[None, None]:
        """At 95%. With several comparisons, all their intervals hold together at 95% (Bonferroni)."""
        if self.error is None:
            return None, None
        half = float(stats.t.ppf(1 - ALPHA / 2 / comparisons, self.freedom)) * self.error
        return self.value - half, self.value + half

    @property
    def p(self) -> float | None:
        """Two-sided, against a true mean of zero."""
        if self.error is None:
            return None
        if self.error < 1e-12:
            # Every cluster agrees. A t-test would claim certainty, so this is the sign test's figure.
            return 1.0 if abs(self.value) < 1e-12 else min(1.0, 0.5**self.freedom)
        return float(2 * stats.t.sf(abs(self.value) / self.error, self.freedom))


def clustered_mean(values: Sequence[float], clusters: Sequence[Hashable]) -> Mean:
    """The CR2 standard error with Bell and McCaffrey's degrees of freedom, which hold up with few, unequal clusters."""
    numbers: dict[Hashable, int] = {}
    index = np.array([numbers.setdefault(cluster, len(numbers)) for cluster in clusters])
    scores = np.asarray(values, dtype=float)
    mean = float(scores.mean())
    if len(numbers) < 2:
        return Mean(mean, None, 0)
    share = np.bincount(index) / len(scores)
    residuals = np.bincount(index, scores - mean) / len(scores)
    # The sum of the squared entries of the matrix whose eigenvalues weight the variance's chi-squared terms.
    spread = share**2 / (1 - share)
    squares = (share**2).sum() + spread.sum() ** 2 - (spread**2).sum()
    return Mean(mean, math.sqrt((residuals**2 / (1 - share)).sum()), float(1 / squares))


def average(means: Sequence[Mean]) -> Mean:
    """The unweighted mean over independent datasets, with Satterthwaite's degrees of freedom."""
    value = sum(mean.value for mean in means) / len(means)
    variances = [(mean.error / len(means)) ** 2 for mean in means if mean.error is not None]
    if len(variances) < len(means):
        return Mean(value, None, 0)
    scale = sum(variance**2 / mean.freedom for variance, mean in zip(variances, means, strict=True))
    return Mean(
        value, math.sqrt(sum(variances)), sum(variances) ** 2 / scale if scale else sum(mean.freedom for mean in means)
    )


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """P-values corrected for their number."""
    known = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, index) in enumerate(known):
        corrected[index] = highest = max(highest, min(1.0, p * (len(known) - rank)))
    return corrected
