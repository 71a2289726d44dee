"""What a problem needs in order to spread its rows over machines. The MPI back end provides it."""

import contextlib
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from parsgd.kernels.compiler import Array


class Ranks(Protocol):
    """The processes that each run a copy of the program. All of them must make each call."""

    rank: int
    size: int

    def reduce(self, value: Any, operation: str = "SUM") -> Any: ...
    def gather(self, thing: Any) -> list[Any]: ...
    def counts_from_all(self, counts: Array) -> Array: ...
    def exchange(
        self, values: Array, counts: Array, out: Array, received: Array, at: Array
    ) -> None: ...


class Spread:
    """Who holds the rows. Here, this one process has them all."""

    is_sharded = False

    def total(self, value: Any) -> Any:
        """The sum over the processes that share the rows."""
        return value

    def largest(self, value: float) -> float:
        return value

    def holds_all(self, count: int) -> bool:
        return True

    def every(self, stride: int, count: int) -> Array:
        """Where this process has the rows whose numbers are multiples of `stride`."""
        return np.arange(0, count, stride)


class OverRanks(Spread):
    is_sharded = True

    def __init__(self, ranks: Ranks, numbers: Array) -> None:
        """This rank holds the rows with these numbers."""
        self._ranks, self._numbers = ranks, numbers

    def total(self, value: Any) -> Any:
        return self._ranks.reduce(value)

    def largest(self, value: float) -> float:
        return self._ranks.reduce(float(value), "MAX")

    def holds_all(self, count: int) -> bool:
        return self._numbers.size == count

    def every(self, stride: int, count: int) -> Array:
        return np.flatnonzero(self._numbers % stride == 0)


class Place(Protocol):
    """The part of a back end that `load` uses."""

    def ranks(self) -> Ranks | None: ...
    def guard(self) -> contextlib.AbstractContextManager[None]: ...
    def require_same(self, facts: Callable[[], dict[str, Any]]) -> None: ...
