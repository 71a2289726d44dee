"""The exchanges in which all workers take part."""

import copy
import pickle
from collections.abc import Awaitable, Callable, Generator
from typing import Any

import numpy as np

from parsgd.engine.rounds.communicator import REAL, Combining, Transfer
from parsgd.engine.rounds.messages import message_bytes
from parsgd.engine.rounds.peer import Peer, made_once, must_be_awaited
from parsgd.errors import OptionError, whole_number
from parsgd.kernels.compiler import Array
from parsgd.problem.gradients import Gradient
from parsgd.storage.plain import Kind


class Pending:
    """A collective that goes on while the worker computes. `await` it for its result."""

    def __init__(self, worker: "Collectives", transfer: Transfer) -> None:
        self.worker, self.transfer = worker, transfer

    def __await__(self) -> Generator[Any, Any, Any]:
        return self.worker.wait_for(self).__await__()

    def __deepcopy__(self, memo: Any) -> "Pending":
        return self

    @classmethod
    def kind(cls, worker: Any) -> Kind:
        """How one is saved. By then it is done."""

        def pack(pending: Pending) -> list[Any]:
            return [pending.transfer.result, pending.transfer.joined_at, pending.transfer.ends_at]

        return Kind("pending", cls, pack, lambda x: cls(worker, Transfer(x[0], True, *x[1:])))


class Collectives(Peer):
    @must_be_awaited
    async def average(
        self, array: Array, weight: float = 1.0, *, compressed: bool = False, name: Any = None
    ) -> Array:
        """Replace `array`, in place, by the weighted mean of every worker's.

        If it is `compressed`, the array must be an update, and goes through `compress` under
        its `name`.
        """
        await self._all_reduce(array, float(weight), True, compressed, name)
        return array

    @must_be_awaited
    async def sum(self, array: Any, *, compressed: bool = False, name: Any = None) -> Array:
        """Replace `array`, in place, by the sum of every worker's."""
        await self._all_reduce(array, 1.0, False, compressed, name)
        return array

    @made_once()
    def start_average(
        self, array: Array, weight: float = 1.0, *, compressed: bool = False, name: Any = None
    ) -> Pending:
        """Begin `average`, and return at once. The result is a new array, and this one is free.

        All workers must start their collectives in the same order.
        """
        return self._start_all_reduce(array, float(weight), True, compressed, name)

    @made_once()
    def start_sum(self, array: Array, *, compressed: bool = False, name: Any = None) -> Pending:
        """Begin `sum`, and return at once, as `start_average` does."""
        return self._start_all_reduce(array, 1.0, False, compressed, name)

    @made_once()
    def start_combining(
        self, weight: float, message: Any, combine: Callable[..., Any], adds_up: bool = False
    ) -> Pending:
        """Begin an all-gather, whose result is `combine(weights, messages)`.

        A simulator calls that only once for all workers, so it must change nothing.
        """

        def unpickled(payloads: list[bytes]) -> Any:
            return combine(*zip(*map(pickle.loads, payloads), strict=True))

        combining = Combining(unpickled, adds_up)
        return Pending(self, self._start_gather((weight, message), message, combining))

    @must_be_awaited
    async def wait_for(self, pending: Pending) -> Any:
        await self._comm.finish(pending.transfer)
        result = pending.transfer.result
        return copy.deepcopy(result) if self._comm.is_virtual else result  # all have the one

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

    def _before_collective(self, array: Array | None) -> None:
        """`array` is what the collective is about to replace, if anything."""

    def _start_gather(self, message: Any, counted: Any, combine: Combining) -> Transfer:
        self._before_collective(None)
        size = self._counted(counted)
        payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._ledger.started += 1
        return self._comm.start_all_gather(self.rank, self.workers, payload, size, combine)

    async def _gather(self, message: Any, counted: Any, function: Any) -> Any:
        transfer = self._start_gather(message, counted, Combining(function))
        await self._comm.finish(transfer)
        return transfer.result

    def _counted(self, message: Any) -> int:
        """Count what this worker sends in a collective, and return its bytes."""
        size = message_bytes(message, self.weights.itemsize) if self.workers > 1 else 0
        self._count_exchange(size)
        return size

    def _start_compressed(self, array: Array, weight: float, mean: bool, name: Any) -> Pending:
        """Messages cannot be added on their way, so every worker gets them all."""

        def combine(weights: Any, messages: Any) -> Array:
            shares = np.array(weights if any(weights) else [1] * len(weights), float)
            shares /= shares.sum() if mean else 1
            pairs = zip(shares, map(self.decompress, messages), strict=True)
            total, merged = sum(share * update for share, update in pairs), np.empty_like(array)
            merged[...] = np.asarray(total).reshape(array.shape)
            return merged

        return self.start_combining(weight, self._compress(array, name), combine)

    async def _reduce_compressed(self, array: Array, weight: float, mean: bool, name: Any) -> None:
        transfer = self._start_compressed(array, weight, mean, name).transfer
        await self._comm.finish(transfer)
        array[...] = transfer.result

    async def _reduce_factors(self, array: Array, weight: float, mean: bool, name: Any) -> None:
        """The compressor makes its own all-reduces. A gradient's tally travels along with them."""
        own_tally = tally = array.tally if isinstance(array, Gradient) else np.zeros(0)

        async def combine(parts: list[Array]) -> list[Array]:
            nonlocal tally
            if not parts:
                return []
            joined = np.concatenate([*map(np.ravel, parts), own_tally], dtype=parts[0].dtype)
            size = sum(part.size for part in parts) * joined.itemsize if self.workers > 1 else 0
            self._count_exchange(size)
            await self._comm.all_reduce(joined, weight, mean, size)
            *pieces, tally = np.split(joined, np.cumsum([part.size for part in parts]))
            return [piece.reshape(part.shape) for piece, part in zip(pieces, parts, strict=True)]

        merged = await self._codec.all_reduce(array, name, self._begin_compressing(array), combine)
        if tally.size:
            tally[-1] = round(tally[-1])
            merged = self.job.source.gradient_of(merged, tally, self.rows)
        array[...] = merged.reshape(array.shape)

    def _all_reduce(
        self, array: Array, weight: float, mean: bool, compressed: bool, name: Any
    ) -> Awaitable[None]:
        _require_real(array)
        self._before_collective(array)
        if compressed and self._codec.compressor:
            name = self._name_of(array, name)
            if self._codec.can_all_reduce(array, name):
                return self._reduce_factors(array, weight, mean, name)
            return self._reduce_compressed(array, weight, mean, name)
        return self._comm.all_reduce(np.asarray(array).ravel(), weight, mean, self._counted(array))

    def _start_all_reduce(
        self, array: Array, weight: float, mean: bool, compressed: bool, name: Any
    ) -> Pending:
        self._ledger.require_awaited()
        _require_real(array)
        self._before_collective(None)
        if compressed and self._codec.compressor:
            return self._start_compressed(array, weight, mean, self._name_of(array, name))
        self._ledger.started += 1
        return Pending(self, self._comm.start_all_reduce(array, weight, mean, self._counted(array)))


def _require_real(array: Any) -> None:
    if not isinstance(array, np.ndarray) or array.dtype not in REAL or not array.flags.c_contiguous:
        raise OptionError("only contiguous float32 or float64 arrays can be averaged or summed")
