"""Shares a pass over the data among threads. The kernels release the GIL."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from parsgd.support import machine

ENTRIES_PER_PART = 1 << 18  # less work than this takes about as long as starting a thread

Found = TypeVar("Found")


def in_parts(work: Callable[[int, int], Found], size: int, parts: int) -> list[Found]:
    """Call `work(first, last)` for so many equal parts of `range(size)`, and list the answers."""
    parts = max(1, min(parts, size))
    edges = [size * k // parts for k in range(parts + 1)]
    if parts == 1 or (cores := machine.default_cores()) == 1:
        return list(itertools.starmap(work, itertools.pairwise(edges)))
    numbers = itertools.count(os.getpid())
    with ThreadPoolExecutor(
        min(parts, cores), initializer=lambda: machine.move_to_core(next(numbers))
    ) as threads:
        return list(threads.map(work, edges[:-1], edges[1:]))


def parts_for(entries: float, most: int = 256) -> int:
    """It does not depend on the number of cores, so neither does the rounding of a sum."""
    return min(most, 1 << max(0, int(entries // ENTRIES_PER_PART).bit_length() - 1))


@functools.cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


def one_blas_thread() -> contextlib.AbstractContextManager[Any]:
    """More would give one worker several cores, and would go on spinning beside the others."""
    return _thread_pools().limit(limits=1, user_api="blas")
