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
from parsgd.problem.compiled.objective import Objective
from parsgd.problem.risk import Risk, once_per_risk
from parsgd.support import machine
from parsgd.support.threads import in_parts, parts_for

_CACHE_BYTES = 32 << 20  # it is fixed, so that a seed gives one result on every machine
_SAMPLED_RUNS, _SKETCHES = 256, 32
_MOST_INFLATION = 1.25  # of the variance of a run's sum, over that of unrelated rows


def data_bytes(risk: Risk) -> int:
    return sum(part.nbytes for part in risk.data.X)


def outgrows_cache(risk: Risk) -> bool:
    return data_bytes(risk) > _CACHE_BYTES and not isinstance(risk.data.X, PairRows)


@once_per_risk
def has_related_neighbours(risk: Risk) -> bool:
    """Whether the sum over a run varies more than that over as many unrelated rows would.

    That is measured for the labels, the sample weights, the features, and the features times the
    labels. The features are first projected on a few random directions.
    """
    y, weights = risk.objective.y, risk.objective.sample_weight
    whole = y.size // RUN * RUN
    if whole < RUN * _SAMPLED_RUNS:  # too few to tell, and a copy costs nothing
        return True
    rng = np.random.default_rng(0)
    runs = rng.choice(whole // RUN, _SAMPLED_RUNS, replace=False)
    rows = (RUN * runs[:, None] + np.arange(RUN)).ravel()
    features = _sketched(risk.matrix(rows))
    signed = (features - features.mean(0)) * (y[rows] - y[rows].mean())[:, None]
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


def has_room_for_copy(risk: Risk) -> bool:
    return "runs" in risk.derived or 2 * data_bytes(risk) < machine.available_memory()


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


def shuffled_copy(objective: Objective) -> Objective:
    X, order = objective.data.X, shuffled_order(objective.y.size)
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
    by_row = {name: getattr(objective, name) for name in ("y", "sample_weight", "row_squares")}
    by_row = {name: values[order] if values.size else values for name, values in by_row.items()}
    return objective._replace(data=objective.data._replace(X=X), **by_row)
