"""Records the checkpoints of a run, and shows each one to the user's callback."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from parsgd.backends.base import Session
from parsgd.backends.snapshots import Snapshot
from parsgd.fitted.evaluation import metrics_at, metrics_of
from parsgd.fitted.fitted import Fitted
from parsgd.fitted.predictor import Predictor
from parsgd.fitted.warm_start import warm_start
from parsgd.kernels.compiler import Array
from parsgd.problem.problem import Problem
from parsgd.storage.plain import attributes, from_plain, to_plain
from parsgd.training.result import Checkpoint


class Totals(NamedTuple):
    """What a run has spent."""

    samples: int = 0
    computed: int = 0  # gradients, including any that were never applied
    seconds: float = 0.0
    bytes: int = 0
    rounds: int = 0


class Recorder:
    """Holds the history so far, and the weights at its last checkpoint."""

    w: Array

    def __init__(
        self,
        problem: Problem,
        gradient_norm: bool,
        callback: Callable[[Checkpoint], Any] | None,
        initial: Any = None,
    ) -> None:
        self._problem, self._gradient_norm, self._callback = problem, gradient_norm, callback
        self._warm = warm_start(initial.predictor, problem) if isinstance(initial, Fitted) else None
        if self._warm and not self._warm.keeps:
            self._warm = None
        self._kept: Array | None = None
        self._buffers: Mapping[str, Array] | None = None
        self.history: list[dict[str, float]] = []
        self.totals = Totals()  # at the last checkpoint
        self.stage: int | None = None  # counted from 0, in a run that may have several
        self._earlier = Totals()  # in the stages before this one
        self.evaluation_seconds = 0.0
        self.stop_requested = False  # whether the callback has returned True

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Count the time inside as evaluation, and let diverging weights overflow quietly."""
        began = time.perf_counter()
        with np.errstate(all="ignore"):
            yield
        self.evaluation_seconds += time.perf_counter() - began

    def set_aside_untouched(self, w: Array) -> Array:
        """A warm start's weights, without those that the rows do not touch. Those are kept."""
        kept = np.where(self._problem.risk.untouched(), w, 0)
        self._kept = kept if kept.any() else None
        return w - kept

    def _with_kept(self, w: Array) -> Array:
        return w if self._kept is None else np.where(self._kept, self._kept, w)

    def fitted(self, w: Array) -> Predictor:
        """The model at these weights, with all that a warm start knew and the data lacks."""
        fitted = Predictor.of(self._problem, self._with_kept(w))
        return self._warm.merged(fitted) if self._warm else fitted

    def _test_metrics(self, w: Array) -> dict[str, float]:
        if self._warm and self._problem.held_out:
            return metrics_of(self._problem, self.fitted(w))
        return metrics_at(self._problem, self._with_kept(w))

    def carry(self, buffers: Mapping[str, Array]) -> None:
        """From now on, the model is evaluated with these."""
        self._buffers = dict(buffers)
        self._problem.risk.carry(buffers)

    def saved(self) -> Any:
        own = attributes(self, ("w", "history", "stage", "evaluation_seconds", "_kept", "_buffers"))
        return to_plain([own, tuple(self.totals), tuple(self._earlier)], "the history")

    def restore(self, plain: Any) -> None:
        own, totals, earlier = from_plain(plain)
        vars(self).update(own, totals=Totals(*totals), _earlier=Totals(*earlier))
        if self._buffers is not None:
            self.carry(self._buffers)

    @property
    def earlier_seconds(self) -> float:
        """Those of the stages before this one."""
        return self._earlier.seconds

    def begin_stage(self) -> None:
        self.stage, self._earlier = (self.stage or 0) + 1, self.totals

    def take_back(self, w: Array, objective: float) -> None:
        """Let the last checkpoint hold an earlier model. What was spent since then stays spent."""
        self.w = w
        self.history[-1] = self.history[-1] | self._measured(w, {"objective": objective})

    def _measured(self, w: Array, figures: dict[str, float]) -> dict[str, float]:
        with self.evaluating():
            figures = figures | self._test_metrics(w)
            if self._gradient_norm:
                gradient = self._problem.gradient_at(w)
                figures["gradient_norm"] = float(np.sqrt(np.sum(gradient**2)))
        return figures

    def record(
        self, snapshot: Snapshot, figures: dict[str, float], session: Session, seconds: float
    ) -> None:
        """Add a checkpoint at `seconds` on the run's clock, plus any merge that its model needs."""
        problem, earlier, w, merge = self._problem, self._earlier, snapshot.weights, snapshot.merge
        self.totals = totals = Totals(
            earlier.samples + session.samples - session.missed,
            earlier.computed + session.computed,
            # A merge that was timed as slow must not put this point after the next one.
            max(earlier.seconds + seconds + merge.seconds, self.totals.seconds),
            earlier.bytes + session.bytes + merge.bytes,
            earlier.rounds + session.rounds + merge.rounds,
        )
        samples = totals.samples
        point = {"samples": samples, "epochs": samples / problem.rows, "seconds": totals.seconds}
        point |= self._measured(w, figures)
        point |= {"bytes": totals.bytes, "rounds": totals.rounds}
        point["disagreement"] = snapshot.disagreement
        if self.stage is not None:
            point["stage"] = self.stage
        # One update of a large batch can pass several checkpoints, which then share one row.
        repeated = len(self.history) > 1 and self.history[-1]["samples"] == samples
        if repeated:
            self.history[-1] = point
        else:
            self.history.append(point)
        self.w = w
        if not repeated:  # under MPI, ranks without a callback must also join in `agree`
            answer = None
            if self._callback:
                checkpoint = Checkpoint(point, self.fitted(w))
                with problem.risk.set_aside():
                    answer = self._callback(checkpoint)
            self.stop_requested |= session.agree(answer is True or answer is np.True_)
