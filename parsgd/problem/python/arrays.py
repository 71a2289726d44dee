"""Batches of the prepared rows, with the problem's own loss, for a model in Python."""

from typing import Any, NamedTuple

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, bound, kernel, u64
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.kernels.intrinsics import like
from parsgd.kernels.rows import DenseRows
from parsgd.models.batch_model import Batch, BatchModel
from parsgd.problem.compiled.objective import Objective
from parsgd.problem.python.calls import MakeBatch, naming_the_users_line


class RowForm(NamedTuple):
    """The form in which the user gave each row."""

    shape: tuple[int, ...] = ()  # empty for a flat row
    integers: bool = False

    def restore(self, X: Any, dtype: Any) -> Any:
        X = X.astype(np.int64 if self.integers else dtype, copy=False)
        return X.reshape(-1, *self.shape) if self.shape else X

    def features(self, objective: Objective, rows: Array, dtype: Any) -> Any:
        X, n, width = objective.data.X, objective.y.size, objective.data.features
        if isinstance(X, DenseRows):
            return self.restore(X.values.reshape(n, width).take(rows, 0), dtype)
        from parsgd.data.matrix import to_scipy

        return to_scipy(X, n, width, rows.astype(np.int64)).astype(dtype)

    def batches_of(self, objective: Objective) -> MakeBatch:
        return _ArrayBatches(self, objective)

    def adds_up(self) -> bool:
        return True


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


class _ArrayBatches:
    def __init__(self, form: RowForm, objective: Objective) -> None:
        self._form, self._objective = form, objective
        self._losses: dict[Any, Any] = {}

    def __call__(self, rows: Array, dtype: Any, seed: int, training: bool, out: Any) -> Batch:
        objective = self._objective
        y, weight = objective.y[rows], objective.sample_weight
        weight = weight[rows] if weight.size else weight

        def loss(scores: Any) -> tuple[float, Array]:
            slopes = _checked_scores(scores, y.size, objective.data.outputs, dtype)
            if (found := self._losses.get(slopes.dtype)) is None:
                with pointing_at_users_line():
                    found = bound(_mean_loss, objective.loss, later=(slopes, y, weight))
                self._losses[slopes.dtype] = found
            return found(slopes, y, weight), slopes.reshape(np.shape(scores))

        targets = y.astype(np.int64 if objective.data.outputs > 1 else dtype)
        X = self._form.features(objective, rows, dtype)
        return Batch(X, targets, weight if weight.size else None, int(seed), training, out, loss)
