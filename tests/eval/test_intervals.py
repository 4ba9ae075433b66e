"""Intervals cover the truth, stay within the scale, and claim no more than the data hold."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from eval.analysis.prediction_powered import corrected_mean
from eval.analysis.stats import DIFFERENCE, SCORE, average, bounded_mean, clustered_mean, holm, with_repeats

TRIALS = 1000


def coverage(name, truth, draw):
    random = np.random.default_rng(0)
    share = 100 * np.mean([low <= truth <= high for low, high in (draw(random).interval() for _ in range(TRIALS))])
    print(f"{name}: covered in {share:.1f}%")
    return share


@pytest.mark.parametrize(("images", "most_questions"), [(96, 12), (55, 4), (20, 12)])
@pytest.mark.slow
def test_the_interval_covers_the_truth_on_clustered_data(images, most_questions):
    def draw(random):
        clusters = np.repeat(np.arange(images), random.integers(1, most_questions + 1, images))
        first, second = (
            random.random(len(clusters)) < random.beta(a, b, images)[clusters] for a, b in ((0.8, 1.2), (0.6, 1.4))
        )
        return bounded_mean(100.0 * first - 100.0 * second, clusters.tolist(), DIFFERENCE)

    assert 93 <= coverage(f"{images} images", 10, draw) <= 97


@pytest.mark.parametrize(("count", "truth"), [(3, 70), (50, 95)])
def test_the_interval_covers_the_truth_on_few_questions_or_few_errors(count, truth):
    def draw(random):
        return bounded_mean(100.0 * (100 * random.random(count) < truth), range(count))

    assert coverage(f"{count} questions at {truth}", truth, draw) >= 94


@pytest.mark.parametrize("drift", [0, 0.1])
@pytest.mark.slow
def test_the_interval_covers_the_truth_over_questions_and_repeats(drift):
    def draw(random):
        chances = random.uniform(0.25, 0.75, 100) + random.normal(0, drift, (5, 1))
        repeats = 100.0 * (random.random(chances.shape) < chances)
        return with_repeats(bounded_mean(repeats.mean(axis=0), range(100)), repeats, range(100))

    assert 91 <= coverage(f"5 repeats that drift by {drift}", 50, draw) <= 98


@pytest.mark.parametrize(("graded", "too_kind"), [(60, 0.2), (30, 0.05)])
@pytest.mark.slow
def test_the_corrected_interval_covers_the_truth_with_a_kind_judge_and_clustered_patients(graded, too_kind):
    def draw(random):
        patients = np.repeat(np.arange(100), 3)
        right = random.random(300) < random.beta(1.2, 1.8, 100)[patients]
        judged = dict(enumerate(100.0 * (right | (random.random(300) < too_kind))))
        sample = {at: 100.0 * right[at] for at in random.choice(300, graded, replace=False)}
        return corrected_mean(judged, sample, dict(enumerate(patients.tolist())), SCORE)

    assert coverage(f"{graded} graded of 300", 40, draw) >= 93


def test_the_corrected_error_is_that_of_two_phase_sampling():
    random = np.random.default_rng(0)
    truth = 100.0 * (random.random(4000) < 0.4)
    judged = np.where(random.random(4000) < 0.2, 100 - truth, truth)
    mean = corrected_mean(dict(enumerate(judged)), dict(enumerate(truth[:1000])), {at: at for at in range(4000)}, SCORE)
    errors = (truth - judged)[:1000]
    assert mean.value == pytest.approx(judged.mean() + errors.mean())
    assert mean.error == pytest.approx(np.sqrt(truth.var() / 4000 + errors.var() * (1 / 1000 - 1 / 4000)), rel=0.02)


@given(st.lists(st.integers(-100, 100), min_size=3, max_size=30).filter(lambda values: len(set(values)) > 1))
def test_single_questions_give_the_t_test_and_copies_add_nothing(values):
    alone, expected = clustered_mean(values, range(len(values))), stats.ttest_1samp(values, 0)
    assert (alone.p, *alone.interval()) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    assert clustered_mean(values * 3, [*range(len(values))] * 3).interval() == pytest.approx(alone.interval())


@given(st.lists(st.tuples(st.sampled_from([-100, 0, 100 / 3, 100, 100, 100]), st.integers(0, 14)), min_size=1))
def test_an_interval_is_in_bounds_has_width_and_agrees_with_p(pairs):
    values, clusters = zip(*pairs, strict=True)
    mean = bounded_mean(values, clusters, DIFFERENCE)
    for own in (mean, average([mean, mean])):
        low, high = own.interval()
        if len(set(clusters)) == 1:
            assert (low, high, own.p) == (None, None, None)
        else:
            assert -100 <= low <= own.value <= high <= 100 and high - low > 1
            assert (own.p < 0.05) == (low > 0 or high < 0)


def test_three_right_answers_give_the_exact_binomial_interval():
    exact = stats.binomtest(3, 3).proportion_ci()
    assert bounded_mean([100] * 3, "abc").interval() == pytest.approx((100 * exact.low, 100))
    assert bounded_mean([100] * 3, "abc", DIFFERENCE).p == pytest.approx(stats.binomtest(3, 3).pvalue)


def test_holm_and_one_image():
    assert holm([0.01, None, 0.04, 0.03]) == pytest.approx([0.03, None, 0.06, 0.06])
    assert clustered_mean([1, 2], ["a", "a"]).interval() == (None, None)
