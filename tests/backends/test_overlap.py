"""Collectives and messages that go on while the workers compute."""

from pathlib import Path

import numpy as np
import pytest
from helpers import Oracle, arrays, mpiexec, order, problem, shards, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import DiLoCo, Processes, Simulator, run

BACK_ENDS = [Simulator(latency=1e-6), pytest.param(Processes(), marks=pytest.mark.slow)]


class Overlapped(parsgd.RoundStrategy):
    """The mean of the last round's weights arrives during this round."""

    local_steps: int = 10
    waits: bool = False

    async def work(self, worker):
        while not worker.finished:
            sent = worker.weights.copy()
            pending = worker.start_average(worker.weights)
            if self.waits:
                await pending
            await worker.train(self.local_steps)
            worker.weights += await pending - sent


class Sending(Overlapped):
    async def work(self, worker):
        while not worker.finished:
            await worker.send(1 - worker.rank, worker.weights)
            await worker.train(self.local_steps)
            worker.weights[:] = (worker.weights + await worker.receive(1 - worker.rank)) / 2


def seconds(strategy, transfer=1.0, checkpoints=1):
    """Six rounds, each with a second of computing."""
    backend = Simulator(read_seconds=0.1, write_seconds=0, bandwidth=64 / transfer)
    options = {"backend": backend, "checkpoints": checkpoints, "diagnose": True}
    result = run(problem(), strategy, 2, 2, 0.1, **options)
    return max(
        np.sum([getattr(result.diagnosis, x) for x in ("computing", "waiting", "merging")], 0)
    )


@pytest.mark.parametrize("checkpoints", [1, 17])
@pytest.mark.parametrize("transfer", [0.5, 1, 3])
def test_a_round_takes_the_longer_of_computing_and_sending(transfer, checkpoints):
    assert seconds(Overlapped(waits=True), transfer, checkpoints) == pytest.approx(
        6 * (1 + transfer)
    )
    for strategy in Overlapped(), Sending():
        assert seconds(strategy, transfer, checkpoints) == pytest.approx(6 * max(1, transfer))


def test_a_delay_hides_as_much_of_the_transfer_as_it_lasts():
    found = [seconds(DiLoCo(10, delay=delay, rule=parsgd.SGD())) for delay in (0, 5, 9)]
    assert found == pytest.approx([12, 9, 6.6])
    assert found[2] <= 0.6 * found[0]


class Many(parsgd.RoundStrategy):
    async def work(self, worker):
        own, long = np.full((2, 3), worker.rank + 1.0), np.arange(5000, dtype=np.float32)
        handles = [
            worker.start_sum(own),
            worker.start_average(own, worker.rank),
            worker.start_sum(long),
        ]
        own[:] = long[:] = -1
        await worker.train(3 * worker.rank)
        found = [
            await handles[1],
            await worker.all_gather(worker.rank),
            await worker.sum(np.ones(1)),
        ]
        worker.reported["found"] = [*found, await handles[2], await handles[0], await handles[0]]
        worker.start_sum(own)  # nobody waits for this one
        await worker.train()


@pytest.mark.parametrize("backend", BACK_ENDS, ids=repr)
def test_several_can_be_under_way_and_be_awaited_in_any_order(backend):
    result = run(problem(), Many(), 3, 1, 0.1, backend=backend, diagnose=True, checkpoints=20)
    six = np.full((2, 3), 6.0)
    expected = [np.full((2, 3), 8 / 3), [0, 1, 2], [3], 3 * np.arange(5000), six, six]
    for own in result.diagnosis.reported_by_rank:
        for found, wanted in zip(own["found"], expected, strict=True):
            assert_allclose(found, wanted)


class Alone(parsgd.RoundStrategy):
    async def work(self, worker):
        if worker.rank == 0:
            await worker.start_sum(np.ones(3))
        await worker.train()


@pytest.mark.parametrize("backend", BACK_ENDS, ids=repr)
def test_a_collective_that_one_worker_never_starts_is_a_deadlock(backend):
    with pytest.raises(parsgd.DeadlockError, match="process 0 waits for the other workers"):
        run(problem(), Alone(), 2, 1, 0.1, backend=backend)


class Mistaken(parsgd.RoundStrategy):
    calls: tuple
    array: object = (1.0, 2.0)

    async def work(self, worker):
        array = np.array(self.array) if isinstance(self.array, tuple) else self.array
        await getattr(worker, self.calls[worker.rank])(array)
        await worker.train()


@pytest.mark.parametrize("backend", BACK_ENDS, ids=repr)
@pytest.mark.parametrize(
    ("strategy", "words"),
    [
        (Mistaken(("sum", "average")), "all must do the same"),
        (Mistaken(("start_sum", "start_average")), "all must do the same"),
        (Mistaken(("start_sum", "start_sum"), 3), "only contiguous float32 or float64 arrays"),
    ],
)
def test_mistakes_are_named(strategy, words, backend):
    with pytest.raises((parsgd.OptionError, parsgd.WorkerError), match=words):
        run(problem(), strategy, 2, 1, 0.1, backend=backend)


def numpy_streaming(steps, fragments, delay, mixing):
    """Three workers take 40 steps each. The run's vector has the intercept first."""
    oracle = Oracle(*arrays(sparse=False))
    own = [s[order(s.size, 2, stream=rank).ravel()] for rank, s in enumerate(shards(60, 3))]
    parts = np.split(np.roll(np.arange(8), 1), fragments)
    local, shared, velocity, every = np.zeros((3, 8)), np.zeros(8), np.zeros(8), steps // fragments
    for t in range(1, 41):
        local = np.array(
            [oracle.step(w, [rows[t - 1]], 0.1) for w, rows in zip(local, own, strict=True)]
        )
        part = parts[(t - 1) // every % fragments]
        if (t + delay) % every == 0:
            change = (shared - local.mean(0))[part]
        if t % every == 0:
            velocity[part] = 0.9 * velocity[part] + change
            shared[part] -= 0.7 * (change + 0.9 * velocity[part])
            local[:, part] = mixing * local[:, part] + (1 - mixing) * shared[part]
    return local.mean(0)


@pytest.mark.parametrize("settings", [(1, 0, 0), (1, 3, 0), (2, 0, 0), (2, 3, 0.5), (4, 1, 0.25)])
def test_streaming_diloco_follows_numpy(settings):
    named = dict(zip(("fragments", "delay", "mixing"), settings, strict=True))
    strategy = DiLoCo(8, rule=parsgd.SGD(), **named)
    result = run(problem(sparse=False), strategy, 3, 2, 0.1, backend=Simulator(), checkpoints=9)
    assert_allclose(vector(result), numpy_streaming(8, *settings), atol=1e-13)


def test_with_one_fragment_and_no_delay_the_streaming_loop_is_diloco():
    class Streaming(DiLoCo):
        weighs_shards = True

        async def work(self, worker):
            await self._stream(worker)

    ours, theirs = (
        run(problem(61), kind(7, rule=parsgd.SGD()), 3, 2, 0.1, backend=Simulator(latency=1e-3))
        for kind in (Streaming, DiLoCo)
    )
    assert ours.points == theirs.points


def test_a_delay_must_end_before_the_next_fragment():
    with pytest.raises(parsgd.OptionError, match="needs at least 12 local steps, and has 10"):
        run(problem(), DiLoCo(10, fragments=2, delay=5), 2, 1, backend=Simulator())


STREAMING = [
    "DiLoCo(8, fragments=2, delay=3, mixing=0.5)",
    "DiLoCo(8, fragments=2, delay=2, compress=TopK(0.5))",
    "DiLoCo(8, delay=5, merge=merges.Median())",
]


@pytest.mark.slow
@pytest.mark.parametrize("text", STREAMING)
def test_processes_agree_with_the_simulator(text):
    strategy = eval(text, {name: getattr(parsgd, name) for name in ("DiLoCo", "TopK", "merges")})
    real, simulated = (
        run(problem(600), strategy, 4, 2, 0.01, backend=backend, checkpoints=50)
        for backend in (Processes(), Simulator())
    )
    assert_array_equal(real.history["objective"], simulated.history["objective"])
    assert_array_equal(real.history["bytes"], simulated.history["bytes"])


@pytest.mark.slow
def test_mpi_agrees_with_the_simulator(tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import sys
sys.path[:0] = {[str(path) for path in Path(__file__).parents[:2]]}
import numpy as np, pytest
from helpers import problem
from parsgd import *
from parsgd import faults, merges
from test_overlap import Alone, Many
for strategy, fault in [(s, None) for s in ({", ".join(STREAMING)}, Many())] + [
    (DiLoCo(8, delay=2), faults.Crash(1, 0.5, 1)), (Synchronous(5), faults.SignFlip(1))
]:
    real, simulated = (
        run(problem(300), strategy, 3, 2, 0.01, backend=backend, checkpoints=30, faults=fault)
        for backend in (MPI(), Simulator())
    )
    np.testing.assert_allclose(real.history["objective"], simulated.history["objective"], 1e-9)
with pytest.raises(DeadlockError):
    run(problem(), Alone(), 3, 1, 0.1, backend=MPI())
print("agreed")
""")
    done = mpiexec(4, script)
    assert done.stdout.count("agreed") == 4 and not done.returncode, done.stderr
