"""Prediction-powered inference: a judge's mean over all questions, corrected by people's grades on a random sample."""

import math
from collections.abc import Hashable, Mapping
from statistics import fmean

import numpy as np

from eval.analysis.stats import Mean, bounded_mean, clustered_mean, honest_error


def corrected_mean(
    judged: Mapping[str, float],
    graded: Mapping[str, float],
    clusters: Mapping[str, Hashable],
    bounds: tuple[float, float],
) -> Mean:
    """All are by question: `judged` and `clusters` have every one, and `graded` those of the sample."""
    errors = {id_: value - judged[id_] for id_, value in graded.items()}
    span, share = bounds[1] - bounds[0], len(graded) / len(judged)
    bias = bounded_mean(list(errors.values()), [clusters[id_] for id_ in errors], (-span, span))
    value = float(np.clip(fmean(judged.values()) + bias.value, *bounds))
    # The sample is a part of the questions, so the two means are not independent. This is each question's part in both.
    parts = [own + (errors.get(id_, bias.value) - bias.value) / share for id_, own in judged.items()]
    every = [clusters[id_] for id_ in judged]
    error = clustered_mean(parts, every).error
    if error is None or bias.error is None:
        return Mean(value, None, 0, bounds)
    # A judge that happens to agree on nearly all of a small sample is not thereby shown to be right on the rest.
    unseen = (1 - share) * (honest_error(bias) ** 2 - bias.error**2)
    uniform = bounded_mean(list(judged.values()), every, bounds).uniform_over
    return Mean(value, math.sqrt(error**2 + unseen), bias.freedom, bounds, uniform)
