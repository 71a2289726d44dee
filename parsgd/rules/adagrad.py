from typing import Any, ClassVar

import numpy as np

from parsgd.kernels.compiler import Index, Real
from parsgd.kernels.intrinsics import like
from parsgd.rules.base import Rule
from parsgd.support.arguments import argument, real


class Adagrad(Rule):
    """A step per coordinate: G ← G + g², w ← w − step·g / √(G + epsilon).

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, parsgd.Sequential(rule=parsgd.Adagrad()), epochs=5).objective
        0.48

    Duchi, Hazan and Singer (2011).
    """

    epsilon: float = argument(real(least=1e-30), default=1e-8)

    slots: ClassVar[int] = 1

    def direction(self, state: Any, j: Index, gradient: Real) -> tuple[Real, Real]:
        squares = state.get(0, j) + gradient * gradient
        state.set(0, j, squares)
        return gradient, like(gradient, 1) / np.sqrt(squares + self.epsilon)

    def auto_step(self, sgd_step: float, weight_size: float) -> float:
        return weight_size  # the first update moves a weight by the whole step
