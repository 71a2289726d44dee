from typing import Any, ClassVar

from parsgd.kernels.compiler import Index, Real
from parsgd.kernels.intrinsics import like
from parsgd.rules.base import Rule
from parsgd.support.arguments import argument, real


class DelayCompensated(Rule):
    """SGD that corrects a stale gradient: g + strength·g²·(w − w as read), for each coordinate.

    g² stands in for the Hessian's diagonal, which suits the logistic and softmax losses. Under
    others it can be far too large, so the correction is limited to the size of g.

    It differs from SGD only on a shared vector or with a server of gradients.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategy = parsgd.ParameterServer(rule=parsgd.DelayCompensated(strength=1))
        >>> parsgd.run(problem, strategy, 8, 20, backend=parsgd.Simulator()).objective
        0.54

    Zheng et al. (2017).
    """

    strength: float = argument(real(least=0), default=1.0)

    remembers_weights: ClassVar[bool] = True

    def direction(self, state: Any, j: Index, gradient: Real) -> tuple[Real, Real]:
        moved = state.weight(j) - state.weight_as_read(j)
        one = like(gradient, 1)
        return gradient + gradient * max(-one, min(self.strength * gradient * moved, one)), 1
