"""What each kind of model needs of the user's X, and the risk that each makes of it."""

import warnings
from typing import Any

import numpy as np

from parsgd.data.encoders import Encoder
from parsgd.data.encoders.matrix import flattened
from parsgd.data.frames import is_frame
from parsgd.errors import ParsgdWarning
from parsgd.kernels.compiler import Array
from parsgd.models import BatchModel, Model
from parsgd.problem.arguments import Hypothesis, split_rows
from parsgd.problem.compiled.pairs import PairRisk
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.problem.compiled.sampled import SampledRisk
from parsgd.problem.held_out import HeldOut
from parsgd.problem.python.arrays import RowForm
from parsgd.problem.python.on_rows import PythonRisk
from parsgd.problem.ranking import HeldOutPairs
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.problem.rows.training import TrainingRows


class Intake:
    """For a compiled model."""

    def as_matrix(self, X: Any) -> Any:
        return X

    def needs_float64(self, matrix: Any) -> bool:
        return False

    def split(self, X: Any, holdout: float, seed: int) -> tuple[Array, Array]:
        """The rows that are kept, and those that are held out."""
        return split_rows(np.shape(X)[0], holdout, seed)

    def risk(
        self, chosen: Hypothesis, rows: TrainingRows, encoder: Encoder, given: np.dtype[Any]
    ) -> RiskOnRows:
        kind = SampledRisk if chosen.model.draws() else CompiledRisk
        return kind(chosen.model, chosen.loss, rows)

    def with_test(
        self, risk: RiskOnRows, test: Any, encoder: Encoder, classes: Array | None, notes: list[str]
    ) -> tuple[RiskOnRows, HeldOut | None]:
        """Test rows that are scored one by one, or else a risk that has figures of its own."""
        return risk, HeldOut.prepare(test, risk, encoder, classes, notes)


class _ForPairs(Intake):
    def split(self, X: Any, holdout: float, seed: int) -> tuple[Array, Array]:
        """All copies of a pair go to one side, since one that training has cannot be tested."""
        from parsgd.data.encoders.pairs import number_pairs  # it loads pandas

        numbers = number_pairs(X)
        is_held = np.isin(numbers, split_rows(int(numbers.max()) + 1, holdout, seed)[1])
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)

    def risk(
        self, chosen: Hypothesis, rows: TrainingRows, encoder: Encoder, given: np.dtype[Any]
    ) -> RiskOnRows:
        return PairRisk(chosen.model, chosen.loss, rows)

    def with_test(
        self, risk: Any, test: Any, encoder: Any, classes: Array | None, notes: list[str]
    ) -> tuple[RiskOnRows, None]:
        """A holdout and a file give the pairs as the first item of a tuple."""
        is_wrapped = isinstance(test, tuple) and test and np.ndim(test[0]) == 2
        pairs = test[0] if is_wrapped else test
        return risk.tested_on(HeldOutPairs.prepare(pairs, encoder, notes)), None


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
            warnings.warn(doubt, ParsgdWarning, stacklevel=4)
        return PythonRisk(self._model, chosen.loss, rows, form)


def intake_for(model: Model) -> Intake:
    if isinstance(model, BatchModel):
        return _ForPython(model)
    return _ForPairs() if model.inputs == "pairs" else Intake()
