"""The mean of the problem's loss over prepared rows, for a model in Python."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.models import BatchModel, Data, Loss
from parsgd.problem.python.arrays import ArrayFeed, RowForm, python_scores
from parsgd.problem.python.calls import EVALUATED_ROWS
from parsgd.problem.python.risk import BatchRisk
from parsgd.problem.python.source import PythonBatches
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.problem.rows.arrays import RowArrays
from parsgd.problem.rows.training import TrainingRows


class PythonRisk(BatchRisk, RiskOnRows):
    model: BatchModel

    def __init__(self, model: BatchModel, loss: Loss, rows: TrainingRows, form: RowForm) -> None:
        super().__init__(model, loss, rows)
        self.form = form
        self._use_every_weight()

    @property
    def feed(self) -> ArrayFeed:
        return ArrayFeed(self.form, self.rows.store.arrays, self.loss)

    def source_on(self, arrays: RowArrays) -> PythonBatches:
        return self._source_from(ArrayFeed(self.form, arrays, self.loss))

    def as_given(self, X: Any) -> Any:
        return self.form.restore(X, X.dtype)

    def scores(self, w: Array, data: Data, count: int) -> Iterator[tuple[slice, Array]]:
        w = w.astype(self.dtype)
        self.buffers_at(w)
        for first in range(0, count, EVALUATED_ROWS):
            last = min(count, first + EVALUATED_ROWS)
            X = self.form.features(data, count, np.arange(first, last), self.dtype)
            yield slice(first, last), python_scores(self.model, w, X, data.outputs)

    def doubt_about(self, loss: float) -> str:
        of_constant = self.best_constant().loss
        if loss <= of_constant - 0.02 * abs(of_constant):
            return ""
        return (  # as when its units have died
            f"the model fits no better than the best constant: its mean loss is {loss:.4g}, and "
            f"the constant's is {of_constant:.4g}. Try a smaller step, such as "
            "schedules.Auto(0.1), rule=Adam(), or more epochs; and standardize the columns of a "
            "raw table"
        )
