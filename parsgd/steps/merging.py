"""The automatic step of workers that take local steps, and then average or add up their changes."""

import math

import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.steps.periods import averaging_steps, chosen, within_lag


def step_of_one_batch(batch_size: int, workers: int, facts: Facts, curvature: Curvature) -> float:
    """The step for the sum of so many workers' batches."""
    # Uneven shards average away as little noise as this many even ones do, at worst.
    even = max(1, int(workers / facts.shards.largest_importance))
    return curvature.in_batches_of(batch_size).step(min(batch_size * even, facts.rows))


def for_averaging(
    local_steps: int | str, batch_size: int, workers: int, facts: Facts, curvature: Curvature
) -> tuple[int, float]:
    """The local steps and the step size.

    Averaging divides each worker's progress by P, so the step grows while it stays stable.
    """
    curvature = curvature.in_batches_of(batch_size)
    automatic = within_lag(averaging_steps(facts, batch_size), batch_size, facts, curvature)
    steps = chosen(local_steps, automatic)
    if within_lag(steps, batch_size, facts, curvature) < steps:  # the compressor cannot keep up
        return steps, curvature.step(batch_size)
    together = step_of_one_batch(batch_size, workers, facts, curvature)
    local = curvature.local_gain * curvature.step(batch_size)
    if local < together and batch_size == 1 and facts.model.linear:
        local = _stable_for_a_round(facts, curvature, steps)
    return steps, min(together, local)


def for_summing(
    local_steps: int | str, batch_size: int, facts: Facts, curvature: Curvature
) -> tuple[int, float]:
    """The local steps and the step size."""
    curvature = curvature.in_batches_of(batch_size)
    alone, summable = curvature.step(batch_size), _summable(facts, curvature)
    automatic = within_lag(averaging_steps(facts, batch_size), batch_size, facts, curvature)
    steps = chosen(local_steps, int(min(automatic, max(32, summable / alone))))
    return steps, min(alone / facts.shards.largest_importance, summable / steps)


def for_buffering(
    local_steps: int | str, batch_size: int, buffer: int, facts: Facts, curvature: Curvature
) -> tuple[int, float]:
    """The local steps and the step size, for a server that steps after `buffer` arrivals."""
    curvature, staleness = curvature.in_batches_of(batch_size), (facts.workers - 1) / buffer
    # A pass over a client's rows, or less, so that the server steps at least once in each epoch.
    automatic = math.ceil(facts.shards.visits(0) / batch_size * min(1, facts.workers / buffer))
    automatic = within_lag(automatic, batch_size, facts, curvature)
    if not facts.reads_rows:
        step = curvature.step(batch_size, math.sqrt(staleness) if staleness > 1 else 0)
        return chosen(local_steps, automatic), step
    # A job corrects a share 1 − exp(−steps × step × curvature) of an error, which the server
    # divides by √(1 + τ). With a delay of τ, that is stable below about 1.5 / (τ + ½).
    step, stable = curvature.step(batch_size), 1.2 * math.sqrt(1 + staleness) / (staleness + 0.5)
    longest = -math.log1p(-stable) / curvature.of_mean if stable < 1 else math.inf
    steps = chosen(local_steps, max(1, int(min(automatic, longest / step))))
    return steps, min(step, longest / steps)


def _summable(facts: Facts, curvature: Curvature) -> float:
    """The largest product of step size and local steps for which summing the changes is stable.

    Each worker corrects a fraction 1 − exp(−product × curvature) of the same error, and the sum of
    these fractions must stay below 2.
    """
    if facts.workers == 1:
        return math.inf
    steepest = curvature.of_mean + float(facts.penalty_curvature().max())
    return -math.log1p(-1.8 / facts.workers) / steepest


def _stable_for_a_round(facts: Facts, curvature: Curvature, steps: int) -> float:
    """The largest step under which a worker's own noise does not grow within so many steps.

    A row that overshoots harms only the later rows that share its weights. So of a row's curvature,
    only the part counts that lies in weights which the round uses often enough to settle them.
    """
    counts, times = np.unique(facts.counts, return_counts=True)
    by_weight = curvature.of_row * counts / max(1.0, facts.work_per_row * facts.rows)
    most = 2.0 if facts.loss.bounded_slope else 1.0
    step = 1 / curvature.of_row
    for _ in range(30):
        settled = times * by_weight @ np.minimum(1, step * steps * by_weight)
        step = math.sqrt(step * most / (settled or curvature.of_row))
    return step
