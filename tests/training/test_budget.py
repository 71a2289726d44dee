"""The epochs that a run gets when the user names none."""

import numpy as np
import pytest
from helpers import problem

import parsgd
from parsgd import Problem, Simulator, run


@pytest.mark.parametrize(
    ("rows", "epochs"), [(10, 20_000), (500, 2000), (30_000, 40), (50_000, 20)]
)
def test_small_data_gets_a_million_row_visits(rows, epochs):
    result = run(problem(rows), parsgd.Sequential())
    assert result.samples == rows * epochs and result.settings["epochs"] == epochs
    assert result.history["epochs"].tolist() == list(range(0, epochs + 1, epochs // 20))


@pytest.mark.parametrize("options", [{"gradient_cost": 1e-3}, {"average_from": 10}], ids=str)
def test_dear_epochs_are_not_added(options):
    assert run(problem(), backend=Simulator(), **options).samples == 20 * 60


@pytest.mark.slow
def test_a_strategy_that_talks_at_every_step_gets_fewer():
    result = run(problem(2000), parsgd.Synchronous(1), 2, backend=Simulator())
    assert result.settings["epochs"] == 20


def test_a_study_gives_everyone_twenty():
    strategies = [parsgd.Sequential(), parsgd.Synchronous()]
    results = parsgd.compare(problem(), strategies, 2, 1, step="auto", backend=Simulator())
    assert results.runs()["samples"].tolist() == [20 * 60] * 2


def test_a_run_with_the_users_step_that_ends_far_from_its_optimum_says_so():
    """The classes part where the column's values are a millionth of its spread."""
    x = np.exp(6 * np.random.default_rng(0).normal(size=(400, 1)))
    with pytest.warns(parsgd.ParsgdWarning, match="has not converged"):
        run(Problem(x, x[:, 0] > 1), step=parsgd.schedules.Auto(precondition=False))
