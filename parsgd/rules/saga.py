from typing import Any, ClassVar

from parsgd.kernels.compiler import Array, Index, Real
from parsgd.rules.base import Rule


class SAGA(Rule):
    """Sparse SAGA: a constant step converges, because old gradients cancel the noise.

    For each coordinate of a row, the direction is the new gradient, minus the one stored for that
    row, plus the mean stored gradient of the rows that use the coordinate. Under Hogwild this is
    ASAGA.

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
