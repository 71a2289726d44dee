"""Measures how quickly this machine's cores can read from memory."""

import time

import numpy as np

from parsgd.kernels.compiler import Array, kernel, u64
from parsgd.support import machine
from parsgd.support.threads import in_parts

# They are far more than the caches hold.
_LEAST_BYTES, _BYTES_PER_CORE = 256 << 20, 32 << 20


@kernel
def _read(words: Array) -> int:
    total = 0
    for k in range(u64(words.size)):
        total ^= words[k]
    return total


class Stream:
    """An array that some cores read at once."""

    def __init__(self, cores: int) -> None:
        size = min(max(_LEAST_BYTES, cores * _BYTES_PER_CORE), machine.available_memory() // 4)
        self._words = np.ones(size // 8, np.int64)
        _read(self._words[:0])

    def bandwidth(self, cores: int) -> float:
        """In bytes per second, for all of them together."""
        words, began = self._words, time.perf_counter()
        in_parts(lambda first, last: _read(words[first:last]), words.size, cores)
        return words.nbytes / (time.perf_counter() - began)
