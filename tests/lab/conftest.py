import warnings

import pytest
from helpers import problem
from lab_helpers import EXACT, NASTY

import parsgd
from parsgd import Hogwild, Sequential, Synchronous, compare
from parsgd.lab.running import runner


@pytest.fixture
def calls(monkeypatch):
    seen = []

    def noting(problem, strategy, workers, **options):
        seen.append({"problem": problem, "strategy": strategy, "workers": workers, **options})
        return parsgd.run(problem, strategy, workers, **options)

    monkeypatch.setattr(runner, "run", noting)
    return seen


@pytest.fixture(scope="session")
def study():
    given = problem(2000, l2=1e-3, holdout=0.2, name=NASTY)
    strategies = {"Sequential()": Sequential(), NASTY: Hogwild(), "sync": Synchronous(20)}
    with warnings.catch_warnings(action="ignore", category=parsgd.ParsgdWarning):
        return compare(given, strategies, [1, 4], backend=EXACT, diagnose=True)
