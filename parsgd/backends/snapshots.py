"""The model of a run at a pause, and what it costs to bring that together."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from parsgd.engine.job import Job
from parsgd.engine.samples.strategy import Shared
from parsgd.engine.updates.scale import divide
from parsgd.kernels.compiler import Array
from parsgd.kernels.reduction import mean_squared_spread


class MergeCost(NamedTuple):
    """The cost of bringing the workers' weights together into one model."""

    seconds: float = 0.0
    bytes: int = 0
    rounds: int = 0

    @classmethod
    def of_all_reduce(cls, job: Job, seconds: float) -> "MergeCost":
        return cls(seconds, len(job.evaluated) * job.size * job.dtype.itemsize, 1)


class Snapshot(NamedTuple):
    """The model at a pause. If no process holds it yet, `merge` is what it would take."""

    weights: Array
    disagreement: float = 0.0  # the workers' mean squared distance from their mean
    merge: MergeCost = MergeCost()


def sample_snapshot(job: Job, w: Array, shared: Shared, divisor: float) -> Snapshot:
    """The model of a per-sample strategy, with the real time of any merge that it needed."""
    began, merge = time.perf_counter(), MergeCost()
    if (weights := shared.merged(w)) is None:
        weights = w.copy()
    else:
        merge = MergeCost(time.perf_counter() - began)
    divide([weights], job.penalty.unpenalised, divisor)
    with unscaled(job, copies := shared.copies(), [divisor] * len(copies)):
        return Snapshot(weights, shared.disagreement(), merge)


@contextlib.contextmanager
def unscaled(job: Job, vectors: Any, divisors: Sequence[float]) -> Iterator[None]:
    """Let vectors hold the weights that they stand for, and then put back the very same bits."""
    scaled = [(v, divisor) for v, divisor in zip(vectors, divisors, strict=False) if divisor != 1]
    originals = [vector.copy() for vector, _ in scaled]
    for vector, divisor in scaled:
        divide([vector], job.penalty.unpenalised, divisor)
    try:
        yield
    finally:
        for (vector, _), original in zip(scaled, originals, strict=True):
            vector[...] = original


def round_snapshot(job: Job, vectors: Array, merge: Callable[[], float]) -> Snapshot:
    """The model of a round-based strategy: the server's weights, or the mean of the workers'.

    `vectors` has a row for each process. `merge` must put the mean into one more row, the last,
    and return the seconds that this took.
    """
    is_all = len(job.evaluated) == job.workers  # a slice copies nothing
    disagreement = mean_squared_spread(vectors[slice(job.workers) if is_all else job.evaluated])
    if job.evaluates_server or disagreement == 0:
        holder = job.workers if job.evaluates_server else job.evaluated[0]
        return Snapshot(vectors[holder, : job.size].copy(), disagreement)
    cost = MergeCost.of_all_reduce(job, merge())
    return Snapshot(vectors[-1, : job.size].copy(), disagreement, cost)
