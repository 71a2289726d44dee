"""Rows in an order in which neighbours are unrelated, so that runs of them can be visited.

Most large files are in such an order already, and are used as they are. One that is sorted, by its
labels or in time, is copied once in a shuffled order.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from parsgd.kernels.compiler import Array, kernel, u64
from parsgd.kernels.memory import large_zeros
from parsgd.kernels.rows import DenseRows, PairRows
from parsgd.kernels.sampling import RUN, Sampler, draw_rows
from parsgd.problem.rows.arrays import RowArrays
from parsgd.problem.rows.training import TrainingRows
from parsgd.support import machine
from parsgd.support.threads import in_parts, parts_for

_CACHE_BYTES = 32 << 20  # it is fixed, so that a seed gives one result on every machine
_SAMPLED_RUNS, _SKETCHES = 256, 32
_MOST_INFLATION = 1.25  # of the variance of a run's sum, over that of unrelated rows


def data_bytes(rows: TrainingRows) -> int:
    return sum(part.nbytes for part in rows.data.X)


def outgrows_cache(rows: TrainingRows) -> bool:
    return data_bytes(rows) > _CACHE_BYTES and not isinstance(rows.data.X, PairRows)


def has_related_neighbours(rows: TrainingRows) -> bool:
    """Whether the sum over a run varies more than that over as many unrelated rows would.

    That is measured for the labels, the sample weights, the features, and the features times the
    labels. The features are first projected on a few random directions.
    """
    y, weights = rows.y, rows.sample_weight
    whole = y.size // RUN * RUN
    if whole < RUN * _SAMPLED_RUNS:  # too few to tell, and a copy costs nothing
        return True
    rng = np.random.default_rng(0)
    runs = rng.choice(whole // RUN, _SAMPLED_RUNS, replace=False)
    picked = (RUN * runs[:, None] + np.arange(RUN)).ravel()
    features = _sketched(rows.matrix(picked))
    signed = (features - features.mean(0)) * (y[picked] - y[picked].mean())[:, None]
    by_row = [column[:whole, None] for column in (y, weights) if column.size]
    return any(_inflation(values) > _MOST_INFLATION for values in [*by_row, features, signed])


def _sketched(X: Any) -> Array:
    if not sp.issparse(X):
        spread = X.std(0)
        return X / np.where(spread > 0, spread, 1)
    # Each feature goes to one of the sketches, with a sign that follows from its number.
    mixed = (X.indices.astype(np.uint32) * np.uint32(0x9E3779B1)) >> np.uint32(16)
    values = np.where(mixed // _SKETCHES % 2, X.data, -X.data)
    return sp.csr_array((values, mixed % _SKETCHES, X.indptr), (X.shape[0], _SKETCHES)).toarray()


def _inflation(values: Array) -> float:
    means = values.reshape(-1, RUN, values.shape[1]).mean(1, float)
    spread = float(values.var(0, float).sum())
    return RUN * float(means.var(0).sum()) / spread if spread > 0 else 0.0


def has_room_for_copy(rows: TrainingRows) -> bool:
    return "runs" in rows.store.copies or 2 * data_bytes(rows) < machine.available_memory()


def shuffled_order(rows: int) -> Array:
    """The row that each place of the copy holds."""
    draw_rows(Sampler.create(rows, 0, 2**33, "reshuffle"), 0, order := np.empty(rows, np.uint32))
    return order


@kernel
def _gather(values: Array, starts: Array, order: Array, new_starts: Array, out: Array) -> None:
    for k in range(order.size):
        source, target = u64(starts[order[k]]), u64(new_starts[k])
        for p in range(u64(new_starts[k + 1]) - target):
            out[target + p] = values[source + p]


def shuffled_copy(arrays: RowArrays) -> RowArrays:
    X, order = arrays.data.X, shuffled_order(arrays.y.size)
    machine.require_memory(sum(part.nbytes for part in X), "a shuffled copy of X")
    if hasattr(X, "starts"):
        starts = X.starts
    else:
        starts = np.arange(order.size + 1) * (int(X.width) if isinstance(X, DenseRows) else 2)
    new_starts = np.append(0, np.cumsum(np.diff(starts)[order]))

    def gathered(values: Array) -> Array:
        out = large_zeros(values.size, values.dtype)

        def part(first: int, last: int) -> None:
            _gather(values, starts, order[first:last], new_starts[first : last + 1], out)

        if values.size:
            in_parts(part, order.size, parts_for(values.size))
        return out

    parts = {
        name: gathered(getattr(X, name)) for name in X._fields if name in ("values", "columns")
    }
    X = X._replace(**parts | ({"starts": new_starts} if hasattr(X, "starts") else {}))
    return arrays.reordered(X, lambda values: values[order])
