"""Brings together what the workers hold of a model in Python, besides its weights."""

from collections.abc import Sequence

import numpy as np

from parsgd.engine.job import Job
from parsgd.kernels.compiler import Array
from parsgd.problem.gradients import ModelState


def merged_state(job: Job, states: Sequence[ModelState]) -> ModelState:
    """Given each process's. A worker counts as much as it does in the mean of the weights."""
    shares = {rank: job.share_of_mean(rank) for rank in job.evaluated}
    buffers = {}
    for name in dict.fromkeys(name for rank in shares for name in states[rank].buffers):
        buffers[name] = _mean([(states[rank].buffers.get(name), shares[rank]) for rank in shares])
    shares |= dict.fromkeys(range(job.workers, job.processes), 1.0)  # a server
    changes = [(states[rank].to_evaluation, share) for rank, share in shares.items()]
    has_any = any(change is not None for change, _ in changes)
    return ModelState(buffers, _mean(changes) if has_any else None)


def _mean(held: list[tuple[Array | None, float]]) -> Array:
    """Over the processes that have one. Whole numbers, such as counts of steps, are the first's."""
    arrays, shares = zip(*((x, share) for x, share in held if x is not None), strict=True)
    first = arrays[0]
    can_average = first.dtype.kind in "fc" and all(x.shape == first.shape for x in arrays)
    if not can_average or not sum(shares) or all(np.array_equal(x, first) for x in arrays):
        return first
    return np.asarray(np.average(arrays, 0, shares), first.dtype)
