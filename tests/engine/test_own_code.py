"""A user's own loss, rule, model and strategy."""

import importlib
import sys

import numba
import numpy as np
import pytest
from helpers import FOR_ANY_MODEL, arrays, problem, vector
from numpy.testing import assert_allclose

import parsgd
from parsgd import Synchronous, run

SOURCE = """
import parsgd
SHIFT = {shift}
class Shifted(parsgd.Loss):
    def value(self, score, y):
        return (score - y - SHIFT) ** 2 / 2
    def slope(self, score, y):
        return score - y - SHIFT
"""


@pytest.mark.slow
def test_an_edit_never_runs_stale_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    X, y = arrays(sparse=False)

    def check(shift):
        own = run(
            parsgd.Problem(X, y, module.Shifted(), dtype="float64"), Synchronous(), 2, 2, 0.05
        )
        known = run(
            parsgd.Problem(X, y + shift, "squared", dtype="float64"), Synchronous(), 2, 2, 0.05
        )
        assert_allclose(vector(own), vector(known))

    (tmp_path / "own_loss.py").write_text(SOURCE.format(shift=1.0))
    module = importlib.import_module("own_loss")
    check(1)
    (tmp_path / "own_loss.py").write_text(SOURCE.format(shift=20.0))
    importlib.reload(module)
    check(20)
    module.SHIFT = 3.0
    check(3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
@pytest.mark.parametrize("backend", [parsgd.Processes(), parsgd.Simulator()], ids=repr)
def test_a_strategys_kernel_and_its_helper_see_a_changed_global_at_the_next_run(backend):
    mark = 1.0

    @numba.njit
    def marked(depth):
        return marked(depth - 1) if depth else mark

    @parsgd.kernel
    def loop(task):
        while task.claim():
            for j in range(task.w.size):
                task.w[j] = mark if j % 2 else marked(j)

    class Marking(parsgd.SampleStrategy):
        def work(self, task, shared):
            loop(task)

    given = parsgd.Problem(*arrays(sparse=False), "squared", 0, False, dtype="float64")
    for wanted in (1.0, 2.0, 1.0):
        mark = wanted
        assert_allclose(run(given, Marking(), 2, 1, 0.01, backend=backend).weights, wanted)


class Mistyped(parsgd.Loss):
    def value(self, score, y):
        return np.no_such_function(score)

    def slope(self, score, y):
        return score


class Wrong(parsgd.Loss):
    def value(self, score, y):
        return (score - y) ** 2

    def slope(self, score, y):
        return score - y


class Mean(parsgd.Model):
    at: int = 0

    def size(self, data):
        return 1

    def forward(self, data, w, i, scratch):
        scratch[0] = w[0]

    def write(self, data, rule, w, i, scratch):
        rule.update(w, self.at, scratch[0])


def test_a_compile_error_points_at_the_line():
    line = Mistyped.value.__code__.co_firstlineno + 1
    with pytest.raises(
        parsgd.CompileError, match=rf"test_own_code.py, line {line} .*no_such_function"
    ):
        run(problem(loss=Mistyped()))


def test_a_wrong_gradient_is_caught():
    with pytest.raises(ValueError, match="gradient is wrong"):
        parsgd.check_gradient(problem(loss=Wrong()))


def test_a_model_that_writes_out_of_range_is_refused():
    with pytest.raises(ValueError, match="writes weight 5, but its size is 1"):
        problem(loss="squared", model=Mean(5))


@pytest.mark.slow
def test_an_own_model_runs_under_every_strategy_and_is_stored_by_name(tmp_path):
    X, y = arrays(2000)
    given = parsgd.Problem(X, y + 3, "squared", 0, model=Mean(), dtype="float64")
    for kind in FOR_ANY_MODEL:
        result = run(
            given,
            kind(),
            2 if kind.parallel else 1,
            30,
            parsgd.schedules.Quadratic(0.3),
            checkpoints=1,
        )
        assert result.weights[0] == pytest.approx(y.mean() + 3, abs=0.2), kind
    result.save(tmp_path)
    with pytest.raises(ValueError, match=r"model=Mean\("):
        parsgd.Result.load(tmp_path)
    with pytest.raises(ValueError, match="was trained with"):
        parsgd.Result.load(tmp_path, model=Mean(1))
    assert_allclose(parsgd.Result.load(tmp_path, model=Mean()).predict(X), result.predict(X))


class Ring(parsgd.RoundStrategy):
    """Sends more than an outbox holds, both ways at once."""

    async def work(self, worker):
        left, right = (worker.rank - 1) % worker.workers, (worker.rank + 1) % worker.workers
        while not worker.finished:
            await worker.train(7)
            for peer in (left, right):
                await worker.send(peer, (worker.weights, bytes(20_000)))
            heard = [(await worker.receive(peer))[0] for peer in (left, right)]
            worker.weights[:] = (worker.weights + heard[0] + heard[1]) / 3
        await worker.sum(np.ones(5000))


def test_an_own_strategy_gives_equal_weights_on_both_back_ends():
    real = run(problem(), Ring(), 3, 4, checkpoints=13)
    simulated = run(problem(), Ring(), 3, 4, backend=parsgd.Simulator("exponential", latency=1e-6))
    assert vector(real).tolist() == vector(simulated).tolist()


class Stuck(parsgd.RoundStrategy):
    async def work(self, worker):
        await worker.train(3)
        await (worker.average(worker.weights) if worker.rank else worker.receive(1))


@pytest.mark.parametrize("backend", [parsgd.Processes(), parsgd.Simulator()], ids=repr)
def test_a_deadlock_says_who_waits_for_whom(backend):
    wanted = "process 0 waits for a message from process 1; process 1 waits for the other workers"
    with pytest.raises(parsgd.DeadlockError, match=wanted):
        run(problem(), Stuck(), 2, backend=backend)
