"""The penalty as a scale, against NumPy's SGD that shrinks every weight at every step."""

import dataclasses

import numpy as np
import pytest
from helpers import Oracle, arrays, order, problem, vector
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import parsgd
from parsgd import Hogwild, Sequential, Simulator, Synchronous, run, schedules
from parsgd.engine.updates.scale import ScalePenalty, catch_up
from parsgd.kernels.curve import Curve, fill_steps

SERIAL = [
    (Sequential(), parsgd.Processes()),
    (Hogwild(), parsgd.Processes()),
    (Hogwild(), Simulator()),
]


@pytest.mark.parametrize(("strategy", "backend"), SERIAL, ids=repr)
def test_a_long_run_folds_the_scale_and_stays_exact(strategy, backend):
    """The divisor would reach 1.2 ** 6000, far beyond any floating point."""
    oracle = Oracle(*arrays(), l2=2.0)
    w = oracle.zeros
    for rows in oracle.batches(100):
        w = oracle.shrunk(w, rows, 0.1)
    few, many = (
        run(problem(l2=2.0), strategy, 1, 100, 0.1, checkpoints=k, backend=backend) for k in (1, 37)
    )
    assert few.settings["penalty_form"] == "scale"
    assert_allclose(vector(few), w, rtol=1e-10)
    assert_array_equal(vector(few), vector(many))


def test_checkpoints_within_a_round_show_the_true_weights():
    oracle, seen = Oracle(*arrays()), []
    past = [oracle.zeros]
    for rows in oracle.batches(1):
        past.append(oracle.shrunk(past[-1], rows, 0.3))
    run(problem(), epochs=1, step=0.3, checkpoints=6, callback=lambda at: seen.append(vector(at)))
    assert_allclose(seen, past[::10], rtol=1e-12)


def test_softmax_spares_its_intercepts():
    X, y = arrays(40)[0], np.arange(40) % 3
    W, b = np.zeros((3, 7)), np.zeros(3)
    for i in order(40, 2).ravel():
        x = X[[i]].toarray()[0]
        slopes = special.softmax(W @ x + b) - (np.arange(3) == y[i])
        W, b = (W - 0.2 * np.outer(slopes, x)) / (1 + 0.2 * 0.3), b - 0.2 * slopes
    result = run(parsgd.Problem(X, y, "softmax", 0.3, dtype="float64"), epochs=2, step=0.2)
    assert_allclose(result.weights, W, atol=1e-13)
    assert_allclose(result.intercept, b, atol=1e-13)


@pytest.mark.parametrize("gap", [1, 2, 7, 5000])
@pytest.mark.parametrize(
    "curve", [Curve(0.5, slowing=1.0), Curve(0.5, factor=0.5), Curve(0.5, ending=1 / 8)]
)
def test_skipping_the_rows_of_others_gives_their_product(curve, gap):
    step, wanted = np.zeros(1), 1.0
    for position in range(gap):
        fill_steps(curve, 1000, position, 1, step)
        wanted *= 1 + step[0] * 1e-3
    assert catch_up(ScalePenalty.create(1e-3, 1), curve, 1000, gap) == pytest.approx(wanted, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("backend", [parsgd.Processes(), Simulator()], ids=repr)
@pytest.mark.parametrize(
    "strategy",
    [Hogwild(), parsgd.Locked(), parsgd.Master(), parsgd.BufferedHogwild(16), Synchronous(50)],
    ids=repr,
)
def test_two_workers_reach_the_optimum_where_the_penalty_matters(strategy, backend):
    given = parsgd.Problem(*parsgd.make_sparse(4000, 300, 8), "logistic", 2e-3, dtype="float64")
    best, step = parsgd.optimum(given).objective, schedules.Quadratic(0.4)
    result = run(given, strategy, 2, 60, step, backend=backend)
    assert result.settings["penalty_form"] == "scale"
    assert result.objective - best < 2e-3 * (given.objective() - best)


def test_small_data_with_rare_weights_keeps_the_quieter_form():
    given = parsgd.Problem(*parsgd.make_sparse(500, 5000, 8), "logistic")
    assert run(given, epochs=1).settings["penalty_form"] == "per weight"


def test_a_loop_that_has_promised_nothing_sees_the_true_weights():
    class Changed(Hogwild):
        def work(self, task, shared):
            super().work(task, shared)

    oracle = Oracle(*arrays())
    w = oracle.zeros
    for rows in oracle.batches(2):
        w = oracle.step(w, rows, 0.1)
    result = run(problem(), Changed(), 1, 2, 0.1)
    assert result.settings["penalty_form"] == "per weight"
    assert_allclose(vector(result), w)


class Forced(parsgd.BufferedHogwild):
    scalable: bool = True

    def plan(self, facts, curvature):
        access = parsgd.Access(scalable=self.scalable)
        return dataclasses.replace(super().plan(facts, curvature), access=access, scalable_below=1)


@pytest.mark.slow
def test_buffered_hogwild_uses_the_scale_only_where_it_keeps_the_optimum():
    """Its merges drop part of each change, and must drop as much of the penalty."""
    given = parsgd.Problem(*parsgd.make_sparse(40_000, 2_000, 40), "logistic", 2.5e-5)
    best = parsgd.optimum(given).objective

    def gap(strategy, workers, form):
        result = run(given, strategy, workers, 10, backend=parsgd.Simulator(), checkpoints=1)
        assert result.settings["penalty_form"] == form
        return result.objective - best

    ours = parsgd.BufferedHogwild()
    assert gap(ours, 3, "scale") < 1.2 * gap(Forced(scalable=False), 3, "per weight")
    assert gap(ours, 8, "per weight") < gap(Forced(), 8, "scale") / 1.2
