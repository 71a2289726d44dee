"""All that a built-in strategy keeps from round to round is in `worker.state` or `server.state`.

Here each coroutine is thrown away after every round, and a new one gets a copy of that state.
"""

import contextlib
import dataclasses
import numbers

import numpy as np
import pytest
from helpers import problem
from numpy.testing import assert_array_equal

import parsgd
from parsgd.strategies.curvature_merge.rounds import Rounds


class EndOfRound(Exception):
    pass


def copied(state):
    assert all(isinstance(x, np.ndarray | numbers.Number | np.bool_) for x in state.values())
    return {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in state.items()}


class Interrupting:
    """A worker or a server that raises once its first round is over."""

    def __init__(self, peer):
        vars(self).update(_peer=peer, _looks=0)

    def __getattr__(self, name):
        return getattr(self._peer, name)

    def __setattr__(self, name, value):
        setattr(self._peer, name, value)

    def _look(self):
        vars(self)["_looks"] += 1
        if self._looks > 1:
            raise EndOfRound

    @property
    def finished(self):
        if self.rank < self.workers:
            self._look()
        return self._peer.finished

    async def receive(self, source):
        if source == self.workers:
            self._look()
        return await self._peer.receive(source)

    async def record(self, *arguments):
        await self._peer.record(*arguments)
        raise EndOfRound

    def apply(self, *arguments):
        applied = self._peer.apply(*arguments)
        return applied if self.rank < self.workers else self._end_after(applied)

    async def _end_after(self, awaitable):
        await awaitable
        raise EndOfRound


def restarting(strategy, keep):
    async def again_and_again(method, peer):
        while True:
            try:
                return await method(Interrupting(peer))
            except EndOfRound:
                peer.state = keep(peer.state)
                if isinstance(getattr(peer, "local_loop", None), Rounds):
                    spoil(peer.local_loop)

    class Restarting(type(strategy)):
        weighs_shards = strategy.weighs_shards

        async def work(self, worker):
            await again_and_again(strategy.work, worker)

    if strategy.has_server:
        Restarting.serve = lambda self, server: again_and_again(strategy.serve, server)
    return Restarting(**{f.name: getattr(strategy, f.name) for f in dataclasses.fields(strategy)})


def spoil(rounds):
    """Its kernels stay bound to their arrays, so it is not made anew, but must lose all it knew."""
    for part in rounds._merge:
        if isinstance(part, np.ndarray) and part is not rounds._merge.w:
            part.fill(np.nan)
    vars(rounds.kept).update({k: -1 for k, x in vars(rounds.kept).items() if np.isscalar(x)})


def weights(strategy):
    given, backend = problem(200, sparse=False), parsgd.Simulator("exponential")
    return parsgd.run(given, strategy, 4, 3, backend=backend, checkpoints=1).weights


WITH_STATE = [
    parsgd.Gossip("one-peer", 5, tracking=True),
    parsgd.DualAscent(20),
    parsgd.CurvatureMerge(10),
    parsgd.Scaffold(2, 5),
    parsgd.Federated(3, 5, server_rule=parsgd.Adagrad(), dropout=0.2),
    parsgd.FedBuff(3, 5),
    parsgd.ElasticAveraging(5),
    parsgd.ParameterServer(4, bound=1),
    parsgd.Ringmaster(2, 4),
]
WITHOUT = [parsgd.Synchronous(5), parsgd.OuterMomentum(5), parsgd.BackupWorkers(1, 4)]


@pytest.mark.slow
@pytest.mark.parametrize("strategy", WITH_STATE + WITHOUT, ids=repr)
def test_a_new_coroutine_goes_on_from_the_state_alone(strategy):
    assert_array_equal(weights(restarting(strategy, copied)), weights(strategy))


@pytest.mark.slow
@pytest.mark.parametrize("strategy", WITH_STATE[:2], ids=repr)
def test_without_the_state_it_ends_elsewhere(strategy):
    assert not np.array_equal(weights(restarting(strategy, lambda _: {})), weights(strategy))


def test_every_strategy_that_has_rounds_is_covered():
    alone = parsgd.Sequential, parsgd.GradientDescent  # one call of `train`
    covered = *alone, *map(type, WITH_STATE + WITHOUT), parsgd.Newton
    in_rounds = [kind for kind in parsgd.strategies.BUILT_IN if kind.in_rounds]
    assert all(issubclass(kind, covered) for kind in in_rounds)


@pytest.mark.parametrize("options", [{"loss": "hinge"}, {"l1": 0.02}], ids=str)
def test_newton_goes_on_from_its_state_in_a_new_iteration(options):
    class Restarting(parsgd.Newton):
        weighs_shards = True

        async def work(self, worker):
            while not worker.finished:
                worker._local.loop = worker.plan.local_loop(worker.job, self.tasks[worker.rank])
                worker.state = UpdatedOnce(copied(worker.state))
                with contextlib.suppress(EndOfRound):
                    await super().work(worker)

        def plan(self, facts, curvature):
            plan = super().plan(facts, curvature)

            def local_loop(job, task):
                self.tasks[task.rank] = task
                return plan.local_loop(job, task)

            return dataclasses.replace(plan, local_loop=local_loop)

    class UpdatedOnce(dict):
        def update(self, progress):
            super().update(progress)
            raise EndOfRound

    Restarting.tasks = {}
    given = problem(200, sparse=False, **options)
    again, once = (
        parsgd.run(given, kind(), 2, 14, backend=parsgd.Simulator()).weights
        for kind in (Restarting, parsgd.Newton)
    )
    assert_array_equal(again, once)
