"""`batch_size` on the per-sample strategies."""

import numpy as np
import pytest
from helpers import Oracle, arrays, problem, vector
from numpy.testing import assert_allclose

import parsgd
from parsgd import Hogwild, Locked, Master, Sequential, Simulator, run


@pytest.mark.parametrize(
    ("strategy", "workers", "sparse"),
    [
        (Hogwild(batch_size=7), 1, True),
        (Hogwild(batch_size=7), 1, False),
        (Master(1, 7), 2, True),
        (Locked(True, 7), 1, True),
    ],
    ids=repr,
)
def test_without_staleness_it_is_numpy_mini_batch_sgd(strategy, workers, sparse):
    oracle = Oracle(*arrays(sparse=sparse))
    w = oracle.zeros
    for rows in oracle.batches(3, 7):
        w = oracle.step(w, rows, 0.2)
    if workers == 1:  # checkpoints within a batch must not cut it
        result = run(problem(sparse=sparse), strategy, 1, 3, 0.2, checkpoints=11)
    else:
        result = run(problem(sparse=sparse), strategy, workers, 3, 0.2, backend=Simulator())
        held = (oracle.held[rows].any(0).sum() for rows in oracle.batches(3, 7))
        assert result.history["bytes"].iloc[-1] == sum(32 + 8 * (1 + 3 * k) for k in held)
    assert_allclose(vector(result), w, atol=1e-13)
    assert result.samples == 180


@pytest.mark.slow
def test_a_network_with_momentum_and_a_falling_step_follows_sequential():
    given, step = problem(model=parsgd.MLP(3)), parsgd.schedules.Quadratic(0.1)
    ours, serial = (
        run(given, kind(batch_size=8, rule=parsgd.Momentum()), 1, 3, step)
        for kind in (Hogwild, Sequential)
    )
    for name, part in serial.parameters.items():
        assert_allclose(ours.parameters[name], part, atol=1e-13)


def test_a_simulated_batch_takes_as_long_as_its_rows_and_is_one_update():
    backend = Simulator(read_seconds=1.0, write_seconds=1.0)
    assert run(problem(), Hogwild(batch_size=7), 1, 2, backend=backend).seconds == pytest.approx(
        240
    )
    result = run(problem(2000), Hogwild(batch_size=10), 8, 2, backend=backend, diagnose=True)
    assert result.staleness.sum() == 400 and np.argmax(result.staleness) == 7
