"""What the coroutine `work` of a round-based strategy can do, on any back end."""

from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.rounds.collectives import Collectives
from parsgd.engine.rounds.communicator import PAUSED, Communicator, Found, suspend
from parsgd.engine.rounds.journal import Call
from parsgd.engine.rounds.ledger import Ledger
from parsgd.engine.rounds.local_steps import LocalSteps
from parsgd.engine.rounds.peer import made_once, must_be_awaited
from parsgd.errors import real_number, whole_number
from parsgd.kernels.compiler import Array
from parsgd.problem.gradients import Gradient


class Worker(Collectives):
    """A worker owns a shard of the rows and a vector of `weights`, which it changes in place.

    Every worker takes the same number of steps. If its shard is one row shorter than the others,
    some of those steps have fewer rows or none. With a server, each worker is a `Client`.

    On uneven shards too, all workers visit rows at the same rate. `importance` is then the number
    of a shard's rows that each visit stands for, and otherwise it is 1.

    `RoundStrategy` has an example.

    Attributes:
        rank, workers: This worker's number, and the number of workers.
        server: The rank of the server, if there is one.
        state: A dict for all that the strategy keeps from one round to the next.
        counted: What the losses of the last `train` were means over: its rows, unless a PyTorch
            loss gives a count.
        reported: A dict for your own measurements, which comes back in the `Diagnosis`.
        plan, settings, job: The strategy's `Plan`, that plan's settings, and the `Job`.
    """

    _MEMORY = (*Collectives._MEMORY, "counted", "_steps", "_all_steps", "_allowed", "_training")

    def __init__(
        self, job: Job, rank: int, local: LocalSteps, ledger: Ledger, comm: Communicator
    ) -> None:
        super().__init__(job, rank, local, ledger, comm)
        self.server, self.importance = job.workers, job.shards.importance(rank)
        # What the losses of the last `train` were means over: its rows, unless the loss says.
        self.counted = 0.0
        self._batch_size, self._shard_size = job.plan.batch_size, job.shards.visits(rank)
        self._steps_per_epoch = -(-job.shards.pace(rank) // self._batch_size)
        self._steps, self._all_steps = 0, self._steps_for(job.samples)
        # Within `train`, the steps and the visited rows before it.
        self._training: tuple[int, int] | None = None
        self._longest_call = 0  # in steps
        self._allowed = 0  # the steps that it is known to have before the next pause
        # Its latest gradient, while that says which weights this worker's own rows hold, and its
        # values as they were before any collective.
        self._own_gradient: Gradient | None = None
        self._own_values: Array | None = None

    @property
    def finished(self) -> bool:
        """Whether this worker has taken all its steps."""
        self._ledger.require_awaited()
        if (journal := self._journal) and self.halts_to_be_saved():
            # A copy costs a pass over the state, so it is made only if this round may be paused.
            left = self._steps_for(self._ledger.pause_at) - self._steps
            journal.look(self, journal.seeks or left <= self._longest_call or not self._steps)
        return self._steps >= self._all_steps

    @property
    def has_steps_left(self) -> bool:
        """The opposite of `finished`, for a look from within a round."""
        return self._steps < self._all_steps

    def finish(self) -> None:
        """Leave the rest of the budget. All workers must do so together."""
        self._all_steps = self._steps

    @property
    def is_present(self) -> bool:
        """False if the run's `faults` kept this worker from its latest `train` or `gradient`.

        Its code goes on meanwhile, with no rows and at no cost. So when it comes back, it has the
        weights and the outer state of the others, as if it had copied them.
        """
        return self._comm.is_present

    def _see_if_present(self, start: int, end: int) -> None:
        """For the steps between these two."""
        last = min(self._first_sample(end), self.job.samples)
        is_present = not self.job.is_absent(self.rank, self._first_sample(start), last)
        if is_present and not self.is_present:
            applied = self.plan.outer_rule or (None if self.plan.trains else self.job.rule)
            size = self.weights.nbytes * (1 + (applied.slots if applied else 0))
            self._ledger.sent += size
            self._comm.spend_on_fetching(size)
        elif not is_present:
            self._codec.forget()
        self._comm.is_present = is_present

    def _miss(self, rows: int) -> None:
        self._local.rows += rows
        self._ledger.missed += rows
        self.samples = self._local.rows

    @property
    def shard_size(self) -> int:
        return round(self._shard_size * self.importance)

    @property
    def local_loop(self) -> Any:
        """What the plan's `local_loop` returned for this worker."""
        return self._local.loop

    @property
    def step_sum(self) -> float:
        """The sum of the step sizes in the last `train`, if the strategy `corrects_steps`."""
        return self._local.step_sum

    @must_be_awaited
    async def train(
        self,
        steps: int | None = None,
        at: int | None = None,
        *,
        most: int | None = None,
        shift: Array | None = None,
        proximal: float = 0.0,
    ) -> int:
        """Take `steps` local steps, or all that are left, and return the number of rows visited.

        With a server, pass its sample count as `at`, so that the step-size schedule follows the
        progress of the whole run. With `most` too, no more rows than that are visited, and the
        last step of an epoch may have fewer rows, as it may without a server.

        Each step's gradient gains shift + proximal·(w − w at the start of this call).
        """
        if steps is not None:
            steps = whole_number("the number of steps", steps, least=0)
        if self._training is None:  # a run that is resumed may be within this call
            self._training, self.counted = (self._steps, self.samples - self._ledger.missed), 0.0
            self._note_computing()
            self._local.begin_training(
                shift, proximal and real_number("proximal", proximal, least=0)
            )
        start, before = self._training
        await self._take_steps(start, steps, at, most)
        self._local.end_training()
        self._training = None
        return self.samples - self._ledger.missed - before

    async def _take_steps(
        self, start: int, steps: int | None, at: int | None, most: int | None
    ) -> None:
        end = self._all_steps if steps is None else min(self._all_steps, start + steps)
        if end - start > self._longest_call:
            self._longest_call = end - start
        while self._steps < end:
            if self._steps >= self._allowed or self._codec.compressor:
                self._allowed = await self._allowed_steps()
            if self.job.faults:
                self._see_if_present(start, end)
            self._steps = min(end, self._allowed)
            rows = self._position(self._steps) - self.samples
            if self._comm.is_present:
                self._train_on(rows)
            else:
                self._miss(rows)

    def _train_on(self, rows: int) -> None:
        self._comm.spend_on_rows(rows, self._batch_size)
        self.counted += self._comm.compute(self._path.train, rows)
        self.samples = self._local.rows

    @must_be_awaited
    async def gradient(self, rows: int | None = None, until_mail: bool = False) -> Gradient | None:
        """Return the gradient at the current weights, summed over the next batch.

        Its `values` can be read and changed, and gradients add with + and `sum`. With a server,
        `rows` is the number of rows that it granted. With `until_mail`, an incoming message
        interrupts the computation, and the result is None.
        """
        self._local.require_gradients()
        rows, before = await self._rows_of_gradient(rows), self._local.rows
        if until_mail:
            async for part in self._comm.until_mail(rows):
                self._comm.compute(self._local.add_to_gradient, part)
        else:
            self._comm.spend_on_rows(rows, rows)
            self._comm.compute(self._local.add_to_gradient, rows)
        self.samples = self._local.rows
        self._note_computing()
        if self.samples < before + rows:
            self._local.discard_gradient()
            return None
        gradient = self._comm.compute(self._local.take_gradient)
        if self.importance != 1 and not self.job.strategy.weighs_shards:
            gradient.weigh(self.importance)
        self._own_gradient, self._own_values = gradient, None
        return gradient

    async def _rows_of_gradient(self, granted: int | None) -> int:
        if self.has_steps_left:
            await self._allowed_steps()
            if self.job.faults:
                self._see_if_present(self._steps, self._steps + 1)
            self._steps += 1
        self._local.remember(self.updates)
        if not self._comm.is_present:
            self._miss(self._position(self._steps) - self.samples)
        return self._position(self._steps) - self.samples

    @made_once(moves_weights=True)
    def apply(self, gradient: Array, read_at: int | None = None) -> None:
        """Apply one update, using the mean over the gradient's rows.

        The step size is the one that the schedule gives for this worker's most recent batch.
        """
        own, before = self._own_gradient, self._own_values
        if own is gradient and before is not None and not np.array_equal(own.values, before):
            # Its values are now those of other workers' rows too. With the penalty of its own
            # rows, each worker would make another update.
            gradient = self.job.source.gradient_of(own.values, own.tally, self.rows)
        self._apply(gradient, self._latest_sample(), read_at)

    def _before_collective(self, array: Array | None) -> None:
        if array is self._own_gradient:  # all of it is merged
            self._own_gradient = None
        elif self._own_gradient is not None and self._own_values is None and self.job.reads_rows:
            self._own_values = self._own_gradient.values.copy()

    @made_once()
    def restart_rule(self) -> None:
        """Give this worker a new optimiser, which has seen no gradient yet."""
        self._local.restart_rule()

    @must_be_awaited
    async def sweep(self, work: Callable[[], Found]) -> Found:
        """Return `work()`, a pass of the strategy's own over the shard. It counts as an epoch."""
        await self._allowed_steps()
        self._steps += self._steps_per_epoch
        self._comm.spend_on_rows(self.shard_size, self._batch_size)
        self.samples += self._shard_size
        self._note_computing()
        self._comm.compute(self._local.burn_for, self.shard_size)
        return self._comm.compute(work)

    @made_once(moves_weights=True)
    def calculate(self, work: Callable[[], Found], numbers: float) -> Found:
        """Return `work()`, which visits no row but computes on so many numbers."""
        self.spend(numbers)
        self._note_computing()
        return self._comm.compute(work)

    def _latest_sample(self) -> int:
        """The whole run's sample count at the start of this worker's most recent step."""
        return self._first_sample(max(self._steps - 1, 0))

    def _first_sample(self, steps: int) -> int:
        """The whole run's sample count after so many steps of every worker."""
        epoch, step = divmod(steps, self._steps_per_epoch)
        return epoch * self.rows + step * self._batch_size * self.workers

    def _step_per_row(self, gradient: Gradient) -> float:
        sample = self._latest_sample()
        rows_of_all = min(self._batch_size * self.workers, self.rows - sample % self.rows)
        return self.job.step_at(sample) / rows_of_all

    def _steps_for(self, samples: int) -> int:
        epochs, rest = divmod(samples, self.rows)
        return epochs * self._steps_per_epoch + -(-rest // (self.workers * self._batch_size))

    def _position(self, steps: int) -> int:
        epochs, rest = divmod(steps, self._steps_per_epoch)
        return epochs * self._shard_size + min(rest * self._batch_size, self._shard_size)

    async def _allowed_steps(self) -> int:
        # Pausing before a step, and not after one, lets the merge that is due happen first.
        while (allowed := self._steps_for(self._ledger.pause_at)) <= self._steps:
            if self._is_mid_round:
                return self._all_steps
            await suspend(PAUSED)
        # A model in mid-round would cost a whole, uncompressed merge, so the round ends first.
        self._is_mid_round = self._codec.compressor is not None
        return allowed

    def can_reenter(self, call: Call, is_paused: bool) -> bool:
        return is_paused or super().can_reenter(call, is_paused)

    def patience(self, variable: str | None) -> int:
        """A strategy may look at `finished` many times within a round."""
        return 1000 if self._journal and self._journal.has_looked else 8
