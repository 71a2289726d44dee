"""The best constant prediction, which any fitted model should beat."""

from typing import NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.models.losses import Hinge, Logistic, Softmax, Squared
from parsgd.problem.expansion import RowLosses
from parsgd.problem.risk import Risk, once_per_risk


class BestConstant(NamedTuple):
    scores: Array  # one for each output
    loss: float  # the mean


@once_per_risk
def best_constant(risk: Risk) -> BestConstant:
    if not risk.has_targets:
        return BestConstant(np.zeros(0), np.nan)
    y, weights, kind = risk.objective.y, risk.objective.sample_weight, type(risk.loss)
    if kind is Squared:
        return BestConstant(np.array([risk.mean_target]), risk.target_variance / 2)
    if known := risk.known_targets:
        scores = np.full(risk.data.outputs, known.constant)
        return BestConstant(scores, AtConstant(risk).mean_loss(known.constant))
    if kind not in (Logistic, Hinge, Softmax):
        return _by_search(risk)
    classes, count = np.maximum(y, 0).astype(np.intp), max(2, risk.data.outputs)
    shares = risk.total(np.bincount(classes, weights if weights.size else None, count)) / risk.rows
    if kind is Hinge:
        return BestConstant(np.sign(np.diff(shares)), 2 * float(shares.min()))
    logs = np.log(np.maximum(shares, 1e-3 / risk.rows))  # a class may have no weight
    scores = np.diff(logs) if kind is Logistic else logs - logs.mean()
    return BestConstant(scores, max(0.0, float(-(shares * logs).sum())))


class AtConstant:
    """Means over the rows, when all their scores are one number."""

    def __init__(self, risk: Risk) -> None:
        self._risk, self._losses = risk, RowLosses(risk.loss, risk.dtype)
        self._y, self._weights = risk.objective.y.astype(float), risk.objective.sample_weight

    def _scores(self, score: float) -> Array:
        return np.full((self._y.size, self._risk.data.outputs), score, float)

    def _mean(self, values: Array) -> float:
        with np.errstate(all="ignore"):
            total = (values * self._weights if self._weights.size else values).sum()
        return float(self._risk.total(float(total))) / self._risk.rows

    def mean_loss(self, score: float) -> float:
        found = self._mean(self._losses.values(self._scores(score), self._y))
        return float(np.nan_to_num(found, nan=np.inf))

    def mean_slope(self, score: float) -> float:
        return self._mean(self._losses.slopes(self._scores(score), self._y)[:, 0])

    def typical_slope(self, score: float) -> float:
        """The root mean square."""
        return float(
            self._mean(self._losses.slopes(self._scores(score), self._y)[:, 0] ** 2) ** 0.5
        )


def _by_search(risk: Risk) -> BestConstant:
    """For a loss of the user's own. All outputs get the same score."""
    from scipy import optimize

    loss, outputs = AtConstant(risk).mean_loss, risk.data.outputs
    # The score may be on the targets' scale, or on that of a link such as the logarithm.
    reach = max(30.0, abs(risk.mean_target) + 30 * risk.sizes.target)
    near_targets = risk.mean_target + risk.sizes.target * np.array([-10, -3, -1, 0, 1, 3, 10])
    grid = np.union1d(np.sinh(np.linspace(-1, 1, 21) * np.arcsinh(reach)), near_targets)
    losses = [loss(score) for score in grid]
    if min(losses[0], losses[-1]) <= min(losses):
        # A ranking loss falls for ever as all scores rise, which no model of differences can do.
        return BestConstant(np.zeros(outputs), loss(0.0))
    k = int(np.argmin(losses))
    below, above = grid[k - 1] - grid[k], grid[k + 1] - grid[k]
    with np.errstate(all="ignore"):
        found = optimize.minimize_scalar(
            lambda offset: loss(grid[k] + offset),
            bounds=(below, above),
            options={"maxiter": 60, "xatol": 1e-6 * min(risk.sizes.target, above - below)},
        )
    return BestConstant(np.full(outputs, grid[k] + found.x), float(found.fun))
