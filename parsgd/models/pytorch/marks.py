"""Keeps what a flat vector would lose: whether a gradient is absent, dense or sparse.

PyTorch's optimisers skip a parameter whose gradient is absent, but not one whose gradient is zero.
`SparseAdam` treats the rows of a table in the same way.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.models.pytorch.library import load_torch

_DENSE, _SPARSE, _ROWS = range(3)


class Marks:
    """Each parameter's marks count its dense gradients, its sparse ones, and those of each row."""

    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        lengths = [_ROWS + (shape[0] if len(shape) > 1 else 0) for shape in shapes]
        self._starts = [0, *itertools.accumulate(lengths)]
        self.size = self._starts[-1]
        self._tables: set[int] = set()  # the parameters that have had a sparse gradient

    def store(self, k: int, gradient: Any, view: Any, marks: Array) -> None:
        """Put parameter k's gradient, which may be None, in its view of the flat vector."""
        start = self._starts[k]
        if gradient is None:
            view.zero_()
        elif gradient.is_sparse and gradient.sparse_dim() == 1 < gradient.ndim:
            view.zero_().add_(gradient)
            marks[start + _SPARSE] += 1
            marks[start + _ROWS + gradient.coalesce().indices()[0].numpy()] += 1
        else:
            view.copy_(gradient.to_dense() if gradient.is_sparse else gradient)
            marks[start + _DENSE] += 1

    def load(self, k: int, view: Any, marks: Array) -> Any:
        """The gradient again. What a penalty, a compressor or a strategy has added counts too."""
        start, end = self._starts[k], self._starts[k + 1]
        if marks[start + _DENSE]:
            return view
        if marks[start + _SPARSE]:
            self._tables.add(k)
        elif not view.any():
            return None
        if k not in self._tables:
            return view
        torch = load_torch()
        is_used = np.logical_or(marks[start + _ROWS : end], view.flatten(1).any(1).numpy())
        rows = torch.from_numpy(np.flatnonzero(is_used))
        return torch.sparse_coo_tensor(rows[None], view[rows], view.shape, check_invariants=False)
