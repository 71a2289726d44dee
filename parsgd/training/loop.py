"""The loop that advances a back end's session from one pause to the next."""

import bisect
import contextlib
import itertools
import time
from collections.abc import Iterator

import numpy as np

from parsgd.backends.base import Session
from parsgd.backends.snapshots import Snapshot
from parsgd.engine.job import Job
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.storage.plain import CannotBeKept, attributes, from_plain, to_plain
from parsgd.storage.records import Record
from parsgd.storage.result_format import Diagnosis
from parsgd.support.interrupts import Interrupt
from parsgd.support.progress import ProgressBar
from parsgd.tracing.spans import Notes, joined
from parsgd.training import checkpoints, remaining, tracing
from parsgd.training.checkpoints import AVERAGE, CHECK, RECORD
from parsgd.training.diagnosis import diagnose, with_preparation
from parsgd.training.keeper import Keeper
from parsgd.training.launch import Launch
from parsgd.training.recorder import Recorder
from parsgd.training.reported_model import ReportedModel
from parsgd.training.stopping import StoppingRule

# Compiled loops ignore Ctrl-C, so the work is cut into slices of about this length.
_SLICE_SECONDS = 0.2
_KEPT = (
    *("start", "_requested", "_slice_samples", "_slice"),
    *("_pauses", "_next_deadline", "_preparation_seconds"),
)


class TrainingLoop:
    """Carries out a plan, and decides when and why the run ends.

    Under MPI every rank runs this loop. Any decision that depends on a rank's own clock or
    signals therefore goes through `Session.agree`, so that all ranks take the same path.
    """

    def __init__(self, launch: Launch, recorder: Recorder, is_warm: bool, keeper: Keeper) -> None:
        problem, options = launch.problem, launch.options
        self._problem, self._job, self._options = problem, launch.job, options
        self._launch, self._backend, self.recorder = launch, launch.backend, recorder
        self.session = Session()  # stands for no work done, until the back end opens the real one
        self.resources: dict[str, float] = {}
        self.diagnosis: Diagnosis | None = None
        self.notes = Notes()  # for a trace, on the clock of this stage
        self._requested = 0  # the sample count that the session was last asked to reach
        self._slice_samples = 64 * launch.job.workers
        # Until the session has reached that: its samples before, and the seconds taken since.
        self._slice: tuple[int, float] | None = None
        self._pauses = self._next_deadline = 0  # how many of each have passed
        self._is_recorded = False  # whether the last checkpoint shows the session as it stands
        self._keeper, self._limit = keeper, launch.seconds_of_call or options.max_seconds or np.inf
        self._is_saving = False  # whether it is on its way to a point from which it can be saved
        self.has_stopped_early = False
        self._model, self._preparation_seconds = ReportedModel(launch, recorder), 0.0

        if keeper.under_way:
            recorder.restore(keeper.under_way["recorder"])
        if not recorder.history:
            w = recorder.set_aside_untouched(launch.start) if is_warm else launch.start
            if not np.isfinite(start := problem.value_at(w)):
                raise OptionError(
                    f"the objective is {start} at the start; check the loss and scales"
                )
            figures = self._model.figures(start, self.session)
            recorder.record(Snapshot(w), figures, self.session, self.seconds)
        self.start, start = recorder.w, recorder.history[-1]["objective"]
        is_cold = not is_warm and not launch.preconditioned and len(recorder.history) == 1
        # A strategy that ends by itself knows better than the objective's last changes do.
        tolerance = None if launch.job.plan.own_epochs else options.tolerance
        reference = start if is_cold else max(start, problem.objective())
        self._stopping = StoppingRule(reference, start, tolerance, options.target)

    @property
    def seconds(self) -> float:
        """The run's own clock."""
        return self._preparation_seconds + self.session.seconds + self._model.seconds

    def train(self, bar: ProgressBar, interrupt: Interrupt) -> str:
        """Open a session, run it to its end, and return the status."""
        saved, self._keeper.under_way = self._keeper.under_way, None
        if not saved and self._stopping.has_reached_target(self.recorder.history[-1]["objective"]):
            return "converged"
        with pointing_at_users_line():
            self.session = self._backend.open(self._job, self._launch.for_workers(self.recorder.w))
        with contextlib.closing(self.session) as session, self._naming_the_strategy():
            self._preparation_seconds = session.agree(self._backend.preparation_seconds(self._job))
            if saved:
                self._restore(saved)
            del saved
            interrupt.defer()
            status = self._run_through_pauses(bar, interrupt)
            self.resources = session.resources()
            if self._preparation_seconds:
                self.resources["preparation_seconds"] = self._preparation_seconds
            if self._job.diagnose:
                self._diagnose()
        return status

    def _diagnose(self) -> None:
        session, launch, prepared = self.session, self._launch, self._preparation_seconds
        diagnostics = session.diagnostics()
        diagnosis = diagnose(diagnostics, self._job.workers, session.seconds)
        self.diagnosis = with_preparation(diagnosis, self._job.workers, prepared)
        if self._job.trace:
            spans, points = joined(session.notes)
            spans = tracing.whole_lanes(spans, diagnostics, diagnosis, session.seconds)
            points = tracing.in_users_variables(points, launch, self.start)
            notes = tracing.after_preparation(Notes(spans, points), launch, prepared)
            seconds = self.recorder.totals.seconds - self.recorder.earlier_seconds
            self.notes = tracing.until(notes, launch, prepared + session.seconds, seconds)

    def _run_through_pauses(self, bar: ProgressBar, interrupt: Interrupt) -> str:
        job, session, options = self._job, self.session, self._options
        deadlines, has_advanced = checkpoints.deadlines(options), False
        for position, actions in itertools.islice(
            checkpoints.pauses(job, options), self._pauses, None
        ):
            while self._requested < position or self._slice:
                if has_advanced and (status := self._stop_or_save(interrupt)):
                    return status
                self._advance(position, deadlines[self._next_deadline])
                has_advanced = True
                bar.show(max(self._requested / job.samples, self.seconds / self._limit))
                if self._slice:
                    continue
                if session.ended or self.seconds >= deadlines[-1]:
                    due = actions if self._requested >= position else set()
                    last = self._pause(due | {RECORD}, "finished") or "finished"
                    is_met = options.tolerance and self.ended_by_itself
                    return "converged" if is_met and last == "finished" else last
                if self.seconds >= deadlines[self._next_deadline]:
                    self._next_deadline = bisect.bisect(deadlines, self.seconds)
                    if status := self._pause({RECORD}, None):
                        return status
            if status := self._pause(actions, "finished" if position == job.samples else None):
                return status
            self._pauses += 1
        return "finished"

    def _stop_or_save(self, interrupt: Interrupt) -> str | None:
        """Returns a status if the run stops here. One that is kept stops only where it is saved."""
        session, keeper, status = self.session, self._keeper, None
        if session.agree(interrupt.is_set()):
            status = "interrupted"
        elif self.recorder.stop_requested or self.seconds >= self._limit:
            status = "finished"
        if keeper.keeps and (status or self._is_saving or session.agree(keeper.is_due())):
            began = time.perf_counter()
            self._is_saving = not session.can_be_saved()
            if self._is_saving:
                return None
            keeper.save(self._saved(), began)
        self.has_stopped_early = status is not None
        if status and not self._is_recorded:
            return self._pause({RECORD}, status)
        return status

    def _saved(self) -> Record:
        own = attributes(self, _KEPT) | self._model.saved()
        loop = to_plain([own, vars(self._stopping)], "the run's progress")
        return {"loop": loop, "recorder": self.recorder.saved(), "session": self.session.saved()}

    def _restore(self, saved: Record) -> None:
        own, stopping = from_plain(saved["loop"])
        vars(self).update({name: own[name] for name in _KEPT})
        self._model.restore(own)
        self._stopping = StoppingRule(**stopping)
        self.session.restore(saved["session"])
        if self._launch.seconds_of_call:
            self._limit += self.seconds

    @contextlib.contextmanager
    def _naming_the_strategy(self) -> Iterator[None]:
        try:
            yield
        except CannotBeKept as error:
            raise OptionError(
                f"a run of {self._job.strategy!r} cannot be resumed: {error}"
            ) from None

    @property
    def ended_by_itself(self) -> bool:
        """Whether the strategy has measured that it needs no more of its budget."""
        session = self.session
        return session.ended and not session.left_early and session.samples < self._job.samples

    def _advance(self, position: int, deadline: float) -> None:
        """Train for a slice towards the sample count `position`, or until the run can be saved.

        A save does not move the ends of the slices, on which a timed run's checkpoints depend.
        """
        session = self.session
        if self._slice is None:
            size, before = min(self._slice_samples, self._job.longest_stretch), session.samples
            if (
                self.seconds < (deadline := min(deadline, self._limit)) < np.inf
                and session.seconds > 0
            ):
                size = min(size, int((deadline - self.seconds) * before / session.seconds) + 1)
            self._requested = min(position, max(self._requested, before) + max(1, size))
            if self._requested <= before and self._requested != self._job.samples:
                return
            self._slice = before, 0.0
        (before, taken), began, effort = self._slice, time.perf_counter(), session.effort
        reached = session.samples
        session.advance(self._requested, self._is_saving)
        if session.left_early:
            raise OptionError(_returned_early(self._job, session.samples))
        taken += session.effort - effort if self._backend.simulated else time.perf_counter() - began
        self._slice = (before, taken) if session.is_halted else None
        self._is_recorded &= session.samples == reached
        if not session.is_halted:  # the pace sizes the next slice
            pace = (session.samples - before) / (taken or 1e-9)
            size = min(16 * self._slice_samples, int(pace * _SLICE_SECONDS))
            self._slice_samples = session.agree(max(1, size))

    def _pause(self, actions: set[str], status: str | None) -> str | None:
        """Do the actions that are due, and return a status if the run ends here.

        `status` is given if the run is already known to end. The objective may overrule it.
        """
        if AVERAGE in actions:
            self._model.add_iterate(self.session)
        if actions == {AVERAGE} and not status:
            return None
        with self.recorder.evaluating():
            snapshot = self._model.snapshot(self.session)
            objective = self._model.objective_at(snapshot.weights)
            figures = self._model.figures(objective, self.session)
        is_end = status == "finished" and not (self.has_stopped_early and self._keeper.keeps)
        if self._has_diverged(objective, is_end):
            status = "diverged"
        elif CHECK in actions and self._has_converged(snapshot.weights, **figures):
            status = "converged"
        if status or RECORD in actions:
            self.recorder.record(snapshot, figures, self.session, self.seconds)
            self._is_recorded = True
        return status

    def _has_diverged(self, objective: float, at_end: bool) -> bool:
        if not self._job.strategy.takes_step:  # a poor objective is then a sign of too few epochs
            return not np.isfinite(objective)
        return self._stopping.has_diverged(objective, at_end)

    def _has_converged(self, w: Array, objective: float, duality_gap: float | None = None) -> bool:
        if duality_gap is not None:
            return self._stopping.is_certified(objective, duality_gap)

        def has_stalled(tolerance: float) -> bool:
            with self.recorder.evaluating():
                return remaining.has_stalled(self._problem, w, objective, tolerance)

        return self._stopping.has_converged(objective, has_stalled)

    @property
    def has_stalled(self) -> bool:
        return self._stopping.stalls > 0


def _returned_early(job: Job, samples: int) -> str:
    if not job.strategy.in_rounds:
        remedy = "its kernel must go on until `task.claim()` gives 0"
    elif job.strategy.has_server:
        remedy = "`serve` must go on until `server.grant` gives 0, and `apply` or `record` the rows"
    else:
        remedy = "`work` must go on until `worker.finished`"
    return (
        f"{job.strategy!r} returned after {samples:,} of the run's {job.samples:,} samples; "
        f"{remedy}. To end a run sooner, give it a `callback` or a `tolerance`"
    )
