"""The automatic number of local steps between two merges, and of rows in a server's batch."""

import math

from parsgd.engine.facts import Curvature, Facts

# A merge takes as long as writing the model and this many more weights, which is Python's part.
_MERGE_OVERHEAD = 20_000
_ROW_OVERHEAD = 10  # in the same units
CHEAP_TO_MERGE = 1 << 16  # weights


def rows_per_merge(facts: Facts) -> float:
    """The rows that take as long as one merge."""
    return (facts.size + _MERGE_OVERHEAD) / (facts.work_per_row + _ROW_OVERHEAD)


def affordable_steps(facts: Facts, batch_size: int) -> int:
    """The local steps for which merging is about a twentieth of the work, at most one epoch's."""
    rows = min(20 * rows_per_merge(facts), facts.shards.visits(0))
    return max(1, -(-int(rows) // batch_size))


def averaging_steps(facts: Facts, batch_size: int) -> int:
    """An average loses more between merges, the more workers there are, so they merge more often.

    From 4 workers on there are P / 4 merges an epoch, unless those would be over half the work.
    """
    wanted = facts.shards.visits(0) / batch_size / max(1, facts.workers / 4)
    cheap = affordable_steps(facts, batch_size)
    return math.ceil(min(cheap, max(wanted, rows_per_merge(facts) / batch_size)))


def useful_workers(entries: float, size: int) -> int:
    """The workers that an epoch of so many values can feed: with more, most work is merging."""
    return max(1, int(2 * entries / (8 * (min(size, CHEAP_TO_MERGE) + _MERGE_OVERHEAD))))


def longest_round(facts: Facts, curvature: Curvature) -> float:
    """The largest sum of step sizes in a round under which the compressor's lag is stable.

    A round corrects 1 − exp(−sum × curvature) of an error, and `lag` rounds go on doing so
    before the first correction arrives.
    """
    if facts.compressor is None or (lag := facts.compressor.lag) <= 2:
        return math.inf
    # A loss with a bounded slope is seldom at its largest curvature, and cannot explode.
    leeway = 8 if facts.loss.bounded_slope else 1
    # The penalty of a rescaled column may bend more than the loss does.
    steepest = max(curvature.of_mean / leeway, float(facts.penalty_curvature().max()))
    return -math.log1p(-2 / lag) / steepest


def within_lag(steps: int, batch_size: int, facts: Facts, curvature: Curvature) -> int:
    """Fewer local steps, so that a compressor stays stable and sends two whole updates an epoch."""
    if (compressor := facts.compressor) is None or compressor.turnover < 1.1:
        return steps
    curvature = curvature.in_batches_of(batch_size)
    stable = max(16, longest_round(facts, curvature) / curvature.step(batch_size))
    timely = facts.shards.visits(0) / batch_size / (2 * compressor.turnover)
    return max(1, int(min(steps, stable, timely)))


def chosen(given: int | str, automatic: int) -> int:
    return automatic if given == "auto" else int(given)


def server_batch(given: int | str, in_flight: int, together: int, facts: Facts) -> int:
    """More workers do not allow a larger step, so their batches have `together` rows at most."""
    return min(chosen(given, max(1, min(64, together // in_flight))), facts.rows)
