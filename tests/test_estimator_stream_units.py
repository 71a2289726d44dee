"""No default of `partial_fit` depends on the unit or the centre of the targets."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from own_losses import Huber, Quantile
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss, r2_score

import parsgd
from parsgd import SGD, Adagrad, Adam, Sequential
from parsgd.estimators import ParallelSGDRegressor
from parsgd.steps.stream_targets import SeenTargets

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 4))
TRUTH = X @ [1, -2, 0.5, 0]
Y = TRUTH + RNG.normal(size=3000) / 2
PRICES = 5e5 + 4e4 * Y

every_rule = pytest.mark.parametrize("rule", [SGD(), Adagrad(), Adam()], ids=repr)


def streamed(rule, rows, y, size, **settings):
    model = ParallelSGDRegressor(Sequential(rule=rule), **settings)
    for first in range(0, y.size, size):
        model.partial_fit(rows[first : first + size], y[first : first + size])
    return model


@pytest.mark.slow
@every_rule
@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("is_huber", [False, True])
def test_targets_in_another_unit_give_the_same_model(rule, size, is_sparse, is_huber):
    rows = sp.csr_array(X * (X > 0)) if is_sparse else X

    def predictions(unit, center):
        loss = Huber(unit) if is_huber else "squared"
        model = streamed(rule, rows, center + unit * Y[:30], size, loss=loss)
        return (model.predict(rows[:30]) - center) / unit

    wanted = predictions(1.0, 0.0)
    for unit, center in (4e4, 5e5), (1e-6, -1e-3):
        assert_allclose(predictions(unit, center), wanted, atol=1e-2 if is_huber else 1e-6)


@pytest.mark.slow
@every_rule
def test_the_unit_does_not_matter_without_an_intercept(rule):
    small, large = (streamed(rule, X, u * Y[:20], 1, fit_intercept=False) for u in (1e-6, 1e6))
    assert_allclose(small.coef_ * 1e12, large.coef_, rtol=1e-6)


@pytest.mark.slow
@every_rule
@pytest.mark.parametrize("loss", ["squared", Huber(), Quantile(0.5)], ids=repr)
def test_prices_are_learnt_one_row_at_a_time(rule, loss):
    model = streamed(rule, X, PRICES[:300], 1, loss=loss)
    # At a corner the slopes do not shrink with the misses, so SGD's last weights stay noisy.
    assert r2_score(5e5 + 4e4 * TRUTH, model.predict(X)) > (0.8 if loss == Quantile(0.5) else 0.9)


@pytest.mark.slow
@every_rule
def test_a_stream_of_prices_nears_the_quantile_of_a_linear_program(rule):
    best = QuantileRegressor(quantile=0.8, alpha=0).fit(X, PRICES)
    ours = streamed(rule, X, PRICES, 50, loss=Quantile())
    losses = [mean_pinball_loss(PRICES, each.predict(X), alpha=0.8) for each in (ours, best)]
    assert losses[0] < 1.15 * losses[1]  # plain SGD is 12% above, from the noise at a corner


@pytest.mark.slow
@every_rule
def test_a_rare_weight_pays_a_penalty_in_the_unit_of_the_loss(rule):
    """A loss and a penalty that are both multiplied by one number have the same minimum."""

    class Scaled(parsgd.Loss):
        factor: float = 1.0

        def value(self, score, y):
            return self.factor * (score - y) ** 2 / 2

        def slope(self, score, y):
            return self.factor * (score - y)

    rows = sp.csr_array(X * (X > 0.5))
    one, other = (streamed(rule, rows, Y[:40], 1, loss=Scaled(c), l2=0.2 * c) for c in (1.0, 1e-5))
    assert_allclose(one.coef_, other.coef_, atol=1e-4)


@pytest.mark.slow
def test_equal_targets_are_predicted_until_others_come():
    model = streamed(Adam(), X, np.full(5, 5e5), 1, loss=Quantile())
    assert_allclose(model.predict(X), 5e5)
    assert model.partial_fit(X, PRICES).score(X, PRICES) > 0.8


@pytest.mark.slow
@every_rule
def test_a_stream_goes_on_in_the_units_and_at_the_pace_of_fit(rule):
    model = ParallelSGDRegressor(Sequential(rule=rule), loss=Huber()).fit(X, PRICES)
    model = pickle.loads(pickle.dumps(model))
    assert model.partial_fit(X[:1], PRICES[:1]).score(X, PRICES) > 0.9


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("loss", ["squared", Huber()], ids=repr)
def test_the_default_penalty_is_that_of_a_problem(method, loss):
    rows, y = X[:501], PRICES[:501]
    l2 = parsgd.Problem(rows, y, loss, dtype="float64").l2
    assert l2 == 1e-4 if loss == "squared" else l2 < 1e-8
    default, given = (ParallelSGDRegressor(loss=loss, **own) for own in ({}, {"l2": l2}))
    assert_allclose(*(getattr(each, method)(rows, y).coef_ for each in (default, given)), rtol=1e-6)


def test_a_bounded_sample_stands_for_all_the_weighted_targets():
    y, seen = np.linspace(0, 1, 50_000), SeenTargets()
    for part in np.split(y, 100):
        seen = seen.after(part, part)  # a density of 2y, whose median is √½
    known = seen.known(Quantile(0.5))
    assert (known.mean, known.spread) == pytest.approx((2 / 3, 18**-0.5), rel=1e-3)
    assert known.constant == pytest.approx(0.5**0.5, abs=0.05)
    assert len(pickle.dumps(seen)) < y.nbytes / 10
