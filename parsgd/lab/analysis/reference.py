"""Turns a run's curve into gaps and a time to target."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.storage.records import Record

SUCCESSFUL = ("finished", "converged")  # the statuses of runs whose measurements count
UNMEASURED = ("refused", "crashed")  # those of runs that have no measurements at all
EARLY, NOISY = "before the first checkpoint", "inside the noise"


@dataclasses.dataclass(frozen=True)
class ReferenceOptimum:
    """The optimum that gaps are measured against.

    The relative gap is (objective − optimum) / (start − optimum), where `start` is the objective
    at the default initial weights. If there is a `target_loss`, runs are timed to that objective,
    and not to `target_gap`.
    """

    start: float
    optimum: float | None
    accuracy: float
    target_gap: float
    target_loss: float | None = None

    @classmethod
    def of(cls, study: Record) -> "ReferenceOptimum":
        best, start = study["optimum"], study["problem"]["start"]
        targets = study["target_gap"], study.get("target_loss")
        if best is None or not start > best["objective"]:
            return cls(start, None, 0.0, *targets)
        return cls(start, best["objective"], best["accuracy"], *targets)

    @property
    def has_target(self) -> bool:
        return self.optimum is not None or self.target_loss is not None

    @property
    def target_name(self) -> str:
        """For a heading."""
        return (
            f"{self.target_gap:g}" if self.target_loss is None else f"loss {self.target_loss:.4g}"
        )

    @property
    def target_in_words(self) -> str:
        if self.target_loss is None:
            return f"a relative gap of {self.target_gap:g}"
        return f"a loss of {self.target_loss:.4g}"

    def _excess(self, objective: Sequence[float] | Array) -> Array:
        """How far each objective is above the target, on a scale on which curves are straight."""
        if self.target_loss is None:
            return np.log(self.gap(np.array(objective)) / self.target_gap)
        return np.array(objective) - self.target_loss

    @property
    def floor(self) -> float:
        """The smallest gap that can be measured, given the accuracy of the optimum."""
        return (
            0.0 if self.optimum is None else max(self.accuracy / (self.start - self.optimum), 1e-14)
        )

    def gap(self, objective: Array | float) -> Array:
        if self.optimum is None:
            return np.full(np.shape(objective), np.nan)
        return np.maximum(
            (np.asarray(objective) - self.optimum) / (self.start - self.optimum), self.floor
        )

    def crossing(self, run: Record) -> str:
        """Says why the time to target is no measure of the method, or is empty if it is one."""
        if not math.isfinite(self.cost_to_target(run)[1]) or run["settings"]["has_horizon"]:
            return ""
        history = run["history"]
        below = self._excess(history["objective"]) <= 0
        if below[1:].all():
            return EARLY
        first, last_above = below.argmax(), np.flatnonzero(~below)[-1]
        return NOISY if history["samples"][last_above] > 2 * history["samples"][first] else ""

    def cost_to_target(self, run: Record) -> tuple[float, float]:
        """The seconds and samples after which the gap stays at or below the target.

        Both are infinite if that never happens, and NaN if such a gap cannot be measured.
        """
        if self.target_loss is None and (self.optimum is None or self.target_gap < self.floor):
            return math.nan, math.nan
        if run["status"] not in SUCCESSFUL:
            return math.inf, math.inf
        history = run["history"]
        excess = self._excess(history["objective"])
        if not excess[-1] <= 0:
            return math.inf, math.inf
        # A step that falls to 0 at the end crosses early or late as its budget dictates, so
        # only the whole run counts.
        if run["settings"]["has_horizon"]:
            settings = run["settings"]
            # Workers that were away have shortened that budget, which would pass for speed.
            if settings.get("faults") and history["epochs"][-1] < (settings["epochs"] or 0) - 1e-3:
                return math.nan, math.nan
            return history["seconds"][-1], history["samples"][-1]
        if not (above := np.flatnonzero(~(excess <= 0))).size:
            return 0.0, 0.0
        k = above[-1]
        part = excess[k] / (excess[k] - excess[k + 1])
        if k == 0 or self.gap(history["objective"][k + 1]) <= self.floor:  # its shape is unknown
            part = 1.0
        seconds, samples = (
            np.interp(part, [0, 1], history[x][k : k + 2]) for x in ("seconds", "samples")
        )
        return float(seconds), float(samples)


def loss_that_all_reach(runs: Sequence[Record], start: float, slack: float) -> float:
    """A target that leaves room to be slower than these runs, or NaN if they make no progress.

    It is the highest objective in the second half of any of them. Runs whose step depends on their
    end are timed whole, so for those it is the worst final objective, with a share `slack` of the
    progress given away.
    """
    levels = []
    for run in runs:
        if run["status"] not in SUCCESSFUL:
            return math.nan
        samples, objectives = (np.array(run["history"][x]) for x in ("samples", "objective"))
        if run["settings"]["has_horizon"]:
            levels.append(objectives[-1] + slack * (start - objectives[-1]))
        else:
            levels.append(objectives[2 * samples >= samples[-1]].max())
    return float(max(levels)) if max(levels) < start else math.nan
