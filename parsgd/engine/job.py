"""One run, described so that any back end can carry it out."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.facts import Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.faults import Fault
from parsgd.engine.strategy import Strategy
from parsgd.engine.updates.scale import MOST_GROWTH
from parsgd.engine.updates.state import State
from parsgd.kernels.compiler import Array
from parsgd.kernels.curve import Curve, fill_steps
from parsgd.kernels.locks import LINE, Zeros
from parsgd.models.base import Layout
from parsgd.tracing.spans import MOST_WEIGHTS

# The bytes for each weight that a process of a round strategy needs for these purposes.
_SUMS_BYTES, _GRADIENT_BYTES, _CORRECTION_BYTES, _FEEDBACK_BYTES = 20, 32, 24, 8


class Variables(NamedTuple):
    """The arrays that a run changes. Workers that share them train one parameter vector.

    `w` is the weights, and `slots` the rule's numbers. A strategy's `share` gets it, as in the
    example of `Counter`.
    """

    w: Array
    slots: tuple[Array, ...]
    slopes: Array
    budget: Array
    version: Array
    running: Array  # the number of workers that are still in their loop


class RuleState(NamedTuple):
    """What a rule has gathered in a run, and can go on from in another."""

    slots: Array = np.zeros((0, 0))  # slots × weights; those that are left out start at 0
    updates: int = 0


@dataclasses.dataclass(frozen=True)
class Job(Facts):
    """The facts, the strategy's plan, and all that follows from the two.

    A worker has it as `job`, and `share` gets it, as in the example of `Queue`.
    """

    strategy: Strategy
    plan: Plan
    packed_rule: Any
    curve: Curve
    # A row's update is capped where the step, times this, times its squared norm, exceeds 1.
    reach: float = 0.0
    is_scaled: bool = False  # whether the penalty is a scale on the weights; see `scale.py`
    corrects_steps: bool = False
    sampling: str = "reshuffle"
    block_rows: int = 0  # the rows in each block, if `sampling` is "blocks"
    diagnose: bool = False
    trace: bool = False  # it needs `diagnose` too
    gradient_cost: float = 0.0
    straggler: float = 0.0
    row_numbers: Array | None = None  # see `Plan.numbers_per_row`; all workers share them
    resumed: RuleState = RuleState()  # noqa: RUF009
    is_resumable: bool = False  # whether its state may be saved
    faults: Fault | None = None
    absent: frozenset[int] = frozenset()  # the workers that are away; see `without`

    @classmethod
    def create(cls, facts: Facts, **rest: Any) -> "Job":
        known = {field.name: getattr(facts, field.name) for field in dataclasses.fields(Facts)}
        return cls(**known | rest)

    @property
    def settings(self) -> dict[str, Any]:
        steps = self.plan.local_steps
        return self.plan.settings if steps is None else {"local_steps": steps} | self.plan.settings

    @property
    def layout(self) -> Layout:
        return self.source.layout

    @property
    def processes(self) -> int:
        return self.workers + self.strategy.has_server

    @property
    def traces_paths(self) -> bool:
        return self.trace and self.size <= MOST_WEIGHTS

    @property
    def in_batches(self) -> bool:
        return needs_batches(self, self.plan)

    @functools.cached_property
    def longest_stretch(self) -> int:
        """The most samples that may pass before the workers must be at rest."""
        growth = self.curve.step * self.penalty.l2 * self.shards.largest_importance
        if not self.is_scaled or growth * self.samples <= MOST_GROWTH:
            return self.samples
        return max(1, int(MOST_GROWTH / growth))

    def step_at(self, sample: int) -> float:
        steps = np.empty(1)
        fill_steps(self.curve, self.rows, sample, 1, steps)
        return float(steps[0])

    def extra_seconds(self, rank: int) -> float:
        """The artificial delay for each gradient of this worker. The last one is the straggler."""
        return self.gradient_cost + (self.straggler if rank == self.workers - 1 else 0)

    def bytes_needed(self) -> float:
        """About how much memory the run adds to that of the data."""
        per_weight = self.dtype.itemsize * (1 + self.rule.slots)
        if self.strategy.in_rounds:
            per_weight += 2 * self.dtype.itemsize
            if self.in_batches or self.plan.exchanges_gradients:
                per_weight += _SUMS_BYTES
            if self.plan.exchanges_gradients:
                per_weight += _GRADIENT_BYTES
            if self.corrects_steps:
                per_weight += _CORRECTION_BYTES
            if self.compressor:
                per_weight += _FEEDBACK_BYTES
            per_weight *= self.processes
        slopes = math.prod(self._slopes_shape) * self.dtype.itemsize
        models = self.source.worker_bytes * self.processes
        return (per_weight + self.plan.extra_bytes) * self.size + slopes + models

    @property
    def _slopes_shape(self) -> tuple[int, int]:
        if not self.rule.remembers_rows:
            return 0, 0
        return self.source.objective.y.size, self.source.objective.data.outputs

    def rule_state(self, variables: Variables) -> State:
        """What the rule sees, if no other process writes these variables at the same time."""
        state = State.create(self.rule, variables.w, variables.slots, self.usage.inverse_counts)
        return state._replace(slopes=variables.slopes, earlier=self.resumed.updates)

    def variables(self, initial: Array, zeros: Zeros) -> Variables:
        w = zeros(self.size, self.dtype)
        w[:] = initial
        # Numba cannot index an empty tuple, so a rule without slots gets one empty array.
        slots = tuple(zeros(self.size, self.dtype) for _ in range(self.rule.slots))
        for slot, earlier in zip(slots, self.resumed.slots, strict=False):
            slot[:] = earlier
        slopes = np.zeros((0, 0), self.dtype)
        if self.row_numbers is not None:
            slopes = self.row_numbers
        elif self.rule.remembers_rows:
            slopes = zeros(self._slopes_shape, self.dtype)
        words = zeros((3, LINE), np.int64)
        return Variables(w, slots or (np.zeros(0, self.dtype),), slopes, *words)

    # How much each worker of a round strategy counts.

    @property
    def follows_the_quick(self) -> bool:
        """Whether a server decides how much each worker counts, without regard to its shard."""
        return self.strategy.has_server and not self.strategy.weighs_shards

    @property
    def adapts_locally(self) -> bool:
        """Whether each worker's rule sets its steps by the gradients of that worker's rows."""
        return self.rule.is_adaptive and self.strategy.trains_locally(self.plan)

    @property
    def deals_afresh(self) -> bool:
        """Whether each epoch has new shards, so that no row's say depends on its worker."""
        is_needed = self.follows_the_quick or self.adapts_locally
        return is_needed and self.workers > 1 and self.shards.can_deal

    @functools.cached_property
    def liars(self) -> range:
        """The workers that send wrong updates."""
        count = self.faults.workers if self.faults and self.faults.lies else 0
        return range(self.workers - count, self.workers)

    def is_absent(self, rank: int, first: int, last: int) -> bool:
        """Whether a worker misses the work between these two sample counts of the run."""
        if self.faults is None or rank < self.workers - self.faults.workers:
            return False
        return bool(self.faults.is_absent(first / self.rows, last / self.rows))

    def without(self, absent: frozenset[int]) -> "Job":
        """The job as a checkpoint sees it while these workers are away."""
        return dataclasses.replace(self, absent=absent) if absent else self

    @functools.cached_property
    def evaluated(self) -> Sequence[int]:
        """The workers whose weights and buffers a checkpoint takes, unless it takes a server's."""
        ranks = self.plan.evaluated or range(self.workers)
        if left_out := self.absent.union(self.liars):
            return [rank for rank in ranks if rank not in left_out] or ranks
        return ranks

    @property
    def evaluates_server(self) -> bool:
        return self.strategy.has_server and self.plan.evaluated is None

    @property
    def appliers(self) -> Sequence[int]:
        """The processes of a round strategy in which the rule makes updates."""
        is_served = self.strategy.has_server and not self.plan.trains
        return [self.workers] if is_served else range(self.workers)

    def key_of(self, rank: int) -> int:
        """What the random numbers of a process's batches follow from."""
        return int(np.random.SeedSequence([self.seed, rank, 2]).generate_state(1)[0])

    def share_of_mean(self, rank: int) -> float:
        """What a worker's weights count for, when a checkpoint needs the mean of all."""
        if rank not in self.evaluated:
            return 0.0
        importance = self.shards.importance(rank) if self.strategy.weighs_shards else 1
        return self.shards.visits(rank) * importance / self.rows

    # What one read and one write of a task cover. A round strategy makes its batches of rows.

    @property
    def has_batch_units(self) -> bool:
        return self.in_batches and not self.strategy.in_rounds

    @property
    def unit_rows(self) -> int:
        return self.plan.batch_size if self.has_batch_units else 1

    def positions(self, samples: int) -> int:
        """How many units make so many samples."""
        epochs, rest = divmod(samples, self.rows)
        return epochs * -(-self.rows // self.unit_rows) + -(-rest // self.unit_rows)

    def samples_in(self, positions: int) -> int:
        epochs, rest = divmod(int(positions), self.positions(self.rows))
        return epochs * self.rows + rest * self.unit_rows

    @property
    def unit_writes(self) -> int:
        """The most weights that one unit writes."""
        if not self.has_batch_units:
            return self.row_writes
        if self.rule.moves_every_weight:
            return self.size
        return min(self.size, self.unit_rows * self.row_writes)

    @functools.cached_property
    def scratch_size(self) -> int:
        """The room for all that a read passes on to its write."""
        size = self.source.scratch_size
        if self.is_scaled:
            size += 1  # for the divisor
        if self.has_batch_units:
            size = max(size, self.size if self.is_dense else 1 + 3 * self.unit_writes)
        if self.rule.remembers_weights:
            size += self.unit_writes
        return size


def needs_batches(facts: Facts, plan: Plan) -> bool:
    """Whether gradients are added up before the rule sees them, if only that of one row."""
    if not plan.trains or not facts.reads_rows:
        return True
    return plan.batch_size > 1 or facts.rule.needs_whole_updates
