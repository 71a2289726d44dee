"""Records the checkpoints of a run, and shows each one to the user's callback."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from parsgd.backends.base import Session, Snapshot
from parsgd.fitted.evaluation import metrics_at, metrics_of
from parsgd.fitted.fitted import Fitted
from parsgd.fitted.predictor import Predictor
from parsgd.fitted.warm_start import WarmStart
from parsgd.kernels.compiler import Array
from parsgd.problem.problem import Problem
from parsgd.training.result import Checkpoint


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
        self._warm = WarmStart(initial.predictor, problem) if isinstance(initial, Fitted) else None
        if self._warm and not self._warm.keeps:
            self._warm = None
        self._kept: Array | None = None
        self.history: list[dict[str, float]] = []
        self.computed = 0  # the gradients that had been computed at the last checkpoint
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

    def record(
        self, snapshot: Snapshot, figures: dict[str, float], session: Session, seconds: float
    ) -> None:
        """Add a checkpoint at `seconds` on the run's clock, plus any merge that its model needs."""
        problem, samples = self._problem, session.samples
        w, merge = snapshot.weights, snapshot.merge
        # A merge that was timed as slow must not put this point after the next one.
        seconds = max(seconds + merge.seconds, self.history[-1]["seconds"] if self.history else 0)
        point = {"samples": samples, "epochs": samples / problem.rows, "seconds": seconds}
        with self.evaluating():
            point |= figures | self._test_metrics(w)
            if self._gradient_norm:
                point["gradient_norm"] = float(np.sqrt(np.sum(problem.gradient_at(w) ** 2)))
        point |= {
            "bytes": session.bytes + merge.bytes,
            "rounds": session.rounds + merge.rounds,
            "disagreement": snapshot.disagreement,
        }
        # One update of a large batch can pass several checkpoints, which then share one row.
        repeated = len(self.history) > 1 and self.history[-1]["samples"] == samples
        if repeated:
            self.history[-1] = point
        else:
            self.history.append(point)
        self.w = w
        self.computed = session.computed
        if not repeated:  # under MPI, ranks without a callback must also join in `agree`
            answer = None
            if self._callback:
                checkpoint = Checkpoint(point, self.fitted(w))
                with problem.risk.set_aside():
                    answer = self._callback(checkpoint)
            self.stop_requested = session.agree(answer is True or answer is np.True_)
