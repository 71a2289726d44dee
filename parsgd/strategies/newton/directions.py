"""Newton's step: the minimum of the objective with its smooth part replaced by a quadratic."""

from typing import NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.strategies.newton.hessians import Products

_MOST_ROUNDS = 60  # of choosing which weights are 0
# A share of the diagonal that keeps a step finite in directions that change no score, such as
# raising all of softmax's intercepts.
_LEAST_DAMPING = 1e-20


class Goal(NamedTuple):
    """How well to solve. Far from the optimum the quadratic is rough, so a rough step will do."""

    negligible: float  # a fall in the objective that does not matter
    scale: float  # a large fall
    passes: float  # after so many, settle for the step so far

    def is_met(self, gain: float, most_left: float, share_left: float) -> bool:
        """`share_left` compares the squared size of the gradient with that at the start."""
        if gain <= self.negligible:  # only a bound can show that no flat direction hides more
            return gain + most_left <= self.negligible or most_left <= self.negligible / 100
        return share_left <= np.clip((gain / self.scale) ** 0.5, 1e-4, 0.1)


class Direction(NamedTuple):
    step: Array
    gain: float  # how far the quadratic falls
    is_complete: bool  # whether the goal was met


def dot(a: Array, b: Array) -> float:
    return float(np.einsum("i,i", a, b))  # BLAS would start threads


async def conjugate_gradients(
    hessian: Products, gradient: Array, free: Array, damping: float, goal: Goal
) -> tuple[Direction, Array]:
    """Minimise g·s + s·(H + damping · diagonal)·s / 2 over the `free` weights. Also returns H·s."""
    precondition = hessian.preconditioner(free, damping)
    extra = max(damping, _LEAST_DAMPING) * hessian.diagonal
    step, bent, residual, gain = np.zeros(free.size), np.zeros(free.size), -gradient * free, 0.0
    direction = precondition(residual)
    first = size = dot(residual, direction)
    for _ in range(hessian.most_products):
        if not size > 0 or (gain and goal.is_met(gain, hessian.most_gain(residual), size / first)):
            return Direction(step, gain, True), bent
        if gain and hessian.passes >= goal.passes:
            break
        product = await hessian.times(direction)
        damped = (product + extra * direction) * free
        length = size / dot(direction, damped)
        step += length * direction
        bent += length * product
        residual -= length * damped
        gain += length * size / 2
        smoothed = precondition(residual)
        size, before = dot(residual, smoothed), size
        direction = smoothed + size / before * direction
    return Direction(step, gain, False), bent


class SmoothSteps:
    damping = 0.0

    async def find(self, hessian: Products, gradient: Array, w: Array, goal: Goal) -> Direction:
        return (
            await conjugate_gradients(hessian, gradient, np.ones(w.size, bool), self.damping, goal)
        )[0]


class LassoSteps:
    """With an L1 penalty, which is linear as long as no weight changes its sign.

    Each round fixes the signs, solves for the weights that may move, sets those that cross zero to
    zero, and solves for the rest again. If that makes things worse, the next try is damped. Enough
    damping leaves the weights independent, and for those the round is exact.
    """

    def __init__(self, l1: Array) -> None:
        self._l1, self.damping = l1, 1e-2

    async def find(self, hessian: Products, gradient: Array, w: Array, goal: Goal) -> Direction:
        x, gain, first = w, 0.0, 0.0
        for _ in range(_MOST_ROUNDS):
            signs = np.where(x != 0, np.sign(x), -np.sign(gradient))
            free = (x != 0) | (abs(gradient) > self._l1)
            pull = (gradient + self._l1 * signs) * free
            size = dot(pull, pull / hessian.diagonal)
            first = first or size
            # A formed Hessian makes rounds cheap, so they go on until nothing is left.
            share_left = size / (first or 1) if hessian.passes else 1.0
            most_left = hessian.most_gain(pull)
            if goal.is_met(gain, most_left, share_left) or most_left <= goal.negligible / 100:
                return Direction(x - w, gain, True)
            if gain and hessian.passes >= goal.passes:
                break
            tried, bent = await self._within_signs(hessian, gradient, x, signs, free, goal)
            fall = dot(self._l1, abs(x) - abs(tried)) - dot(gradient + bent / 2, tried - x)
            if fall > 0:
                x, gradient, gain = tried, gradient + bent, gain + fall
                self.damping /= 10
            elif self.damping >= 1e3:  # only rounding is left
                self.damping = 1e-2
                return Direction(x - w, gain, True)
            else:
                self.damping = max(100 * self.damping, 1e-8)
        return Direction(x - w, gain, False)

    async def _within_signs(
        self, hessian: Products, gradient: Array, x: Array, signs: Array, free: Array, goal: Goal
    ) -> tuple[Array, Array]:
        """The weights after one round, and the Hessian times their change."""
        tried, bent, damping = x, np.zeros(x.size), self.damping
        rough = goal._replace(negligible=0.0)
        while True:
            pull = gradient + bent + self._l1 * signs + damping * hessian.diagonal * (tried - x)
            found, product = await conjugate_gradients(hessian, pull, free, damping, rough)
            tried, bent = tried + found.step, bent + product
            crossed = (tried * signs < 0) & (self._l1 > 0)
            if not crossed.any():
                return tried, bent
            bent -= await hessian.times(tried * crossed)
            tried, free = np.where(crossed, 0.0, tried), free & ~crossed
            if hessian.passes and dot(self._l1, abs(x) - abs(tried)) > dot(
                gradient + bent / 2, tried - x
            ):
                return tried, bent  # it is a gain already, and solving again would take passes
