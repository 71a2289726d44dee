"""The mean loss over the rows, for a model in plain Python."""

import contextlib
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from parsgd.data.encoder import Encoder, flattened
from parsgd.data.frames import is_frame
from parsgd.errors import ParsgdWarning
from parsgd.kernels.compiler import Array
from parsgd.kernels.parts import pack
from parsgd.models import Data
from parsgd.models.batch_model import STATE, BatchModel
from parsgd.problem.compiled.objective import Objective
from parsgd.problem.gradients import GradientSource
from parsgd.problem.penalty import Penalty
from parsgd.problem.python.arrays import RowForm, python_scores
from parsgd.problem.python.calls import EVALUATED_ROWS, BatchFeed, PythonModel
from parsgd.problem.python.gradients import PythonBatches, RowNumbers
from parsgd.problem.risk import Risk

SAMPLED_ROWS = 2048  # from which buffers are found, and on which the step's probe is judged
_VETTED_STEPS, _VETTED_ROWS = 3, 8


class BatchRisk(Risk):
    """What `PythonRisk` and `DatasetRisk` have in common.

    It evaluates in the problem's own precision, since a network in float64 is far slower.
    """

    knows_curvature = False
    usual_batch = 64  # single rows are slow in Python
    cheap_writes = 0.0
    evaluated_rows = EVALUATED_ROWS  # at a time

    model: BatchModel
    feed: BatchFeed
    _use: contextlib.ExitStack | None = None
    _carried: Mapping[str, Array] = types.MappingProxyType({})

    def _current(self, objective: Objective) -> Objective:
        model, loss = pack(RowNumbers(), self.dtype), pack(self.loss, self.dtype)
        return objective._replace(model=model, loss=loss)

    def _python(self) -> PythonModel:
        return PythonModel(self.model, self.feed, self.objective)

    def _in_parts(self, rows: Array) -> list[Array]:
        return np.array_split(rows, -(-rows.size // self.evaluated_rows))

    def source(self) -> GradientSource:
        return PythonBatches(self.model, self.feed, self.initial(0), dict(self._carried))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        outer, carried = self._use, self._carried
        try:
            with contextlib.ExitStack() as use:
                if outer is None:
                    use.enter_context(self.model.in_use())
                    self._use = use
                yield
        finally:
            self._use, self._carried = outer, carried

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        use, self._use = self._use, None
        assert use is not None
        use.close()
        try:
            yield
        finally:
            use.enter_context(self.model.in_use())
            self._use = use

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_use": None, "_carried": {}}

    def vet(self) -> None:
        if "vetted" not in self.derived:
            rows = np.resize(self.sampled_rows(), (_VETTED_STEPS, _VETTED_ROWS))
            with self.in_use():
                self._python().vet(list(rows), self.dtype)
            self.derived["vetted"] = True

    def carry(self, buffers: Mapping[str, Array]) -> None:
        self._carried = buffers

    def sampled_rows(self, least: int = 0) -> Array:
        """Drawn at random, since a file may be sorted by label."""
        return np.random.default_rng(0).choice(self.rows, min(self.rows, SAMPLED_ROWS), False)

    def judged_rows(self) -> Array:
        """The rows whose mean loss is the objective."""
        return np.arange(self.rows)

    def buffers_at(self, w: Array) -> dict[str, Array]:
        """The model's buffers for these weights, with which it evaluates from now on."""
        w = w.astype(self.dtype)
        known, carried, state = self.derived.get("state", (None, None, {}))
        if carried is not self._carried or not np.array_equal(known, w):
            parts = self._in_parts(self.sampled_rows())
            with self.in_use():
                state = self._python().find_buffers(w, self._carried, parts)
            self.derived["state"] = w, self._carried, state
        self.model.use_buffers(state)
        return {STATE + name: part for name, part in state.items()}

    def value(self, w: Array) -> float:
        return self._value_on(w, self.judged_rows())

    def trial_value(self, w: Array) -> float:
        return self._value_on(w, self.sampled_rows()[: SAMPLED_ROWS // 2])

    def _value_on(self, w: Array, rows: Array) -> float:
        w, python, parts = w.astype(self.dtype), self._python(), self._in_parts(rows)
        with self.in_use():
            self.buffers_at(w)
            return sum(python.loss(w, at, k) * at.size for k, at in enumerate(parts)) / rows.size

    def gradient(self, w: Array) -> Array:
        w, python, rows = w.astype(self.dtype), self._python(), self.judged_rows()
        total, own = np.zeros(w.size), np.empty_like(w)
        with self.in_use():
            self.buffers_at(w)
            for seed, part in enumerate(self._in_parts(rows)):
                python.loss_and_gradient(w, part, seed, False, own)
                total += part.size / rows.size * own
        return total

    def to_check(self, w: Array, penalty: Penalty) -> tuple[Callable[[Array], float], Array]:
        """On one batch, with one seed."""
        self.model.use_buffers({})
        python, rows, gradient = self._python(), self.sampled_rows()[:32], np.empty_like(w)
        python.loss_and_gradient(w, rows, 0, True, gradient)
        return lambda v: python.loss_and_gradient(v, rows, 0, True, np.empty_like(w)), gradient


class PythonRisk(BatchRisk):
    """The rows are prepared arrays, and the loss is the problem's."""

    feed: RowForm = RowForm()

    @staticmethod
    def as_matrix(X: Any) -> tuple[Any, tuple[int, ...]]:
        return flattened(X) if not is_frame(X) and np.ndim(X) > 2 else (X, ())

    @staticmethod
    def precision_for(model: Any, matrix: Any) -> str:
        # Ids are stored as numbers of the problem's type.
        are_ids = matrix.dtype.kind in "iu" and model.wants_integers() and matrix.size
        return "float64" if are_ids and max(matrix.max(), -int(matrix.min())) > 2**24 else "float32"

    def note_form(self, encoder: Encoder, row_shape: tuple[int, ...], given: np.dtype[Any]) -> None:
        self.feed = RowForm(row_shape, given.kind in "iu" and self.model.wants_integers())
        encoder.row_shape, encoder.integers = self.feed
        for doubt in self.model.doubts_about(self.loss.targets):
            warnings.warn(doubt, ParsgdWarning, stacklevel=3)

    def as_given(self, X: Any) -> Any:
        return self.feed.restore(X, X.dtype)

    def scores(self, w: Array, data: Data, rows: int) -> Iterator[tuple[slice, Array]]:
        w, other = w.astype(self.dtype), self.objective._replace(data=data, y=np.empty(rows))
        self.buffers_at(w)
        for first in range(0, rows, EVALUATED_ROWS):
            last = min(rows, first + EVALUATED_ROWS)
            X = self.feed.features(other, np.arange(first, last), self.dtype)
            yield slice(first, last), python_scores(self.model, w, X, data.outputs)

    def doubt_about(self, loss: float, of_constant: float) -> str:
        if loss <= of_constant - 0.02 * abs(of_constant):
            return ""
        return (  # as when its units have died
            f"the model fits no better than the best constant: its mean loss is {loss:.4g}, and "
            f"the constant's is {of_constant:.4g}. Try a smaller step, such as "
            "schedules.Auto(0.1), rule=Adam(), or more epochs; and standardize the columns of a "
            "raw table"
        )
