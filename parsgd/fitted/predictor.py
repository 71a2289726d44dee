"""A fitted model that uses the user's feature order and labels, and needs no training data."""

import dataclasses
import functools
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsgd.data import labels
from parsgd.data.encoder import Encoder
from parsgd.data.frames import is_frame, to_pandas
from parsgd.data.matrix import prepare
from parsgd.data.names import match_names
from parsgd.fitted.scoring import Blocks, Scorer, scorer_class
from parsgd.kernels.compiler import Array
from parsgd.models import Data, Model
from parsgd.problem.problem import Problem
from parsgd.support.machine import require_memory


@dataclasses.dataclass(frozen=True)
class Predictor:
    model: Model
    encoder: Encoder
    loss: str
    classes: Array | None
    outputs: int
    intercept: bool
    offset: float
    bounds: tuple[float, float] | None  # predicted ratings are clipped to the training range
    dtype: str
    parts: dict[str, Array] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, problem: Problem, w: Array | None = None) -> "Predictor":
        """The problem's model at a flat vector. Without one, it has no parts."""
        risk, parts = problem.risk, {}
        if w is not None:
            parts = risk.parts(w)
            parts = {name: np.array(part, order="C") for name, part in parts.items()}
            for name, unit in risk.model.part_units().items():
                parts[name] *= unit
            parts |= risk.buffers_at(w)
        return cls(
            model=problem.model,
            encoder=problem.encoder,
            loss=problem.loss,
            classes=problem.classes,
            outputs=problem.outputs,
            intercept=problem.intercept,
            offset=problem.offset,
            bounds=problem.bounds,
            dtype=problem.dtype,
            parts=parts,
        )

    def scores(self, X: Any, copies: int = 1) -> Array:
        """The scores, of shape (rows, outputs). There must be room for `copies` such arrays."""
        matrix = self.features_of(X)
        rows = matrix.shape[0]
        require_memory(
            8 * copies * rows * self.outputs, f"{self.outputs:,} scores for each of {rows:,} rows"
        )
        out = np.empty((rows, self.outputs))
        for block, scores in self.scores_in_blocks(matrix):
            out[block] = scores
        return out

    def predict(self, X: Any) -> Array:
        blocks = self.scores_in_blocks(self.features_of(X))
        return np.concatenate([self.decide(scores) for _, scores in blocks])

    def features_of(self, X: Any, name: str = "X") -> Any:
        """X encoded and rounded as the training rows were."""
        matrix = self._indexed_encoder.transform(self._with_optional_columns(X, name), name)
        rows, width = matrix.shape
        size = matrix.nnz if sp.issparse(matrix) else rows * width
        require_memory(size * (np.dtype(self.dtype).itemsize + 4), f"a working copy of {name}")
        with np.errstate(over="ignore"):
            rounded = matrix.astype(self.dtype, copy=False)
        if not np.isfinite(rounded.data[:size] if sp.issparse(matrix) else rounded).all():
            prepare(matrix, self.dtype, name=name)  # raises an error that names the cell
        return rounded

    def scores_in_blocks(self, matrix: Any) -> Blocks:
        """Score what `features_of` returned, a few rows at a time."""
        return self._scorer.scores(matrix, self.offset)

    @functools.cached_property
    def _scorer(self) -> Scorer:
        data = Data(None, self.encoder.features, self.outputs, self.intercept)
        return scorer_class(self.model)(self.model, self.parts, self.encoder, data, self.dtype)

    @functools.cached_property
    def _indexed_encoder(self) -> Encoder:
        if not self.encoder.columns:
            return self.encoder
        from parsgd.data.categories import Levels

        columns = [
            column | {"levels": Levels(column["levels"])} if "levels" in column else column
            for column in self.encoder.columns
        ]
        return dataclasses.replace(self.encoder, columns=columns)

    def _with_optional_columns(self, X: Any, name: str) -> Any:
        """Add, as empty, the columns that a warm start kept and that X does not have."""
        columns = self.encoder.columns
        optional = [column["name"] for column in columns if column.get("optional")]
        if not optional or sp.issparse(X):
            return X
        import pandas as pd

        X, needed = to_pandas(X, name), len(columns) - len(optional)
        if not is_frame(X) or isinstance(X.columns, pd.RangeIndex):
            if np.ndim(X) != 2 or np.shape(X)[1] != needed:
                return X
            X = pd.DataFrame(X).set_axis([column["name"] for column in columns[:needed]], axis=1)
        found = match_names([column["name"] for column in columns], list(map(str, X.columns)))
        absent = pd.DataFrame(np.nan, X.index, [each for each in optional if each not in found])
        return pd.concat([X, absent], axis=1)

    def decide(self, scores: Array) -> Array:
        predictions = labels.decode(scores, self.classes)
        return predictions if self.bounds is None else np.clip(predictions, *self.bounds)
