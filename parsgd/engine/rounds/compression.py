"""The interface of a compressor."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

from parsgd.errors import OptionError, flag
from parsgd.kernels.compiler import Array
from parsgd.models.base import Layout
from parsgd.support.values import Value

# Returns the mean or sum of all workers' arrays, by one all-reduce.
Combine = Callable[[list[Array]], Awaitable[list[Array]]]


class Compressor(Value):
    """Turns an update into a smaller message. The message's own size is what the run counts.

    With `error_feedback`, whatever a message leaves out is added to that worker's next update.

    Write `encode` and `decode`. What is compressed is a worker's change of the weights in a round,
    or its gradient, and not the weights that a server sends. What is left out of a gradient keeps
    the step size that it was due (Stich, Cordonnier and Jaggi 2018).

    - `bytes` counts each worker's message once. But except for `PowerSGD`'s, compressed messages
      cannot be added on their way, so without a server every worker receives all the others. The
      simulator charges for those P − 1 messages. It charges for compressing only if the compressor
      states its `passes` over an update.
    - It takes about 1 / share messages to carry one whole update, so `local_steps="auto"` gives a
      compressed run shorter rounds. It may then send more bytes in all.
    - A checkpoint waits for the end of the round, so that its model needs no uncompressed merge.
    - A compressed gradient does not say which weights its rows held, so every weight gets its mean
      penalty.

    A compressor that needs state, or the parameters' shapes, has `start(self, layout, rng)`. That
    is called once for each worker and server of a run, with an `rng` that gives all of them the
    same numbers. The compressor itself is frozen, so `start` returns a new object, whose `encode`
    and `decode` are used. Only `encode` may keep state, since any worker's object may decode a
    message, any number of times. If that object also has `async def all_reduce(self, update,
    combine)`, then workers merge through it: `await combine(arrays)` returns the mean or sum of all
    workers' arrays by one all-reduce. The method returns the merged update, and the part of the
    worker's own update that was sent. `parsgd/compressors/power_sgd.py` has all three.

    Example:
        >>> class Signs(parsgd.Compressor):
        ...     def encode(self, update, rng):
        ...         return np.float32(abs(update).mean()), np.packbits(update > 0)
        ...
        ...     def decode(self, message, size):
        ...         scale, bits = message
        ...         return scale * (2.0 * np.unpackbits(bits, count=size) - 1)
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, parsgd.Synchronous(20, compress=Signs()), 2, epochs=20).objective
        0.48
    """

    error_feedback: bool = dataclasses.field(default=True, kw_only=True)

    def start(self, layout: Layout, rng: np.random.Generator) -> Any:
        """Return what compresses for one process in one run, if that needs state or the layout.

        `rng` gives every process the same numbers. The object needs `encode` and `decode`. If it
        also has `async def all_reduce(update, combine)`, workers merge through that. It returns the
        merged update, and the part of its own update that this stands for.
        """
        return self

    def encode(self, update: Array, rng: np.random.Generator) -> Any:
        """Return the message for a vector: an array, a number, or a tuple of those."""
        raise NotImplementedError(f"{type(self).__name__} needs `encode(self, update, rng)`")

    def decode(self, message: Any, size: int) -> Array:
        """Return the vector of this size that the message stands for."""
        raise NotImplementedError(f"{type(self).__name__} needs `decode(self, message, size)`")

    @property
    def turnover(self) -> float:
        """About how many messages it takes to carry one whole update. "auto" allows for it."""
        return 1 + self.lag

    @property
    def lag(self) -> float:
        """About how many messages even a large entry waits, which limits the automatic step."""
        return 0.0

    @property
    def passes(self) -> float:
        """The passes over an update that a simulator charges for compressing it."""
        return 0.0

    @property
    def is_biased(self) -> bool:
        """Whether a message is known to be wrong on average if there is no error feedback."""
        return False

    @property
    def is_lossless(self) -> bool:
        return False


def check_compressor(name: str, given: object) -> None:
    if not isinstance(given, Compressor):
        raise OptionError(f"{name} must be one such as parsgd.TopK(0.01), not {given!r}")
    flag("error_feedback", given.error_feedback)
