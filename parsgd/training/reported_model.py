"""The weights that a checkpoint shows, and their figures."""

import time
from typing import Any

import numpy as np

from parsgd.backends.base import Session
from parsgd.backends.snapshots import MergeCost, Snapshot
from parsgd.kernels.compiler import Array
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.storage.plain import attributes
from parsgd.storage.records import Record
from parsgd.training.launch import Launch
from parsgd.training.model_state import merged_state
from parsgd.training.recorder import Recorder

_KEPT = "_iterate_sum", "_iterates", "_averaging_seconds"


class ReportedModel:
    """The mean of the iterates once averaging has begun, and until then the latest one."""

    def __init__(self, launch: Launch, recorder: Recorder) -> None:
        self._launch, self._job, self._recorder = launch, launch.job, recorder
        self._iterate_sum: Any = 0.0
        self._iterates, self._averaging_seconds = 0, 0.0
        self._merge_of_iterates = MergeCost()

    @property
    def seconds(self) -> float:
        """Averaging is part of the method, so it is on the run's clock."""
        return self._averaging_seconds

    def add_iterate(self, session: Session) -> None:
        with self._recorder.evaluating():
            latest = self._latest(session)
        began = time.perf_counter()
        self._iterate_sum = self._iterate_sum + latest.weights.astype(float)
        self._iterates += 1
        # Each worker could average its own iterates, so one merge pays for all of them.
        if latest.merge != MergeCost():
            self._merge_of_iterates = latest.merge
        if not self._launch.backend.simulated:
            self._averaging_seconds += session.agree(time.perf_counter() - began)

    def snapshot(self, session: Session) -> Snapshot:
        """In the user's variables."""
        snapshot = self._latest(session)
        if self._iterates:
            mean = (self._iterate_sum / self._iterates).astype(self._job.dtype)
            snapshot = snapshot._replace(weights=mean, merge=self._merge_of_iterates)
        return snapshot._replace(weights=self._launch.for_user(snapshot.weights))

    def _latest(self, session: Session) -> Snapshot:
        """The problem is given the buffers that go with these weights."""
        snapshot, job = session.snapshot(), self._job
        if not job.source.keeps_state:
            return snapshot
        state = merged_state(job.without(session.absent), session.model_states(job))
        self._recorder.carry(state.buffers)
        if state.to_evaluation is None:
            return snapshot
        return snapshot._replace(weights=snapshot.weights + state.to_evaluation)

    def objective_at(self, w: Array) -> float:
        """Many passes of a method such as Newton's leave the weights as they were."""
        if not self._job.source.keeps_state and np.array_equal(w, self._recorder.w):
            return self._recorder.history[-1]["objective"]
        return self._launch.problem.value_at(w)

    def figures(self, objective: float, session: Session) -> dict[str, float]:
        """The objective, and the duality gap if the strategy has a lower bound."""
        job = self._job
        if job.plan.lower_bound is None or (numbers := job.row_numbers) is None:
            return {"objective": objective}
        if (moved := self._launch.moved_rows) is not None:
            numbers = np.empty_like(numbers)
            numbers[moved] = job.row_numbers
        if changed := self._launch.preconditioned:  # a slope is in the units of the targets
            numbers = numbers * np.float64(changed.variables.target_scale)
        risk = self._launch.problem.risk
        assert isinstance(risk, CompiledRisk)  # as the strategy has a loop of its own
        numbers = numbers if risk.spread.is_sharded else session.total(numbers)
        bound = job.plan.lower_bound(risk, job.penalty.l2, numbers)
        return {"objective": objective, "duality_gap": max(0.0, objective - bound)}

    def saved(self) -> Record:
        return attributes(self, _KEPT) | {"_merge_of_iterates": tuple(self._merge_of_iterates)}

    def restore(self, saved: Record) -> None:
        vars(self).update({name: saved[name] for name in _KEPT})
        self._merge_of_iterates = MergeCost(*saved["_merge_of_iterates"])
