"""The compiled loops of one process of a round-based strategy: train, sum and apply."""

import functools
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from parsgd.engine.job import Job, RuleState, Variables
from parsgd.engine.rounds.corrections import STEP_SUM, CorrectedRow, catch_up_all
from parsgd.engine.samples.assembly import batches_of, build_task
from parsgd.engine.samples.batches import LocalBatch, ShownBatch, apply_batch, descend_in_batches
from parsgd.engine.samples.probe import STALENESS_BINS, STALENESS_SUM, NoProbe, Probe
from parsgd.engine.samples.task import BLOCK, LIMIT, NEXT, descend
from parsgd.engine.updates.scale import DIVISOR, ScalePenalty, fold_divisor, resume_at
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, bound
from parsgd.kernels.locks import burn
from parsgd.problem.gradients import Batches, Gradient


class LocalSteps:
    """All that the plan asks for is compiled when this is created, before the clock starts."""

    def __init__(self, job: Job, rank: int, variables: Variables) -> None:
        self._job, self._w = job, variables.w
        self.task = build_task(job, variables, rank)
        self.rows = 0  # visited so far
        self.computing = 0.0  # real seconds in the compiled loops
        self.loop: Any = None  # what `train` calls
        self._scale = ScalePenalty.create(job.penalty.l2, BLOCK)  # in use only within `train`
        self._correction: CorrectedRow | None = None
        self._versions: dict[Any, Array] = {}  # for a rule that needs the weights as they were read
        self._as_read = np.zeros(job.size if job.rule.remembers_weights else 0, job.dtype)
        self._budget = self.task.feed.budget.data  # it is quicker to write than an array is
        self._counts_rows = isinstance(self.task.probe, Probe) and not job.in_batches
        self._rank, self._updates = rank, np.zeros(1, np.int64)
        if job.plan.exchanges_gradients:
            _ = self._apply
        if job.plan.exchanges_gradients and rank < job.workers:
            _ = self._add_rows
        if job.plan.trains and rank < job.workers:
            self.loop = self._compile_training(rank)

    @functools.cached_property
    def _batches(self) -> Batches:
        return batches_of(self._job, self._rank)

    def _batch(self) -> LocalBatch:
        job, sums = self._job, self._batches.sums
        if job.rule.sees_updates:
            return ShownBatch(sums, self._updates, np.zeros(1 + 3 * job.size, job.dtype))
        return LocalBatch(sums, self._updates, np.zeros(0, job.dtype))

    @functools.cached_property
    def _apply(self) -> Callable[[int, int, int], None]:
        task = self.task._replace(state=self.task.state._replace(as_read=self._as_read))
        return bound(apply_batch, task, self._batch(), later=(0, 0, 0))

    @functools.cached_property
    def _add_rows(self) -> Callable[[], None]:
        return bound(descend_in_batches, self.task, self._batch(), 0)

    def _compile_training(self, rank: int) -> Callable[[], None]:
        job, task = self._job, self.task
        if not job.strategy.weighs_shards:
            curve = job.curve._replace(step=job.curve.step * job.shards.importance(rank))
            task = task._replace(feed=task.feed._replace(curve=curve))
        if job.corrects_steps:
            self._correction = CorrectedRow.create(job.size, 0 if job.is_dense else job.row_writes)
            self._catch_up = bound(catch_up_all, self._correction, self._w)
            task = task._replace(unit=self._correction)
        if job.in_batches and not job.plan.local_loop:
            return bound(descend_in_batches, task, self._batch(), job.plan.batch_size)
        if job.is_scaled:
            task = task._replace(penalty=self._scale)
            scaled = self._w[job.penalty.unpenalised :], self._scale.state
            self._reduce_divisor = bound(resume_at, *scaled, later=(0,))
            self._fold_divisor = bound(fold_divisor, *scaled)
        # A local step is never stale. Counting that in the loop would distort the diagnosis.
        task = task._replace(probe=NoProbe(task.probe.running))
        return job.plan.local_loop(job, task) if job.plan.local_loop else bound(descend, task)

    @property
    def divisor(self) -> float:
        """What the weights must be divided by, if the run has paused within `train`."""
        return float(self._scale.state[DIVISOR])

    def rule_state(self) -> RuleState:
        updates = int(self._updates[0]) if self._job.in_batches else self.rows
        return RuleState(np.array(self.task.state.slots), self._job.resumed.updates + updates)

    @property
    def step_sum(self) -> float:
        return float(self._needed_correction().numbers[STEP_SUM])

    def _needed_correction(self) -> CorrectedRow:
        if self._correction is None:
            raise OptionError("this strategy's `corrects_steps` must return True")
        return self._correction

    def begin_training(self, shift: Array | None, proximal: float) -> None:
        if self.loop is None:
            raise OptionError("to call `train`, this strategy's plan must have trains=True")
        if self._correction or shift is not None or proximal:
            self._needed_correction().begin(self._w, 0 if shift is None else shift, proximal)

    def train(self, rows: int) -> None:
        if self._job.is_scaled:
            stretch = self._job.longest_stretch
            for done in range(0, rows, stretch):
                self._reduce_divisor(self.rows)
                self._run(min(stretch, rows - done), self.loop)
        else:
            self._run(rows, self.loop)
        if self._counts_rows:
            self.task.probe.histogram[0] += rows

    def end_training(self) -> None:
        if self._job.is_scaled:
            self._fold_divisor()
        if self._correction:
            self._catch_up()

    def _run(self, rows: int, loop: Callable[[], None]) -> None:
        began = time.perf_counter()
        self._budget[NEXT], self._budget[LIMIT] = self.rows, self.rows + rows
        self.rows += rows
        loop()
        self.computing += time.perf_counter() - began

    def timed(self, work: Callable[[], Any], rows: int) -> Any:
        """The strategy's own work on so many rows, with any artificial cost of their gradients."""
        began, found = time.perf_counter(), work()
        if self.task.delay:
            burn(rows * self.task.delay)
        self.computing += time.perf_counter() - began
        return found

    def _require_gradients(self) -> None:
        if not self._job.plan.exchanges_gradients:
            raise OptionError("this strategy's plan must have exchanges_gradients=True")

    def begin_gradient(self, rows: int) -> None:
        self._require_gradients()
        sums = self._batches.sums
        self._batches.make_room(rows)
        if self._batches.sums is not sums:
            del self._add_rows

    def add_to_gradient(self, rows: int) -> None:
        self._run(rows, self._add_rows)

    def take_gradient(self) -> Gradient:
        began, gradient = time.perf_counter(), self._batches.take(self._w)
        self.computing += time.perf_counter() - began
        return gradient

    def discard_gradient(self) -> None:
        self._batches.discard()

    def count_stale(self, stalenesses: Iterable[int]) -> None:
        if isinstance(probe := self.task.probe, Probe):
            for staleness in stalenesses:
                probe.histogram[min(staleness, STALENESS_BINS - 1)] += 1
                probe.totals[STALENESS_SUM] += staleness

    def remember(self, version: int, reader: Any = None) -> None:
        """Keep the weights for a gradient that will be stale. A `reader` keeps only its latest."""
        if self._as_read.size:
            if reader is not None:
                self._versions = {k: w for k, w in self._versions.items() if k[1] != reader}
            self._versions[version, reader] = self._w.copy()

    def apply(self, gradient: Array, sample: int, version: int, read_at: int | None) -> None:
        self._require_gradients()
        if np.shape(gradient) != self._batches.sums.totals.shape:
            raise OptionError(
                "apply takes what `gradient()` returned, or a sum of those; to change a gradient, "
                "write to its `values`"
            )
        self._batches.put(gradient, self._w)
        read_at = version if read_at is None else read_at
        if self._as_read.size:
            kept = self._versions.items()
            self._as_read[:] = next((w for (at, _), w in kept if at == read_at), self._w)
            self._versions = {k: w for k, w in kept if k[1] is not None or k[0] >= read_at}
        probe = self.task.probe
        stamp = int(probe.version[0]) - (version - read_at) if isinstance(probe, Probe) else 0
        self._apply(sample, version, stamp)
