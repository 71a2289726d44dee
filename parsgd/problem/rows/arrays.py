"""The large arrays of the training rows, which every worker reads and none writes."""

from collections.abc import Callable
from typing import NamedTuple

from parsgd.kernels.compiler import Array
from parsgd.kernels.rows import Rows
from parsgd.models.base import Data


class RowArrays(NamedTuple):
    data: Data
    y: Array
    sample_weight: Array  # mean 1; empty if all rows weigh the same
    row_squares: Array  # each row's weighted squared norm; empty unless steps are to be capped

    def reordered(self, X: Rows, reorder: Callable[[Array], Array]) -> "RowArrays":
        """`X` is in the new order, and `reorder` puts one number for each row into it."""
        by_row = (reorder(values) if values.size else values for values in self[1:])
        return RowArrays(self.data._replace(X=X), *by_row)
