"""A user's strategy has all that a built-in one has, and its mistakes are told in words."""

import numpy as np
import pytest
from helpers import Oracle, arrays, problem, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Plan, Processes, Simulator, run

EVERYWHERE = pytest.mark.parametrize("backend", [Processes(), Simulator()], ids=repr)


class Mistaken(parsgd.RoundStrategy):
    mistake: str

    async def work(self, worker):
        while not worker.finished and self.mistake != "returns":
            if self.mistake == "train":
                worker.train(5)
            elif self.mistake == "gradient":
                worker.apply(worker.gradient())
            else:
                await worker.train(5)
                worker.average(worker.weights)


@EVERYWHERE
@pytest.mark.parametrize("call", ["train", "gradient", "average"])
def test_a_forgotten_await_is_named(call, backend):
    with pytest.raises((parsgd.OptionError, parsgd.WorkerError), match=f"`{call}` without `await`"):
        run(problem(), Mistaken(call), 2, 2, backend=backend)


class IdleServer(parsgd.RoundStrategy):
    async def work(self, worker):
        await worker.receive(worker.server)

    async def serve(self, server):
        for rank in range(server.workers):
            await server.send(rank, None)


class NotAsync(parsgd.RoundStrategy):
    def work(self, worker):
        pass


@EVERYWHERE
@pytest.mark.parametrize(
    ("strategy", "words"),
    [
        (Mistaken("returns"), "after 0 of the run's 120 samples; `work` must go on"),
        (IdleServer(), "after 0 of the run's 120 samples; `serve` must go on"),
        (NotAsync(), "async def work"),
    ],
    ids=repr,
)
def test_a_strategy_that_does_nothing_is_an_error(strategy, words, backend):
    with pytest.raises(parsgd.OptionError, match=words):
        run(problem(), strategy, 2, 2, backend=backend)


class OwnBatches(parsgd.RoundStrategy):
    async def work(self, worker):
        while not worker.finished:
            worker.apply(await worker.sum(await worker.gradient()))

    def plan(self, facts, curvature):
        step, told = curvature.step(4 * facts.workers), {"share": facts.shards.visits(0)}
        return Plan(step, 4, facts.workers, told, trains=False, exchanges_gradients=True)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [parsgd.SGD(), parsgd.Momentum()], ids=repr)
def test_a_plan_gives_a_users_strategy_the_run_of_the_built_in_one(rule):
    ours, theirs = (
        run(problem(), strategy, 3, backend=Simulator())
        for strategy in (OwnBatches(rule=rule), parsgd.Synchronous(1, 4, rule=rule))
    )
    assert_array_equal(vector(ours), vector(theirs))
    assert ours.settings["share"] == 20


def test_a_new_loop_does_not_inherit_the_claim_to_weigh_shards():
    class Changed(parsgd.Synchronous):
        async def work(self, worker):
            await super().work(worker)

    class Unchanged(parsgd.Synchronous):
        note: int = 0

    assert Unchanged.weighs_shards and not Changed.weighs_shards


class LinearInPython(parsgd.BatchModel):
    def size(self, data):
        return 1 + data.features

    def unpenalised(self, data):
        return 1

    def loss_and_gradient(self, w, batch):
        loss, slopes = batch.loss(batch.X @ w[1:] + w[0])
        return loss, np.append(slopes.sum(), batch.X.T @ slopes)


class Looks(parsgd.RoundStrategy):
    batch_size: int = 60

    async def work(self, worker):
        worker.weights[:] = 0.3
        worker.reported["values"] = (await worker.gradient()).values
        worker.reported["layout"] = worker.layout


@pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
@pytest.mark.parametrize("model", ["linear", LinearInPython()], ids=repr)
def test_the_values_of_a_gradient_never_include_the_penalty(model):
    given = problem(sparse=False, l2=10, model=model)
    found = run(given, Looks(), 1, 1, 0.1, diagnose=True).diagnosis.reported
    wanted = 60 * Oracle(*arrays(sparse=False)).gradient(np.full(8, 0.3), np.arange(60))
    assert_allclose(found["values"], np.roll(wanted, 1))
    assert found["layout"] == given.layout


def test_the_layout_says_where_each_part_lies():
    assert problem().layout == {"intercept": (slice(0, 1), ()), "weights": (slice(1, 8), (7,))}
    given = problem(sparse=False, model=parsgd.MLP(3))
    result = run(given, epochs=1)
    w = given.start_at(result, 0, float)[0]
    for name, (at, shape) in given.layout.items():
        assert_array_equal(w[at].reshape(shape), result.parameters[name])


@pytest.mark.parametrize(
    "given", [{"step": None}, {"batch_size": 8 / 3}, {"local_steps": 0}, {"sampling": "random"}]
)
def test_a_bad_plan_is_refused_in_words(given):
    with pytest.raises(parsgd.OptionError, match=next(iter(given))):
        Plan(**{"step": 1.0} | given)


class Miscounts(parsgd.RoundStrategy):
    times: int

    async def work(self, worker):
        pass

    async def serve(self, server):
        while rows := server.grant(10):
            await server.record(self.times * rows)


@pytest.mark.parametrize(("times", "words"), [(0, "after 0 of"), (2, "count each row once")])
def test_a_server_that_miscounts_is_an_error(times, words):
    with pytest.raises(parsgd.OptionError, match=words):
        run(problem(), Miscounts(times), 2, 2, backend=Simulator())
