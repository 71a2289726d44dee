"""A user's strategy gets the same rows, gradients and warnings as its built-in twin."""

import numpy as np
import pytest
from helpers import problem, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Simulator, Synchronous, run

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
UNEVEN = np.repeat([0, 1, 2], [6, 14, 40])


class Local(parsgd.RoundStrategy):
    local_steps: int = 5
    batch_size: int = 4

    async def work(self, worker):
        while not worker.finished:
            await self.one_round(worker)

    async def one_round(self, worker):
        await worker.average(worker.weights, await worker.train(self.local_steps))


class Summing(parsgd.RoundStrategy):
    batch_size: int = 4

    async def work(self, worker):
        while not worker.finished:
            worker.apply(await worker.sum(await worker.gradient()))


@pytest.mark.slow
@pytest.mark.parametrize("shards", ["random", "label"])
@pytest.mark.parametrize(("own", "steps"), [(Local, 5), (Summing, 1)])
def test_twins_under_an_adaptive_rule(own, steps, shards):
    rule, options = parsgd.Adam(), {"shards": shards, "backend": Simulator()}
    mine, theirs = (
        run(problem(), strategy, 3, 4, 0.01, **options)
        for strategy in (own(rule=rule), Synchronous(steps, 4, rule=rule))
    )
    assert_array_equal(vector(mine), vector(theirs))
    assert mine.message == theirs.message
    assert ("adapts" in mine.message) == (shards == "label" and own is Local)


class Voting(parsgd.RoundStrategy):
    batch_size: int = 10
    weighs_shards = True

    async def work(self, worker):
        while not worker.finished:
            gradient = await worker.gradient()
            worker.reported.setdefault("first", gradient.values / gradient.rows)
            everyones = await worker.all_gather(gradient.values / gradient.rows)
            gradient.values = np.median(everyones, axis=0) * gradient.rows
            worker.apply(gradient)


def test_a_strategy_that_weighs_the_shards_gets_plain_gradients():
    ones = np.ones(60)
    given = parsgd.Problem(ones[:, None], ones, "squared", 0, False, dtype="float64")
    result = run(given, Voting(), 3, 1, 0.1, shards=UNEVEN, backend=Simulator(), diagnose=True)
    assert [own["first"][-1] for own in result.diagnosis.reported_by_rank] == [-1, -1, -1]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("shards", ["random", UNEVEN], ids=["even", "uneven"])
def test_workers_that_apply_the_same_values_stay_together(sparse, shards):
    result = run(problem(sparse=sparse), Voting(), 3, 5, 0.1, shards=shards, backend=Simulator())
    assert result.history["disagreement"].max() < 1e-28


class TwoArrays(parsgd.RoundStrategy):
    compress: parsgd.Compressor = parsgd.TopK(0.25)
    size: int = 8
    names: tuple = (None, None)
    trains_between: bool = False

    async def work(self, worker):
        first, second = self.names
        await worker.average(np.arange(1.0, 1 + self.size), compressed=True, name=first)
        if self.trains_between:
            await worker.train(1)
        zeros = await worker.average(np.zeros(self.size), compressed=True, name=second)
        worker.reported["leak"] = abs(zeros).sum()
        await worker.train()


def leak(**settings):
    result = run(problem(), TwoArrays(**settings), 2, 1, 0.01, backend=Simulator(), diagnose=True)
    return result.diagnosis.reported["leak"]


def test_error_feedback_is_kept_apart_for_each_array():
    assert leak() == leak(size=4, names="ab") == leak(size=4, names="ab", trains_between=True) == 0
    assert leak(trains_between=True) == 5 + 6  # the same array in the next round
    assert leak(size=4, names="aa") == 3
    with pytest.raises(parsgd.OptionError, match="give it a `name`"):
        leak(size=4)


def test_a_mixing_matrix_may_need_two_rounds_to_shrink_anything():
    de_bruijn = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1]]) / 2
    result = run(problem(), parsgd.Gossip(de_bruijn), 4, 1, 0.01, backend=Simulator())
    assert_allclose(result.settings["spectral_gap"], 1, atol=1e-6)


class Weighing(parsgd.RoundStrategy):
    local_steps: int = 5
    weighs_shards = True

    async def work(self, worker):
        while not worker.finished:
            rows = await worker.train(self.local_steps)
            await worker.average(worker.weights, weight=rows * worker.importance)


@pytest.mark.parametrize("shards", ["random", UNEVEN], ids=["even", "uneven"])
def test_the_manuals_local_sgd_is_synchronous(shards):
    mine, theirs = (
        run(problem(), strategy, 3, 4, 0.01, shards=shards, backend=Simulator())
        for strategy in (Weighing(), Synchronous(5))
    )
    assert_array_equal(vector(mine), vector(theirs))


class Miscounting(parsgd.RoundStrategy):
    call: object = None
    granted: float = 4

    async def work(self, worker):
        await worker.receive(worker.server)
        await self.call(worker)

    async def serve(self, server):
        await server.send(0, server.grant(self.granted))
        await server.receive(0)


@pytest.mark.parametrize(
    "settings",
    [
        {"call": lambda worker: worker.train(2.0)},
        {"call": lambda worker: worker.train(-1)},
        {"call": lambda worker: worker.train(2, most=1.5)},
        {"call": lambda worker: worker.gradient(2.0)},
        {"granted": 4.0},
    ],
)
def test_a_count_of_steps_or_rows_must_be_whole(settings):
    with pytest.raises(parsgd.OptionError, match="must be a whole number of at least 0"):
        run(problem(), Miscounting(**settings), 1, 1, 0.01, backend=Simulator())
