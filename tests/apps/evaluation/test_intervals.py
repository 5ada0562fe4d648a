import numpy as np
import pytest

from forebay.evaluation.intervals import Estimate, paired_means, paired_rates, rate


def test_wilson_interval():
    assert rate([True] * 81 + [False] * 182) == Estimate(0.308, 0.2553, 0.3662)
    assert rate([False] * 20) == Estimate(0, 0, 0.1611)


@pytest.mark.parametrize("chances", [(0.15, 0.05), (0.02, 0.02), (0.7, 0.0)])
def test_the_paired_interval_covers_the_true_difference(chances):
    draws = np.random.default_rng(1).multinomial(64, [*chances, 1 - sum(chances)], 2000).tolist()
    intervals = [paired_rates(gained, lost, 64) for gained, lost, _ in draws]
    assert np.mean([each.low <= chances[0] - chances[1] <= each.high for each in intervals]) >= 0.93


def test_full_agreement_on_few_tasks_is_no_certainty():
    few, many = paired_rates(0, 0, 10), paired_rates(0, 0, 1000)
    assert few.low < many.low < 0 < many.high < few.high


def test_the_bootstrap_repeats_itself_and_agrees_with_the_normal_interval():
    differences = np.random.default_rng(2).normal(0.1, 0.3, 400)
    found = paired_means(differences.tolist())
    assert found == paired_means(differences.tolist())
    assert found.high - found.low == pytest.approx(2 * 1.96 * differences.std() / 20, rel=0.1)


def test_no_tasks_give_no_estimate():
    assert (rate([]), paired_rates(0, 0, 0), paired_means([])) == (None, None, None)
