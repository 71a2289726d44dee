from typing import Any, ClassVar

from parsgd.kernels.compiler import Array, Index, Real
from parsgd.rules.base import Rule


class SAGA(Rule):
    """Sparse SAGA: a constant step converges, because old gradients cancel the noise.

    For each coordinate of a row, the direction is the new gradient, minus the one stored for that
    row, plus the mean stored gradient of the rows that use the coordinate. Under Hogwild this is
    ASAGA.

    It needs a linear or softmax model and single rows. Its step must suit the longest row, so on
    raw counts or very uneven sample weights it is slower than SGD. Its sums are always kept exact,
    by atomic adds or by merging changes in full, because one lost add would move the point that the
    run converges to.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> result = parsgd.run(problem, parsgd.Sequential(rule=parsgd.SAGA()), epochs=20)
        >>> result.objective - parsgd.optimum(problem).objective < 1e-5
        True

    Leblond, Pedregosa and Lacoste-Julien (2017).
    """

    slots: ClassVar[int] = 1
    remembers_rows: ClassVar[bool] = True
    uses_row_numbers: ClassVar[bool] = False
    decays: ClassVar[bool] = False

    def begin_row(self, state: Any, i: Index, slopes: Array) -> None:
        for k in range(slopes.size):
            slopes[k] -= state.swap(i, k, slopes[k])

    def direction(self, state: Any, j: Index, change: Real) -> tuple[Real, Real]:
        mean = state.get(0, j)
        state.add(0, j, change * state.inverse_count(j))
        return change + mean, 1

    def auto_step(self, sgd_step: float, weight_size: float) -> float:
        return sgd_step / 2
