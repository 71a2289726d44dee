"""The encoder of an array or a sparse matrix, whose columns are the features already."""

import dataclasses
import math
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from parsgd.data.encoders.base import Encoder, Match
from parsgd.data.encoders.fitting import Fitting
from parsgd.data.files import Source
from parsgd.data.frames import to_pandas
from parsgd.data.matrix import Matrix, as_matrix
from parsgd.data.names import ColumnTypes
from parsgd.data.statistics import ColumnStatistics
from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array

if TYPE_CHECKING:
    from parsgd.data.tables.roles import Roles


@dataclasses.dataclass
class MatrixEncoder(Encoder):
    kind = "matrix"

    center: Array | None = None
    scale: Array | None = None

    @classmethod
    def checked(cls, X: ArrayLike, types: ColumnTypes, standardize: bool) -> Matrix:
        return as_matrix(X)

    @classmethod
    def fit(cls, X: Matrix, how: Fitting) -> tuple[Self, Matrix]:
        encoder = cls(X.shape[1], sp.issparse(X), how.source)
        if how.standardize:
            with np.errstate(all="ignore"):  # `prepare` later reports any NaN or infinity
                encoder.standardize(ColumnStatistics.of(X, how.weights), X.shape[0])
            done = "scaled" if encoder.center is None else "centred and scaled"
            how.notes.append(f"numeric features are {done} to variance 1")
        return encoder, encoder._rescaled(X)

    def standardize(self, stored: ColumnStatistics, rows: int) -> None:
        """The rows' weights have a mean of 1."""
        center, self.scale = stored.with_zeros(rows).standard_units()
        self.center = None if self.sparse else center  # centring would fill in every zero

    def transform(self, X: ArrayLike, name: str = "X") -> Matrix:
        X = to_pandas(X, name)
        if self.row_shape and np.ndim(X) > 2:
            X, shape = flattened(X)
            if shape != self.row_shape:
                raise DataError(f"{name} has rows of shape {shape}, not {self.row_shape}")
        matrix = as_matrix(X, name)
        if sp.issparse(matrix) and self._is_libsvm:
            matrix = _with_width(matrix, self.features)  # the format does not state a width
        if matrix.shape[1] != self.features:
            raise DataError(
                f"{name} has {matrix.shape[1]} features; the training data has {self.features}"
            )
        return self._rescaled(self.in_trained_form(matrix))

    def _rescaled(self, matrix: Matrix) -> Matrix:
        if self.scale is None:
            return matrix
        if isinstance(matrix, np.ndarray):
            centred = matrix - (0.0 if self.center is None else self.center)
            return np.divide(centred, self.scale, out=centred if centred.dtype == "f8" else None)
        values = matrix.data / self.scale[matrix.indices]
        return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)

    def feature_names(self) -> list[str]:
        return [str(j + self.first_index) for j in range(self.features)]

    @property
    def changes_values(self) -> bool:
        return self.scale is not None

    def keep(self, X: ArrayLike, name: str) -> ArrayLike | None:
        return super().keep(X, name) if self.sparse else None  # a dense one cannot gain features

    def roles(self, source: Source) -> "Roles":
        from parsgd.data.tables.roles import MatrixRoles

        return MatrixRoles(source, self.features)

    @property
    def _is_libsvm(self) -> bool:
        return self.source.get("format") == "libsvm"

    def match_by_name(self, old: Self, can_shift: bool, notes: list[str]) -> Match | None:
        """A feature of a LIBSVM file is named by its index, and the file does not state a width."""
        if not (old._is_libsvm or self._is_libsvm):
            return None
        lead = old.first_index - self.first_index if old._is_libsvm and self._is_libsvm else 0
        of_old = np.arange(old.features) + max(lead, 0)
        of_new = np.arange(self.features) + max(-lead, 0)
        width = int(max(of_old[-1], of_new[-1])) + 1
        if width == self.features:
            return Match(self, of_old, of_new)
        if not self.sparse:
            raise OptionError(
                f"the result has {old.features:,} features, and the dense problem has only "
                f"{self.features:,}; give the data as a sparse matrix"
            )
        scale = None
        if old.scale is not None or self.scale is not None:
            scale = np.ones(width)
            scale[of_old] = old.units()[1]
            scale[of_new] = self.units()[1]
        source = (self if self._is_libsvm else old).source | ({"zero_based": True} if lead else {})
        union = dataclasses.replace(self, features=width, scale=scale, source=source)
        return Match(union, of_old, of_new)

    @property
    def has_names(self) -> bool:
        return False

    def units(self) -> tuple[Array, Array]:
        return (
            np.zeros(self.features) if self.center is None else self.center,
            np.ones(self.features) if self.scale is None else self.scale,
        )

    def arrays(self) -> dict[str, Array]:
        both = {"center": self.center, "scale": self.scale}
        return {name: array for name, array in both.items() if array is not None}


def flattened(X: ArrayLike) -> tuple[Array, tuple[int, ...]]:
    """An array of images or sequences as a matrix, and the shape of one row."""
    X = np.asarray(X)
    return X.reshape(len(X), math.prod(X.shape[1:])), X.shape[1:]


def _with_width(matrix: sp.csr_array, width: int) -> sp.csr_array:
    """Add empty features, or drop features that training never saw, until there are `width`."""
    if matrix.shape[1] > width:
        return matrix[:, :width]
    return sp.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], width))
