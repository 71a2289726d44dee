"""What happens between the call of `run` and the start of its workers."""

import numpy as np
import pytest
from helpers import problem

import parsgd
from parsgd import Hogwild, Sequential, Synchronous, run
from parsgd.training.launch import prepare_launch
from parsgd.training.options import Options


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"workers": 0}, "workers must be"),
        ({"workers": 10**6}, "at most 1,024"),
        ({"strategy": Sequential(), "workers": 2}, "has one worker"),
        ({"strategy": Hogwild}, r"write Hogwild\(\)"),
        ({"strategy": Hogwild(rule="adagrad")}, "rule must be"),
        ({"strategy": Synchronous(rule=parsgd.SAGA())}, "single rows"),
        ({"strategy": Hogwild(rule=parsgd.Momentum())}, "moves every weight"),
        ({"strategy": parsgd.BackupWorkers(2)}, "more than 2 workers"),
        ({"epochs": -0.5}, "epochs must be"),
        ({"step": -1}, "step must be"),
        ({"step": np.nan}, "step must be"),
        ({"step": "fast"}, "step must be"),
        ({"seed": -1}, "seed must be"),
        ({"checkpoints": 0}, "checkpoints must be"),
        ({"initial": np.ones(3)}, "shape"),
        ({"initial": np.full(7, np.nan)}, "NaN"),
        ({"shards": "label"}, "no shards"),
        ({"backend": "mpi"}, "backend must be"),
    ],
)
def test_bad_runs_are_refused_before_any_worker_starts(arguments, cause, monkeypatch):
    monkeypatch.setattr(parsgd.Processes, "open", lambda *_: pytest.fail("a session was opened"))
    with pytest.raises(ValueError, match=cause):
        run(problem(), **{"strategy": Hogwild(), "workers": 2, **arguments})


@pytest.mark.parametrize(("strategy", "workers"), [(Sequential(), 1), (Hogwild(), 2)])
def test_the_plan_shares_the_data_only_if_the_back_end_needs_it(strategy, workers):
    given = problem()
    private = given.risk.objective.y
    planned = prepare_launch(given, strategy, workers, Options(), parsgd.Processes())
    y = planned.job.source.objective.y
    assert np.shares_memory(y, private) == (workers == 1) and (y == private).all()
