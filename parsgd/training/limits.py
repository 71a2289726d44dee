"""Runs that cannot do what was asked: they end beside the optimum, or have smaller batches."""

import numbers

from parsgd.engine.job import Job


def known_limit(job: Job) -> str:
    """Why this run's method does not converge, with a remedy; or else nothing."""
    strategy = job.strategy
    if (job.workers == 1 and not strategy.has_server) or not strategy.in_rounds:
        return ""
    compressor = job.compressor
    if compressor and compressor.is_biased and not compressor.error_feedback:
        return (
            f"{compressor!r} never sends what it leaves out, so the run need not reach the "
            "optimum; error feedback mends that"
        )
    if job.workers == 1:
        return ""
    if job.follows_the_quick and not job.shards.can_deal and not job.plan.waits_for_slowest:
        return (
            f"under {type(strategy).__name__}, quicker workers count for more, and here each has "
            "rows of its own, so the run need not reach the optimum of all the rows. Synchronous "
            "and ParameterServer(bound=...) count all workers equally"
        )
    if job.adapts_locally and not job.deals_afresh:
        return (
            f"each worker's {type(strategy.rule).__name__} adapts to that worker's own rows, so "
            "their mean need not reach the optimum of all the rows; SGD and Momentum do"
        )
    return strategy.known_limit(job, job.plan)


def capped_batch(job: Job) -> int | None:
    """The rows that a batch really has, if the data or a shard holds fewer than were asked for."""
    strategy, plan = job.strategy, job.plan
    asked = getattr(strategy, "batch_size", None)
    if not isinstance(asked, numbers.Integral) or plan.access.same_rows:
        return None
    # A server may grant any number of rows for a gradient. All other batches end with the shard.
    is_from_shard = strategy.in_rounds and (plan.trains or not strategy.has_server)
    most = max(map(job.shards.visits, range(job.workers))) if is_from_shard else job.rows
    return most if int(asked) > most else None


def describe_capped_batch(job: Job) -> str:
    if (rows := capped_batch(job)) is None:
        return ""
    holder = "the data has" if rows == job.rows else f"each of the {job.workers} workers has"
    return f"the batches of {job.strategy!r} have only {rows:,} rows, which is all that {holder}"
