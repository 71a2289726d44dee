"""The best constant prediction, which any fitted model should beat."""

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.models.losses import BestConstant, Loss
from parsgd.problem.expansion import RowLosses
from parsgd.problem.rows.training import TrainingRows


def find_best_constant(loss: Loss, rows: TrainingRows) -> BestConstant:
    if found := loss.best_constant(*rows.targets, rows.class_shares, rows.count):
        return found
    if known := rows.stream.targets:
        scores = np.full(rows.data.outputs, known.constant)
        return BestConstant(scores, AtConstant(loss, rows).mean_loss(known.constant))
    return _by_search(loss, rows)


class AtConstant:
    """Means over the rows, when all their scores are one number."""

    def __init__(self, loss: Loss, rows: TrainingRows) -> None:
        self._rows, self._losses = rows, RowLosses(loss, rows.y.dtype)
        self._y, self._weights = rows.y.astype(float), rows.sample_weight

    def _scores(self, score: float) -> Array:
        return np.full((self._y.size, self._rows.data.outputs), score, float)

    def _mean(self, values: Array) -> float:
        with np.errstate(all="ignore"):
            total = (values * self._weights if self._weights.size else values).sum()
        return float(self._rows.total(float(total))) / self._rows.count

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


def _by_search(own: Loss, rows: TrainingRows) -> BestConstant:
    """For a loss of the user's own. All outputs get the same score."""
    from scipy import optimize

    loss, outputs, targets = AtConstant(own, rows).mean_loss, rows.data.outputs, rows.targets
    # The score may be on the targets' scale, or on that of a link such as the logarithm.
    reach = max(30.0, abs(targets.mean) + 30 * targets.spread)
    near_targets = targets.mean + targets.spread * np.array([-10, -3, -1, 0, 1, 3, 10])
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
            options={"maxiter": 60, "xatol": 1e-6 * min(targets.spread, above - below)},
        )
    return BestConstant(np.full(outputs, grid[k] + found.x), float(found.fun))
