import ctypes

import numpy as np
import pytest
from helpers import arrays, order, problem, relative_gap
from numpy.testing import assert_allclose

import parsgd
from parsgd import Hogwild, Problem, Sequential, Simulator, run
from parsgd.steps.trials import _choose


class Logistic(parsgd.BatchModel):
    slope: float = 1.0

    def size(self, data):
        return 1 + data.features

    def unpenalised(self, data):
        return 1

    def scores(self, w, X):
        return X @ w[1:] + w[0]

    def loss_and_gradient(self, w, batch):
        loss, slopes = batch.loss(self.scores(w, batch.X))
        return loss, self.slope * np.append(slopes.sum(), batch.X.T @ slopes)


@pytest.mark.parametrize("sparse", [False, True])
def test_it_is_numpy_sgd_with_weight_decay_and_sample_weights(sparse):
    X, y = arrays(sparse=sparse)
    weight, w = np.linspace(0, 2, 60), np.zeros(8)
    dense = np.column_stack([np.ones(60), X.toarray() if sparse else X])
    for epoch in order(60, 2):
        for rows in np.split(epoch, range(8, 60, 8)):
            slopes = -weight[rows] * y[rows] / (1 + np.exp(y[rows] * (dense[rows] @ w)))
            w = w - 0.3 * (slopes @ dense[rows] / rows.size + 0.05 * np.append(0, w[1:]))
    given = problem(sparse=sparse, model=Logistic(), sample_weight=weight)
    for strategy in Sequential(8), Hogwild(batch_size=8):
        result = run(given, strategy, 1, 2, 0.3)
        assert_allclose(result.weights, w, atol=1e-13)
    built_in = problem(sparse=sparse, sample_weight=weight)
    assert result.objective == pytest.approx(built_in.objective(w[1:], w[0]))
    assert_allclose(result.decision_function(X), dense @ w)


@pytest.mark.parametrize(
    "strategy",
    [
        *(
            kind(batch_size=10)
            for kind in parsgd.strategies.BUILT_IN
            if "batch_size" in kind.__dataclass_fields__
            and kind not in (parsgd.Cyclades, parsgd.DiLoCo)
        ),
        parsgd.DiLoCo(2, batch_size=10),  # by default it would have only three rounds
        parsgd.GradientDescent(),
        parsgd.Synchronous(1, 10, compress=parsgd.TopK(0.5)),
        parsgd.ParameterServer(10, rule=parsgd.DelayCompensated()),
        Hogwild(batch_size=10, rule=parsgd.DelayCompensated()),
        Sequential(10, rule=parsgd.Adam()),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_the_probed_step_reaches_the_built_in_optimum(strategy):
    given, workers = problem(400, sparse=False, model=Logistic()), 1 + 2 * strategy.parallel
    result = run(given, strategy, workers, backend=Simulator("exponential"), checkpoints=1)
    assert relative_gap(result, parsgd.optimum(problem(400, sparse=False)).objective) < 0.01
    assert result.settings["probed_step"] > 0 and "probe" in result.overheads
    assert result.samples == 8000


def test_the_probe_follows_the_scale_of_the_data():
    X, y = arrays(400, sparse=False)
    for scale in 1e-3, 1, 1e3:
        given = Problem(X * scale, X.sum(1) + y, "squared", 0, model=Logistic(), dtype="float64")
        step = run(given, Sequential(20), epochs=1).settings["first_step"]
        assert 0.01 < step * max(1, scale**2) < 2


def test_check_gradient_and_mistakes():
    assert parsgd.check_gradient(problem(model=Logistic())) < 1e-7
    with pytest.raises(parsgd.OptionError, match="gradient is wrong"):
        parsgd.check_gradient(problem(model=Logistic(1.1)))

    class Short(Logistic):
        def __init__(self):
            self.ordinary = True

        def loss_and_gradient(self, w, batch):
            return 1.0, w[1:]

    with pytest.raises(parsgd.OptionError, match=r"shape \(7,\) for 8 weights"):
        run(problem(model=Short()), step=0.1)
    refused = parsgd.BufferedHogwild(), parsgd.Cyclades(), parsgd.DualAscent()
    for strategy in (*refused, Sequential(rule=parsgd.SAGA())):
        with pytest.raises(parsgd.OptionError, match="needs a"):
            run(problem(model=Logistic()), strategy, 1)


@pytest.mark.slow
def test_compare_tunes_and_diagnoses_it():
    given, best = problem(200, model=Logistic()), parsgd.optimum(problem(200)).objective
    options = {"optimum": best, "epochs": 4, "checkpoints": 4, "backend": Simulator()}
    table = parsgd.compare(given, None, 2, 1, diagnose=True, **options).table()
    assert (table["status"] == "finished").all() and len(table) == 5
    assert table["strategy"].str.contains("batch_size=64").all()


@pytest.mark.slow
def test_a_native_backtrace_ends_at_the_compiled_loop():
    """Beyond it lie the stale frames of a greenlet, on which PyTorch's errors would crash."""
    if not hasattr(library := ctypes.CDLL(None), "backtrace"):
        pytest.skip("the C library has no backtrace")
    depths = []

    class Looks(Logistic):
        def loss_and_gradient(self, w, batch):
            depths.append(library.backtrace((ctypes.c_void_p * 999)(), 999) * batch.training)
            return super().loss_and_gradient(w, batch)

    run(problem(model=Looks()), Hogwild(batch_size=30), 2, 1, 0.1, backend=Simulator())
    first_call, *from_the_loop = filter(None, depths)
    assert max(from_the_loop) < min(20, first_call)


@pytest.mark.parametrize("rounding", [-1e-16, 0, 1e-16])
def test_rounding_does_not_choose_among_steps_that_all_reach_the_optimum(rounding):
    def end(power):
        return {4: 0.4, 5: 0.4 + rounding}.get(power, 0.4 + 0.01 * abs(power - 4.5))

    assert _choose(end, 0.7, decays=False) == 4
