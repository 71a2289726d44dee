"""The exchanges in which all workers take part."""

import pickle
from collections.abc import Awaitable
from typing import Any

import numpy as np

from parsgd.engine.rounds.messages import message_bytes
from parsgd.engine.rounds.peer import Peer, must_be_awaited
from parsgd.errors import OptionError, whole_number
from parsgd.kernels.compiler import Array
from parsgd.problem.gradients import Gradient

_REAL = np.dtype(np.float32), np.dtype(np.float64)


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

    async def _gather(self, message: Any, counted: Any, combine: Any) -> Any:
        self._before_collective(None)
        size = message_bytes(counted, self.weights.itemsize) if self.workers > 1 else 0
        self._count_exchange(size)
        payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        return await self._comm.all_gather(self.rank, self.workers, payload, size, combine)

    async def _reduce_compressed(self, array: Array, weight: float, mean: bool, name: Any) -> None:
        """Messages cannot be added on their way, so every worker gets them all."""

        def combine(payloads: list[bytes]) -> Array:
            weights, messages = zip(*map(pickle.loads, payloads), strict=True)
            shares = np.array(weights if any(weights) else [1] * len(weights), float)
            shares /= shares.sum() if mean else 1
            pairs = zip(shares, map(self.decompress, messages), strict=True)
            return np.asarray(sum(share * update for share, update in pairs))

        message = self._compress(array, name)
        array[...] = (await self._gather((weight, message), message, combine)).reshape(array.shape)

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
        if getattr(array, "dtype", None) not in _REAL or not array.flags.c_contiguous:
            raise OptionError("only contiguous float32 or float64 arrays can be averaged or summed")
        self._before_collective(array)
        if compressed and self._codec.compressor:
            name = self._name_of(array, name)
            if self._codec.can_all_reduce(array, name):
                return self._reduce_factors(array, weight, mean, name)
            return self._reduce_compressed(array, weight, mean, name)
        size = message_bytes(array, self.weights.itemsize) if self.workers > 1 else 0
        self._count_exchange(size)
        return self._comm.all_reduce(np.asarray(array).ravel(), weight, mean, size)
