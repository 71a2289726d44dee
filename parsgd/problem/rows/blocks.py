"""Ratings in an order that is kind to the cache.

Users and items are each dealt into bins, and the ratings of one pair of bins are stored together.
While a worker visits such a block, its factors stay in that core's cache, and other workers are
seldom in the same bins. The idea is that of LIBMF (Chin, Zhuang, Juan and Lin 2015).
"""

import math

import numpy as np

from parsgd.kernels.compiler import Array, kernel, u64
from parsgd.kernels.memory import large_zeros
from parsgd.kernels.rows import PairRows
from parsgd.problem.rows.arrays import RowArrays
from parsgd.support.threads import in_parts, parts_for

_BLOCK_BYTES = 1 << 19  # of factors; half of a core's own cache
_FEWEST_ROWS = 2048  # in a block
_NEIGHBOURS = 8  # ids that stay in one bin, because their factors share cache lines


def bins_for(arrays: RowArrays, weights: int) -> int:
    """The number of bins on each side. It is 1 if there is nothing to gain."""
    if not isinstance(arrays.data.X, PairRows):
        return 1
    wanted = weights * arrays.y.itemsize // _BLOCK_BYTES
    bins = min(wanted, math.isqrt(arrays.y.size // _FEWEST_ROWS), 255)
    return bins if bins >= 4 else 1


@kernel
def _find_blocks(pairs: Array, bin_of: Array, bins: int, blocks: Array, sizes: Array) -> None:
    for i in range(u64(blocks.size)):
        user, item = pairs[u64(2) * i], pairs[u64(2) * i + u64(1)]
        blocks[i] = bin_of[user] * bins + bin_of[item]
        sizes[blocks[i]] += 1


@kernel
def _distribute(values: Array, width: int, blocks: Array, places: Array, out: Array) -> None:
    for i in range(u64(blocks.size)):
        place = u64(places[blocks[i]])
        places[blocks[i]] += 1
        out[u64(width) * place] = values[u64(width) * i]
        if width == 2:
            out[u64(2) * place + u64(1)] = values[u64(2) * i + u64(1)]


def in_blocks(arrays: RowArrays, bins: int) -> RowArrays:
    """The same rows, sorted by block. This is a counting sort."""
    rows, pairs = arrays.y.size, arrays.data.X.columns
    bin_of = (np.arange(arrays.data.features) // _NEIGHBOURS % bins).astype(np.uint8)
    blocks, parts = np.empty(rows, np.uint16), parts_for(rows, 16)

    def count(first: int, last: int) -> tuple[int, Array]:
        sizes = np.zeros(bins * bins, np.int64)
        _find_blocks(pairs[2 * first : 2 * last], bin_of, bins, blocks[first:last], sizes)
        return first, sizes

    firsts, sizes = map(np.array, zip(*in_parts(count, rows, parts), strict=True))
    ends = np.cumsum(sizes.T).reshape(sizes.T.shape).T
    places = dict(zip(firsts.tolist(), ends - sizes, strict=True))

    def sort(values: Array) -> Array:
        out, width = large_zeros(values.size, values.dtype), values.size // rows

        def part(first: int, last: int) -> None:
            own = values[width * first : width * last]
            _distribute(own, width, blocks[first:last], places[first].copy(), out)

        in_parts(part, rows, parts)
        return out

    return arrays.reordered(arrays.data.X._replace(columns=sort(pairs)), sort)
