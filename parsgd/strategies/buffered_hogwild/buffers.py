"""Private copies of the most written weights, and how their changes reach the shared vector.

The weights are sorted by how many rows use them, and are divided into tiers. Each tier is merged
half as often as the previous one, so that every weight is written about the same number of times
between merges.
"""

from typing import NamedTuple

import numpy as np

from parsgd.engine.facts import Facts
from parsgd.kernels.compiler import Array, Index, Real, inline, kernel, u64
from parsgd.kernels.intrinsics import like, prefetch_for_write
from parsgd.kernels.locks import LINE, Lock, Timekeeper, Zeros
from parsgd.kernels.memory import whole_blocks, zero_heads

# A merge of one weight costs about as much as one write of it, so this sets the overhead.
_WRITES_PER_MERGE = 16
_CACHED_WEIGHTS = 1 << 18
# The fields of a worker's log. ROWS counts the rows since its last merge, and STAMP is the run's
# version at that merge. MERGES counts its merges, and STEPS is the sum of its step sizes. For each
# tier, the log then keeps STEPS and the tier's _TOTAL as they were at that tier's last merge.
ROWS, STAMP, MERGES, STEPS, _STEPS_THEN = range(5)
_TOTAL_THEN = _STEPS_THEN + 4 * LINE
# The sum of all step sizes merged into a tier is stored next to its lock, to save a cache miss.
_TOTAL = 1


class Tiers(NamedTuple):
    ends: Array
    period: int  # rows between merges of the first tier
    # For each hot weight, the sum of step sizes that would correct its whole error.
    inverse_curvature: Array
    floor: float  # the share of a change that is kept if it corrects the whole error
    scaled_l2: float = 0.0  # l2, if the penalty is a scale on all weights but the `unpenalised`
    unpenalised: int = 0
    has_l1: bool = False


def tier_ends(facts: Facts, period: int) -> Array:
    """Divide the hot weights into tiers."""
    counts, rows, workers, dtype = facts.counts, facts.rows, facts.workers, facts.dtype
    intervals = [period]  # the rows between two merges of each tier
    while 2 * intervals[-1] <= rows / (4 * workers):
        intervals.append(2 * intervals[-1])
    least = np.ceil(_WRITES_PER_MERGE * rows / np.array(intervals) / np.sqrt(2)).astype(np.int64)
    used = np.flatnonzero(counts >= int(least[-1]))  # they may not be sorted
    ends = [int(used[counts[used] >= each].max(initial=-1)) + 1 for each in least]
    # Rarer weights stay shared, from the next block on.
    hot = min(counts.size, whole_blocks(ends[-1], dtype))
    # If there are so few of them that they stay in the caches, each write would take a line from
    # another core. Then they are cheaper to merge with the last tier.
    merged_per_epoch = counts.size * rows / intervals[-1]
    if (
        hot
        and counts.size <= _CACHED_WEIGHTS
        and merged_per_epoch * _WRITES_PER_MERGE < counts.sum()
    ):
        hot = counts.size
    return np.array([min(hot, -(-end // 16) * 16) for end in ends[:-1]] + [hot])


class Buffers(NamedTuple):
    """The workers' private copies of the hot weights.

    `copies[p, v]` is worker p's copy of the hot part of vector v, and `bases[p, v]` is the value
    that this copy had after its last merge.
    """

    tiers: Tiers
    vectors: tuple[Array, ...]  # the shared weights, then any sums that a rule must keep exact
    copies: Array
    bases: Array
    logs: Array
    locks: Array
    rank: int

    @classmethod
    def create(
        cls, tiers: Tiers, vectors: tuple[Array, ...], workers: int, zeros: Zeros
    ) -> "Buffers":
        hot, dtype = int(tiers.ends[-1]), vectors[0].dtype
        copies, bases = zero_heads((2, workers, len(vectors)), hot, dtype, zeros)
        for v, vector in enumerate(vectors):
            copies[:, v, :hot] = bases[:, v, :hot] = vector[:hot]
        logs, locks = zeros((workers, 8 * LINE), float), zeros((tiers.ends.size, LINE), np.int64)
        return cls(tiers, vectors, copies, bases, logs, locks, 0)


@inline
def _timeliness(steps: Real, missed: Real, workers: Index) -> Real:
    """A factor that damps the change of a delayed worker.

    It is 1 unless the steps that others merged in the meantime (`missed`) sum to more than 2P times
    this worker's own, which is about twice the usual amount.
    """
    return 2 * workers * steps / max(2 * workers * steps, missed)


@inline
def _kept_share(floor: Real, inverse_curvature: Real, steps: Real) -> Real:
    """The share of a worker's change that a merge keeps.

    The worker's steps correct about z / (1 + z) of the error, where z = steps / inverse_curvature.
    The share is 1 while that is small, and falls to `floor` as it approaches the whole error.
    """
    return min(like(inverse_curvature, 1), floor + floor * inverse_curvature / steps)


@inline
def _kept_change(tiers: Tiers, j: Index, share: Real, steps: Real, copy: Real, base: Real) -> Real:
    """What a merge adds to a shared weight.

    A scale has already applied the whole penalty of these steps. Unless the same share of that is
    kept as of the gradients, the run converges to a point with a stronger penalty.
    """
    l2 = like(base, tiers.scaled_l2) if j >= u64(tiers.unpenalised) else like(base, 0)
    shrinkage = l2 * like(base, steps)
    return share * (copy - base) + (like(base, 1) - share) * like(base, shrinkage) * base


@inline
def _merged(tiers: Tiers, j: Index, shared: Real, change: Real, copy: Real) -> Real:
    """A shared weight after a worker's change.

    Under an L1 penalty, every worker takes a small weight to 0, and the sum of those changes would
    throw it to the other side. So a change does not carry a weight beyond 0 unless the worker's
    own copy went there.
    """
    zero = like(shared, 0)
    if tiers.has_l1 and j >= u64(tiers.unpenalised):
        if copy >= 0:
            change = max(change, -max(shared, zero))
        if copy <= 0:
            change = min(change, -min(shared, zero))
    return shared + change


@kernel
def merge_tiers(buffers: Buffers, number: int, probe: Timekeeper) -> None:
    """Merge the tiers that are due at a worker's merge `number`. If it is 0, merge them all."""
    tiers, log = buffers.tiers, buffers.logs[buffers.rank]
    first = u64(0)
    for tier in range(tiers.ends.size):
        if number % (1 << tier):
            break
        last = u64(tiers.ends[tier])
        taken = log[STEPS] - log[_STEPS_THEN + tier]
        if last > first and taken > 0:
            for j in range(first, min(last, first + u64(256)), u64(16)):
                prefetch_for_write(buffers.vectors[0], j)  # overlaps with acquiring the lock
            lock = Lock(buffers.locks[tier])
            lock.take(probe)
            since = probe.now()
            total = np.int64(lock.word[_TOTAL]).view(np.float64)
            timely = _timeliness(taken, total - log[_TOTAL_THEN + tier], len(buffers.logs))
            lock.word[_TOTAL] = np.float64(total + taken).view(np.int64)
            log[_STEPS_THEN + tier], log[_TOTAL_THEN + tier] = log[STEPS], total + taken
            steps = like(tiers.inverse_curvature, taken + 1e-30)
            for v in range(len(buffers.vectors)):
                shared, floor = buffers.vectors[v], like(steps, 1 if v else tiers.floor * timely)
                copy, base = buffers.copies[buffers.rank, v], buffers.bases[buffers.rank, v]
                for j in range(first, last):
                    share = _kept_share(floor, tiers.inverse_curvature[j], steps)
                    change = _kept_change(tiers, j, share, steps, copy[j], base[j])
                    if v == 0:
                        shared[j] = _merged(tiers, j, shared[j], change, copy[j])
                    else:
                        shared[j] += change
                    copy[j] = base[j] = shared[j]
                probe.combined(first, last)
            lock.release()
            probe.merged(since)
        first = last


@kernel
def add_pending(buffers: Buffers, w: Array) -> None:
    """Add to `w` what every worker would merge now."""
    tiers, workers = buffers.tiers, len(buffers.logs)
    for rank in range(workers):
        log, copy, base = buffers.logs[rank], buffers.copies[rank, 0], buffers.bases[rank, 0]
        first = u64(0)
        for tier in range(tiers.ends.size):
            steps = log[STEPS] - log[_STEPS_THEN + tier] + 1e-30
            total = np.int64(buffers.locks[tier, _TOTAL]).view(np.float64)
            floor = tiers.floor * _timeliness(steps, total - log[_TOTAL_THEN + tier], workers)
            for j in range(first, u64(tiers.ends[tier])):
                share = _kept_share(floor, tiers.inverse_curvature[j], steps)
                change = _kept_change(tiers, j, share, steps, copy[j], base[j])
                w[j] = _merged(tiers, j, w[j], like(w, change), copy[j])
            first = u64(tiers.ends[tier])
