"""Puts a worker's `Task` together from a `Job`: its feed, its unit, its state and its writes."""

from typing import Any

import numpy as np

from parsgd.engine.job import Job, Variables
from parsgd.engine.optimizer_writes import OptimizerWrites
from parsgd.engine.samples.batches import DenseBatch, SparseBatch
from parsgd.engine.samples.probe import NoProbe, Probe
from parsgd.engine.samples.task import BLOCK, Feed, Task
from parsgd.engine.samples.units import (
    FAR,
    SingleRow,
    Unit,
    WithWeightsAfterRead,
    WithWeightsAsRead,
)
from parsgd.engine.updates.penalty import per_row
from parsgd.engine.updates.scale import ScalePenalty
from parsgd.engine.updates.state import PlainSums, RacedSums, State
from parsgd.engine.updates.writer import AtomicWrites, CountedWrites, FusedWrites, PlainWrites
from parsgd.kernels.compiler import Array
from parsgd.kernels.sampling import Sampler
from parsgd.problem.compiled.coordinates import Coordinates
from parsgd.problem.gradients import Batches
from parsgd.support.values import is_built_in


def batches_of(job: Job, rank: int) -> Batches:
    """Where a process adds up its batches."""
    key = job.key_of(rank)
    return job.source.batches(job.arrays, job.penalty, job.rule, job.plan.batch_size, key)


def _feed(job: Job, budget: Array, sampler: Sampler, block: int) -> Feed:
    """One worker's alone, whose samples are the whole run's."""
    room = max(block, BLOCK)
    return Feed(
        budget=budget,
        sampler=sampler,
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


def _own_feed(job: Job, budget: Array, rank: int) -> Feed:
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
    return _feed(job, budget, sampler, BLOCK)._replace(stride=active, pass_samples=pass_samples)


def _common_feed(job: Job, budget: Array, rank: int) -> Feed:
    """All workers of a per-sample strategy draw from one order."""
    sampler = Sampler.create(job.rows, job.seed, 0, job.sampling, None, job.block_rows)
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


def _unit(job: Job, rank: int, as_read: Array) -> Unit:
    unit: Unit = SingleRow()
    remembering = WithWeightsAsRead
    if job.has_batch_units:
        unit = (DenseBatch if job.is_dense else SparseBatch)(
            Sampler.create(job.rows, job.seed, 0, job.sampling, None, job.block_rows),
            job.unit_rows,
            np.zeros(job.unit_rows + FAR, np.uint32),
            np.zeros(job.unit_rows),
            np.zeros(job.row_scratch_size, job.dtype),
            batches_of(job, rank).sums,
            job.source.proximal_part(job.penalty).edges(job.size),
        )
        remembering = WithWeightsAsRead if job.is_dense else WithWeightsAfterRead
    if not as_read.size:
        return unit
    start, listed = job.scratch_size - job.unit_writes, Coordinates.create(job.unit_writes)
    return remembering(unit, start, listed, as_read)


def _writes(job: Job, rank: int, feed: Feed, is_atomic: bool) -> Any:
    if job.rule.in_python:
        return OptimizerWrites(id(batches_of(job, rank).optimizer), np.zeros(2))
    if is_atomic:
        return AtomicWrites()
    # Counting changes the rounding, so it is kept to the runs that cannot be repeated anyway.
    if job.diagnose and feed.is_shared:
        return CountedWrites(np.zeros(2, np.int64))
    is_plain = job.rule.is_plain and job.has_even_penalty and not job.penalty.l1
    # A dense row is long enough for the compiler's own vectors.
    has_short_runs = not job.arrays.objective.data.X.is_dense()
    if is_plain and has_short_runs and (is_built_in(type(job.model)) or not job.reads_rows):
        return FusedWrites()
    return PlainWrites()


def build_task(job: Job, variables: Variables, rank: int, *, races: bool = False) -> Task:
    """With `races`, other processes use the variables at the same time.

    The task of a round strategy has the penalty for each weight. `LocalSteps` adds any scale.
    """
    rule, access, as_read = job.rule, job.plan.access, np.zeros(0, job.dtype)
    penalty: Any = per_row(job.source.proximal_part(job.penalty), job.rows, job.arrays)
    if job.strategy.in_rounds:
        feed = _own_feed(job, variables.budget, rank)
    else:
        feed = _common_feed(job, variables.budget, rank)
        if rule.remembers_weights:
            as_read = np.zeros(job.size, job.dtype)
        if job.is_scaled:
            penalty = ScalePenalty.create(job.penalty.l2, feed.steps.size)
    is_raced = races and job.workers > 1 and not access.locks_write
    state = State(
        slots=variables.slots,
        slopes=variables.slopes,
        inverse_counts=job.arrays.inverse_counts,
        sums=RacedSums(np.uint64(0)) if is_raced and rule.slots else PlainSums(),
        raced=is_raced,
        is_adaptive=rule.is_adaptive,
        as_read=as_read,
        w=variables.w,
        passes=0,
        number=0,
        earlier=job.resumed.updates,
    )
    is_probed = job.diagnose or rule.has_damping
    running = variables.running
    return Task(
        objective=job.arrays.objective,
        unit=_unit(job, rank, as_read),
        rule=job.packed_rule,
        state=state,
        writes=_writes(job, rank, feed, races and access.atomic),
        penalty=penalty,
        w=variables.w,
        scratch=np.zeros(job.scratch_size, job.dtype),
        feed=feed,
        probe=Probe.create(running, variables.version) if is_probed else NoProbe(running),
        reach=job.reach,
        rank=rank,
        workers=job.workers,
        delay=round(job.extra_seconds(rank) * job.unit_rows * 1e9),
    )
