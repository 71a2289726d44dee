"""A user's strategy goes on exactly if it keeps to its state, and is refused if it does not."""

import collections

import numpy as np
import pytest
from resuming import COSTLY, Case, after, outcome
from test_resume import in_pieces

import parsgd

BACK_ENDS = [COSTLY, pytest.param(parsgd.Processes(), marks=pytest.mark.slow)]


class Snapshot(parsgd.RoundStrategy):
    """It changes its state before it trains, and has variables that last for one round."""

    async def work(self, worker):
        w, state = worker.weights, worker.state
        velocity, head = state.setdefault("velocity", np.zeros_like(w)), w[:3]
        while not worker.finished:
            before, rounds = w.copy(), state.get("rounds", 0)
            state["rounds"] = rounds + 1
            noise = state.setdefault("rng", np.random.default_rng(worker.rank)).normal(0, 1e-3, 3)
            await worker.train(11)
            head += noise
            velocity[:] = 0.5 * velocity + await worker.average(w - before)
            state.setdefault("recent", collections.deque(maxlen=2)).append(velocity.copy())
            w[:] = before + sum(state["recent"]) / (2 + 1 / (1 + rounds))


class InnerLoop(parsgd.RoundStrategy):
    async def work(self, worker):
        while not worker.finished:
            for _ in range(5):
                if worker.finished:
                    break
                worker.apply(await worker.gradient())
            await worker.average(worker.weights)


class Overlapped(parsgd.RoundStrategy):
    async def work(self, worker):
        while not worker.finished:
            sent, pending = worker.weights.copy(), worker.start_average(worker.weights)
            await worker.train(11)
            worker.weights += await pending - sent


class Late(parsgd.RoundStrategy):
    """A message and a sum are on their way from one round to the next."""

    async def work(self, worker):
        while not worker.finished:
            await worker.train(11)
            if "sum" in worker.state:
                other = await worker.receive((worker.rank - 1) % worker.workers)
                worker.weights[:] = (worker.weights + other + await worker.state["sum"]) / 5
            await worker.send((worker.rank + 1) % worker.workers, worker.weights)
            worker.state["sum"] = worker.start_sum(worker.weights)


class NoLook(parsgd.RoundStrategy):
    async def work(self, worker):
        while await worker.train(10):
            await worker.average(worker.weights)


class TwoPhases(parsgd.RoundStrategy):
    async def work(self, worker):
        while not worker.finished and worker.updates < 250:
            worker.apply(await worker.sum(await worker.gradient()))
        while not worker.finished:
            await worker.train(11)
            await worker.average(worker.weights)


class InTurn(parsgd.RoundStrategy):
    """The server answers after it has applied, and sends its first orders only once."""

    async def work(self, worker):
        while order := await worker.receive(worker.server):
            worker.weights[:], rows = order
            await worker.send(worker.server, await worker.gradient(rows))

    async def serve(self, server):
        if "busy" not in server.state:
            server.state["busy"] = list(range(server.workers))
            for rank in range(server.workers):
                await server.send(rank, (server.weights, server.grant(8)))
        while busy := server.state["busy"]:
            await server.apply(await server.receive(busy[0]))
            rank, rows = busy.pop(0), server.grant(8)
            busy += [rank] * bool(rows)
            await server.send(rank, (server.weights, rows) if rows else None)


class Signs(parsgd.Compressor):
    def start(self, layout, rng):
        return Counting()


class Counting:
    def __init__(self):
        self.calls = 0

    def encode(self, update, rng):
        self.calls += 1
        return update * (1 - 1 / (1 + self.calls))

    def decode(self, message, size):
        return message


KEEPING = [kind() for kind in (Snapshot, InnerLoop, Overlapped, Late, NoLook, TwoPhases, InTurn)]
KEEPING.append(parsgd.Synchronous(5, compress=Signs()))


@pytest.mark.parametrize("backend", BACK_ENDS, ids=lambda backend: type(backend).__name__)
@pytest.mark.parametrize("strategy", KEEPING, ids=repr)
def test_one_that_keeps_to_its_state_goes_on_exactly(strategy, backend, tmp_path):
    case = Case(strategy, backend, {"step": 0.05})
    results = in_pieces(case, tmp_path)
    assert len(results) > 5 and outcome(results[-1]) == outcome(case.run())


class InAVariable(parsgd.RoundStrategy):
    async def work(self, worker):
        velocity = np.zeros_like(worker.weights)
        while not worker.finished:
            await worker.train(11)
            velocity[:] = 0.5 * velocity + worker.weights
            await worker.average(worker.weights)


class RareCounter(parsgd.RoundStrategy):
    async def work(self, worker):
        rounds = 0
        while not worker.finished:
            await worker.train(11)
            if (rounds := rounds + 1) % 1000 == 0:
                await worker.average(worker.weights)


class CountedLoop(parsgd.RoundStrategy):
    async def work(self, worker):
        for _ in range(100):
            await worker.train(11)


class OnTheWorker(parsgd.RoundStrategy):
    async def work(self, worker):
        worker.rounds = 0
        await worker.train()


class OnTheClass(parsgd.RoundStrategy):
    seen = []  # noqa: RUF012

    async def work(self, worker):
        while not worker.finished:
            self.seen.append(await worker.train(11))


class NotPlain(parsgd.RoundStrategy):
    async def work(self, worker):
        worker.state["hook"] = [lambda: None]
        await worker.train()


class Views(parsgd.RoundStrategy):
    async def work(self, worker):
        worker.state.setdefault("parts", np.array_split(worker.weights, 2))
        await worker.train()


class ForgetfulServer(InTurn):
    async def serve(self, server):
        turn = 0
        while rows := server.grant(8):
            await server.send(turn % server.workers, (server.weights, rows))
            await server.apply(await server.receive(turn % server.workers))
            turn += 1
        for rank in range(server.workers):
            await server.send(rank, None)


class ForgetfulClient(InTurn):
    async def work(self, worker):
        last = 0
        while order := await worker.receive(worker.server):
            worker.weights[:], rows = order
            gradient = await worker.gradient(rows)
            gradient.values, last = gradient.values + last / 2, gradient.values.copy()
            await worker.send(worker.server, gradient)


@pytest.mark.parametrize("backend", BACK_ENDS, ids=lambda backend: type(backend).__name__)
@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (InAVariable, "`velocity` in InAVariable.work lasts .* `worker.state`"),
        (RareCounter, "`rounds` in RareCounter.work"),
        (CountedLoop, "if CountedLoop.work starts again"),
        (OnTheWorker, "it keeps `worker.rounds`"),
        (OnTheClass, "it keeps `self.seen`"),
        (NotPlain, r"worker.state\['hook'\]\[0\] is a function"),
        (Views, r"`worker.weights` and `worker.state\['parts'\]\[0\]` share their memory"),
        (ForgetfulServer, "`turn` in ForgetfulServer.serve .* `server.state`"),
        (ForgetfulClient, "`last` in ForgetfulClient.work"),
    ],
)
def test_one_that_does_not_is_refused(kind, words, backend, tmp_path):
    with pytest.raises(parsgd.OptionError, match=f"cannot be resumed: {words}"):
        Case(kind(), backend, {"step": 0.05}).run(resume=tmp_path, callback=after(3))
    assert not list(tmp_path.iterdir())


def test_edited_code_is_another_run(tmp_path):
    def written_with(factor):
        scope = {"parsgd": parsgd, "__name__": "__main__"}
        exec(
            "class Own(parsgd.merges.Merge):\n"
            f"    def combine(self, updates, weights, state): return {factor} * updates[0]",
            scope,
        )
        return Case(parsgd.Synchronous(5, merge=scope["Own"]()))

    assert outcome(written_with(0.5).run(resume=tmp_path)) == outcome(
        written_with(0.5).run(resume=tmp_path)
    )
    with pytest.raises(parsgd.OptionError, match="differs from this one in its code"):
        written_with(0.9).run(resume=tmp_path)


@parsgd.kernel
def drop_stale_updates(task, version, dropped):
    while task.claim():
        for k in range(task.claimed()):
            read_at, intercept = version.get(task), task.w[0]
            visit = task.read(k)
            if version.get(task) - read_at <= 1 and abs(task.w[0] - intercept) < 0.02:
                task.write(visit)
                version.add(task, 1)
            else:
                dropped[task.rank] += 1


class DropStale(parsgd.SampleStrategy):
    def share(self, job, variables, zeros):
        return parsgd.Counter.create(zeros), zeros(job.workers, np.int64)

    def work(self, task, shared):
        drop_stale_updates(task, *shared)


@pytest.mark.slow
def test_a_compiled_loop_goes_on_exactly_in_the_simulator(tmp_path):
    case = Case(DropStale(), options={"step": 0.05, "diagnose": True, "checkpoints": 60})
    assert outcome(in_pieces(case, tmp_path)[-1]) == outcome(whole := case.run())
    assert whole.staleness.sum() < 0.9 * whole.samples
