"""The interface of an encoder."""

import abc
import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, DTypeLike

from parsgd.data.encoders.fitting import Fitting
from parsgd.data.files import Source
from parsgd.data.frames import to_pandas
from parsgd.data.labels import as_labels
from parsgd.data.matrix import Matrix, Prepared, column_type, prepare
from parsgd.data.names import ColumnTypes
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.rows import Rows, SparseRows

if TYPE_CHECKING:
    from parsgd.data.encoders.columns import Column
    from parsgd.data.tables.roles import Roles

BY_POSITION = "to match by position instead, give result.parameters"


class Match(NamedTuple):
    """An encoder for the features of two others, and where the features of each are in it."""

    union: "Encoder"
    old: Array  # -1 for a feature that has no place in the union
    new: Array


@dataclasses.dataclass
class Encoder(abc.ABC):
    kind: ClassVar[str]  # its name in a stored result
    subject: ClassVar[str] = "features"  # a warm start needs the same on both sides
    has_targets: ClassVar[bool] = True
    default_loss: ClassVar[str | None] = None  # with None, the labels decide

    features: int = 0
    sparse: bool = False
    source: Source = dataclasses.field(default_factory=dict)
    columns: Sequence["Column"] = ()  # if the data names any
    # A model in Python gets its rows in this shape, if they had one, and as integers if it wants.
    row_shape: tuple[int, ...] = ()
    integers: bool = False

    # Encoding.

    @classmethod
    def checked(cls, X: ArrayLike, types: ColumnTypes, standardize: bool) -> Any:
        """X in the form that `fit` takes. Refuses the options that do not apply to it."""
        return X

    @classmethod
    def labels(cls, X: Any, y: Any) -> Array:
        """The user's y as a vector."""
        if y is None:
            raise OptionError('y is missing; only model="bpr" and a text need no labels')
        return as_labels(y)

    @classmethod
    def check_targets(cls, targets: str, loss: str) -> None:
        """Refuse a loss whose `targets` cannot go with this kind of data."""
        if targets == "none":
            raise OptionError(f'{loss} has no targets, so its model needs inputs "pairs" or "text"')

    def bounds(self, y: Array) -> tuple[float, float] | None:
        """The range to which predictions are clipped, given the training targets."""
        return None

    def as_given(self, matrix: Matrix) -> Any:
        """Encoded rows in a form that `fit` takes again."""
        return matrix

    @classmethod
    @abc.abstractmethod
    def fit(cls, X: ArrayLike, how: Fitting) -> tuple[Self, Matrix]:
        """Return an encoder fitted on X, and X's features."""

    @abc.abstractmethod
    def transform(self, X: ArrayLike, name: str = "X") -> Matrix:
        """The features of other data. Messages call it by `name`."""

    @abc.abstractmethod
    def feature_names(self) -> list[str]: ...

    @property
    def changes_values(self) -> bool:
        """Whether the features differ from the user's numbers."""
        return True

    def in_trained_form(self, matrix: Matrix) -> Matrix:
        """Sparse or dense, as the features were in training."""
        if sp.issparse(matrix) == self.sparse:
            return matrix
        return matrix.toarray() if not isinstance(matrix, np.ndarray) else sp.csr_array(matrix)

    def keep(self, X: ArrayLike, name: str) -> ArrayLike | None:
        """A copy of X for a warm start to encode again, or None if its features will always do."""
        return copy.deepcopy(to_pandas(X, name))

    def client_columns(self, X: ArrayLike) -> dict[str, Array]:
        """The columns of the training data that may name clients, if the features cannot."""
        return {}

    # The form that the kernels read.

    def prepare(
        self,
        matrix: Matrix,
        dtype: DTypeLike,
        *,
        renumber: bool = False,
        renumbering: Array | None = None,
        name: str = "X",
    ) -> Prepared:
        return prepare(matrix, dtype, renumber=renumber, renumbering=renumbering, name=name)

    def rows(self, matrix: Matrix, dtype: DTypeLike) -> Rows:
        """Like `prepare`, without its counts, which cost as much as the matrix is wide."""
        if isinstance(matrix, np.ndarray):
            return prepare(matrix, dtype).rows
        columns = matrix.indices[: matrix.nnz].astype(column_type(matrix.shape[1]))
        return SparseRows(matrix.data[: matrix.nnz].copy(), columns, matrix.indptr.astype(np.int64))

    # Files to predict.

    def source_of_later_files(self) -> Source:
        """Data from memory leaves these settings open."""
        unknown = dict.fromkeys(("forced_format", "target", "header", "decimal", "zero_based"))
        return unknown | {"ratings": False, "ignore": []} | self.source

    @abc.abstractmethod
    def roles(self, source: Source) -> "Roles":
        """What reading the training table settled about its columns, for reading another."""

    @property
    def first_index(self) -> int:
        """The number that the training file gave its first feature."""
        return int(self.source.get("zero_based") is False)

    # Warm starts.

    def match(self, old: "Encoder", can_shift: bool, notes: list[str]) -> Match | None:
        """Match the features of a fitted model with these, or return None if a side has none.

        `can_shift` says that the model has a bias, which can absorb a change of centre.
        """
        if not (old.features and self.features):
            return None
        if old.subject != self.subject:
            raise OptionError(
                f"a model of {old.subject} and a model of {self.subject} have no weights in common"
            )
        if isinstance(old, type(self)) and (found := self.match_by_name(old, can_shift, notes)):
            return found
        if old.features != self.features:
            raise OptionError(
                f"the result has {old.features:,} features and the problem has {self.features:,}, "
                "and there are no names to match them by; give both as tables with named columns"
            )
        if old.has_names != self.has_names:
            notes.append("the result's features are matched by position, as one side has no names")
        return Match(self, np.arange(self.features), np.arange(self.features))

    def match_by_name(self, old: Self, can_shift: bool, notes: list[str]) -> Match | None:
        """For two encoders of one kind. With None, the features are matched by position."""
        return None

    @property
    def has_names(self) -> bool:
        """False if the features are only numbered."""
        return True

    def units(self) -> tuple[Array, Array]:
        """The centres and the scales. A feature is (value - center) / scale."""
        return np.zeros(self.features), np.ones(self.features)

    # Storage.

    def to_record(self) -> dict[str, object]:
        """With the keys of `storage.result_format.EncoderRecord`."""
        record = {
            "kind": self.kind,
            "features": self.features,
            "sparse": self.sparse,
            "columns": [column.to_record() for column in self.columns],
            "source": self.source,
        }
        if self.row_shape or self.integers:
            record |= {"row_shape": self.row_shape, "integers": self.integers}
        return record

    def arrays(self) -> dict[str, Array]:
        """What is stored beside the record, by the name of its field."""
        return {}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        columns = []
        if record["columns"]:
            from parsgd.data.encoders.columns import column_from_record

            columns = list(map(column_from_record, record["columns"]))
        fields = {field.name for field in dataclasses.fields(cls)}
        return cls(
            record["features"],
            record["sparse"],
            record["source"],
            columns,
            tuple(record.get("row_shape", ())),
            record.get("integers", False),
            **{name: array for name, array in arrays.items() if name in fields},
        )
