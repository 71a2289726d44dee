"""What the coroutine `work` of a round-based strategy can do, on any back end."""

import pickle
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.rounds.communicator import PAUSED, Communicator, suspend
from parsgd.engine.rounds.ledger import Ledger
from parsgd.engine.rounds.local_steps import LocalSteps
from parsgd.engine.rounds.messages import message_bytes
from parsgd.engine.rounds.peer import Peer, must_be_awaited
from parsgd.engine.samples.task import SHIFT
from parsgd.errors import OptionError, real_number, whole_number
from parsgd.kernels.compiler import Array
from parsgd.problem.gradients import Gradient

_REAL = np.dtype(np.float32), np.dtype(np.float64)

Found = TypeVar("Found")


class Worker(Peer):
    """A worker owns a shard of the rows and a vector of `weights`, which it changes in place.

    Without a server, every worker takes the same number of steps. If its shard is one row shorter
    than the others, some of those steps have fewer rows or none. With a server, the server decides
    how much work each worker does, so random shards are dealt afresh for each pass.

    On uneven shards too, all workers visit rows at the same rate. `importance` is then the number
    of a shard's rows that each visit stands for, and otherwise it is 1.
    """

    def __init__(
        self, job: Job, rank: int, local: LocalSteps, ledger: Ledger, comm: Communicator
    ) -> None:
        super().__init__(job, rank, local, ledger, comm)
        self.server, self.importance = job.workers, job.shards.importance(rank)
        self._served, self._batch_size = job.strategy.has_server, job.plan.batch_size
        self._shard_size = job.shards.visits(rank)
        self._steps_per_epoch = -(-job.shards.visits(0) // self._batch_size)
        self._steps, self._all_steps = 0, self._steps_for(job.samples)
        self._allowed = 0  # the steps that it is known to have before the next pause

    @property
    def finished(self) -> bool:
        """Whether this worker has taken all its steps."""
        self._ledger.require_awaited()
        return self._steps >= self._all_steps

    def finish(self) -> None:
        """Leave the rest of the budget. All workers must do so together."""
        self._all_steps = self._steps

    @property
    def shard_size(self) -> int:
        return round(self._shard_size * self.importance)

    @property
    def local_loop(self) -> Any:
        """What the plan's `local_loop` returned for this worker."""
        return self._local.loop

    @property
    def step_sum(self) -> float:
        """The sum of the step sizes in the last `train`, if the strategy `corrects_steps`."""
        return self._local.step_sum

    @must_be_awaited
    async def train(
        self,
        steps: int | None = None,
        at: int | None = None,
        *,
        most: int | None = None,
        shift: Array | None = None,
        proximal: float = 0.0,
    ) -> int:
        """Take `steps` local steps, or all that are left, and return the number of rows visited.

        With a server, pass its sample count as `at`, so that the step-size schedule follows the
        progress of the whole run. With `most` too, no more rows than that are visited, and the
        last step of an epoch may have fewer rows, as it may without a server.

        Each step's gradient gains shift + proximal·(w − w at the start of this call).
        """
        if steps is not None and steps < 0:
            raise OptionError(f"cannot train for {steps} steps")
        before, self._has_computed = self.samples, True
        self._local.begin_training(shift, proximal and real_number("proximal", proximal, least=0))
        if self._served:
            await self._train_as_granted(steps, at, most)
        else:
            end = self._all_steps if steps is None else min(self._all_steps, self._steps + steps)
            while self._steps < end:
                if self._steps >= self._allowed or self._codec.compressor:
                    self._allowed = await self._allowed_steps()
                self._steps = min(end, self._allowed)
                rows = self._position(self._steps) - self.samples
                await self._comm.compute(rows, self._batch_size, self._local.train, False)
                self.samples = self._local.rows
        self._local.end_training()
        return self.samples - before

    async def _train_as_granted(self, steps: int | None, at: int | None, most: int | None) -> None:
        if steps is None:
            raise OptionError("with a server, train() needs the number of steps it granted")
        if at is not None:
            self._local.task.feed.marks[SHIFT] = at - self._seen_before(self.samples)
        rows = steps * self._batch_size
        if most is not None:
            self._steps += steps
            rows = min(most, self._position(self._steps) - self.samples)
        await self._comm.compute(rows, self._batch_size, self._local.train, False)
        self.samples = self._local.rows

    @must_be_awaited
    async def gradient(self, rows: int | None = None, until_mail: bool = False) -> Gradient | None:
        """Return the gradient at the current weights, summed over the next batch.

        Its `values` can be read and changed, and gradients add with + and `sum`. With a server,
        `rows` is the number of rows that it granted. With `until_mail`, an incoming message
        interrupts the computation, and the result is None.
        """
        if not self._served:
            if not self.finished:
                await self._allowed_steps()
                self._steps += 1
            rows = self._position(self._steps) - self.samples
            self._local.remember(self.updates)
        rows = self._batch_size if rows is None else rows
        self._local.begin_gradient(rows)
        done = await self._comm.compute(rows, rows, self._local.add_to_gradient, until_mail)
        self.samples, self._has_computed = self._local.rows, True
        if done < rows:
            self._local.discard_gradient()
            return None
        gradient = self._local.take_gradient()
        if self.importance != 1:
            gradient[:-1] *= self.importance
        return gradient

    @must_be_awaited
    async def sweep(self, work: Callable[[], Found]) -> Found:
        """Return `work()`, a pass of the strategy's own over the shard. It counts as an epoch."""
        await self._allowed_steps()
        self._steps += self._steps_per_epoch
        found: list[Found] = []

        def one_pass(rows: int) -> None:
            found.append(self._local.timed(work, rows))

        await self._comm.compute(self.shard_size, self._batch_size, one_pass, False)
        self.samples, self._has_computed = self.samples + self._shard_size, True
        return found[0] if found else work()  # a simulator skips a shard with no rows

    def calculate(self, work: Callable[[], Found], numbers: float) -> Found:
        """Return `work()`, which visits no row but computes on so many numbers."""
        self.spend(numbers)
        self._has_computed = True
        return self._local.timed(work, 0)

    def apply(self, gradient: Array, read_at: int | None = None) -> None:
        """Apply one update, using the mean over the gradient's rows.

        The step size is the one that the schedule gives for this worker's most recent batch.
        """
        self._apply(gradient, self._latest_sample(), read_at)

    def _latest_sample(self) -> int:
        """The whole run's sample count at the start of this worker's most recent step."""
        epoch, step = divmod(max(self._steps - 1, 0), self._steps_per_epoch)
        return epoch * self.rows + step * self._batch_size * self.workers

    def _worth_of(self, gradient: Gradient) -> float:
        if self._served:
            return super()._worth_of(gradient)
        sample = self._latest_sample()
        rows_of_all = min(self._batch_size * self.workers, self.rows - sample % self.rows)
        return self.job.step_at(sample) / rows_of_all

    @must_be_awaited
    async def average(
        self, array: Array, weight: float = 1.0, *, compressed: bool = False
    ) -> Array:
        """Replace `array`, in place, by the weighted mean of every worker's.

        If it is `compressed`, the array must be an update, and goes through `compress`.
        """
        await self._all_reduce(array, float(weight), True, compressed)
        return array

    @must_be_awaited
    async def sum(self, array: Any, *, compressed: bool = False) -> Array:
        """Replace `array`, in place, by the sum of every worker's."""
        await self._all_reduce(array, 1.0, False, compressed)
        return array

    @must_be_awaited
    async def all_gather(self, message: Any) -> list[Any]:
        """Return a copy of every worker's message, in the order of their ranks."""
        return [pickle.loads(payload) for payload in await self._gather(message, message, list)]

    @must_be_awaited
    async def broadcast(self, message: Any, root: int = 0) -> Any:
        """Return a copy of the message that worker `root` gave. Every worker must call this."""
        whole_number("root", root, 0, self.workers - 1)
        own = message if self.rank == root else None
        roots, payloads = await self._gather(
            (root, own), own, lambda sent: ({pickle.loads(each)[0] for each in sent}, sent)
        )
        if len(roots) > 1:
            raise OptionError(f"the workers of a broadcast name different roots: {sorted(roots)}")
        return pickle.loads(payloads[root])[1]

    async def _gather(self, message: Any, counted: Any, combine: Any) -> Any:
        size = message_bytes(counted, self.weights.itemsize) if self.workers > 1 else 0
        self._count_exchange(size)
        payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        return await self._comm.all_gather(self.rank, self.workers, payload, size, combine)

    async def _reduce_compressed(self, array: Array, weight: float, mean: bool) -> None:
        """Messages cannot be added on their way, so every worker gets them all."""

        def combine(payloads: list[bytes]) -> Array:
            weights, messages = zip(*map(pickle.loads, payloads), strict=True)
            shares = np.array(weights if any(weights) else [1] * len(weights), float)
            shares /= shares.sum() if mean else 1
            pairs = zip(shares, map(self.decompress, messages), strict=True)
            return np.asarray(sum(share * update for share, update in pairs))

        message = self.compress(array)
        array[...] = (await self._gather((weight, message), message, combine)).reshape(array.shape)

    async def _reduce_factors(self, array: Array, weight: float, mean: bool) -> None:
        """The compressor makes its own all-reduces. A gradient's rows travel along with them."""
        is_gradient = isinstance(array, Gradient)
        own_rows = rows = float(array[-1]) if is_gradient else 0.0

        async def combine(parts: list[Array]) -> list[Array]:
            nonlocal rows
            if not parts:
                return []
            joined = np.concatenate([*map(np.ravel, parts), [own_rows]], dtype=parts[0].dtype)
            size = joined[:-1].nbytes if self.workers > 1 else 0
            self._count_exchange(size)
            await self._comm.all_reduce(joined, weight, mean, size)
            *pieces, (rows,) = np.split(joined, np.cumsum([part.size for part in parts]))
            return [piece.reshape(part.shape) for piece, part in zip(pieces, parts, strict=True)]

        merged = await self._codec.all_reduce(array, self._begin_compressing(array), combine)
        if is_gradient:
            merged = self.job.source.gradient_of(merged, round(rows), self.job.arrays, self.rows)
        array[...] = merged.reshape(array.shape)

    def _all_reduce(
        self, array: Array, weight: float, mean: bool, compressed: bool
    ) -> Awaitable[None]:
        if getattr(array, "dtype", None) not in _REAL or not array.flags.c_contiguous:
            raise OptionError("only contiguous float32 or float64 arrays can be averaged or summed")
        if compressed and self._codec.compressor:
            if self._codec.can_all_reduce(array):
                return self._reduce_factors(array, weight, mean)
            return self._reduce_compressed(array, weight, mean)
        size = message_bytes(array, self.weights.itemsize) if self.workers > 1 else 0
        self._count_exchange(size)
        return self._comm.all_reduce(np.asarray(array).ravel(), weight, mean, size)

    def _steps_for(self, samples: int) -> int:
        epochs, rest = divmod(samples, self.rows)
        return epochs * self._steps_per_epoch + -(-rest // (self.workers * self._batch_size))

    def _position(self, steps: int) -> int:
        epochs, rest = divmod(steps, self._steps_per_epoch)
        return epochs * self._shard_size + min(rest * self._batch_size, self._shard_size)

    def _seen_before(self, position: int) -> int:
        epochs, rest = divmod(position, self._shard_size)
        return epochs * self._local.task.feed.pass_samples + rest * self._local.task.feed.stride

    async def _allowed_steps(self) -> int:
        # Pausing before a step, and not after one, lets the merge that is due happen first.
        while (allowed := self._steps_for(self._ledger.pause_at)) <= self._steps:
            if self._is_mid_round:
                return self._all_steps
            await suspend(PAUSED)
        # A model in mid-round would cost a whole, uncompressed merge, so the round ends first.
        self._is_mid_round = self._codec.compressor is not None
        return allowed
