"""The interface for per-sample strategies: claim rows, read the weights, write an update.

A strategy decides what happens between the read and the write, such as taking a lock.
"""

from typing import NamedTuple

import numpy as np

from parsgd.engine.samples.probe import Probe
from parsgd.engine.samples.units import FAR, NEAR, Unit, Visit
from parsgd.engine.updates.penalty import PenaltyForm, dither
from parsgd.engine.updates.state import State
from parsgd.engine.updates.writer import Writer, Writes
from parsgd.kernels.compiler import Array, Index, inline, kernel, methods, u64
from parsgd.kernels.curve import Curve, fill_steps
from parsgd.kernels.intrinsics import compare_and_swap, like, load_acquire
from parsgd.kernels.locks import burn
from parsgd.kernels.sampling import Sampler, draw_rows
from parsgd.problem.compiled.coordinates import Coordinates
from parsgd.problem.compiled.objective import Objective
from parsgd.rules import Rule
from parsgd.tracing.spans import READ, WRITE

BLOCK = 1024  # rows claimed at a time, so that workers rarely touch the shared counter
NEXT, LIMIT = 0, 1
FIRST, COUNT, SHIFT, LEASED = range(4)


class Feed(NamedTuple):
    """Hands out the positions 0, 1, 2, … of a run, each with its row and its step size.

    If the task's unit is a batch, a position and a "row" stand for a whole batch.
    """

    budget: Array  # NEXT and LIMIT; shared by asynchronous workers
    sampler: Sampler
    draws: np.uint64  # the key of the visits' random numbers
    curve: Curve
    total_rows: int
    stride: int  # how many samples the whole run processes for each one drawn from this feed
    pass_samples: int  # and for each pass of the sampler
    block: int
    lease: int  # how many positions a worker takes from the budget at once, at least a block
    is_shared: bool
    # FIRST and COUNT describe the current block. SHIFT is an offset to the schedule's sample count.
    # LEASED is the number of positions after the block that the worker has already taken.
    marks: Array
    rows: Array
    steps: Array


@inline
def sample_at(feed: Feed, position: Index) -> Index:
    """The sample count of the whole run, which the schedule follows."""
    passes, within = divmod(position, feed.sampler.size)
    return feed.marks[SHIFT] + passes * feed.pass_samples + within * feed.stride


@kernel
def claim_block(feed: Feed, most: int) -> int:
    first, leased = feed.marks[FIRST] + feed.marks[COUNT], feed.marks[LEASED]
    while leased == 0:
        first = load_acquire(feed.budget, NEXT)
        left, within = feed.budget[LIMIT] - first, first % feed.sampler.size
        if left <= 0:
            return 0
        wanted = feed.lease - within % feed.lease if feed.lease > most else most
        wanted = min(wanted, left, feed.sampler.size - within)
        leased = wanted if compare_and_swap(feed.budget, NEXT, first, first + wanted) else 0
    count = min(most, leased)
    feed.marks[FIRST], feed.marks[COUNT], feed.marks[LEASED] = first, count, leased - count
    draw_rows(feed.sampler, first, feed.rows[: count + FAR])
    fill_steps(feed.curve, feed.total_rows, sample_at(feed, first), feed.stride, feed.steps[:count])
    return count


@kernel
def _refresh_late_steps(feed: Feed, penalty: PenaltyForm, k: int, workers: int) -> None:
    """Recompute a delayed worker's step sizes, which would otherwise be too large by now."""
    now = load_acquire(feed.budget, NEXT)
    if now - feed.marks[FIRST] > 2 * workers * feed.lease:
        left = feed.steps[k : feed.marks[COUNT]]
        fill_steps(feed.curve, feed.total_rows, sample_at(feed, now - left.size), feed.stride, left)
        penalty.refresh(feed.curve, feed.total_rows, now)


@methods
class Task(NamedTuple):
    """One worker's view of a run.

    It has the shared weights `w`, its `rank`, the number of `workers`, and a `scratch` array of
    `job.scratch_size` numbers. Under `Access(scalable=True)`, `w` holds the weights times a scale.
    `SampleStrategy` has an example.
    """

    objective: Objective  # None for a model in Python, which the unit calls
    unit: Unit
    rule: Rule  # packed; see `kernels/parts.py`
    state: State
    writes: Writes
    penalty: PenaltyForm
    w: Array
    scratch: Array
    feed: Feed
    probe: Probe
    reach: float  # see `Job.reach`
    rank: int
    workers: int
    delay: int  # nanoseconds added to each gradient

    def claim(self) -> Index:
        """Take the next rows from the budget, and return how many; 0 when it is spent."""
        count = self.claim_rows()
        if count:
            feed = self.feed
            first, steps = feed.marks[FIRST], feed.steps[:count]
            self.penalty.follow(feed.curve, feed.total_rows, first, steps)
        return count

    def claim_rows(self) -> Index:
        count = claim_block(self.feed, self.feed.block)
        for k in range(min(count, FAR)):
            self.unit.fetch_data(self, self.feed.rows[k], self.feed.rows[min(k, NEAR)])
        return count

    def claimed(self) -> Index:
        """How many rows the last claim took."""
        return self.feed.marks[COUNT]

    def fetch(self, k: Index) -> None:
        """Prefetch the data and weights of the rows that follow the k-th claimed row."""
        self.unit.fetch_after(self, self.feed.rows, self.feed.marks[FIRST], k)

    def read(self, k: Index) -> Visit:
        """Read the weights for the k-th claimed row, and leave its slopes in the scratch."""
        self.fetch(k)
        return self.read_into(k, self.scratch)

    def write(self, visit: Visit) -> None:
        """Apply the update that `read` computed."""
        self.write_from(visit, self.scratch)

    def running(self) -> Index:
        """How many workers are still in their loop. Each leaves it when the budget is spent."""
        return load_acquire(self.probe.running, 0)

    def pause(self) -> None:
        """Let other workers run. Call this in a loop that waits for one of them."""
        self.probe.pause()

    def row(self, k: Index) -> Index:
        """The number of the k-th claimed row."""
        return np.int64(self.feed.rows[u64(k)])

    def position(self, k: Index) -> Index:
        """The place of the k-th claimed row in the run."""
        return self.feed.marks[FIRST] + np.int64(k)

    def read_into(self, k: Index, scratch: Array) -> Visit:
        """Like `read`, without the prefetch, and with a scratch array of the caller's."""
        if k & 31 == 31 and self.feed.is_shared:
            _refresh_late_steps(self.feed, self.penalty, k, self.workers)
        position, step = self.position(k), self.feed.steps[u64(k)]
        visit = Visit(self.row(k), position, step, self.probe.stamp())
        since = self.probe.begin()
        self.unit.draw(self, visit.row, position, scratch)
        self.unit.read(self, visit, k, scratch)
        if self.delay:
            burn(self.delay)
        self.probe.did(READ, since, position)
        return visit

    def weights_of(self, k: Index, listed: Coordinates) -> Index:
        """List the weights of the k-th claimed row in `listed.found`, and return how many."""
        self.unit.draw(self, self.row(k), self.position(k), self.scratch)
        self.unit.write(self.objective, listed, self.w, self.row(k), self.scratch)
        return listed.take()

    def write_from(self, visit: Visit, scratch: Array) -> None:
        """Like `write`, for an update that `read_into` left in `scratch`."""
        since = self.probe.begin()
        writer = self.writer(visit, visit.position, scratch)
        self.unit.show(self, writer.state, visit.row, scratch)
        self.unit.before_update(self.w, visit.step)
        self.unit.write(self.objective, writer, self.w, visit.row, scratch)
        self.probe.did(WRITE, since, visit.position)
        self.probe.moved(self.w, scratch)
        self.probe.commit(visit.stamp)

    def state_at(self, visit: Visit, number: Index) -> State:
        """The rule's state for the update that has this number."""
        return self.state.during(self.w, visit.position // self.feed.sampler.size, number)

    def writer(self, visit: Visit, number: Index, scratch: Array) -> Writer:
        damping = self.rule.damping(self.probe.stamp() - visit.stamp, self.workers)
        step = like(self.w, visit.step * damping)
        penalty, phase = self.penalty.for_update(scratch), dither(visit.position)
        return self.writes.writer(self.rule, self.state_at(visit, number), penalty, step, phase)


@kernel
def descend(task: Task) -> None:
    """Plain SGD until the budget is spent."""
    while task.claim():
        for k in range(task.claimed()):
            task.write(task.read(k))
