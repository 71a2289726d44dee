"""Functions as steps, budgets that are not whole epochs, and batches that the rows cannot fill."""

import math

import pytest
from helpers import Oracle, arrays, problem, vector
from numpy.testing import assert_allclose

import parsgd
from parsgd import Sequential, Simulator, run, schedules


def jumpy(epochs):
    return 0.2 / (1 + math.floor(epochs)) + 0.1 * epochs**2


@pytest.mark.parametrize(
    ("step", "formula"),
    [
        (jumpy, jumpy),
        (schedules.Cosine(0.3, 0.1), lambda t: 0.2 + 0.1 * math.cos(math.pi * t / 1.5)),
    ],
)
def test_each_batch_takes_the_step_at_its_start(step, formula):
    oracle = Oracle(*arrays(sparse=False))
    w, seen = oracle.zeros, 0
    for rows in oracle.batches(2, 7):
        if seen < 90:
            w, seen = oracle.step(w, rows, formula(seen / 60)), seen + len(rows)
    result = run(problem(sparse=False), Sequential(7), 1, 1.5, step)
    assert_allclose(vector(result), w, rtol=1e-9)
    assert result.samples == seen and result.settings["has_horizon"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", parsgd.strategies.BUILT_IN)
def test_every_strategy_stops_within_an_update_of_a_part_of_an_epoch(kind):
    workers = 3 if kind.parallel else 1
    result = run(problem(600), kind(), workers, 2.4, backend=Simulator(), average_from=1)
    most = 1800 if kind in (parsgd.GradientDescent, parsgd.Newton) else 1440 + workers
    assert result.status == "finished" and 1440 <= result.samples <= most


def test_a_bad_function_is_refused_before_the_run():
    with pytest.raises(parsgd.OptionError, match=r"step after 1\.0\d* epochs"):
        run(problem(), epochs=2, step=lambda epochs: 1 - epochs)
    with pytest.raises(parsgd.OptionError, match="needs `epochs`"):
        run(problem(), max_seconds=1, step=jumpy)


def test_a_study_tells_two_functions_apart():
    steps = [lambda epochs, step=step: step for step in (0.01, 0.1)]
    table = parsgd.compare(problem(), [Sequential()], 1, 1, step=steps, min_seconds=0).table()
    assert table.first_step.tolist() == [0.01, 0.1] and table.step.nunique() == 2


def test_a_batch_that_a_shard_cannot_fill_is_reported():
    with pytest.warns(parsgd.ParsgdWarning, match="only 15 rows"):
        result = run(problem(), parsgd.Synchronous(2, 32), 4, 2, backend=Simulator())
    assert result.settings["batch_size"] == 15


def test_a_federated_round_is_one_pass_over_a_clients_rows():
    result = run(problem(), parsgd.Federated(batch_size=4), 4, 3, backend=Simulator())
    assert result.settings["local_steps"] == 4 and result.history.rounds.iloc[-1] == 3
