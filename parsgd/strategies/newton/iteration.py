"""One iteration of Newton's method, and when there is no need for another.

    g, H ← the gradient and the Hessian at w                 one pass
    s    ← the minimum of g·s + s·H·s / 2 + l1·‖w + s‖₁      no pass, or one for each product H·v
    w    ← w + t·s, with the t that is best                  one pass

A loss with no formula for its second derivative is averaged over a width, which shrinks whenever it
is what limits the accuracy. That also rounds off a corner, but a narrow one makes the Hessian
ill-conditioned. So there the method of multipliers removes the error of a wide one instead.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

from parsgd.kernels.compiler import Array
from parsgd.strategies.newton.directions import Goal, LassoSteps, SmoothSteps
from parsgd.strategies.newton.hessians import Formed, Products
from parsgd.strategies.newton.line_search import Line, Point
from parsgd.strategies.newton.shard import Shard
from parsgd.strategies.newton.team import Team
from parsgd.strategies.newton.terms import Terms

# The Hessian is formed from the start if that costs at most so many passes, and otherwise as soon
# as conjugate gradients have taken as long as it would. So the wrong choice never costs much.
_CHEAP_FORMING = 12
_LANES = 8  # numbers in a pass over an array, for each product of a loop over a sparse row
_NARROWING = 4.0
# At corners. The multipliers are updated once a step gains less than the first share of the gap
# that they leave. The width is halved if an update leaves more than the second share of that gap.
_SOLVED, _SLOW = 0.1, 0.85
_NARROWEST = 1e-7  # as a share of the first width; differences over less would be mostly rounding
_CARRIED = "has_converged", "_width", "_gap_at_corners", "_calm", "_products_left"


class Iteration:
    """`best` has the lowest objective so far. `tolerance` is a share of `Terms.scale`."""

    def __init__(self, shard: Shard, terms: Terms, w: Array, tolerance: float) -> None:
        self._shard, self._terms, self._tolerance = shard, terms, tolerance
        self._point = self.best = Point(0.0, w.astype(float), math.inf, False)
        self.has_converged = False
        penalty, forming = terms.penalty, terms.shape.forming_passes
        self._l2 = penalty.curvature(self._point.w)
        self._l1 = dataclasses.replace(penalty, l2=penalty.l1).curvature(self._point.w)
        self._steps = LassoSteps(self._l1) if penalty.l1 else SmoothSteps()
        self._width, self._gap_at_corners = terms.width, math.inf
        self._calm = 0  # iterations in a row that have found nothing to gain
        # The products that may yet be taken before the Hessian is formed.
        self._products_left = forming if forming > _CHEAP_FORMING else 0

    def progress(self) -> dict[str, Any]:
        """All that the next iteration takes over from the earlier ones, as arrays and numbers."""
        points = {"point": self._point, "best": self.best}
        of_points = {
            f"{which}_{name}": x
            for which, point in points.items()
            for name, x in point._asdict().items()
        }
        own = {name: getattr(self, name) for name in _CARRIED}
        return own | of_points | {"damping": self._steps.damping} | self._shard.progress()

    def go_on_from(self, progress: Mapping[str, Any]) -> None:
        vars(self).update({name: progress[name] for name in _CARRIED})
        self._point, self.best = (
            Point(*(progress[f"{which}_{name}"] for name in Point._fields))
            for which in ("point", "best")
        )
        self._steps.damping = progress["damping"]
        self._shard.go_on_from(progress)

    async def advance(self, team: Team) -> None:
        gradient, hessian, rounding = await self._expand(team)
        start = self._point = self._point._replace(length=0.0)
        scale = self._terms.scale(start.objective)
        negligible = self._tolerance * scale

        passes = self._products_left if self._products_left > 0 else math.inf
        goal = Goal(negligible, scale, passes)
        step, gain, is_complete = await self._steps.find(hessian, gradient, start.w, goal)
        step = self._terms.without_shifts(step)
        self._products_left -= hessian.passes

        if gain > 0:
            line = Line(self._shard, team, self._terms.penalty, self._l2, self._l1, self._width)
            slack = rounding + 1e-13 * abs(start.objective)
            self._point = await line.search(start, gradient, step, slack)
        end = self._point
        if end.objective <= self.best.objective + 1e-13 * abs(end.objective):
            self.best = end

        is_stuck = end.length == 0
        is_small = not max(gain, start.objective - end.objective) > max(negligible, rounding)
        if not self._terms.is_smooth:
            await self._mend_corners(team, 0.0 if is_stuck else gain, negligible)
        elif not (is_stuck or is_small):
            self._calm = 0
        elif rounding > negligible and self._can_narrow:
            self._width, self._calm = self._width / _NARROWING, 0
            self._point = self.best
        else:
            self._calm += 1
            # With separable classes and no penalty, the objective only ever nears 0.
            is_gone = 0 <= end.objective <= negligible
            self.has_converged = is_stuck or is_gone or self._is_trusted(end, is_complete)

    @property
    def _can_narrow(self) -> bool:
        return self._width > _NARROWEST * self._terms.width

    def _is_trusted(self, end: Point, is_complete: bool) -> bool:
        """Whether a small gain means a small gap.

        It need not, if the step has moved a row off the curvature that was holding it back. A few
        rows with huge values do that.
        """
        keeps_zeros = end.length == 1 or not self._terms.penalty.l1
        patience = 30 if is_complete else 3
        return (end.is_as_expected and is_complete and keeps_zeros) or self._calm >= patience

    async def _mend_corners(self, team: Team, gain: float, negligible: float) -> None:
        measure = functools.partial(self._shard.gap_at_corners, self._point.length, self._width)
        gap = float((await team.calculate(measure))[0])
        self._shard.adapt_to(self._point.length)
        if gain > max(negligible, _SOLVED * gap):
            self._calm = 0
            return
        self._shard.update_multipliers()
        self._calm = self._calm + 1 if gap <= negligible or not self._can_narrow else 0
        self.has_converged = self._calm >= 3
        if gap > max(negligible, _SLOW * self._gap_at_corners) and self._can_narrow:
            self._width /= 2
        self._gap_at_corners = gap

    async def _expand(self, team: Team) -> tuple[Array, Products, float]:
        """The gradient, the Hessian, and by how much rounding may have raised the loss."""
        shard, w, forms = self._shard, self._point.w, self._products_left <= 0
        sums = await team.sweep(functools.partial(shard.expand, w, self._width, forms))
        if forms:
            team.spend(_LANES * shard.shape.products_per_row * shard.rows.size)
        loss, rounding, gradient, rest = sums[0], sums[1], sums[2 : 2 + w.size], sums[2 + w.size :]
        self._point = self._point._replace(objective=loss + self._terms.penalty.value(w))
        if self.best.objective == math.inf:
            self.best = self._point
        if forms:
            hessian: Products = Formed(shard, team, rest.reshape(w.size, w.size), self._l2)
        else:
            hessian = Products(shard, team, rest, self._l2)
        return gradient + self._l2 * w, hessian, float(rounding)
