"""Cohen's kappa on the grades 1 to 4, with quadratic weights."""

from collections.abc import Hashable, Sequence

import numpy as np

from eval.analysis.stats import ALPHA, Numbers

_WEIGHTS = np.subtract.outer(np.arange(4), np.arange(4)) ** 2.0
_RESAMPLES = 2000
_FEWEST_CLUSTERS = 10


def weighted_kappa(
    pairs: Sequence[tuple[int, int]], clusters: Sequence[Hashable]
) -> tuple[float | None, float | None, float | None]:
    """With its 95% interval, from a seeded bootstrap over clusters.

    There is no kappa if all grades are one. There is no interval from few clusters, or from resamples that all agree,
    since that would claim certainty.
    """
    numbers: dict[Hashable, int] = {}
    tables = np.zeros((len(set(clusters)), 4, 4))
    for (one, other), cluster in zip(pairs, clusters, strict=True):
        tables[numbers.setdefault(cluster, len(numbers)), one - 1, other - 1] += 1
    kappa = float(_kappas(tables.sum(axis=0, keepdims=True))[0])
    if np.isnan(kappa):
        return None, None, None
    if len(tables) < _FEWEST_CLUSTERS:
        return kappa, None, None
    draws = np.random.default_rng(0).multinomial(len(tables), np.full(len(tables), 1 / len(tables)), _RESAMPLES)
    low, high = np.nanquantile(_kappas(np.tensordot(draws, tables, 1)), [ALPHA / 2, 1 - ALPHA / 2])
    return (kappa, float(low), float(high)) if high - low > 1e-9 else (kappa, None, None)


def _kappas(tables: Numbers) -> Numbers:
    observed = (tables * _WEIGHTS).sum(axis=(1, 2))
    by_chance = np.einsum("ti,tj,ij->t", tables.sum(axis=2), tables.sum(axis=1), _WEIGHTS) / tables.sum(axis=(1, 2))
    return np.asarray(1 - observed / np.where(by_chance > 0, by_chance, np.nan))
