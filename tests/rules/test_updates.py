"""Every strategy and rule against naive NumPy."""

import numpy as np
import pytest
from helpers import Oracle, arrays, order, problem, shards, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import (
    SAGA,
    Adagrad,
    BufferedHogwild,
    GradientDescent,
    Hogwild,
    Locked,
    Master,
    Momentum,
    Sequential,
    Synchronous,
    run,
    schedules,
)

SIMULATOR = parsgd.Simulator()


def same(result, w):
    assert_allclose(vector(result), w, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize(
    ("loss", "sparse"),
    [("logistic", True), ("logistic", False), ("squared", False), ("hinge", True)],
)
def test_sequential_is_naive_sgd(loss, sparse):
    X, y = arrays(sparse=sparse)
    weights = np.random.default_rng(1).random(y.size)
    oracle = Oracle(X, y, loss, sample_weight=weights)
    w = oracle.zeros
    for t, rows in enumerate(oracle.batches(3)):
        w = oracle.shrunk(w, rows, 0.1 / (1 + t / y.size))
    given = parsgd.Problem(X, y, loss, 0.05, sample_weight=weights, dtype="float64")
    same(run(given, epochs=3, step=schedules.InverseTime(0.1)), w)


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("size", [7, 60])
def test_a_batch_pays_its_penalty_once(sparse, size):
    oracle = Oracle(*arrays(sparse=sparse))
    w = oracle.zeros
    for rows in oracle.batches(3, size):
        w = oracle.step(w, rows, 0.3)
    strategy = GradientDescent() if size == 60 else Sequential(batch_size=size)
    same(run(problem(sparse=sparse), strategy, epochs=3, step=0.3, checkpoints=11), w)


@pytest.mark.parametrize("size", [1, 8])
def test_adagrad_squares_the_whole_batch(size):
    oracle = Oracle(*arrays())
    w, squares = oracle.zeros, 0
    for rows in oracle.batches(2, size):
        squares = squares + oracle.gradient(w, rows) ** 2
        w = oracle.step(w, rows, 0.2 / np.sqrt(squares + 1e-8))
    same(run(problem(), Sequential(size, rule=Adagrad()), epochs=2, step=0.2), w)


@pytest.mark.slow
@pytest.mark.parametrize(("sparse", "size"), [(False, 1), (True, 2)])
def test_momentum_is_heavy_ball_on_every_weight(sparse, size):
    oracle = Oracle(*arrays(sparse=sparse), l2=0)
    w = velocity = oracle.zeros
    for rows in oracle.batches(2, size):
        velocity = 0.8 * velocity + oracle.gradient(w, rows)
        w = w - 0.02 * velocity
    strategy = Sequential(size, rule=Momentum(0.8))
    same(run(problem(sparse=sparse, l2=0), strategy, epochs=2, step=0.02), w)


def test_saga_is_the_sparse_rule_of_the_paper():
    oracle = Oracle(*arrays())
    w, stored = oracle.zeros, np.zeros_like(oracle.X)
    for (i,) in oracle.batches(3):
        new = oracle.gradient(w, [i])
        mean = oracle.held[i] * stored.sum(0) / oracle.held.sum(0)
        w, stored[i] = oracle.step(w, [i], 0.1, new - stored[i] + mean), new
    same(run(problem(), Sequential(rule=SAGA()), epochs=3, step=0.1), w)


@pytest.mark.parametrize(
    "strategy",
    [
        Hogwild(),
        Hogwild(atomic=True),
        Locked(),
        Locked(reads=True),
        Synchronous(7),
        BufferedHogwild(),
    ],
    ids=repr,
)
def test_one_worker_is_sequential(strategy):
    same(run(problem(), strategy, 1, 3), vector(run(problem(), epochs=3)))


@pytest.mark.slow
def test_master_with_one_update_in_flight_is_sequential():
    result = run(problem(), Master(in_flight=1), 1, 3)
    same(result, vector(run(problem(), epochs=3)))
    assert result.settings["in_flight"] == 1


def shard_batches(rows, workers, epochs, size):
    """For each local step, each worker's rows."""
    own = shards(rows, workers)
    orders = [shard[order(shard.size, epochs, stream=rank)] for rank, shard in enumerate(own)]
    for epoch in range(epochs):
        for first in range(0, own[0].size, size):
            yield [rows[epoch, first : first + size] for rows in orders]


@pytest.mark.parametrize("backend", [parsgd.Processes(), SIMULATOR], ids=repr)
@pytest.mark.parametrize("merge", ["average", "sum"])
@pytest.mark.parametrize(("rows", "workers", "steps"), [(31, 3, 4), (3, 4, 2), (31, 2, 1000)])
def test_synchronous_is_a_numpy_merge(rows, workers, steps, merge, backend):
    oracle = Oracle(*arrays(rows))
    w, plan = oracle.zeros, list(shard_batches(rows, workers, 3, 1))
    for first in range(0, len(plan), steps):
        copies, seen = [w] * workers, np.zeros(workers)
        for batches in plan[first : first + steps]:
            for rank, batch in enumerate(batches):
                if batch.size:
                    copies[rank] = oracle.shrunk(copies[rank], batch, 0.1)
                    seen[rank] += 1
        changes = np.array(copies) - w
        w = w + (seen @ changes / seen.sum() if merge == "average" else changes.sum(0))
    result = run(problem(rows), Synchronous(steps, merge=merge), workers, 3, 0.1, backend=backend)
    same(result, w)
    assert result.samples == 3 * rows


def test_one_local_step_is_one_large_batch():
    oracle = Oracle(*arrays(50))
    w = oracle.zeros
    for batches in shard_batches(50, 3, 2, 4):
        w = oracle.step(w, np.concatenate(batches), 0.3)
    same(run(problem(50), Synchronous(1, 4), 3, 2, 0.3), w)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "workers"),
    [(Sequential(), 1), (Sequential(9), 1), (Synchronous(50), 2), (Synchronous("all"), 3)],
    ids=repr,
)
def test_one_seed_gives_the_same_bits_whatever_the_checkpoints(strategy, workers):
    given = problem(3000, dtype="float32")
    first, *others = (run(given, strategy, workers, 3, checkpoints=k) for k in (1, 1, 17))
    for other in others:
        assert_array_equal(vector(first), vector(other))
    assert len(others[-1].history) == 18
    assert not np.array_equal(vector(first), vector(run(given, strategy, workers, 3, seed=1)))


def ridge(X, y, l2):
    return np.linalg.solve(X.T @ X / len(y) + l2 * np.eye(X.shape[1]), X.T @ y / len(y))


def test_dense_and_sparse_forms_reach_the_closed_form():
    X, y = arrays(200)
    for form in (X, X.toarray()):
        given = parsgd.Problem(form, y, "squared", 0.1, False, dtype="float64")
        weights = run(given, epochs=1500, checkpoints=1).weights
        assert_allclose(weights, ridge(X.toarray(), y, 0.1), atol=2e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_tiny_penalty_is_not_rounded_away(dtype):
    # With next to no gradient, only the penalty can move the weights. Here step * l2 is 5e-9.
    X = np.full((20_000, 3), 1e-9)
    given = parsgd.Problem(X, np.zeros(20_000), "squared", 5e-6, dtype=dtype)
    start = np.array([1.0, 1.37, -1.93])
    result = run(given, epochs=1000, step=1e-3, initial=start, checkpoints=1)
    assert_allclose(result.weights, start * np.exp(-0.1), rtol=2e-3)


def test_both_precisions_reach_one_optimum_under_a_tiny_step():
    rng = np.random.default_rng(0)
    X = 0.03 * rng.normal(size=(5000, 3))
    y = X @ [3.0, -2.0, 1.0] + 0.3 * rng.normal(size=5000)
    wanted, unpenalised = ridge(X, y, 3e-5), ridge(X, y, 0)
    for dtype in ("float32", "float64"):
        given = parsgd.Problem(X, y, "squared", 3e-5, False, dtype=dtype)
        weights = run(given, epochs=6000, step=3e-4, checkpoints=1).weights
        assert np.abs(weights - wanted).max() < 0.05 * np.abs(unpenalised - wanted).max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "workers"),
    [(Sequential, 1), (Hogwild, 2), (Locked, 2), (BufferedHogwild, 2), (Master, 2)],
)
def test_saga_converges_to_rounding_error_at_a_constant_step(strategy, workers):
    X, y = parsgd.make_sparse(4000, 6000, 8)
    given = parsgd.Problem(X, y, "logistic", 1e-3, dtype="float64")
    result = run(given, strategy(rule=SAGA()), workers, 120, checkpoints=1)
    assert result.objective - parsgd.optimum(given).objective < 1e-10


@pytest.mark.slow
def test_a_very_wide_problem_pays_the_same_penalties():
    X, y = parsgd.make_sparse(2500, 200_000, 60)
    given = parsgd.Problem(X, y, "logistic", 1e-3, dtype="float64")
    result = run(given, Sequential(rule=SAGA()), epochs=80, checkpoints=1)
    assert result.objective == pytest.approx(parsgd.optimum(given).objective, abs=1e-9)
    assert given.objective(result) == pytest.approx(result.objective)


def test_momentum_keeps_the_objective():
    given = problem(sparse=False, l2=0.3)
    result = run(given, GradientDescent(rule=Momentum(0.5)), epochs=400, checkpoints=1)
    assert result.objective == pytest.approx(parsgd.optimum(given).objective, abs=1e-10)
