"""No default depends on the unit of the targets. The fit in the first unit is the reference."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import parsgd
from parsgd import Problem, run

# A factor, and a shift in the old unit.
CHANGES = [(1e-4, 0), (0.3, 0), (3, 0), (1e6, 0), (1, 100), (2, -3.5)]


def assert_same_fit(predict, y, factor, shift):
    """Rounding is in float64, so nothing but it fits within the tolerance."""
    moved = predict(factor * (y + shift)) / factor - shift
    assert_allclose(moved, predict(y), rtol=0, atol=1e-6 * y.std())


def ratings(**options):
    pairs, stars = parsgd.make_ratings(3000, 100, 50)
    stars = stars.astype(float)

    def problem(y, **more):
        return Problem(pairs, y, model=parsgd.Factorization(4), dtype="float64", **options, **more)

    return pairs, stars, problem


def table(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 5))
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(0, 0.3, 600)
    if kind == "sparse":
        return sp.csr_array(X * (rng.random(X.shape) < 0.3)), y
    # The smallest column is one that the penalty keeps from being enlarged in full.
    return X * [1, 300, 1, 0.003, 1] + 5 if kind == "raw" else X, y


def ratings_objective(result, pairs, y, of_factors, of_biases):
    factors, biases = result.parameters["weights"], result.parameters["biases"]
    place = {name: j for j, name in enumerate(result.feature_names)}
    users = [place[f"user={user}"] for user in pairs[:, 0]]
    items = [place[f"item={item}"] for item in pairs[:, 1]]
    scores = y.mean() + biases[users] + biases[items] + (factors[users] * factors[items]).sum(1)
    penalty = of_factors * np.sum(factors**2) + of_biases * np.sum(biases**2)
    return (np.mean((scores - y) ** 2) + penalty) / 2


@pytest.mark.parametrize(("factor", "shift"), CHANGES)
@pytest.mark.parametrize("case", ["plain", "outlier", "weighted", "adagrad"])
def test_ratings(case, factor, shift):
    weights = np.append(np.ones(2990), np.full(10, 100)) if case == "weighted" else None
    pairs, stars, problem = ratings(sample_weight=weights)
    stars[0] += 30 * (case == "outlier")
    strategy = parsgd.Sequential(rule=parsgd.Adagrad() if case == "adagrad" else parsgd.SGD())

    def predict(y):
        result = run(problem(y), strategy, epochs=10)
        assert result.settings["preconditioned"] == (case in ("outlier", "adagrad"))
        return result.predict(pairs)

    assert_same_fit(predict, stars, factor, shift)


@pytest.mark.parametrize("step", ["auto", 1e-3])
def test_the_default_objective_is_that_of_standardised_ratings(step):
    pairs, stars, problem = ratings()
    y = 20 * stars
    given = problem(y)
    result = run(given, epochs=5, step=step)
    wanted = ratings_objective(result, pairs, y, 10 * y.std() / y.size, 10 / y.size)
    assert result.objective == pytest.approx(wanted)
    assert given.objective(result) == pytest.approx(wanted)
    assert given.objective(result.parameters) == pytest.approx(wanted)
    assert given.replace(name="other").objective(result) == pytest.approx(wanted)
    assert parsgd.check_gradient(given) < 1e-6


@pytest.mark.parametrize("step", ["auto", 1e-3])
def test_a_given_l2_weighs_factors_and_biases_alike(step):
    pairs, stars, problem = ratings()
    y = 20 * stars
    default = problem(y)
    fresh, replaced = problem(y, l2=default.l2), default.replace(l2=default.l2)
    assert fresh.fingerprint == replaced.fingerprint != default.fingerprint
    for given in fresh, replaced:
        result = run(given, epochs=5, step=step)
        wanted = ratings_objective(result, pairs, y, default.l2, default.l2)
        assert result.objective == pytest.approx(wanted)


def test_a_stored_fit_of_ratings_starts_a_problem_with_another_spread(tmp_path):
    pairs, stars, problem = ratings()
    first = run(problem(20 * stars), epochs=5)
    stored = parsgd.Result.load(first.save(tmp_path))
    later = run(problem(10 * (stars + stars.mean())), epochs=1, step=1e-12, initial=stored)
    assert_allclose(later.decision_function(pairs), first.decision_function(pairs))


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "shift"), CHANGES)
@pytest.mark.parametrize("kind", ["standard", "raw", "sparse"])
def test_mlp(kind, factor, shift):
    X, y = table(kind)

    def predict(y):
        return run(Problem(X, y, model=parsgd.MLP(8), dtype="float64"), epochs=10).predict(X)

    assert_same_fit(predict, y, factor, shift)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["standard", "raw"])
@pytest.mark.parametrize("penalty", [{"l2": 2.0}, {"l2": 0, "l1": 10.0}], ids=["l2", "l1"])
def test_an_mlp_on_rescaled_targets_has_the_penalty_that_was_asked_for(kind, penalty):
    """At a minimum, multiplying the output weights by a little more or less than 1 gains nothing.

    So the loss's derivative along them cancels the penalty's.
    """
    X, y = table(kind)
    y = 100 * y
    result = run(Problem(X, y, model=parsgd.MLP(8), dtype="float64", **penalty), epochs=400)
    scores, outer = result.predict(X), result.parameters["output_weights"]
    pull = penalty["l2"] * np.sum(outer**2) + penalty.get("l1", 0) * np.abs(outer).sum()
    assert np.mean((y - scores) * (scores - result.intercept)) == pytest.approx(pull, rel=0.1)


def test_an_mlps_default_l2_stays_put_under_a_loss_whose_slopes_do():
    class Absolute(parsgd.Loss):
        def value(self, score, y):
            return abs(score - y)

        def slope(self, score, y):
            return np.sign(score - y)

    X, y = table("standard")
    assert Problem(X, 1e5 * y, Absolute(), model="mlp").l2 == pytest.approx(1e-4, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1e-8, 1e-4, 3, 1e6])
@pytest.mark.parametrize("kind", ["standard", "sparse"])
@pytest.mark.parametrize("rule", [parsgd.Adagrad(), parsgd.Adam(), parsgd.AdamW()], ids=repr)
def test_adaptive_rules_on_linear_regression(rule, kind, factor):
    X, y = table(kind)

    def predict(y):
        problem = Problem(X, y, l2=0.01, dtype="float64")
        return run(problem, parsgd.Sequential(rule=rule), epochs=10).predict(X)

    assert_same_fit(predict, y, factor, 0)
