"""The automatic step on raw data. The optimum comes from NumPy, in the user's own units."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import Oracle, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Problem, Simulator, run
from parsgd.schedules import Auto

L2 = 0.5  # large, so that a penalty in the wrong units would move the optimum


def raw_table(rows=1500, seed=0):
    """A year, an area, a tiny ratio and a count."""
    rng = np.random.default_rng(seed)
    X = rng.normal([1990, 1500, 0.02, 3], [15, 400, 0.3, 1], (rows, 4))
    return X, X @ [8, 1.2, 900, 90] + rng.normal(0, 50, rows)


def ridge(X, y, l2=L2, weights=None, intercept=True):
    share = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    center, mean = (share @ X, share @ y) if intercept else (0, 0)
    rows = X - center
    w = np.linalg.solve(
        rows.T * share @ rows + l2 * np.eye(X.shape[1]), rows.T * share @ (y - mean)
    )
    b = mean - np.sum(center * w)
    return np.append(w, b), share @ (X @ w + b - y) ** 2 / 2 + l2 / 2 * w @ w


def gap(result, best, y):
    return (result.objective - best) / (np.var(y) / 2)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_optimum_and_the_units_stay_the_users(form):
    X, y = raw_table()
    wanted, best = ridge(X, y)
    problem = Problem(form(X), y, "squared", L2, dtype="float64")
    result = run(problem, parsgd.Sequential(rule=parsgd.SAGA()), epochs=40)
    assert result.settings["preconditioned"] and "rescales the columns" in problem.notes[-1]
    assert_allclose(vector(result), wanted, rtol=1e-6)
    assert result.objective == pytest.approx(best, rel=1e-9)
    assert result.history["objective"][0] == pytest.approx(np.var(y) / 2)


@pytest.mark.parametrize(
    "strategy",
    [
        *(kind() for kind in parsgd.strategies.BUILT_IN),
        parsgd.Synchronous(merge="sum"),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_every_strategy_fits_a_raw_table(strategy):
    X, y = raw_table()
    workers = 3 if strategy.parallel else 1
    result = run(Problem(X, y, "squared", L2), strategy, workers, backend=Simulator())
    assert 0 <= gap(result, ridge(X, y)[1], y) + 1e-6 < 1e-2


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [parsgd.Hogwild(), parsgd.Synchronous()], ids=repr)
def test_worker_processes_get_the_rescaled_rows(strategy):
    X, y = raw_table()
    assert gap(run(Problem(X, y, "squared", L2), strategy, 2), ridge(X, y)[1], y) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "hinge", "softmax"])
@pytest.mark.parametrize("model", ["linear", parsgd.MLP(8)], ids=repr)
def test_classifiers_fit_a_raw_table(loss, model):
    X, y = raw_table()
    labels = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3] if loss == "softmax" else [0.5]))
    assert np.mean(run(Problem(X, labels, loss, model=model)).predict(X) == labels) > 0.92


def test_without_an_intercept_columns_are_only_scaled():
    X, y = raw_table()
    X, y = X - X.mean(0), y - y.mean()
    result = run(Problem(X, y, "squared", L2, intercept=False))
    assert result.intercept == 0 and gap(result, ridge(X, y, intercept=False)[1], y) < 1e-3


def test_very_uneven_sample_weights():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(4000, 6)), rng.lognormal(0, 3, 4000)
    y = X @ rng.normal(size=6) + 0.1 * rng.normal(size=4000)
    result = run(Problem(X, y, "squared", 1e-3, sample_weight=weights))
    assert gap(result, ridge(X, y, 1e-3, weights)[1], y) < 1e-2


@pytest.mark.parametrize("scale", [1e-3, 1e4])
def test_ratings_fit_alike_on_any_scale(scale):
    pairs, stars = parsgd.make_ratings(20_000, 200, 100)

    def error(y):
        result = run(Problem(pairs, y, model=parsgd.Factorization(4)))
        return np.std(result.predict(pairs) - y) / np.std(y)

    assert error(stars * scale) == pytest.approx(error(stars), rel=0.15)


@pytest.mark.slow
def test_a_model_of_the_users_own_keeps_its_objective():
    class Squares(parsgd.Model):
        """Rescaling a column does not rescale this model's weights in the usual way."""

        def size(self, data):
            return data.features

        def forward(self, data, w, i, scratch):
            first, last = data.X.span(i)
            scratch[0] = 0
            for p in range(first, last):
                scratch[0] += w[data.X.column(p, first)] * data.X.value(p) ** 2

        def write(self, data, rule, w, i, scratch):
            first, last = data.X.span(i)
            for p in range(first, last):
                rule.update(w, data.X.column(p, first), scratch[0] * data.X.value(p) ** 2)

        def sensitivity(self, data, sizes):
            return 30.0

    X = np.random.default_rng(0).normal(size=(2000, 2)) * [2, 0.5]
    problem = Problem(X, X**2 @ [1, 3], "squared", 0, False, model=Squares())
    result = run(problem, epochs=100)
    assert result.settings["preconditioned"]
    assert_allclose(result.weights, [1, 3], rtol=0.05)


@pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
def test_a_number_as_the_step_trains_on_the_data_as_it_is():
    X, y = raw_table(50)
    oracle = Oracle(X, y, "squared", L2)
    w = oracle.zeros
    for rows in oracle.batches(2):
        w = oracle.step(w, rows, 1e-8)
    result = run(Problem(X, y, "squared", L2, dtype="float64"), epochs=2, step=1e-8)
    assert not result.settings["preconditioned"]
    assert_allclose(vector(result), w)


def test_data_that_needs_nothing_is_left_alone():
    problem = Problem(*parsgd.make_dense(500, 5), "squared")
    results = (run(problem, epochs=20, step=Auto(precondition=on)) for on in (True, False))
    assert_array_equal(*map(vector, results))
    assert not problem.notes


def test_a_model_that_is_worse_than_the_constant_says_so():
    X, y = raw_table()
    with pytest.warns(parsgd.ParsgdWarning) as caught:
        result = run(Problem(X, y), step=Auto(1e-4, precondition=False))
    assert "worse than the best constant" in result.message and "standardize" in result.message
    assert result.message in [str(warning.message) for warning in caught]
    assert not run(Problem(X, y)).message


@pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
def test_a_stalled_run_has_not_converged():
    X = np.random.default_rng(0).normal(size=(1000, 2)) * [1e4, 1]
    problem, options = Problem(X, X[:, 1] > 0), {"epochs": 30, "tolerance": 1e-2}
    stalled = run(problem, step=1e-11, **options)
    assert stalled.status == "finished" and "stalled" in stalled.message
    assert run(problem, **options).status == "converged"


def test_a_warm_start_goes_on_from_the_same_objective():
    X, y = raw_table()
    problem = Problem(pd.DataFrame(X, columns=list("abcd")), y)
    first = run(problem, epochs=3)
    assert run(problem, initial=first).history["objective"][0] == pytest.approx(first.objective)


def test_a_study_measures_gaps_from_where_its_runs_start():
    """Otherwise the start at the mean alone would reach the target, in no time."""
    X, y = raw_table()
    results = parsgd.compare(Problem(X, y, l2=L2), [parsgd.Sequential()], seeds=1, epochs=4)
    assert results.history()["gap"].iloc[0] == pytest.approx(1)
