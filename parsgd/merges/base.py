"""The interface of a merge, and the way in which the updates reach it."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.rounds.collectives import Pending
from parsgd.engine.rounds.peer import Peer
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.problem.gradients import Gradient
from parsgd.support.values import Value

State = dict[str, Any]


class Merge(Value):
    """Write `combine`. Without a server, every worker gathers all updates and calls it.

    `updates` has a row for each worker, and `weights` has the rows of the data that each stands
    for. `state` is a dict that lasts from merge to merge, and `state["rng"]` is a NumPy generator.
    `passes` over each update is what the simulator charges for.

    The built-in robust merges give each worker one vote, whatever the size of its shard, and leave
    out an update that is not finite. If too few updates are left for its `bad`, a trimmed mean is
    the median, and Krum looks at one neighbour.

    Example:
        >>> class ShortestHalf(parsgd.merges.Merge):
        ...     passes = 5
        ...
        ...     def combine(self, updates, weights, state):
        ...         order = np.argsort(np.linalg.norm(updates, axis=1))
        ...         return updates[order[: (len(updates) + 1) // 2]].mean(0)
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> options = {"faults": parsgd.faults.SignFlip(2, scale=9), "backend": parsgd.Simulator()}
        >>> strategy = parsgd.Synchronous(10, merge=ShortestHalf())
        >>> parsgd.run(problem, strategy, 8, 10, **options).objective
        0.48
    """

    passes: ClassVar[float] = 10  # over each update, which is what a simulator charges for
    adds_up: ClassVar[bool] = False  # whether it is a weighted sum, which needs no gather

    def combine(self, updates: Array, weights: Array, state: State) -> Array:
        """Return one vector from `updates`, which has a row for each worker that takes part.

        An update is a mean gradient, or the weights before the local steps minus those after.
        `weights` has the rows of the data that each stands for. `state` is kept from one merge to
        the next, and `state["rng"]` is a generator that gives all workers the same numbers.
        """
        raise NotImplementedError(
            f"{type(self).__name__} needs `combine(self, updates, weights, state)`"
        )

    def fewest_updates(self) -> int:
        return 1

    def averaged(self, count: int) -> int:
        """The merge of so many updates has about the noise of a mean of how many?"""
        return max(1, count // 2)

    def cost(self, count: int) -> float:
        """The passes over one update that merging so many takes."""
        return self.passes * count

    def simplest(self) -> "Merge":
        """The merge to use, if another does the same more cheaply."""
        return self

    # What strategies call. A change is the weights after the local steps minus those before.

    async def round(self, worker: Worker, steps: int | None) -> None:
        """All workers take local steps from the same weights, and end at the same weights."""
        w, snapshot = worker.weights, worker.weights.copy()
        await worker.train(steps)
        np.add(snapshot, await self.of_changes(worker, w - snapshot), out=w)

    async def of_changes(self, worker: Worker, change: Array) -> Array:
        """The merge of the change that each worker's last `train` made. All of them call this."""
        return await self.finish_merge(worker, self.start_merge(worker, change, worker.counted))

    def start_merge(
        self, worker: Worker, change: Array, counted: float, name: Any = None
    ) -> Pending:
        """Send a change that was made from so many rows. A part of the weights needs a `name`."""
        state = _state_of(worker, name)

        def combine(weights: Sequence[float], messages: Sequence[Any]) -> tuple[Array, int, State]:
            if not (ranks := np.flatnonzero(weights)).size:
                return np.zeros_like(change), 0, state
            updates = -np.array([worker.decompress(messages[rank]) for rank in ranks.tolist()])
            merged, later = self._merged(worker.job, ranks, updates, np.take(weights, ranks), state)
            return -merged.astype(change.dtype), ranks.size, later

        weight = self._weight(worker, counted)
        message = worker.compress(change, name) if weight else None
        return worker.start_combining(weight, message, combine, self._adds_up_for(worker))

    async def finish_merge(self, worker: Worker, pending: Pending, name: Any = None) -> Array:
        merged, count, worker.state[_key(name)] = await pending
        worker.spend(self.cost(count) * min(merged.size, worker.weights.size))
        return merged

    async def of_gradients(self, worker: Worker, gradient: Gradient) -> Array:
        """One gradient for `apply`, which stands for the batches of all workers."""
        state = _state_of(worker, None)

        def combine(weights: Sequence[float], messages: Sequence[Any]) -> tuple[Array, int, State]:
            if not (ranks := np.flatnonzero(weights)).size:
                return gradient, 0, state
            gradients = [worker.decompress(messages[rank]) for rank in ranks.tolist()]
            updates = np.array([each.values / each.count for each in gradients])
            merged, later = self._merged(worker.job, ranks, updates, np.take(weights, ranks), state)
            total: Any = sum(gradients)
            total.values = merged * total.count
            return total, ranks.size, later

        weight = self._weight(worker, gradient.count)
        message = worker.compress(gradient) if weight else None
        pending = worker.start_combining(weight, message, combine, self._adds_up_for(worker))
        return await Merge.finish_merge(self, worker, pending)

    def at_server(
        self,
        server: Server,
        ranks: Sequence[int],
        changes: Iterable[Array],
        weights: Sequence[float],
    ) -> Array:
        """The merge of the changes that these workers have sent."""
        if not (taking_part := np.flatnonzero(weights)).size:
            return np.zeros_like(server.weights)
        updates = -np.array(list(changes))[taking_part]
        parts = np.take(ranks, taking_part), updates, np.take(weights, taking_part)
        merged, server.state[_key(None)] = self._merged(server.job, *parts, _state_of(server, None))
        server.spend(self.cost(len(updates)) * merged.size)
        return -merged

    def _weight(self, worker: Worker, counted: float) -> float:
        return counted * worker.importance if worker.is_present else 0.0

    def _adds_up_for(self, worker: Worker) -> bool:
        return self.adds_up and worker.job.compressor is None

    def _merged(
        self, job: Job, ranks: Array, updates: Array, weights: Array, state: State
    ) -> tuple[Array, State]:
        """The faulty workers know the honest updates at no cost, so they forge theirs here."""
        state, size = copy.deepcopy(state), updates.shape[1]
        if job.faults and (is_faulty := ranks >= job.liars.start).any():
            own = updates[is_faulty]
            forged = job.faults.forge(
                own if is_faulty.all() else updates[~is_faulty], own, state["rng"]
            )
            if np.shape(forged) not in (own.shape, (size,)):
                raise OptionError(
                    f"{type(job.faults).__name__}.forge must return an array of shape {(size,)} "
                    f"or {own.shape}, not {np.shape(forged)}"
                )
            updates[is_faulty] = forged
        merged = self.combine(updates, weights.astype(float), state)
        if np.shape(merged) != (size,):
            raise OptionError(
                f"{type(self).__name__}.combine must return {size:,} numbers, "
                f"not {np.shape(merged)}"
            )
        return np.asarray(merged), state


def _key(name: Any) -> str:
    return "merge" if name is None else f"merge of {name}"


def _state_of(peer: Peer, name: Any) -> State:
    return peer.state.get(_key(name)) or {"rng": np.random.default_rng([peer.job.seed, 8])}
