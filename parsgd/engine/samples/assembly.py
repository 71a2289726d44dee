"""Puts a worker's `Task` together from a `Job`: its feed, its unit, its state and its writes."""

from typing import Any

import numpy as np

from parsgd.engine.job import Job, Variables
from parsgd.engine.samples.batches import DenseBatch, SparseBatch
from parsgd.engine.samples.probe import NoProbe, TimingProbe
from parsgd.engine.samples.python_batches import OptimizerWrites, PythonBatch
from parsgd.engine.samples.task import BLOCK, Feed, Task
from parsgd.engine.samples.tracer import NoTracer, Tracer, window_of
from parsgd.engine.samples.units import (
    FAR,
    SingleRow,
    Unit,
    WithWeightsAfterRead,
    WithWeightsAsRead,
)
from parsgd.engine.updates.lost_writes import CountedWrites
from parsgd.engine.updates.penalty import per_row
from parsgd.engine.updates.scale import ScalePenalty
from parsgd.engine.updates.state import RacedSums, State
from parsgd.engine.updates.writer import AtomicWrites, PlainWrites, writes_for
from parsgd.kernels.compiler import Array
from parsgd.kernels.draws import key_of_draws
from parsgd.kernels.memory import aligned_zeros
from parsgd.kernels.sampling import Sampler
from parsgd.problem.compiled.coordinates import Coordinates
from parsgd.problem.compiled.row_sums import RowSums
from parsgd.problem.python.source import PythonBatches


def row_sums(job: Job) -> RowSums:
    """Where a process adds up the batches of a compiled model."""
    return RowSums.create(job.size, job.rule.moves_every_weight, job.rule.largest_norm or 0.0)


def _feed(job: Job, budget: Array, sampler: Sampler, block: int) -> Feed:
    """One worker's alone, whose samples are the whole run's."""
    room = max(block, BLOCK)
    return Feed(
        budget=budget,
        sampler=sampler,
        draws=key_of_draws(job.seed, 0),
        curve=job.curve,
        total_rows=job.rows,
        stride=1,
        pass_samples=job.rows,
        block=block,
        lease=block,
        is_shared=False,
        marks=np.zeros(4, np.int64),
        rows=np.zeros(room + FAR, np.uint32),
        steps=np.zeros(room),
    )


def own_feed(job: Job, budget: Array, rank: int) -> Feed:
    """A worker of a round strategy draws from its shard."""
    shards, span = job.shards, -(-job.block_rows // job.workers)
    size = shards.visits(rank)
    if job.deals_afresh:
        sampler = Sampler.create(size, job.seed, 0, job.sampling, None, span or job.rows)._replace(
            deck=job.rows,
            first=shards.start(rank),
            turn=job.rows // job.workers,
            kept_for=1 if job.adapts_locally else job.workers,
        )
    else:
        sampler = Sampler.create(size, job.seed, rank, job.sampling, shards.rows_of(rank), span)
    active = job.plan.active_workers or job.workers
    pass_samples = job.rows * active // job.workers
    feed = _feed(job, budget, sampler, BLOCK)
    stride = max(1, pass_samples // (size or 1)) if shards.are_whole else active
    return feed._replace(
        draws=key_of_draws(job.seed, rank), stride=stride, pass_samples=pass_samples
    )


def _common_order(job: Job) -> Sampler:
    return Sampler.create(job.rows, job.seed, 0, job.sampling, None, job.block_rows)


def _common_feed(job: Job, budget: Array, rank: int) -> Feed:
    """All workers of a per-sample strategy draw from one order."""
    sampler = _common_order(job)
    if same_rows := job.plan.access.same_rows:
        block, is_shared = same_rows, False
        budget = budget.copy() if rank else budget
    elif job.workers == 1:
        block, is_shared = BLOCK, False
    else:  # small data gets small blocks, or one worker would take each whole epoch
        block, is_shared = min(BLOCK, max(1, job.rows // (8 * job.workers))), True
    lease = max(block, job.block_rows) if is_shared else block
    if job.has_batch_units:
        sampler = Sampler.create(job.positions(job.rows), 0, 0, "cyclic")
        block = lease = -(-block // job.unit_rows) if job.reads_rows else 1
    feed = _feed(job, budget, sampler, block)
    return feed._replace(stride=job.unit_rows, lease=lease, is_shared=is_shared)


def task_of_rows(job: Job, variables: Variables, rank: int, feed: Feed, state: State) -> Task:
    """For one process alone, on single rows of a compiled model. Other tasks are made from it."""
    return _task(job, variables, rank, feed, state, job.source.objective, SingleRow())


def _task(
    job: Job, variables: Variables, rank: int, feed: Feed, state: State, objective: Any, unit: Unit
) -> Task:
    penalty = job.proximal_penalty
    # A dense row is long enough for the compiler's own vectors.
    has_long_runs = objective is not None and objective.data.X.is_dense()
    return Task(
        objective=objective,
        unit=unit,
        rule=job.packed_rule,
        state=state,
        writes=PlainWrites()
        if has_long_runs
        else writes_for(job.rule, penalty, job.has_even_penalty),
        penalty=per_row(penalty, job.rows, job.usage),
        w=variables.w,
        scratch=aligned_zeros(job.scratch_size, job.dtype),
        feed=feed,
        probe=NoProbe(variables.running),
        reach=job.reach,
        rank=rank,
        workers=job.workers,
        delay=round(job.extra_seconds(rank) * job.unit_rows * 1e9),
    )


def sample_task(job: Job, variables: Variables, rank: int, *, races: bool = False) -> Task:
    """That of a per-sample strategy. With `races`, other processes use the variables meanwhile."""
    rule, access = job.rule, job.plan.access
    feed, state = _common_feed(job, variables.budget, rank), job.rule_state(variables)
    if rule.remembers_weights:
        state = state._replace(as_read=np.zeros(job.size, job.dtype))
    if races and job.workers > 1 and not access.locks_write:
        sums = RacedSums(np.uint64(0)) if rule.slots else state.sums
        state = state._replace(sums=sums, raced=True)

    optimizer = None
    if isinstance(source := job.source, PythonBatches):
        batch, key = job.unit_rows, job.key_of(rank)
        learner = source.learner(rank, rule, job.penalty, batch, key, variables.w)
        edges, optimizer = job.proximal_penalty.edges(job.size), learner.optimizer
        unit = PythonBatch.create(
            learner, _common_order(job), batch, edges, source.marks, job.dtype
        )
        task = _task(job, variables, rank, feed, state, None, unit)
    else:
        task = task_of_rows(job, variables, rank, feed, state)
        if job.has_batch_units:
            task = task._replace(unit=_compiled_batch(job))

    if rule.remembers_weights:
        task = task._replace(unit=_remembering(job, task.unit, state.as_read))
    if job.is_scaled:
        task = task._replace(penalty=ScalePenalty.create(job.penalty.l2, feed.steps.size))
    if job.diagnose or rule.has_damping:
        task = task._replace(probe=timing_probe(job, variables, [rank], warms_up=True))
    if optimizer:
        return task._replace(writes=OptimizerWrites.create(optimizer, job.dtype))
    if races and access.atomic:
        return task._replace(writes=AtomicWrites())
    # Counting changes the rounding, so it is kept to the runs that cannot be repeated anyway.
    if job.diagnose and feed.is_shared:
        return task._replace(writes=CountedWrites.create(task.writes))
    return task


def timing_probe(job: Job, variables: Variables, ranks: list[int], warms_up: bool) -> TimingProbe:
    """For the processes with these ranks."""
    tracer: Tracer | NoTracer = NoTracer()
    if job.trace:
        per_epoch = job.positions(job.rows) if warms_up else 0
        window = window_of(job.positions(job.samples), job.workers, per_epoch)
        unscaled = job.penalty.unpenalised if job.is_scaled else job.size
        tracer = Tracer.create(window, variables.version, ranks, job.traces_paths, unscaled)
    return TimingProbe.create(variables.running, variables.version, tracer)


def _compiled_batch(job: Job) -> Unit:
    return (DenseBatch if job.is_dense else SparseBatch)(
        _common_order(job),
        job.unit_rows,
        np.zeros(job.unit_rows + FAR, np.uint32),
        np.zeros(job.unit_rows),
        np.zeros(job.source.scratch_size, job.dtype),
        row_sums(job),
        job.penalty.edges(job.size),
    )


def _remembering(job: Job, unit: Unit, as_read: Array) -> Unit:
    kind = WithWeightsAfterRead if job.has_batch_units and not job.is_dense else WithWeightsAsRead
    start, listed = job.scratch_size - job.unit_writes, Coordinates.create(job.unit_writes)
    return kind(unit, start, listed, as_read)
