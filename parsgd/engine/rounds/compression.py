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
