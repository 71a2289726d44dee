"""What one process of a round strategy does with its own rows and weights: train, sum and apply.

`CompiledSteps` does that for a compiled model, and `PythonSteps` for a model in Python.
"""

import abc
import collections
from typing import Any

import numpy as np

from parsgd.engine.job import Job, RuleState, Variables
from parsgd.engine.rounds.corrections import STEP_SUM, CorrectedRow
from parsgd.engine.samples.assembly import own_feed
from parsgd.engine.samples.task import SHIFT, sample_at
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.locks import burn
from parsgd.problem.gradients import Gradient
from parsgd.storage.plain import attributes, put_back, restore_attributes


class LocalSteps(abc.ABC):
    """All that the plan asks for is compiled when this is created, before the clock starts."""

    loop: Any = None  # what the plan's `local_loop` has returned

    def __init__(self, job: Job, rank: int, variables: Variables) -> None:
        self._job, self._rank, self.w = job, rank, variables.w
        self.rows = 0  # visited so far
        self.updates = 0  # that the rule has made
        self._restarted_at = 0  # how many of those were made before the rule last began afresh
        self.stalenesses = collections.Counter[int]()  # how many updates had each
        self._feed = own_feed(job, variables.budget, rank)
        # Unless the merge allows for an uneven shard, the local steps do.
        importance = 1.0 if job.strategy.weighs_shards else job.shards.importance(rank)
        self._local_curve = job.curve._replace(step=job.curve.step * importance)
        self._delay = round(job.extra_seconds(rank) * 1e9)
        self._versions: dict[Any, Array] = {}  # for a rule that needs the weights as they were read
        self._as_read = np.zeros(job.size if job.rule.remembers_weights else 0, job.dtype)
        self._state = job.rule_state(variables)
        self._correction: CorrectedRow | None = None
        if job.corrects_steps and job.plan.trains and rank < job.workers:
            self._correction = CorrectedRow.create(job.size, 0 if job.is_dense else job.row_writes)

    @abc.abstractmethod
    def train(self, rows: int) -> float:
        """Take steps on the next rows. Returns the sum of what their losses were means over."""

    @abc.abstractmethod
    def add_to_gradient(self, rows: int) -> None:
        """Add the next rows to the batch."""

    @abc.abstractmethod
    def take_gradient(self) -> Gradient:
        """Return the batch's gradient, and start another."""

    @abc.abstractmethod
    def discard_gradient(self) -> None: ...

    @abc.abstractmethod
    def _apply(self, gradient: Array, sample: int, version: int, staleness: int) -> None:
        """Make one update from a sum, with the schedule's step size at `sample`."""

    @property
    def divisor(self) -> float:
        """What the weights must be divided by, if the run has paused within `train`."""
        return 1.0

    def rule_state(self) -> RuleState:
        return RuleState(np.array(self._state.slots), self._job.resumed.updates + self.updates)

    def restart_rule(self) -> None:
        for slot in self._state.slots:
            slot[:] = 0
        self._restarted_at = self.updates

    def burn_for(self, rows: int) -> None:
        """Spend any artificial cost of these rows' gradients."""
        if self._delay:
            burn(rows * self._delay)

    def follow_schedule(self, sample: int) -> None:
        """Give the next row the step size that belongs to this sample count of the whole run."""
        self._feed.marks[SHIFT] += sample - sample_at(self._feed, self.rows)

    @property
    def step_sum(self) -> float:
        return float(self._needed_correction().numbers[STEP_SUM])

    def _needed_correction(self) -> CorrectedRow:
        if self._correction is None:
            raise OptionError("this strategy's `corrects_steps` must return True")
        return self._correction

    def begin_training(self, shift: Array | None, proximal: float) -> None:
        if not self._job.plan.trains:
            raise OptionError("to call `train`, this strategy's plan must have trains=True")
        if self._correction or shift is not None or proximal:
            self._needed_correction().begin(self.w, 0 if shift is None else shift, proximal)

    def end_training(self) -> None:  # noqa: B027
        """Bring all weights up to date."""

    def require_gradients(self) -> None:
        if not self._job.plan.exchanges_gradients:
            raise OptionError("this strategy's plan must have exchanges_gradients=True")

    def remember(self, version: int, reader: Any = None) -> None:
        """Keep the weights for a gradient that will be stale. A `reader` keeps only its latest."""
        if self._as_read.size:
            if reader is not None:
                self._versions = {k: w for k, w in self._versions.items() if k[1] != reader}
            self._versions[version, reader] = self.w.copy()

    def apply(self, gradient: Array, sample: int, version: int, read_at: int | None) -> None:
        self.require_gradients()
        if np.shape(gradient) != (self._job.source.gradient_size,):
            raise OptionError(
                "apply takes what `gradient()` returned, or a sum of those; to change a gradient, "
                "write to its `values`"
            )
        read_at = version if read_at is None else read_at
        if self._as_read.size:
            kept = self._versions.items()
            self._as_read[:] = next((w for (at, _), w in kept if at == read_at), self.w)
            self._versions = {k: w for k, w in kept if k[1] is not None or k[0] >= read_at}
        if gradient[-1] > 0:  # it has rows
            self._apply(gradient, sample, version, version - read_at)
            self.stalenesses[max(0, version - read_at)] += 1

    def saved(self) -> dict[str, Any]:
        counts = attributes(self, ("rows", "updates", "_restarted_at", "stalenesses", "_versions"))
        slopes, model = self._state.slopes[self._own_rows()], self._job.source.saved(self._rank)
        return {"counts": counts, "arrays": self._arrays(), "slopes": slopes, "model": model}

    def restore(self, saved: dict[str, Any]) -> None:
        restore_attributes(self, saved["counts"])
        put_back(self._arrays(), saved["arrays"])
        self._state.slopes[self._own_rows()] = saved["slopes"]
        self._job.source.restore(self._rank, saved["model"])

    def _arrays(self) -> dict[str, Array]:
        """Those that carry something from one step to the next."""
        found = {f"slot {k}": slot for k, slot in enumerate(self._state.slots)}
        if self._correction:
            found |= attributes(self._correction, ("pull", "numbers", "caught_up"))
        return found | {"marks": self._feed.marks}

    def _own_rows(self) -> Any:
        """All workers share the `row_numbers`."""
        is_shared = self._job.row_numbers is not None and self._job.shards.order.size
        return self._job.shards.rows_of(self._rank) if is_shared else slice(None)
