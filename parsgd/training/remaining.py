"""Measures how much of the objective is left to gain, off the clock."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.problem.compiled.linearity import has_linear_scores
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.problem.compiled.score_units import own_units
from parsgd.problem.problem import Problem
from parsgd.steps.variables import ChangeOfVariables
from parsgd.strategies.newton.iteration import Iteration
from parsgd.strategies.newton.shard import Shard
from parsgd.strategies.newton.team import OffTheClock, OutOfPasses
from parsgd.strategies.newton.terms import terms_of

_MOST_PASSES = 200  # for one measurement; it is then left open
_THREADS = 8  # at most, and whatever the number of cores, so that rounding is the same everywhere
_LEAST_BEND = 1e-9  # keeps every column in sight, even where no row bends any more
_PROBE_ITERATIONS = 12


@dataclasses.dataclass(frozen=True)
class Finding:
    lowest: float  # an objective that can be reached
    is_close: bool  # whether nothing much lower can


class Remaining:
    """For a problem with linear scores. It takes steps of Newton's method, and throws them away."""

    def __init__(self, problem: Problem, is_stopped: Callable[[], bool] = lambda: False) -> None:
        assert isinstance(problem.risk, CompiledRisk)
        self._risk, self._is_stopped = problem.risk, is_stopped
        self.terms = terms_of(problem.risk, problem.penalty)

    def _shard(self) -> Shard:
        risk = self._risk
        rows = np.arange(risk.rows.y.size)
        return Shard(risk.objective, risk.loss, self.terms.shape, rows, _THREADS)

    def at(self, w: Array, objective: float, matters: float) -> Finding:
        """Goes on until the objective has fallen by more than what `matters`, or cannot."""
        tolerance = matters / self.terms.scale(objective)
        iteration = Iteration(self._shard(), self.terms, w, tolerance)
        team = OffTheClock(self._risk.rows.total, _MOST_PASSES, self._is_stopped)
        with np.errstate(all="ignore"), contextlib.suppress(OutOfPasses):
            while (
                not iteration.has_converged and not iteration.best.objective < objective - matters
            ):
                _complete(iteration.advance(team))
        lowest = min(objective, iteration.best.objective)
        return Finding(lowest, iteration.has_converged and lowest >= objective - matters)

    def bends(self, w: Array) -> Array:
        """See `TrainingRows.bends`. A row of weight 0 gets the least."""
        risk, shard, own = self._risk, self._shard(), own_units(self._risk)
        bends = np.zeros(risk.rows.y.size)
        with np.errstate(all="ignore"):
            bends[shard.rows] = np.nan_to_num(
                shard.curvatures(w.astype(float), self.terms.width / 2)
            )
        return bends / (own.curvature * own.tail if own else risk.loss.curvature) + _LEAST_BEND


def _complete(coroutine: Any) -> None:
    """Run a coroutine that never waits."""
    with contextlib.suppress(StopIteration):
        coroutine.send(None)


def has_stalled(problem: Problem, w: Array, objective: float, tolerance: float) -> bool:
    """Whether the objective changes little although it could still fall far."""
    baseline = abs(problem.risk.best_constant().loss)
    if np.isnan(baseline):  # nothing says how far is far
        return False
    far = np.clip(0.1 * abs(objective), 1e-3 * baseline, 0.02 * baseline)
    far = float(max(10 * tolerance * abs(objective), far))
    if has_linear_scores(problem.risk):
        return Remaining(problem).at(w, objective, far).lowest < objective - far
    return _lowest_nearby(problem, w) < objective - far


def _lowest_nearby(problem: Problem, w: Array) -> float:
    """The objective after a few iterations of L-BFGS in standardised variables."""
    from scipy import optimize

    variables = ChangeOfVariables.create(problem.on_rows(), problem.penalty)
    unit, lowest = abs(problem.risk.best_constant().loss) or 1.0, np.inf

    def value_and_gradient(v: Array) -> tuple[float, Array]:
        nonlocal lowest
        tried = variables.to_user(v)
        lowest = min(lowest, value := problem.value_at(tried))
        return value / unit, variables.gradient(problem.gradient_at(tried)) / unit

    limits = {"maxiter": _PROBE_ITERATIONS, "maxfun": 2 * _PROBE_ITERATIONS}
    with np.errstate(all="ignore"):
        start = variables.from_user(w)
        optimize.minimize(value_and_gradient, start, jac=True, method="L-BFGS-B", options=limits)
    return lowest
