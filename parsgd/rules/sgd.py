"""Rules that follow the gradient as it is."""

from typing import Any, ClassVar

from parsgd.kernels.compiler import Index, Real
from parsgd.rules.base import Rule


class SGD(Rule):
    """Plain stochastic gradient descent: w ← w − step·g.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> parsgd.run(problem, parsgd.Sequential(rule=parsgd.SGD()), epochs=5, step=0.1).objective
        0.44
    """

    is_plain: ClassVar[bool] = True

    def direction(self, state: Any, j: Index, gradient: Real) -> tuple[Real, Real]:
        return gradient, 1


class DelayAdaptive(SGD):
    """SGD that shortens very stale updates: step·P / max(P, staleness).

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategy = parsgd.Hogwild(rule=parsgd.DelayAdaptive())
        >>> parsgd.run(problem, strategy, 32, 5, backend=parsgd.Simulator("heavy-tailed")).objective
        0.50

    Mishchenko, Bach, Even and Woodworth (2022).
    """

    def damping(self, staleness: Index, workers: Index) -> Real:
        return workers / max(workers, staleness)
