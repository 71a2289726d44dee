"""A fitted model that uses the user's feature order and labels, and needs no training data."""

import dataclasses
import functools

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from parsgd.data import labels
from parsgd.data.encoders import Encoder
from parsgd.data.matrix import Matrix, prepare
from parsgd.fitted.scoring import Blocks, Scorer, scorer_for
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

    def scores(self, X: ArrayLike, copies: int = 1) -> Array:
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

    def predict(self, X: ArrayLike) -> Array:
        blocks = self.scores_in_blocks(self.features_of(X))
        return np.concatenate([self.decide(scores) for _, scores in blocks])

    def features_of(self, X: ArrayLike, name: str = "X") -> Matrix:
        """X encoded and rounded as the training rows were."""
        matrix = self.encoder.transform(X, name)
        rows, width = matrix.shape
        size = rows * width if isinstance(matrix, np.ndarray) else matrix.nnz
        require_memory(size * (np.dtype(self.dtype).itemsize + 4), f"a working copy of {name}")
        with np.errstate(over="ignore"):
            rounded = matrix.astype(self.dtype, copy=False)
        if not np.isfinite(rounded.data[:size] if sp.issparse(matrix) else rounded).all():
            prepare(matrix, self.dtype, name=name)  # raises an error that names the cell
        return rounded

    def scores_in_blocks(self, matrix: Matrix) -> Blocks:
        """Score what `features_of` returned, a few rows at a time."""
        return self._scorer.scores(matrix, self.offset)

    @functools.cached_property
    def _scorer(self) -> Scorer:
        data = Data(None, self.encoder.features, self.outputs, self.intercept)
        return scorer_for(self.model, self.parts, self.encoder, data, self.dtype)

    def __getstate__(self) -> dict[str, object]:
        """The scorer may hold a local function, which cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "_scorer"}

    def decide(self, scores: Array) -> Array:
        predictions = labels.decode(scores, self.classes)
        return predictions if self.bounds is None else np.clip(predictions, *self.bounds)
