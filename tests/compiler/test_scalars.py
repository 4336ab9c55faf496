import math
from decimal import Decimal

import numpy as np
import pytest
from scipy import stats

from tidyrl.algorithms.common.schedules import SCHEDULES
from tidyrl.compiler.noise import RowNoise
from tidyrl.compiler.scalars import exp_each, log_each
from tidyrl.core import sums


def spread(name, count):
    """All over the function's range, and densely where it is mostly used."""
    rng = np.random.default_rng(0)
    if name == "exp":
        return np.append(rng.uniform(-745, 709.7, count), rng.normal(0, 2, count))
    return np.append(np.exp(rng.uniform(-744, 709, count)), rng.uniform(0.5, 2, count))


@pytest.mark.parametrize(
    ("name", "ours", "exact", "units"),
    [("exp", exp_each, Decimal.exp, 1), ("log", log_each, Decimal.ln, 3)],
)
def test_exp_and_log_keep_their_stated_errors(name, ours, exact, units):
    values = spread(name, 200_000)
    reference = getattr(np, name)(values)  # which may itself be one unit off
    assert (abs(ours(values) - reference) / np.spacing(abs(reference))).max() <= units + 1
    values = spread(name, 2000)
    for value, found in zip(values, ours(values), strict=True):
        assert abs(Decimal(found) - exact(Decimal(value))) <= units * math.ulp(found)


def test_exp_and_log_agree_with_numpy_at_their_ends():
    ends = np.array([np.nan, np.inf, -np.inf, 0, 1e30, -1e30, 709.9, -745.9, -745, 5e-324, 1])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(exp_each(ends), np.exp(ends), rtol=1e-15)
        np.testing.assert_allclose(log_each(ends), np.log(ends), rtol=1e-15)


def test_the_cosine_schedule_is_right_to_rounding():
    progress = np.linspace(0, 1, 101)
    ours = [SCHEDULES["cosine"](each) for each in progress]
    np.testing.assert_allclose(ours, (1 + np.cos(np.pi * progress)) / 2, rtol=0, atol=1e-15)


def test_a_sum_goes_from_first_to_last_whatever_the_layout():
    values = np.random.default_rng(0).normal(size=(300, 40)) * 10.0 ** np.arange(-20, 20)
    expected = 0.0
    for each in values.ravel().tolist():
        expected += each
    assert sums.total(values) == sums.total(np.asfortranarray(values)) == expected
    assert sums.variance(values) == pytest.approx(values.var())


@pytest.mark.parametrize(("kind", "law"), [("gumbel", "gumbel_r"), ("standard_normal", "norm")])
def test_each_row_has_noise_of_its_own_with_the_right_law(kind, law):
    many, few = (getattr(RowNoise(np.random.default_rng(0), rows), kind) for rows in (50, 3))
    drawn = np.hstack([many((50, 1000)) for _ in range(4)])
    assert np.array_equal(drawn[:3], few((3, 4000)))
    assert stats.kstest(drawn.ravel(), law).pvalue > 0.01
    assert abs(np.corrcoef(drawn) - np.eye(50)).max() < 0.07
    assert abs(np.corrcoef(drawn[:, 1:].ravel(), drawn[:, :-1].ravel())[0, 1]) < 0.01
