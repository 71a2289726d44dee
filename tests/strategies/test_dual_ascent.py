"""SDCA and CoCoA+, against NumPy and against the independent optimum."""

import numpy as np
import pytest
from helpers import arrays, order, problem, shards, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import DualAscent, Problem, Simulator, run


@pytest.mark.parametrize("workers", [1, 3])
def test_least_squares_follows_the_papers(workers):
    X, y = arrays(30, sparse=False)
    w, alpha, own = np.zeros(7), np.zeros(30), shards(30, workers)
    for epoch in range(3):
        changes = np.zeros((workers, 7))
        for rank, change in enumerate(changes):
            for i in own[rank][order(30 // workers, 3, stream=rank)[epoch]]:
                score = X[i] @ (w + workers * change)
                step = (y[i] - score - alpha[i]) / (1 + workers * X[i] @ X[i] / (0.05 * 30))
                alpha[i] += step
                change += step * X[i] / (0.05 * 30)
        w = w + changes.sum(0)
    given = Problem(X, y, "squared", 0.05, False, dtype="float64")
    result = run(given, DualAscent(), workers, 3, backend=Simulator())
    dual = np.mean(alpha * y - alpha**2 / 2) - 0.05 / 2 * w @ w
    assert_allclose(result.weights, w)
    assert result.history["duality_gap"].iloc[-1] == pytest.approx(result.objective - dual)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 5])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared"])
def test_the_gap_bounds_the_error_and_closes(loss, intercept, workers):
    X, y = arrays(300)
    y[:90] = 1  # so that the intercept matters
    weights = np.random.default_rng(1).exponential(size=300) * (np.arange(300) % 10 > 0)
    y = y + 40 if loss == "squared" and intercept else y
    given = Problem(X, y, loss, 0.02, intercept, sample_weight=weights, dtype="float64")
    best = parsgd.optimum(given)
    history = run(given, DualAscent(), workers, 1000, checkpoints=70, backend=Simulator()).history
    assert (history["duality_gap"] >= history["objective"] - best.objective - 1e-11).all()
    assert history["duality_gap"].iloc[-1] < (1e-3 if loss == "hinge" else 1e-8)


def test_processes_give_the_bits_of_the_simulator_whatever_the_checkpoints():
    given = problem(1001, dtype="float32")
    real = run(given, DualAscent(100), 3, 4, checkpoints=1)
    simulated = run(given, DualAscent(100), 3, 4, checkpoints=17, backend=Simulator())
    assert_array_equal(vector(real), vector(simulated))
    assert real.summary()["duality_gap"] == simulated.summary()["duality_gap"] > 0


def test_the_tolerance_is_a_guarantee():
    given = problem(500, l2=1e-3)
    result = run(given, DualAscent(), 1, tolerance=1e-6)
    gaps = result.history["duality_gap"] / result.history["objective"]
    assert result.status == "converged" and gaps.iloc[-1] <= 1e-6 < gaps.iloc[-2]
    assert result.objective - parsgd.optimum(given).objective <= 1e-6 * result.objective


@pytest.mark.parametrize(
    ("given", "options", "words"),
    [
        ({"l2": 0}, {}, "l2 above 0"),
        ({"model": "mlp"}, {}, "linear model"),
        ({}, {"step": 0.1}, "no step"),
        ({}, {"initial": np.ones(7)}, "cannot start from"),
        ({}, {"strategy": DualAscent(rule=parsgd.SAGA())}, "its own update"),
    ],
)
def test_what_does_not_combine_is_refused(given, options, words):
    with pytest.raises(parsgd.OptionError, match=words):
        run(problem(**given), **{"strategy": DualAscent(), "workers": 1, **options})


def test_a_study_does_not_tune_it():
    table = parsgd.compare(problem(200), [DualAscent()], 1, seeds=1, epochs=5).table()
    assert table["status"].tolist() == ["finished"] and table["gap"][0] < 1e-2
