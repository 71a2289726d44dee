from typing import Any, ClassVar

from parsgd.kernels.compiler import Index, Real
from parsgd.rules.adam import Adam
from parsgd.support.arguments import argument, real


class AdamW(Adam):
    """Adam with decoupled weight decay: each update also does w ← w − step·weight_decay·w.

    Weights that have no penalty, such as biases, do not decay. The decay is no part of the
    objective, so the run ends a little away from that objective's optimum.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> strategy = parsgd.Sequential(rule=parsgd.AdamW(weight_decay=0.1))
        >>> parsgd.run(problem, strategy, epochs=5).objective
        0.48

    Loshchilov and Hutter (2019).
    """

    weight_decay: float = argument(real(least=0), default=0.01)

    command: ClassVar[str] = "adamw"

    def direction(self, state: Any, j: Index, gradient: Real) -> tuple[Real, Real]:
        mean, factor = self.moments(state, j, gradient)
        if state.is_penalised(j):
            mean += self.weight_decay * state.weight(j) / factor
        return mean, factor
