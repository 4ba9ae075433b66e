"""Cohen's kappa, with quadratic weights where the classes have an order."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.stats import bootstrap
from statsmodels.stats.inter_rater import cohens_kappa

from eval.analysis.stats import Places, numbered

_RESAMPLES = 2000
_FEWEST_CLUSTERS = 10


def weighted_kappa(
    pairs: Sequence[tuple[Hashable, Hashable]],
    clusters: Sequence[Hashable],
    classes: Sequence[Hashable] = range(1, 5),
    *,
    weighted: bool = True,
) -> tuple[float | None, float | None, float | None]:
    """With its 95% interval, from a seeded bootstrap over clusters.

    There is no kappa if all pairs are of one class. There is no interval from few clusters, or from resamples that all
    agree, since that would claim certainty.
    """
    tables = np.zeros((len(set(clusters)), len(classes), len(classes)))
    for (one, other), cluster in zip(pairs, numbered(clusters), strict=True):
        tables[cluster, classes.index(one), classes.index(other)] += 1

    def kappa(drawn: Places) -> float:
        with np.errstate(invalid="ignore"):
            return float(
                cohens_kappa(tables[drawn].sum(axis=0), wt="quadratic" if weighted else None, return_results=False)
            )

    every = np.arange(len(tables))
    if np.isnan(value := kappa(every)):
        return None, None, None
    if len(tables) < _FEWEST_CLUSTERS:
        return value, None, None
    # A resample of one class alone is in perfect agreement.
    found = bootstrap(
        [every], lambda drawn: np.nan_to_num(kappa(drawn), nan=1), n_resamples=_RESAMPLES, method="percentile", rng=0
    )
    low, high = map(float, found.confidence_interval)
    return (value, low, high) if high - low > 1e-9 else (value, None, None)
