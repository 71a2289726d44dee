"""The simulator runs a strategy's own loop, with the locks and queues that the manual offers."""

import os
import signal
import threading

import numba
import numpy as np
import pytest
from helpers import Oracle, arrays, problem, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Barrier, Counter, Hogwild, Lock, Processes, Queue, Simulator, run

UNIT = {"read_seconds": 1.0, "write_seconds": 0.0}
EVERYWHERE = pytest.mark.parametrize("backend", [Processes(), Simulator("exponential")], ids=repr)
NO_LOCK, LOCK, SPIN_LOCK, NEVER_RELEASES, ODD_ROWS, NO_WRITES, ONE_ROW = range(7)
WAITS_FOR_EVER, READS_FOR_EVER, TURNS = range(7, 10)


@parsgd.kernel
def loop(task, lock, counter, barrier, mode):
    while task.claim():
        for k in range(task.claimed()):
            if mode == LOCK or mode == NEVER_RELEASES:
                lock.acquire(task)
            while mode == SPIN_LOCK and not counter.compare_and_swap(task, 0, 1):
                task.pause()
            while mode == WAITS_FOR_EVER and counter.get(task) == 0:
                pass
            visit = task.read(k)
            while mode == READS_FOR_EVER:
                task.read(k)
            if mode != NO_WRITES and (mode != ODD_ROWS or visit.position % 2):
                task.write(visit)
            if mode == LOCK:
                lock.release()
            if mode == SPIN_LOCK:
                counter.set(task, 0)
            if mode == TURNS:
                barrier.wait(task)
        if mode == ONE_ROW:
            return


class Own(parsgd.SampleStrategy):
    mode: int

    def share(self, job, variables, zeros):
        return Lock.create(zeros), Counter.create(zeros), Barrier.create(zeros)

    def work(self, task, shared):
        loop(task, *shared, self.mode)


def serial(epochs=2, keep=lambda position: True):
    oracle = Oracle(*arrays())
    w = oracle.zeros
    for position, rows in enumerate(oracle.batches(epochs)):
        w = oracle.step(w, rows, 0.1) if keep(position) else w
    return w


@EVERYWHERE
@pytest.mark.parametrize("mode", [LOCK, SPIN_LOCK])
def test_an_own_lock_leaves_no_update_stale(mode, backend):
    result = run(problem(2000), Own(mode), 3, 2, backend=backend, diagnose=True)
    assert result.staleness.tolist() == [4000]


@pytest.mark.parametrize("mode", [LOCK, SPIN_LOCK])
def test_removing_the_lock_changes_staleness_and_time(mode):
    locked, free = (
        run(problem(2000), Own(m), 8, 1, backend=Simulator(**UNIT), diagnose=True)
        for m in (mode, NO_LOCK)
    )
    assert (locked.diagnosis.mean_staleness, locked.seconds) == (0, 2000)
    assert free.diagnosis.mean_staleness == pytest.approx(7, rel=0.01) and free.seconds == 250


@EVERYWHERE
def test_only_the_writes_that_a_loop_makes_are_applied(backend):
    nothing = run(problem(), Own(NO_WRITES), 3, 2, backend=backend)
    assert not vector(nothing).any() and nothing.history["samples"].tolist() == [0, 60, 120]
    half = run(problem(), Own(ODD_ROWS), 1, 2, 0.1, backend=backend)
    assert_allclose(vector(half), serial(keep=lambda position: position % 2))


@EVERYWHERE
def test_a_loop_that_leaves_early_is_an_error(backend):
    with pytest.raises(parsgd.OptionError, match=r"returned after .* until `task.claim\(\)`"):
        run(problem(5000), Own(ONE_ROW), 2, 20, backend=backend)


def test_a_barrier_makes_each_round_wait_for_the_slowest():
    result = run(problem(4000), Own(TURNS), 4, 5, backend=Simulator("exponential", **UNIT))
    assert result.seconds / 5000 == pytest.approx(1 + 1 / 2 + 1 / 3 + 1 / 4, rel=0.03)


def test_a_barrier_lets_workers_leave_at_different_times():
    result = run(problem(101), Own(TURNS), 3, 3, checkpoints=17, diagnose=True)
    assert result.samples == 303 and result.staleness.size <= 3


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        (NEVER_RELEASES, "process 0 waits for a lock; process 1 waits for a lock"),
        (WAITS_FOR_EVER, "process 0 spins"),
        (READS_FOR_EVER, "process 0 loops without finishing a row"),
    ],
)
@pytest.mark.slow
def test_a_loop_that_cannot_end_is_a_deadlock(mode, words):
    with pytest.raises(parsgd.DeadlockError, match=words):
        run(problem(), Own(mode), 2, backend=Simulator())
    assert run(problem(), Own(LOCK), 2, 1, backend=Simulator()).samples == 60


def test_ctrl_c_ends_a_simulated_run():
    def interrupt_soon(checkpoint):
        if checkpoint.samples == 2000:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        options = {"backend": Simulator(), "callback": interrupt_soon}
        result = run(problem(2000), Own(LOCK), 50, 10**6, **options)
    finally:
        signal.signal(signal.SIGINT, before)
    assert result.status == "interrupted" and result.samples > 0


@parsgd.kernel
def send(task, queue):
    while task.claim():
        for k in range(task.claimed()):
            ticket = queue.reserve(task)
            queue.put(task, ticket, task.read(k))


@parsgd.kernel
def apply_even_positions(task, queue):
    while queue.wait(task):
        visit = queue.get(task)
        if visit.position % 2 == 0:
            task.write(visit)
        queue.done(task)


class Served(parsgd.SampleStrategy):
    def share(self, job, variables, zeros):
        return {"queue": Queue.create(zeros, job, 1)}

    def work(self, task, shared):
        send(task, shared["queue"])

    def serve(self, task, shared):
        apply_even_positions(task, shared["queue"])


@pytest.mark.slow
@EVERYWHERE
def test_an_own_queue_carries_every_update_and_counts_its_bytes(backend):
    result = run(problem(), Served(), 1, 2, 0.1, backend=backend)
    assert_allclose(vector(result), serial(keep=lambda position: position % 2 == 0))
    assert result.history["bytes"].tolist() == [0, 60 * 40, 120 * 40]


def test_a_message_to_the_master_takes_its_latency_and_its_size():
    def seconds(**costs):
        backend = Simulator(**UNIT, **costs)
        return run(problem(), parsgd.Master(1), 1, 1, backend=backend).seconds / 60

    # The update has 48 bytes. The weights' one cache line goes to the worker, and comes back.
    assert seconds() == 1
    assert seconds(latency=5.0) == pytest.approx(1 + 3 * 5, rel=0.02)
    assert seconds(bandwidth=8.0) == pytest.approx(1 + (2 * 64 + 48) / 8, rel=0.02)


@numba.njit(nogil=True)
def plain_numba_loop(task):
    while task.claim():
        for k in range(task.claimed()):
            task.write(task.read(k))


class OnGreenlets(parsgd.SampleStrategy):
    """Only a parsgd kernel gets its own stack. With `mixed`, every other worker has one."""

    mixed: bool

    def work(self, task, shared):
        if self.mixed and task.rank % 2:
            Hogwild().work(task, shared)
        else:
            plain_numba_loop(task)


@pytest.mark.slow
@pytest.mark.parametrize("mixed", [False, True])
def test_greenlets_and_separate_stacks_give_the_same_run(mixed):
    ours, theirs = (
        run(problem(l2=0), strategy, 5, 3, 0.1, backend=Simulator("exponential"))
        for strategy in (Hogwild(), OnGreenlets(mixed))
    )
    assert_allclose(vector(theirs), vector(ours), rtol=1e-12)
    assert theirs.seconds == pytest.approx(ours.seconds)


@pytest.mark.slow
def test_an_error_in_a_fiber_reaches_the_caller():
    class Fails(Hogwild):
        def work(self, task, shared):
            if task.rank == 2:
                raise LookupError("of rank 2")
            super().work(task, shared)

    with pytest.raises(LookupError, match="of rank 2"):
        run(problem(), Fails(), 4, backend=Simulator())


@pytest.mark.slow
def test_ten_thousand_workers():
    result = run(problem(20_000), Hogwild(), 10_000, 5, backend=Simulator(**UNIT), diagnose=True)
    assert result.staleness.argmax() == 9_999 and result.seconds == 10
    with pytest.raises(parsgd.OptionError, match="at most 1,024"):
        run(problem(), Hogwild(), 10_000)


def test_each_worker_has_its_own_speed():
    backend = Simulator(speeds=np.array([1, 2, 5]), **UNIT)
    assert run(problem(4000), Hogwild(), epochs=1, backend=backend).seconds == pytest.approx(500)
    assert run(problem(), parsgd.Synchronous(), epochs=1, backend=backend).seconds == 20
    assert run(problem(), epochs=1, backend=backend).seconds == 60
    with pytest.raises(parsgd.OptionError, match="3 speeds but 2 workers"):
        run(problem(), Hogwild(), 2, backend=backend)
    many = [repr(Simulator(speeds=[1] * 999 + [last])) for last in (1, 2)]
    assert many[0] != many[1] and len(many[0]) < 80


@pytest.mark.parametrize(
    ("strategy", "jobs"), [(Hogwild(), 4000), (parsgd.Sequential(8), 500)], ids=repr
)
def test_recorded_times_are_those_of_whole_jobs(strategy, jobs):
    def seconds(times, seed=0):
        return run(problem(4000), strategy, 1, 1, seed=seed, backend=Simulator(times)).seconds

    assert seconds([0.25]) == pytest.approx(0.25 * jobs)
    drawn = np.array([seconds([1.0, 1.0, 4.0], seed) for seed in range(3)])
    assert_allclose(drawn, 2 * jobs, rtol=0.1)
    assert_allclose((drawn - jobs) / 3, np.round((drawn - jobs) / 3), atol=1e-6)
    assert np.ptp(drawn) > 0


@pytest.mark.parametrize(
    "bad", [{"speeds": [1, 0]}, {"speeds": []}, {"speeds": 2}, {"job_times": [1, np.nan]}], ids=str
)
def test_bad_lists_are_refused(bad):
    with pytest.raises(parsgd.OptionError, match=next(iter(bad))):
        Simulator(**bad)


class Damped(parsgd.SGD):
    def damping(self, staleness, workers):
        return 1 / (1 + staleness)


@pytest.mark.slow
@pytest.mark.parametrize(
    "strategy",
    [Hogwild(rule=Damped()), parsgd.ParameterServer(4, rule=Damped()), parsgd.Synchronous(5)],
    ids=repr,
)
def test_diagnostics_change_no_bit(strategy):
    given = problem(500, 40, sparse=False, dtype="float32")
    quiet, watched = (
        run(given, strategy, 6, 2, 0.1, backend=Simulator(), diagnose=on) for on in (False, True)
    )
    assert_array_equal(vector(quiet), vector(watched))
