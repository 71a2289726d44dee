"""Under stress, what must lose no update loses none, and the same check fails unguarded."""

import numpy as np
import pytest
from helpers import problem, two_cores

import parsgd
from parsgd import Hogwild, Locked, Master, run
from parsgd.engine.samples.task import LIMIT, NEXT
from parsgd.kernels.locks import Lock
from parsgd.strategies.hogwild import hogwild
from parsgd.training import loop

pytestmark = pytest.mark.alone
ROWS, EPOCHS = 50_000, 20


def updates_that_arrived(strategy, workers, **options):
    """Each update adds exactly 2**-24 to each of 16 weights."""
    y = np.tile([1.0, -1.0], ROWS // 2)
    given = parsgd.Problem(y[:, None] * np.full(16, 2.0**-4), y, "hinge", 0, False, dtype="float64")
    return run(given, strategy, workers, EPOCHS, 2.0**-20, checkpoints=1, **options).weights * 2**24


@pytest.mark.parametrize("workers", [2, 5])
@pytest.mark.parametrize(
    "strategy", [Locked(), Locked(reads=True), Master(), Master(3), Hogwild(atomic=True)], ids=repr
)
def test_no_update_is_lost(strategy, workers):
    assert (updates_that_arrived(strategy, workers) == ROWS * EPOCHS).all()


class LockTakenOut(Locked):
    def work(self, task, shared):
        hogwild(task)


class OwnLock(parsgd.Shared):
    def for_worker(self, task, rank):
        return task, Lock.create(np.zeros)


class LocksOfTheirOwn(Locked):
    def share(self, job, variables, zeros):
        return OwnLock()


@two_cores
@pytest.mark.parametrize("strategy", [Hogwild(), LockTakenOut(), LocksOfTheirOwn()], ids=repr)
def test_updates_are_lost_without_the_lock(strategy):
    assert any((updates_that_arrived(strategy, 2) < ROWS * EPOCHS).any() for _ in range(5))


def test_buffered_changes_all_arrive_while_they_are_small():
    assert (updates_that_arrived(parsgd.BufferedHogwild(), 3) == ROWS * EPOCHS).all()


class SecondWorkerDropsOut(parsgd.BufferedHogwild):
    """It does the first epoch alone. After that it finds the budget spent, or never wakes."""

    wakes: bool = True

    def work(self, task, shared):
        budget = task.feed.budget
        limit = int(budget[LIMIT])
        if limit == 0 or shared.rank == (limit == task.feed.total_rows):
            super().work(task, shared)
        elif self.wakes:
            while budget[NEXT] < limit:
                pass
            super().work(task, shared)


@pytest.mark.parametrize(
    ("rule", "wakes", "gap"),
    [(parsgd.SGD(), True, 5e-3), (parsgd.SGD(), False, 5e-3), (parsgd.SAGA(), True, 1e-8)],
    ids=repr,
)
def test_a_change_left_over_from_long_ago_does_not_spoil_the_result(rule, wakes, gap):
    given = parsgd.Problem(*parsgd.make_dense(300, 12), "squared", 1e-2, dtype="float64")
    best = parsgd.optimum(given).objective
    for seed in range(3):
        result = run(given, SecondWorkerDropsOut(32, wakes, rule=rule), 2, 40, seed=seed)
        assert result.objective / best - 1 < gap


def diagnosed(strategy, workers=2, **options):
    return run(problem(20_000, 30, sparse=False), strategy, workers, 5, diagnose=True, **options)


@pytest.mark.parametrize("strategy", [Locked(), Master()], ids=repr)
def test_guarded_strategies_report_no_lost_writes(strategy):
    result = diagnosed(strategy)
    assert result.diagnosis.lost_writes == 0
    assert result.staleness.sum() == result.samples


@two_cores
@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_diagnosis_checks_few_writes_and_makes_all(sparse, batch_size, monkeypatch):
    """Checking every write made a lock last 13 times as long, and so showed waits of its own."""
    checked, summarise = [], loop.diagnose

    def spy(found, *more):
        checked.append(sum(each.writes for each in found))
        return summarise(found, *more)

    monkeypatch.setattr(loop, "diagnose", spy)
    given, strategy = problem(20_000, 30, sparse=sparse), Locked(batch_size=batch_size)
    plain, diagnosed = (run(given, strategy, 2, 5, diagnose=each) for each in (False, True))
    assert diagnosed.objective == pytest.approx(plain.objective, rel=1e-3)
    assert 0 < checked[-1] < 0.01 * 31 * diagnosed.samples / batch_size


def test_atomic_writes_all_arrive_while_they_are_diagnosed():
    """They are not counted as they go, so the weights themselves must show that none was lost."""
    arrived = updates_that_arrived(Hogwild(atomic=True), 2, diagnose=True)
    assert (arrived == ROWS * EPOCHS).all()


@two_cores
@pytest.mark.parametrize("strategy", [Hogwild(), LockTakenOut()], ids=repr)
def test_writes_without_a_lock_are_reported_as_lost(strategy):
    assert any(diagnosed(strategy).diagnosis.lost_writes > 0 for _ in range(5))


def test_staleness_is_bounded_where_the_method_says_so():
    assert diagnosed(parsgd.Sequential(), 1).staleness.tolist() == [100_000]
    assert diagnosed(Locked(reads=True)).staleness.tolist() == [100_000]
    assert diagnosed(Master(in_flight=4), 3).staleness.size <= 4
    assert run(problem()).staleness is None


def test_a_straggler_shows_as_the_others_waiting():
    result = run(
        problem(400, sparse=False), parsgd.Synchronous(50), 2, 2, straggler=1e-3, diagnose=True
    )
    quick, slow = result.diagnosis.waiting
    assert result.diagnosis.computing[1] >= 0.4  # 400 gradients of at least 1 ms
    assert quick > slow


def test_more_processes_than_cores_are_flagged():
    assert run(problem(), Master(), min(parsgd.usable_cores(), 4), 1).oversubscribed == (
        parsgd.usable_cores() <= 4
    )
    assert not run(problem(), Hogwild(), 1, 1).oversubscribed
