"""What follows the first stage of a run whose length the user has left open.

A stage is one job on a back end. After it, the run measures what is left to gain, and does not
guess that from the data. A stage that makes the model worse is taken back.
"""

import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.strategy import Strategy
from parsgd.kernels.compiler import Array
from parsgd.problem.compiled.conditioning import scale_trouble
from parsgd.problem.compiled.linearity import has_linear_scores
from parsgd.problem.problem import Problem
from parsgd.schedules import Auto, as_schedule
from parsgd.storage.plain import from_plain, to_plain
from parsgd.storage.records import Record, as_plain
from parsgd.storage.result_format import Diagnosis
from parsgd.strategies import Newton
from parsgd.support.interrupts import Interrupt
from parsgd.support.machine import available_memory
from parsgd.support.progress import ProgressBar
from parsgd.tracing.spans import Notes
from parsgd.training.keeper import Keeper
from parsgd.training.launch import Launch, Resumed, prepare_launch
from parsgd.training.limits import describe_capped_batch, known_limit
from parsgd.training.loop import TrainingLoop
from parsgd.training.options import FEWEST_EPOCHS, Options, plain_epochs
from parsgd.training.recorder import Recorder
from parsgd.training.remaining import Remaining
from parsgd.training.result import Checkpoint

# Gaps relative to `Terms.scale`. Newton's method bounds its gap, and mostly ends far below that.
_FINISHED, _NEAR_ENOUGH = 1e-5, 1e-3
# After about so many epochs of SGD, a pass of Newton's method gains more than another would. Up to
# so many stored values, the usual curve of 20 epochs costs at most about 0.1 s more, and is kept.
_SGD_EPOCHS, _LARGE = 8, 5e6
_FAR = 1e-2  # a run that ends with a larger gap says so
_MOST_STAGES = 10
_SHORTER_STEP = 1 / 8


class Stage(NamedTuple):
    """What is kept of a stage that has ended."""

    strategy: Strategy
    epochs: float  # that it has made
    overheads: dict[str, float]
    resources: dict[str, float]
    diagnosis: Diagnosis | None
    has_stalled: bool
    notes: Notes  # for a trace, on the run's clock


class Course:
    """A run of one stage, which does exactly what was asked."""

    def __init__(
        self,
        launch: Launch,
        options: Options,
        initial: Any,
        callback: Callable[[Checkpoint], Any] | None,
        bar: ProgressBar,
        interrupt: Interrupt,
        keeper: Keeper,
    ) -> None:
        self.first, self.options = launch, options  # the options are as the user gave them
        self._bar, self._interrupt, self.keeper = bar, interrupt, keeper
        self._is_warm, self._start = initial is not None, launch.start  # of the latest stage
        self.recorder = Recorder(launch.problem, launch.options.gradient_norm, callback, initial)
        self.stages: list[Stage] = []
        self.possible: float | None = None  # an objective far below the run's, if one was found
        self.is_at_optimum = False  # whether that was measured
        self.lacking_bytes = 0.0  # of memory, if that kept it from being measured

    def train(self) -> str:
        """Returns the status."""
        status = self._run(self.first)
        if self._may_go_on(status) and self.options.leaves_length_open:
            self._look_for_far_lower()
        return status

    def settings(self) -> dict[str, Any]:
        job = self.first.job
        if job.plan.own_epochs:
            return {"epochs": self.stages[0].epochs}
        return {} if self.options.is_timed else {"epochs": job.epochs}

    def doubts(self) -> list[str]:
        """What the user should know before the run."""
        launch = self.first
        scales = scale_trouble(launch.problem.on_rows()) if launch.has_uneven_columns else None
        doubts = scales, describe_capped_batch(launch.job), *launch.problem.risk.vet()
        return [doubt for doubt in doubts if doubt]

    def is_interrupted(self) -> bool:
        """Every MPI rank gets the same answer."""
        ranks = self.first.backend.ranks()
        return bool(
            ranks.reduce(int(self._interrupt.is_set())) if ranks else self._interrupt.is_set()
        )

    @property
    def objective(self) -> float:
        return self.recorder.history[-1]["objective"]

    def _run(self, launch: Launch) -> str:
        """A resumed run makes its decisions again, and takes the stages that had ended as given."""
        keeper = self.keeper
        if len(self.stages) < len(keeper.stages):
            return self._recall(launch, keeper.stages[len(self.stages)])
        loop = TrainingLoop(
            launch.resumable() if keeper.keeps else launch, self.recorder, self._is_warm, keeper
        )
        status = self._train(loop, launch)
        if keeper.keeps and not loop.has_stopped_early:
            began, stage = time.perf_counter(), self.stages[-1]
            diagnosis = stage.diagnosis and as_plain(vars(stage.diagnosis))
            own = stage._asdict() | {"strategy": None, "diagnosis": diagnosis}
            left = to_plain([status, self.is_at_optimum, self._start, own], "the stage")
            keeper.stages.append({"stage": left, "recorder": self.recorder.saved()})
            keeper.save(None, began)
        return status

    def _recall(self, launch: Launch, saved: Record) -> str:
        status, self.is_at_optimum, self._start, own = from_plain(saved["stage"])
        diagnosis = own["diagnosis"] and Diagnosis(**own["diagnosis"])
        self.stages.append(Stage(**own | {"strategy": launch.job.strategy, "diagnosis": diagnosis}))
        self.recorder.restore(saved["recorder"])
        return status

    def _train(self, loop: TrainingLoop, launch: Launch) -> str:
        job = launch.job
        try:
            return loop.train(self._bar, self._interrupt)
        finally:
            self._start, self.is_at_optimum = loop.start, loop.ended_by_itself
            epochs = plain_epochs(min(job.epochs, loop.session.samples / job.rows))
            overheads = {"prepare": launch.preparation_seconds} | launch.steps.report()[1]
            notes = loop.notes.later_by(self.recorder.earlier_seconds)
            found = loop.resources, loop.diagnosis, loop.has_stalled, notes
            self.stages.append(
                Stage(job.strategy, epochs, overheads | loop.session.overheads, *found)
            )

    def _may_go_on(self, status: str) -> bool:
        is_stopped = self.recorder.stop_requested or self.is_interrupted()
        return (
            status == "finished" and not is_stopped and has_linear_scores(self.first.problem.risk)
        )

    def _remaining(self) -> Remaining:
        risk = self.first.problem.risk
        # Only ranks that share the rows measure together, and so must stop together.
        return Remaining(
            self.first.problem, lambda: bool(risk.spread.total(int(self._interrupt.is_set())))
        )

    def _has_room_to_measure(self) -> bool:
        job, backend = self.first.job, self.first.backend
        needed = self._remaining().terms.shape.bytes_needed(job.workers)
        needed *= 1 if backend.ranks() else job.workers
        self.lacking_bytes = backend.from_reporter(max(0.0, needed - available_memory()))
        return not self.lacking_bytes

    def _look_for_far_lower(self) -> None:
        if self.is_at_optimum or not self._has_room_to_measure():
            return
        with self.recorder.evaluating():
            remaining = self._remaining()
            far = _FAR * abs(remaining.terms.of_constant)
            lowest = remaining.at(self.recorder.w, self.objective, far).lowest if far else np.inf
        self.possible = lowest if lowest < self.objective - far else None


class _Staged(Course):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.recorder.stage = 0

    def settings(self) -> dict[str, Any]:
        stages = [{"strategy": repr(own.strategy), "epochs": own.epochs} for own in self.stages]
        return {"epochs": sum(own.epochs for own in self.stages), "stages": stages}

    def _keep_better(self, w: Array, objective: float) -> None:
        if not self.objective <= objective + 1e-12 * abs(objective):
            self.recorder.take_back(w, objective)

    def _go_on(self, strategy: Strategy, bends: Array | None = None, **changes: Any) -> str:
        """One more stage. If it diverges, that only means that it does not pay."""
        first, w, objective = self.first, self.recorder.w, self.objective
        options = dataclasses.replace(self.options, **changes)
        arguments = first.problem, strategy, first.job.workers, options, first.backend
        launch = prepare_launch(*arguments, resumed=Resumed(w, bends))
        self.recorder.begin_stage()
        try:
            status = self._run(launch)
        finally:
            self._keep_better(w, objective)
        return "finished" if status == "diverged" else status


class SameStrategy(_Staged):
    """The user's strategy goes on, in variables that follow the curvature, while that pays."""

    def train(self) -> str:
        status, step = self._run(self.first), as_schedule(self.options.step)
        assert isinstance(step, Auto)
        failures = 0
        while self._may_go_on(status) and self._has_room_to_measure():
            if self._is_near_enough() or self.is_interrupted():
                break
            if failures == 2 or len(self.stages) == _MOST_STAGES:
                self._look_for_far_lower()
                break
            remaining, before = self._remaining(), self.objective
            with self.recorder.evaluating():
                bends = remaining.bends(self.recorder.w)
            status = self._go_on(self.first.job.strategy, bends, step=step)
            if before - self.objective < _NEAR_ENOUGH / 4 * remaining.terms.scale(before):
                # Its noise may have undone what it gained.
                step = dataclasses.replace(step, scale=step.scale * _SHORTER_STEP)
                failures += 1
        return status

    def _is_near_enough(self) -> bool:
        with self.recorder.evaluating():
            remaining = self._remaining()
            matters = _NEAR_ENOUGH * remaining.terms.scale(self.objective)
            found = remaining.at(self.recorder.w, self.objective, matters)
        return self.first.backend.from_reporter(found.is_close)


class ToTheOptimum(_Staged):
    """SGD gets most of the way soonest. Newton's method measures what is left, and takes it."""

    def train(self) -> str:
        status = self._run(self.first)
        if not self._may_go_on("finished" if status == "diverged" else status):
            return status
        self._keep_better(self._start, self.recorder.history[0]["objective"])
        asked, spent = self.options, self.first.backend.from_reporter(self.recorder.totals.seconds)
        left = asked.max_seconds and asked.max_seconds - spent
        if left is not None and left <= 0:
            return "finished"
        if not self._has_room_to_measure():
            return self._go_on(self.first.job.strategy, max_seconds=left)
        status = self._go_on(Newton(), max_seconds=left, tolerance=asked.tolerance or _FINISHED)
        if self._may_go_on(status):
            self._look_for_far_lower()
        # The tolerance that Newton's method has met may be only ours.
        is_met = asked.tolerance or (asked.target is not None and self.objective <= asked.target)
        return "finished" if status == "converged" and not is_met else status

    def doubts(self) -> list[str]:
        return [] if has_linear_scores(self.first.problem.risk) else super().doubts()

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"finished_by": repr(self.stages[-1].strategy)}


def _is_left_to_us(options: Options) -> bool:
    return options.leaves_epochs_open and as_schedule(options.step) == Auto()


def first_options(problem: Problem, options: Options) -> Options:
    """If no strategy is named, Newton's method takes the place of SGD's later epochs."""
    if _is_left_to_us(options) and not options.can_converge and has_linear_scores(problem.risk):
        epochs = _SGD_EPOCHS if problem.risk.entries > _LARGE else FEWEST_EPOCHS
        return dataclasses.replace(options, epochs=epochs)
    return options


def course_for(launch: Launch, options: Options, is_named: bool) -> type[Course]:
    job, step = launch.job, as_schedule(options.step)
    if not is_named and _is_left_to_us(options):
        return ToTheOptimum
    if not options.leaves_length_open or not isinstance(step, Auto) or not step.precondition:
        return Course
    # A method that merges once, or that is known to end beside the optimum, must be seen to.
    round_rows = (job.plan.local_steps or 0) * job.plan.batch_size * job.workers
    is_one_round = job.workers > 1 and round_rows >= job.samples
    can_go_on = job.strategy.takes_step and job.strategy.gains_from_rescaling
    if can_go_on and not (options.can_converge or is_one_round or known_limit(job)):
        return SameStrategy
    return Course
