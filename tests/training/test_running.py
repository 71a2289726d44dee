"""The loop of a run: its checkpoints, its clock and its statuses."""

import time

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import arrays, problem, python, vector
from numpy.testing import assert_allclose

import parsgd
from parsgd import Hogwild, Problem, Sequential, Synchronous, run


def test_history_and_checkpoints():
    result = run(problem(), epochs=4)
    assert result.status == "finished"
    assert result.history["samples"].tolist() == [0, 60, 120, 180, 240]
    assert result.history["objective"][0] == pytest.approx(np.log(2))
    assert result.throughput == 240 / result.seconds
    for spacing in ("linear", "log"):
        samples = run(problem(), Hogwild(), 2, 4, checkpoints=50, spacing=spacing).history[
            "samples"
        ]
        assert samples.is_unique and len(samples) == 51 and samples.iloc[-1] == 240


@pytest.mark.parametrize(("strategy", "workers"), [(Sequential(), 1), (Hogwild(), 2)])
def test_evaluation_and_callbacks_are_off_the_clock(strategy, workers, monkeypatch):
    """However slow the machine is, the clock can gain only the time between two pauses."""
    paused, resumed, evaluate = [], [], Problem.value_at

    def slow_evaluation(self, w):
        paused.append(time.perf_counter())
        time.sleep(0.02)
        return evaluate(self, w)

    def slow_callback(point):
        time.sleep(0.02)
        resumed.append(time.perf_counter())

    monkeypatch.setattr(Problem, "value_at", slow_evaluation)
    result = run(problem(), strategy, workers, 3, callback=slow_callback)
    gained, between_pauses = (
        np.diff(result.history["seconds"]),
        np.subtract(paused[1:], resumed[:-1]),
    )
    assert len(gained) == 3 and (gained > 0).all() and (gained <= between_pauses).all()
    assert result.overheads["evaluate"] >= 3 * 0.02


def test_a_callback_sees_each_checkpoint_and_can_stop_the_run():
    seen = []
    backend = parsgd.Simulator(read_seconds=1e-3, write_seconds=0)
    result = run(problem(), epochs=3, callback=seen.append, gradient_norm=True, backend=backend)
    assert [point.seconds for point in seen] == pytest.approx([0, 0.06, 0.12, 0.18])
    assert [problem().objective(point) for point in seen] == pytest.approx(
        list(result.history["objective"])
    )
    X, y = arrays()
    at_zero = np.append(X.T @ y, y.sum()) / 120
    assert result.history["gradient_norm"][0] == pytest.approx(np.linalg.norm(at_zero))
    assert run(problem(), epochs=9, callback=lambda point: point.epochs == 2).samples == 120


def test_stopping_rules():
    target = parsgd.optimum(problem()).objective + 1e-3
    result = run(problem(), target=target)
    assert result.status == "converged" and not result.settings["has_horizon"]
    assert result.objective <= target < result.history["objective"][:-1].min()
    assert_allclose(vector(run(problem(), target=target, checkpoints=3)), vector(result))
    calm = run(problem(), tolerance=1e-4)
    assert calm.status == "converged"
    assert (calm.history["objective"].pct_change().abs()[-2:] <= 1e-4).all()
    slow = parsgd.Simulator(read_seconds=1e-3, write_seconds=0)
    timed = run(problem(), parsgd.Sequential(), max_seconds=1.0, backend=slow)
    assert timed.status == "finished" and timed.samples == pytest.approx(1000, abs=3)
    assert run(problem(), Hogwild(), 2, max_seconds=0.05).seconds >= 0.05


def test_warm_start():
    first = run(problem(), epochs=2)
    for start in (first, (first.weights, first.intercept), first.parameters):
        assert run(problem(), initial=start, epochs=1).history["objective"][0] == first.objective
    X, y = arrays()
    padded = Problem(sp.hstack([X, sp.csr_array((60, 1))]), y, "logistic", dtype="float64")
    assert run(padded, initial=np.ones(8)).weights[-1] == 1  # no row holds it, so it is kept


def test_iterate_averaging():
    seen = []
    run(problem(64), epochs=3, step=0.5, checkpoints=48, callback=seen.append)
    mean = np.mean([vector(point) for point in seen if point.epochs > 1], axis=0)
    assert_allclose(vector(run(problem(64), epochs=3, step=0.5, average_from=1)), mean)


def test_shards_by_label_hurt_one_shot_averaging():
    def objective(shards):
        return run(problem(2000), Synchronous("all"), 2, shards=shards).objective

    assert objective("label") > objective("random") + 0.02


@pytest.mark.parametrize(
    ("strategy", "workers", "loss", "step"),
    [
        (Sequential(), 1, "squared", 50),
        (Synchronous(), 2, "squared", 50),
        (Hogwild(atomic=True), 2, "squared", 50),
        (Sequential(), 1, "logistic", 1e4),
    ],
)
def test_divergence_is_a_status(strategy, workers, loss, step):
    with pytest.warns(parsgd.ParsgdWarning, match="Try a step below"):
        result = run(problem(loss=loss, l2=0), strategy, workers, step=step)
    assert result.status == "diverged" and len(result.history) >= 2


SCRIPT = """
import parsgd, psutil, scipy.sparse
print("top")
X = scipy.sparse.random_array((60, 7), density=0.5, format="csr")
problem = parsgd.Problem(X, [1, -1] * 30, "logistic", dtype="float64")
children = lambda: {child.pid for child in psutil.Process().children()}
pools = [parsgd.run(problem, parsgd.Hogwild(), 2, 20) and children() for _ in range(2)]
print(pools[0] == pools[1], len(pools[0]))
"""


@pytest.mark.slow
def test_the_pool_is_kept_and_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert python(tmp_path / "script.py").stdout == "top\nTrue 2\n"
    assert python("-i", input=SCRIPT).stdout == "top\nTrue 2\n"


def test_a_result_keeps_its_weights_through_later_runs():
    given, seen = problem(), []
    first = run(given, Synchronous(), 2, 20, callback=lambda c: seen.append((c, c.weights.copy())))
    kept = first.weights.copy()
    run(given, Hogwild(), 2, 20, step=1.0)
    assert_allclose(first.weights, kept)
    assert all((checkpoint.weights == weights).all() for checkpoint, weights in seen)
