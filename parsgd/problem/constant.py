"""The best constant prediction, which any fitted model should beat."""

from typing import NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, kernel
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.models.losses import Hinge, Logistic, Softmax, Squared
from parsgd.problem.objective import Objective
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
    if kind not in (Logistic, Hinge, Softmax):
        return _by_search(risk)
    classes, count = np.maximum(y, 0).astype(np.intp), max(2, risk.data.outputs)
    shares = risk.total(np.bincount(classes, weights if weights.size else None, count)) / risk.rows
    if kind is Hinge:
        return BestConstant(np.sign(np.diff(shares)), 2 * float(shares.min()))
    logs = np.log(np.maximum(shares, 1e-3 / risk.rows))  # a class may have no weight
    scores = np.diff(logs) if kind is Logistic else logs - logs.mean()
    return BestConstant(scores, max(0.0, float(-(shares * logs).sum())))


@kernel
def _loss_of_constant(objective: Objective, scores: Array) -> float:
    total = 0.0
    for i in range(objective.y.size):
        total += objective.weight(i) * objective.loss.row_value(scores, np.float64(objective.y[i]))
    return total


def _by_search(risk: Risk) -> BestConstant:
    """For a loss of the user's own. All outputs get the same score."""
    from scipy import optimize

    def loss(score: float) -> float:
        with pointing_at_users_line():
            total = _loss_of_constant(risk.objective, np.full(risk.data.outputs, score, float))
        return float(np.nan_to_num(risk.total(total) / risk.rows, nan=np.inf))

    # The score may be on the targets' scale, or on that of a link such as the logarithm.
    reach = max(10.0, abs(risk.mean_target) + 3 * risk.sizes.target)
    grid = np.sinh(np.linspace(-1, 1, 21) * np.arcsinh(reach))
    k = int(np.argmin([loss(score) for score in grid]))
    bounds = grid[max(k - 1, 0)], grid[min(k + 1, grid.size - 1)]
    with np.errstate(all="ignore"):
        found = optimize.minimize_scalar(loss, bounds=bounds, options={"maxiter": 25})
    return BestConstant(np.full(risk.data.outputs, found.x), float(found.fun))
