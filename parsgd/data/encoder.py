"""Turns the user's table, ratings or matrix into features.

An encoder is fitted on the training data and stored with the model.
"""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsgd.data.frames import is_frame, to_pandas
from parsgd.data.matrix import as_matrix
from parsgd.data.names import ColumnTypes
from parsgd.data.statistics import ColumnStatistics
from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array


@dataclasses.dataclass
class Encoder:
    kind: (
        str  # "matrix", "table" or "ratings"; or "dataset" if only the user's code reads the items
    )
    features: int = 0
    sparse: bool = False
    columns: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    center: Array | None = None
    scale: Array | None = None
    source: dict[str, Any] = dataclasses.field(default_factory=dict)  # how files are read
    # A model in Python gets its rows in this shape, if they had one, and as integers if it wants.
    row_shape: tuple[int, ...] = ()
    integers: bool = False

    @classmethod
    def fit(
        cls,
        X: Any,
        notes: list[str],
        *,
        ratings: bool,
        standardize: bool,
        source: dict[str, Any],
        types: ColumnTypes,
        weights: Array | None = None,
    ) -> tuple["Encoder", Any]:
        """Return an encoder fitted on X, and X's features. Decisions are appended to `notes`."""
        kind = "ratings" if ratings else "table" if is_frame(X) else "matrix"
        encoder = cls(kind, source=source)
        if kind == "matrix":
            matrix = X
        elif kind == "ratings":
            from parsgd.data.ratings import fit_ratings

            encoder.columns, matrix = fit_ratings(X)
        else:
            from parsgd.data.columns import encode_table, fit_table

            encoder.columns = fit_table(X, types, standardize, notes, weights)
            matrix = encode_table(X, encoder.columns, "X")
        encoder.features, encoder.sparse = matrix.shape[1], sp.issparse(matrix)
        if standardize and kind == "matrix":
            with np.errstate(all="ignore"):  # `prepare` later reports any NaN or infinity
                encoder.standardize(ColumnStatistics.of(matrix, weights), matrix.shape[0])
        if standardize:
            how = "scaled to variance 1" if encoder.center is None and kind == "matrix" else ""
            notes.append(f"numeric features are {how or 'centred and scaled to variance 1'}")
        return encoder, encoder.rescale(matrix)

    def standardize(self, stored: ColumnStatistics, rows: int) -> None:
        """The rows' weights have a mean of 1."""
        columns = stored.with_zeros(rows)
        mean = np.nan_to_num(columns.mean, posinf=0, neginf=0)
        variance = np.nan_to_num(columns.variance, posinf=1)
        constant = ~(variance > (1e-13 * mean) ** 2)
        self.scale = np.sqrt(np.where(constant, 1, variance))
        self.center = None if self.sparse else mean  # centring would fill in every zero

    def rescale(self, matrix: Any) -> Any:
        if self.scale is None:
            return matrix
        if not sp.issparse(matrix):
            centred = matrix - (0.0 if self.center is None else self.center)
            return np.divide(centred, self.scale, out=centred if centred.dtype == "f8" else None)
        values = matrix.data / self.scale[matrix.indices]
        return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)

    def transform(self, X: Any, name: str = "X") -> Any:
        if self.kind == "dataset":
            raise OptionError("only your own code can read this data; call result.module() on it")
        X = to_pandas(X, name)
        if self.kind == "matrix":
            if self.row_shape and np.ndim(X) > 2:
                X, shape = flattened(X)
                if shape != self.row_shape:
                    raise DataError(f"{name} has rows of shape {shape}, not {self.row_shape}")
            matrix = as_matrix(X, name)
            if sp.issparse(matrix) and self.source.get("format") == "libsvm":
                matrix = fit_width(matrix, self.features)  # the format does not state a width
            if matrix.shape[1] != self.features:
                raise DataError(
                    f"{name} has {matrix.shape[1]} features; the training data has {self.features}"
                )
        elif self.kind == "ratings":
            from parsgd.data.ratings import encode_ratings

            matrix = encode_ratings(X, self.columns, name, from_file=bool(self.source))
        else:
            from parsgd.data.columns import encode_table

            from_csv = self.source.get("format") == "csv"
            matrix = encode_table(X, self.columns, name, any_spelling=from_csv)
        if sp.issparse(matrix) != self.sparse:
            matrix = sp.csr_array(matrix) if self.sparse else matrix.toarray()
        return self.rescale(matrix)

    def feature_names(self) -> list[str]:
        if self.kind == "matrix":
            first = int(self.source.get("zero_based") is False)
            return [str(j + first) for j in range(self.features)]
        unseen = ["(unseen)"] if self.kind == "ratings" else []
        return [
            name
            for column in self.columns
            for name in (
                [f"{column['name']}={level}" for level in column["levels"] + unseen]
                if "levels" in column
                else [column["name"]]
            )
        ]


def flattened(X: Any) -> tuple[Array, tuple[int, ...]]:
    """An array of images or sequences as a matrix, and the shape of one row."""
    X = np.asarray(X)
    return X.reshape(len(X), math.prod(X.shape[1:])), X.shape[1:]


def fit_width(matrix: Any, width: int) -> Any:
    """Add empty features, or drop features that training never saw, until there are `width`."""
    if matrix.shape[1] > width:
        return matrix[:, :width]
    return sp.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], width))
