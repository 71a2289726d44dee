"""Puts together the probe that all fibers of a per-sample run share, from the run's costs."""

import numba
import numpy as np

from parsgd.backends.simulator.coherence import CACHE_LINE, LINE_BYTES, Coherence
from parsgd.backends.simulator.costs import Costs
from parsgd.backends.simulator.probe import (
    DELAYED,
    NO_DELAY,
    RUN,
    WORKER,
    GreenletProbe,
    VirtualProbe,
)
from parsgd.backends.simulator.scheduler import Scheduler
from parsgd.engine.job import Job, Variables
from parsgd.engine.samples.assembly import timing_probe
from parsgd.engine.samples.task import Task
from parsgd.kernels.compiler import Array, Records
from parsgd.kernels.locks import LINE
from parsgd.kernels.pipeline import tuple_classes
from parsgd.support.values import is_built_in


def virtual_probe(
    job: Job,
    task: Task,
    variables: Variables,
    costs: Costs,
    delay: int | None,
    ranks: list[int],
    shared_words: int,
) -> VirtualProbe:
    """`ranks` has each fiber's, and `shared_words` is the size of the locks and counters."""
    scheduler = Scheduler.create(job.processes)
    # A fiber may take each of the strategy's locks and counters in turn without spinning.
    scheduler.state["most_polls"] = 32 + 2 * shared_words // LINE
    run = np.zeros(1, RUN)
    run["delay"] = NO_DELAY if delay is None else delay
    run["handoff"], run["transfer"], run["merge"] = costs.handoff, costs.stream, costs.merge
    slots = 1 + (delay or 0)
    kind = VirtualProbe if _fits_small_stacks(job, task) else GreenletProbe
    return kind(
        *timing_probe(job, variables, ranks, warms_up=False),
        scheduler,
        run,
        _workers(job, costs),
        costs.job_times,
        _coherence(job, costs, variables.w),
        np.zeros(slots, DELAYED),
        np.zeros((slots, job.scratch_size), job.dtype),
    )


def _workers(job: Job, costs: Costs) -> Records:
    """One record for each fiber, of which the server's comes first."""
    fibers = np.zeros(job.processes, WORKER)
    server, workers = fibers[: -job.workers], fibers[-job.workers :]
    # A batch takes as long as its rows would, but its write reaches each weight only once.
    written = _rows_written(job)
    workers["read"] = costs.read * job.unit_rows + costs.write * (job.unit_rows - written)
    workers["write"], server["write"] = costs.write * written, costs.serve * written
    workers["streaming"] = costs.streaming * job.unit_rows
    fibers["factor"] = 1
    return fibers


def _coherence(job: Job, costs: Costs, w: Array) -> Coherence:
    moves_cost = job.processes > 1 and costs.miss + costs.line > 0
    return Coherence(
        np.zeros(w.nbytes // LINE_BYTES + 1 if moves_cost else 0, CACHE_LINE),
        np.zeros(2, np.int64),
        np.zeros(2),
        costs.miss,
        costs.line,
        costs.cache_bytes / LINE_BYTES,
        1 + job.strategy.rule.slots,
    )


def _fits_small_stacks(job: Job, task: Task) -> bool:
    """Only parsgd's own kernels, once optimised, are known to need little stack and no Python.

    A user's code may recurse, call LAPACK, or enter the interpreter, as `print` does. Larger stacks
    would not help, because Python 3.14 aborts when it finds itself outside its thread's stack.
    """
    if not job.source.reads_rows or not numba.config.OPT:  # the first has its gradient in Python
        return False
    return all(map(is_built_in, (type(job.strategy), *tuple_classes(numba.typeof(task)))))


def _rows_written(job: Job) -> float:
    """The expected number of weights in a batch, as a multiple of that in a row."""
    if job.unit_rows == 1:
        return 1.0
    missed = (1 - job.counts / job.rows).clip(0) ** job.unit_rows
    return float((1 - missed).sum()) / (job.work_per_row or 1)
