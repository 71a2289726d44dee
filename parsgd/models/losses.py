"""Losses of a score and a target."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, Real, inline, u64
from parsgd.kernels.exponential import exp, softplus
from parsgd.kernels.intrinsics import like
from parsgd.kernels.parts import Part
from parsgd.models.bends import Bends, SingleBends, SoftmaxBends
from parsgd.support.inheritance import forget_if_overridden


class BestConstant(NamedTuple):
    scores: Array  # one for each output
    loss: float  # the mean


Shares = Callable[[], Array]  # finds each class's share of the rows


class Loss(Part):
    """Two compiled scalar functions, `value` and `slope`.

    For real targets, parsgd measures how far the scores must move and how sharply the loss bends,
    so a robust loss of prices or a Poisson loss of counts needs nothing more. Set `targets =
    "binary"` for labels of −1 and 1, and then `curvature` to the largest second derivative if that
    is not 1. A `curvature` that you state always replaces the measured one. Set `smooth = False` if
    the slope jumps anywhere, so that the step falls under every rule, and Newton's method allows
    for the corner. For real targets, the default l2 is multiplied by the measured curvature, so
    that it is as weak in any unit.

    A loss with `targets = "none"` needs no labels. If a row has several scores, write
    `row_value(scores, y)` and `row_slopes(scores, y, weight)`, which replaces each score by its
    slope times the weight.

    Example:
        >>> class Poisson(parsgd.Loss):
        ...     def value(self, score, y):
        ...         return np.exp(score) - y * score
        ...
        ...     def slope(self, score, y):
        ...         return np.exp(score) - y
        >>> X = np.random.default_rng(0).normal(size=(2_000, 1))
        >>> counts = np.random.default_rng(1).poisson(np.exp(0.5 * X[:, 0]))
        >>> parsgd.run(parsgd.Problem(X, counts, loss=Poisson())).weights.tolist()
        [0.51]
    """

    # "real": y as given. "binary": -1 or 1. "classes": 0 .. K - 1, with a score for each.
    # "none": the rows are pairs or a text, and have no target.
    targets: ClassVar[str] = "real"
    # The largest second derivative, for the automatic step. For real targets it is measured on the
    # data, unless a subclass states it.
    curvature: ClassVar[float] = 1.0
    bounded_slope: ClassVar[bool] = False  # if so, one long row cannot make a run explode
    smooth: ClassVar[bool] = True  # if not, a constant step never comes to rest at its corner
    # True if multiplying a score and its target by c multiplies the loss by c², and adding to both
    # changes nothing. The targets can then be standardised.
    is_quadratic: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        known = "bends steepness best_constant is_quadratic dual_step conjugate bend_of_slope"
        forget_if_overridden(cls, Loss, known, "value slope row_value row_slopes")

    @classmethod
    def states_curvature(cls) -> bool:
        """If not, it is measured."""
        stated = (kind for kind in cls.__mro__ if "curvature" in vars(kind))
        return cls.targets != "real" or next(stated) is not Loss

    @classmethod
    def has(cls, formula: str) -> bool:
        """Whether it has this one of the optional methods."""
        return getattr(cls, formula) is not getattr(Loss, formula)

    def unit_of_slopes(self, spread_of_targets: float) -> float:
        return spread_of_targets if self.is_quadratic else 1.0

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

    def bend_of_slope(self, size: Real, weight: Real) -> Real:
        """A row's weighted second derivative by a score, given the size of its weighted slope."""
        raise NotImplementedError

    def best_constant(
        self, mean: float, variance: float, shares: Shares, rows: int
    ) -> BestConstant | None:
        """Not compiled. For targets with these statistics; with None, it is found by a search."""
        return None

    def dual_step(self, dual: Real, score: Real, y: Real, stiffness: Real) -> Real:
        """For dual ascent, the row's next dual variable, which tends to its slope.

        The score falls by `stiffness` for each unit that the variable rises.
        """
        raise NotImplementedError

    def conjugate(self, dual: Real, y: Real) -> Real:
        raise NotImplementedError


def _log_shares(shares: Array, rows: int) -> tuple[Array, float]:
    """The logarithms of the classes' shares, and their entropy."""
    logs = np.log(np.maximum(shares, 1e-3 / rows))  # a class may have no weight
    return logs, max(0.0, float(-(shares * logs).sum()))


@inline
def _bend_of_probability(size: Real, weight: Real) -> Real:
    """The size of the slope is the weight times a probability p, and this has p·(1 − p)."""
    return size * (like(size, 1) - size / weight)


class Squared(Loss):
    curvature: ClassVar[float] = 1.0
    is_quadratic: ClassVar[bool] = True

    def value(self, score: Real, y: Real) -> Real:
        return 0.5 * (score - y) ** 2

    def slope(self, score: Real, y: Real) -> Real:
        return score - y

    def bends(self, slopes: Array, y: Array) -> Bends:
        return SingleBends(np.broadcast_to(1.0, slopes.shape))

    def best_constant(
        self, mean: float, variance: float, shares: Shares, rows: int
    ) -> BestConstant:
        return BestConstant(np.array([mean]), variance / 2)

    def dual_step(self, dual: Real, score: Real, y: Real, stiffness: Real) -> Real:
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

    def bend_of_slope(self, size: Real, weight: Real) -> Real:
        return _bend_of_probability(size, weight)

    def best_constant(
        self, mean: float, variance: float, shares: Shares, rows: int
    ) -> BestConstant:
        logs, entropy = _log_shares(shares(), rows)
        return BestConstant(np.diff(logs), entropy)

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

    def best_constant(
        self, mean: float, variance: float, shares: Shares, rows: int
    ) -> BestConstant:
        both = shares()
        return BestConstant(np.sign(np.diff(both)), 2 * float(both.min()))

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

    def bend_of_slope(self, size: Real, weight: Real) -> Real:
        return _bend_of_probability(size, weight)

    def best_constant(
        self, mean: float, variance: float, shares: Shares, rows: int
    ) -> BestConstant:
        logs, entropy = _log_shares(shares(), rows)
        return BestConstant(logs - logs.mean(), entropy)


LOSSES: dict[str, Loss] = {
    "squared": Squared(),
    "logistic": Logistic(),
    "hinge": Hinge(),
    "softmax": Softmax(),
}
