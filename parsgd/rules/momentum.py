from typing import Any, ClassVar

from parsgd.kernels.compiler import Index, Real
from parsgd.kernels.intrinsics import like
from parsgd.rules.base import Rule
from parsgd.support.arguments import argument, real


class Momentum(Rule):
    """Polyak's heavy ball: v ← beta·v + g, w ← w − step·v.

    It moves every weight at every step, so sparse data must come in batches.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, parsgd.Sequential(rule=parsgd.Momentum(0.9)), epochs=5).objective
        0.48
    """

    beta: float = argument(real(least=0, below=1), default=0.9)

    slots: ClassVar[int] = 1
    moves_every_weight: ClassVar[bool] = True

    def direction(self, state: Any, j: Index, gradient: Real) -> tuple[Real, Real]:
        velocity = self.beta * state.get(0, j) + gradient
        if abs(velocity) < like(gradient, 1e-30):  # it would decay into slow subnormals
            velocity = like(gradient, 0)
        state.set(0, j, velocity)
        # Momentum multiplies a steady gradient by 1 / (1 - beta). The penalty must be scaled in the
        # same way, or the run would converge to the minimum of a different objective.
        rest = like(gradient, 1) - self.beta
        return velocity * rest, like(gradient, 1) / rest

    def auto_step(self, sgd_step: float, weight_size: float) -> float:
        return sgd_step * (1 - self.beta)
