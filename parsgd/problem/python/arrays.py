"""Batches of the prepared rows, with the problem's own loss, for a model in Python."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, bound, kernel, u64
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.kernels.intrinsics import like
from parsgd.kernels.parts import pack
from parsgd.kernels.rows import DenseRows
from parsgd.models import Data, Loss
from parsgd.models.batch_model import Batch, BatchModel
from parsgd.problem.memo import Memo
from parsgd.problem.python.calls import naming_the_users_line
from parsgd.problem.rows.arrays import RowArrays


class RowForm(NamedTuple):
    """The form in which the user gave each row."""

    shape: tuple[int, ...] = ()  # empty for a flat row
    integers: bool = False

    def restore(self, X: Any, dtype: Any) -> Any:
        X = X.astype(np.int64 if self.integers else dtype, copy=False)
        return X.reshape(-1, *self.shape) if self.shape else X

    def features(self, data: Data, count: int, rows: Array, dtype: Any) -> Any:
        """Some of `count` prepared rows."""
        if isinstance(data.X, DenseRows):
            return self.restore(data.X.values.reshape(count, data.features).take(rows, 0), dtype)
        from parsgd.data.matrix import to_scipy

        return to_scipy(data.X, count, data.features, rows.astype(np.int64)).astype(dtype)


@kernel
def _mean_loss(loss: Any, scores: Array, y: Array, weight: Array) -> float:
    """The scores become the gradient of that mean."""
    total = 0.0
    for i in range(u64(y.size)):
        share = (weight[i] if weight.size else 1.0) / y.size
        total += share * loss.row_value(scores[i], like(scores, y[i]))
        loss.row_slopes(scores[i], y[i], like(scores, share))
    return total


def python_scores(model: BatchModel, w: Array, X: Any, outputs: int) -> Array:
    with naming_the_users_line(type(model).__name__, X.shape[0]):
        scores = model.scores(w, X)
    return _checked_scores(scores, X.shape[0], outputs, float)


def _checked_scores(scores: Any, rows: int, outputs: int, dtype: Any) -> Array:
    """A copy of the scores as rows × outputs."""
    found = np.array(scores, dtype, order="C")
    if found.shape != (rows, outputs) and (outputs > 1 or found.shape != (rows,)):
        wanted = f"one for each of the {outputs} classes" if outputs > 1 else "one score"
        hint = '; for a score for each class, use loss="softmax"' if outputs == 1 else ""
        raise OptionError(
            f"the model gives scores of shape {found.shape} for {rows} rows, but this loss needs "
            f"{wanted} for each row{hint}"
        )
    return found.reshape(rows, outputs)


class ArrayFeed:
    """A `Feed`."""

    adds_up = True

    def __init__(self, form: RowForm, arrays: RowArrays, loss: Loss) -> None:
        self._form, self._arrays, self._loss = form, arrays, loss
        self.count, self._kernels = arrays.y.size, Memo()

    def batch(self, rows: Array, dtype: Any, seed: int, training: bool, out: Any) -> Batch:
        data, y, weight, _ = self._arrays
        y, weight = y[rows], weight[rows] if weight.size else weight

        def loss(scores: Any) -> tuple[float, Array]:
            slopes = _checked_scores(scores, y.size, data.outputs, dtype)
            return self._mean_loss(slopes, y, weight), slopes.reshape(np.shape(scores))

        targets = y.astype(np.int64 if data.outputs > 1 else dtype)
        X = self._form.features(data, self.count, rows, dtype)
        return Batch(X, targets, weight if weight.size else None, int(seed), training, out, loss)

    def _mean_loss(self, scores: Array, y: Array, weight: Array) -> float:
        def compiled() -> Callable[..., float]:
            with pointing_at_users_line():
                return bound(_mean_loss, pack(self._loss, y.dtype), later=(scores, y, weight))

        return self._kernels.answer(scores.dtype, compiled)(scores, y, weight)
