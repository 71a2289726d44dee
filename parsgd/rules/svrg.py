from typing import Any, ClassVar

from parsgd.kernels.compiler import Array, Index, Real
from parsgd.rules.base import Rule
from parsgd.support.arguments import argument, whole


class SVRG(Rule):
    """Sparse SVRG: a constant step converges, because a snapshot's gradients cancel the noise.

    One epoch takes the snapshot. It moves no weight, stores each row's slope, and sums the full
    gradient. In the next `epochs`, the direction for each coordinate of a row is
    g(w) − g(snapshot) + (n / n_j)·full gradient. So the snapshots count as samples and as time.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> result = parsgd.run(problem, parsgd.Sequential(rule=parsgd.SVRG(epochs=2)), epochs=30)
        >>> result.objective - parsgd.optimum(problem).objective < 1e-5
        True

    Johnson and Zhang (2013), in the sparse form of Mania et al. (2017).
    """

    epochs: int = argument(whole(), default=2)

    slots: ClassVar[int] = 1
    remembers_rows: ClassVar[bool] = True
    uses_row_numbers: ClassVar[bool] = False
    idle_epochs: ClassVar[int] = 1
    decays: ClassVar[bool] = False

    def takes_snapshot(self, state: Any) -> bool:
        return state.epoch() % (self.epochs + 1) == 0

    def begin_row(self, state: Any, i: Index, slopes: Array) -> None:
        for k in range(slopes.size):
            slopes[k] -= (
                state.swap(i, k, slopes[k]) if self.takes_snapshot(state) else state.slope(i, k)
            )

    def direction(self, state: Any, j: Index, change: Real) -> tuple[Real, Real]:
        if self.takes_snapshot(state):
            state.add(0, j, change * state.inverse_count(j))
            return change, 0
        return change + state.get(0, j), 1

    def auto_step(self, sgd_step: float, weight_size: float) -> float:
        return sgd_step / 2
