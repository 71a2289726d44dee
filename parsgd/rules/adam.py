from typing import Any, ClassVar

import numpy as np

from parsgd.kernels.compiler import Index, Real, inline
from parsgd.kernels.intrinsics import like
from parsgd.rules.base import Rule
from parsgd.support.arguments import argument, real


@inline
def _moving_average(state: Any, slot: Index, j: Index, beta: Real, value: Real) -> Real:
    average = beta * state.get(slot, j) + (like(beta, 1) - beta) * value
    if abs(average) < like(beta, 1e-30):  # it would decay into slow subnormals
        average = like(beta, 0)
    state.set(slot, j, average)
    return average


class Adam(Rule):
    """w ← w − step·m / (√v + epsilon), with moving averages m of g and v of g².

    Both start at 0, so each is divided by the same moving average of 1, which is 1 − betaᵗ. On
    sparse rows only the touched coordinates move, and each has its own count t.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, parsgd.Sequential(rule=parsgd.Adam()), epochs=5).objective
        0.48

    Kingma and Ba (2015).
    """

    beta1: float = argument(real(least=0, most=1 - 1e-6), default=0.9)
    beta2: float = argument(real(least=0, most=1 - 1e-6), default=0.999)
    epsilon: float = argument(real(least=1e-30), default=1e-8)

    slots: ClassVar[int] = 4

    def direction(self, state: Any, j: Index, gradient: Real) -> tuple[Real, Real]:
        return self.moments(state, j, gradient)

    def moments(self, state: Any, j: Index, gradient: Real) -> tuple[Real, Real]:
        """Take the gradient into m and v, and return m and 1 / (√v + epsilon)."""
        one = like(gradient, 1)
        m = _moving_average(state, 0, j, self.beta1, gradient)
        v = _moving_average(state, 1, j, self.beta2, gradient * gradient)
        m /= _moving_average(state, 2, j, self.beta1, one)
        v /= _moving_average(state, 3, j, self.beta2, one)
        return m, one / (np.sqrt(v) + self.epsilon)

    def auto_step(self, sgd_step: float, weight_size: float) -> float:
        return weight_size / 20  # every update moves a weight by about the whole step
