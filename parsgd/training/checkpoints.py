"""Where a run pauses, and what it does at each pause.

A run pauses to RECORD a checkpoint, to CHECK the stopping rule, or to add the current iterate to
the AVERAGE. Positions in the run are counted in samples.
"""

import heapq
import itertools
import math
from collections.abc import Iterator

import numpy as np

from parsgd.engine.job import Job
from parsgd.training.budget import samples_in
from parsgd.training.options import Options

RECORD, CHECK, AVERAGE = "record", "check", "average"
_AVERAGES_PER_EPOCH = 16
_LOG_SPACED_CHECKPOINTS = 40
_TIMED_CHECKPOINTS = 20  # also for a budget that is not whole epochs


def epoch_ends(epochs: float) -> Iterator[float]:
    """Every epoch up to 200, then every 1% more, so that a long run's curve stays small."""
    epoch: float = 0
    while epoch < epochs:
        epoch = min(epochs, epoch + max(1, epoch // 100))
        yield epoch


def _spaced(samples: int, count: int, spacing: str, rows: int) -> Iterator[int]:
    """`count` distinct positions, of which the last is the end of the run."""
    count = min(count, samples)
    if spacing == "linear":
        return (-(-samples * k // count) for k in range(1, count + 1))
    positions = (
        np.geomspace(samples, max(1, min(rows // 8, samples // 32)), count)[::-1]
        .round()
        .astype(int)
    )
    # Rounding makes early positions coincide, so each is pushed past the one before it.
    ranks = np.arange(count)
    distinct = np.maximum.accumulate(positions - ranks) + ranks
    return iter(np.minimum(distinct, samples - ranks[::-1]).tolist())


def pauses(job: Job, options: Options) -> Iterator[tuple[int, set[str]]]:
    """The positions at which the run pauses, in order, each with the actions that are due."""
    rows, epochs = job.rows, job.epochs
    # A run that has only a time limit takes its checkpoints from `deadlines` instead.
    count = 1 if options.is_timed else options.checkpoints
    if count is None and options.spacing == "log":
        count = _LOG_SPACED_CHECKPOINTS
    if count is None and epochs > options.budget and not job.plan.own_epochs:
        count = int(options.budget)  # the extra epochs of small data are very short
    if count is None and epochs % 1:
        count = _TIMED_CHECKPOINTS
    if count is None:
        records: Iterator[int] = (samples_in(epoch, rows) for epoch in epoch_ends(epochs))
    else:
        records = _spaced(samples_in(epochs, rows), count, options.spacing, rows)
    streams = [((position, RECORD) for position in records)]
    if options.can_converge:
        # Checks have their own positions, so that the checkpoints cannot change the result.
        streams.append((samples_in(epoch, rows), CHECK) for epoch in epoch_ends(epochs))
    if options.average_from is not None:
        first = math.floor(options.average_from * _AVERAGES_PER_EPOCH) + 1
        ticks = range(first, math.ceil(epochs * _AVERAGES_PER_EPOCH) + 1)
        end = samples_in(epochs, rows)
        streams.append((min(end, -(-rows * k // _AVERAGES_PER_EPOCH)), AVERAGE) for k in ticks)
    for position, group in itertools.groupby(heapq.merge(*streams), key=lambda pause: pause[0]):
        yield position, {action for _, action in group}


def deadlines(options: Options) -> list[float]:
    """The times on the run's clock at which a checkpoint is due. The last is the time limit."""
    limit = options.max_seconds or math.inf
    count = (options.checkpoints or _TIMED_CHECKPOINTS) if options.is_timed else 1
    return [limit * k / count for k in range(1, count + 1)]
