"""What the two kinds of model need of the user's X, and the risk that each makes of it."""

import warnings
from typing import Any

import numpy as np

from parsgd.data.encoders import Encoder
from parsgd.data.encoders.matrix import flattened
from parsgd.data.frames import is_frame
from parsgd.errors import ParsgdWarning
from parsgd.models import BatchModel, Model
from parsgd.problem.arguments import Hypothesis
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.problem.python.arrays import RowForm
from parsgd.problem.python.on_rows import PythonRisk
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.problem.rows.training import TrainingRows


class Intake:
    """For a compiled model."""

    def as_matrix(self, X: Any) -> Any:
        return X

    def needs_float64(self, matrix: Any) -> bool:
        return False

    def risk(
        self, chosen: Hypothesis, rows: TrainingRows, encoder: Encoder, given: np.dtype[Any]
    ) -> RiskOnRows:
        return CompiledRisk(chosen.model, chosen.loss, rows)


class _ForPython(Intake):
    """Rows may have any shape, and may be ids. The model gets them in that form again."""

    def __init__(self, model: BatchModel) -> None:
        self._model = model
        self._shape: tuple[int, ...] = ()

    def as_matrix(self, X: Any) -> Any:
        if not is_frame(X) and np.ndim(X) > 2:
            X, self._shape = flattened(X)
        return X

    def _are_ids(self, given: np.dtype[Any]) -> bool:
        return given.kind in "iu" and self._model.wants_integers()

    def needs_float64(self, matrix: Any) -> bool:
        """Ids are stored as numbers of the problem's type."""
        if not (self._are_ids(matrix.dtype) and matrix.size):
            return False
        return bool(max(matrix.max(), -int(matrix.min())) > 2**24)

    def risk(
        self, chosen: Hypothesis, rows: TrainingRows, encoder: Encoder, given: np.dtype[Any]
    ) -> RiskOnRows:
        form = RowForm(self._shape, self._are_ids(given))
        encoder.row_shape, encoder.integers = form
        for doubt in self._model.doubts_about(chosen.loss.targets):
            warnings.warn(doubt, ParsgdWarning, stacklevel=3)
        return PythonRisk(self._model, chosen.loss, rows, form)


def intake_for(model: Model) -> Intake:
    return _ForPython(model) if isinstance(model, BatchModel) else Intake()
