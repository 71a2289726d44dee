"""The order in which a run visits the rows, and the order in which they lie in memory."""

import dataclasses

import numpy as np

from parsgd.engine.facts import Facts
from parsgd.engine.fitness import may_renumber_rows
from parsgd.engine.job import Job
from parsgd.engine.plan import Plan
from parsgd.engine.strategy import Strategy
from parsgd.kernels.compiler import Array
from parsgd.kernels.memory import share, shared_zeros
from parsgd.kernels.sampling import RUN, owners
from parsgd.problem.risk import Risk
from parsgd.training.options import Options

_ROWS_DEALT_TOGETHER = 16 * RUN


def choose_sampling(
    facts: Facts, strategy: Strategy, plan: Plan, risk: Risk, options: Options, simulated: bool
) -> str:
    if plan.sampling or options.sampling != "auto":
        return plan.sampling or options.sampling
    if plan.batch_size > 1 or options.shards != "random":  # a batch needs unrelated rows
        return "reshuffle"
    return risk.quickest_order(simulated, may_renumber_rows(facts, strategy, plan))


def placed(job: Job, risk: Risk, is_shared: bool) -> tuple[Job, Array | None]:
    """The job with its large arrays in their final order, and where the workers can reach them.

    If the rows were shuffled, the second value has the row that each place holds.
    """
    order, (source, moved) = job.shards.order, risk.placed(job.sampling, is_shared)
    if job.sampling == "runs" and order.size:
        order = _shards_of_runs(job) if job.shards.can_deal else _same_shards(job, moved)
    zeros = shared_zeros if is_shared else np.zeros
    width = job.plan.numbers_per_row
    job = dataclasses.replace(
        job,
        source=source,
        shards=dataclasses.replace(job.shards, order=share(order) if is_shared else order),
        row_numbers=zeros((source.objective.y.size, width), job.dtype) if width else None,
    )
    return job, moved


def shard_of_row(job: Job, moved: Array | None) -> Array | None:
    """The worker that holds each row, unless the rows are shared or are dealt afresh."""
    if not job.strategy.in_rounds or job.deals_afresh:
        return None
    if not job.shards.order.size:  # there is one worker, or the rows are streamed to MPI ranks
        return (
            owners(job.rows, job.workers, job.seed) if job.workers > 1 else np.zeros(job.rows, "u2")
        )
    holders = np.empty(job.rows, np.uint16)
    for rank in range(job.workers):
        places = job.shards.rows_of(rank)
        holders[places if moved is None else moved[places]] = rank
    return holders


def _shards_of_runs(job: Job) -> Array:
    """Random shards in which runs stay whole."""
    stretches = np.random.default_rng([job.seed, 6]).permutation(
        -(-job.rows // _ROWS_DEALT_TOGETHER)
    )
    order = (_ROWS_DEALT_TOGETHER * stretches[:, None] + np.arange(_ROWS_DEALT_TOGETHER)).ravel()
    return order[order < job.rows].astype(np.uint32)


def _same_shards(job: Job, moved: Array | None) -> Array:
    """The rows that the user gave each worker, in the order in which they now lie."""
    place = np.arange(job.rows) if moved is None else np.argsort(moved)
    own = (np.sort(place[job.shards.rows_of(rank)]) for rank in range(job.workers))
    return np.concatenate(list(own)).astype(np.uint32)
