"""Losses of a score and a target."""

from typing import ClassVar

import numpy as np

from parsgd.kernels.compiler import Array, Real, u64
from parsgd.kernels.exponential import exp, softplus
from parsgd.kernels.intrinsics import like
from parsgd.kernels.parts import Part
from parsgd.models.bends import Bends, SingleBends, SoftmaxBends


class Loss(Part):
    """Two compiled scalar functions, `value` and `slope`."""

    # "real": y as given. "binary": -1 or 1. "classes": 0 .. K - 1, with a score for each.
    targets: ClassVar[str] = "real"
    # The largest second derivative, for the automatic step. For real targets it is measured on the
    # data, unless a subclass states it.
    curvature: ClassVar[float] = 1.0
    bounded_slope: ClassVar[bool] = False  # if so, one long row cannot make a run explode
    smooth: ClassVar[bool] = True  # if not, a constant step never comes to rest at its corner

    def __init_subclass__(cls) -> None:
        """What a parent knows about its second derivative does not hold for another function."""
        super().__init_subclass__()
        own = vars(cls).keys()
        if own & {"value", "slope", "row_value", "row_slopes"}:
            for name in {"bends", "steepness"} - own:
                setattr(cls, name, vars(Loss)[name])

    def value(self, score: Real, y: Real) -> Real:
        raise NotImplementedError

    def slope(self, score: Real, y: Real) -> Real:
        """The derivative of `value` with respect to the score."""
        raise NotImplementedError

    def row_value(self, scores: Array, y: Real) -> Real:
        return self.value(scores[0], y)

    def row_slopes(self, scores: Array, y: Real, weight: Real) -> None:
        """Replace a row's scores by their weighted slopes."""
        scores[0] = weight * self.slope(scores[0], y)

    def steepness(self, slopes: Array, weight: Real) -> Real:
        """At most what share of `curvature` a row has near scores with these weighted slopes."""
        return like(weight, 1)

    def bends(self, slopes: Array, y: Array) -> Bends | None:
        """Not compiled. The second derivatives of rows with these slopes, if a formula gives them.

        Otherwise they are found from differences. It may mend the slopes' rounding in place.
        """
        return None


class Squared(Loss):
    curvature: ClassVar[float] = 1.0

    def value(self, score: Real, y: Real) -> Real:
        return 0.5 * (score - y) ** 2

    def slope(self, score: Real, y: Real) -> Real:
        return score - y

    def bends(self, slopes: Array, y: Array) -> Bends:
        return SingleBends(np.broadcast_to(1.0, slopes.shape))

    def dual_step(self, dual: Real, score: Real, y: Real, stiffness: Real) -> Real:
        """The row's next dual variable, which tends to its slope.

        The score falls by `stiffness` for each unit that the variable rises.
        """
        return dual + (score - y - dual) / (like(score, 1) + stiffness)

    def conjugate(self, dual: Real, y: Real) -> Real:
        return dual * (dual / 2 + y)


class Logistic(Loss):
    targets: ClassVar[str] = "binary"
    curvature: ClassVar[float] = 0.25
    bounded_slope: ClassVar[bool] = True

    def value(self, score: Real, y: Real) -> Real:
        return softplus(-y * score)

    def slope(self, score: Real, y: Real) -> Real:
        margin = y * score
        if margin > 50:  # a slope under 2e-22 changes nothing, and subnormals are slow
            return like(score, 0)
        return -y / (like(score, 1) + exp(margin))

    def steepness(self, slopes: Array, weight: Real) -> Real:
        return min(like(weight, 1), like(weight, 4) * abs(slopes[0]) / weight)

    def bends(self, slopes: Array, y: Array) -> Bends:
        miss = np.abs(slopes)
        return SingleBends(miss * (1 - miss))

    def dual_step(self, dual: Real, score: Real, y: Real, stiffness: Real) -> Real:
        miss, one = -y * dual, like(score, 1)
        for _ in range(1 if stiffness < 8 else 3):
            # A Newton step with the largest curvature on the way cannot overshoot.
            aim = -y * self.slope(score + stiffness * (y * miss + dual), y)
            steepest = max(min(miss, aim), min(max(miss, aim), like(score, 0.5)))
            miss += (aim - miss) / (one + stiffness * steepest * (one - steepest))
        return -y * min(miss, one) if miss > like(score, 1e-22) else like(score, 0)

    def conjugate(self, dual: Real, y: Real) -> Real:
        miss = -y * dual
        return miss * np.log(miss) + (1 - miss) * np.log1p(-miss) if 0 < miss < 1 else 0.0


class Hinge(Loss):
    targets: ClassVar[str] = "binary"
    smooth: ClassVar[bool] = False
    bounded_slope: ClassVar[bool] = True

    def value(self, score: Real, y: Real) -> Real:
        shortfall = 1 - y * score
        return 0.0 if shortfall < 0 else shortfall

    def slope(self, score: Real, y: Real) -> Real:
        return -y if y * score < 1 else like(y, 0)

    def dual_step(self, dual: Real, score: Real, y: Real, stiffness: Real) -> Real:
        one = like(score, 1)
        after = -y * dual + (one - y * score) / max(stiffness, like(score, 1e-20))
        return -y * max(like(score, 0), min(after, one))

    def conjugate(self, dual: Real, y: Real) -> Real:
        return dual * y


class Softmax(Loss):
    targets: ClassVar[str] = "classes"
    curvature: ClassVar[float] = 0.5
    bounded_slope: ClassVar[bool] = True

    def highest(self, scores: Array) -> Real:
        top = scores[0]
        for score in scores:
            top = max(top, score)
        return top

    def row_value(self, scores: Array, y: Real) -> Real:
        top, total = self.highest(scores), 0.0
        for score in scores:
            total += np.exp(score - top)
        return np.log(total) + (top - scores[u64(y)])

    def row_slopes(self, scores: Array, y: Real, weight: Real) -> None:
        top, total = self.highest(scores), like(scores, 0)
        for k in range(scores.size):
            below = scores[k] - top
            scores[k] = like(scores, 0) if below < -50 else np.exp(below)
            total += scores[k]
        for k in range(scores.size):
            scores[k] *= weight / total
        scores[u64(y)] -= weight

    def steepness(self, slopes: Array, weight: Real) -> Real:
        miss = like(weight, 0)
        for slope in slopes:
            miss = max(miss, -slope)
        return min(like(weight, 1), like(weight, 4) * miss / weight)

    def bends(self, slopes: Array, y: Array) -> Bends:
        chances, rows = slopes.copy(), np.arange(y.size)
        chances[rows, y.astype(np.intp)] += 1
        # A nearly certain class's slope has lost its digits, so the slopes no longer add up to 0.
        # Newton's method would answer with a huge step that raises all the scores alike.
        top = rows, chances.argmax(1)
        slopes[top] = 0
        slopes[top] = -slopes.sum(1)
        return SoftmaxBends(chances, top)


LOSSES: dict[str, Loss] = {
    "squared": Squared(),
    "logistic": Logistic(),
    "hinge": Hinge(),
    "softmax": Softmax(),
}
