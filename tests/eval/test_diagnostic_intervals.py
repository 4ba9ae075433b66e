"""The intervals and tests of a diagnostic study, against other calculations and in seeded simulations."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar

from eval.analysis.diagnostic.estimates import auroc, auroc_difference, proportion, proportion_difference
from eval.runs.power import patients_needed


@pytest.mark.parametrize(("hits", "n"), [(0, 12), (12, 12), (3, 12), (40, 90)])
def test_with_an_exam_for_each_patient_the_interval_is_the_exact_one(hits, n):
    found, exact = proportion(np.arange(n) < hits, np.arange(n)), stats.binomtest(hits, n).proportion_ci()
    assert (found.value, found.low, found.high) == pytest.approx((hits / n, *exact))


def test_copies_of_an_exam_add_no_certainty():
    for hits in (0, 6, 12):
        once = proportion(np.arange(12) < hits, np.arange(12))
        often = proportion(np.repeat(np.arange(12) < hits, 5), np.repeat(np.arange(12), 5))
        assert (often.low, often.high) == pytest.approx((once.low, once.high))
    truth = np.arange(24) < 12
    assert 0.75 < auroc(truth, truth * 1.0, np.arange(24)).low < 0.9


def test_the_paired_tests_are_mcnemars_and_delongs():
    random = np.random.default_rng(0)
    truth, patients = np.arange(80) < 30, np.arange(80)
    one, other = (np.round(truth * skill + random.normal(size=80), 1) for skill in (1.5, 0.5))
    first, second = (one > 0.5) == truth, (other > 0.5) == truth
    table = [[np.sum((first == a) & (second == b)) for b in (0, 1)] for a in (0, 1)]
    assert proportion_difference(first, second, patients).p == pytest.approx(mcnemar(table).pvalue)
    wins = [(np.sign(np.subtract.outer(own[truth], own[~truth])) + 1) / 2 for own in (one, other)]
    gains = wins[0] - wins[1]
    error = np.sqrt(gains.mean(1).var(ddof=1) / 30 + gains.mean(0).var(ddof=1) / 50)
    found = auroc_difference(truth, one, other, patients)
    assert (found.value, found.error) == pytest.approx((gains.mean(), error))
    assert found.p == pytest.approx(2 * stats.t.sf(gains.mean() / error, 29))
    assert auroc(truth, one, patients).value == pytest.approx(wins[0].mean())


def test_no_interval_leaves_out_zero_where_the_exact_test_does_not():
    found = proportion_difference(np.arange(28) < 16, np.arange(28) < 11, np.arange(28))
    assert (found.p, found.low) == (0.0625, 0)


def study(random, patients, prevalence, skill, most_exams=6):
    """Each patient has one state and several exams. Half of a score's variance is the patient's."""
    clusters = np.repeat(np.arange(patients), random.integers(1, most_exams + 1, patients))
    truth = (random.random(patients) < prevalence)[clusters]
    noise = (random.normal(size=(2, patients))[:, clusters] + random.normal(size=(2, len(clusters)))) / np.sqrt(2)
    return truth, truth * skill + noise, clusters


def coverage(patients, prevalence, skill, trials):
    """How often the intervals hold the true sensitivity and AUROC, and how often two equal runs seem to differ."""
    random, found = np.random.default_rng(0), []
    sensitivity, area = stats.norm.cdf(skill / 2), stats.norm.cdf(skill / np.sqrt(2))
    while len(found) < trials:
        truth, scores, clusters = study(random, patients, prevalence, skill)
        if truth.any():
            hits = scores[:, truth] > skill / 2
            share, curve = proportion(hits[0], clusters[truth]), auroc(truth, scores[0], clusters)
            tests = proportion_difference(*hits, clusters[truth]), auroc_difference(truth, *scores, clusters)
            held = share.low <= sensitivity <= share.high, curve.low <= area <= curve.high
            found.append([*held, *(own.p is not None and own.p < 0.05 for own in tests)])
    return np.mean(found, axis=0)


CASES = [(100, 0.04, 1.5), (100, 0.12, 3), (60, 0.4, 1.5), (300, 0.3, 1)]


@pytest.mark.slow
@pytest.mark.parametrize(("patients", "prevalence", "skill"), CASES)
def test_coverage_with_clustered_patients_and_rare_findings(patients, prevalence, skill):
    found = coverage(patients, prevalence, skill, 200)
    assert found[:2].min() >= 0.92 and found[2:].max() <= 0.085


def test_a_study_of_the_advised_size_has_its_power():
    random = np.random.default_rng(0)
    differences = random.choice([1, 0, -1], (2000, patients_needed(0.3 - 0.1**2, 0.1)), p=[0.2, 0.7, 0.1])
    assert np.mean(stats.ttest_1samp(differences, 0, axis=1).pvalue < 0.05) == pytest.approx(0.8, abs=0.03)
