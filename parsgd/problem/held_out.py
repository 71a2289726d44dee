"""The test rows of a problem, prepared once so that every checkpoint can score them."""

from typing import Any, NamedTuple

import numpy as np

from parsgd.data import labels
from parsgd.data.encoders import Encoder
from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array
from parsgd.models import Data
from parsgd.problem.arguments import check_sample_weight
from parsgd.problem.risk_on_rows import RiskOnRows

NAME = "the test data"


class HeldOut(NamedTuple):
    data: Data
    y: Array  # the labels as the user gave them
    sample_weight: Array  # at most 1; empty if all rows weigh the same
    constant: Any  # the best constant prediction for the training rows: a label or their mean
    given: Any  # X before encoding, for a warm start that knows more ids or features

    @classmethod
    def prepare(
        cls, test: Any, risk: RiskOnRows, encoder: Encoder, classes: Array | None, notes: list[str]
    ) -> "HeldOut":
        if not isinstance(test, tuple | list) or len(test) not in (2, 3):
            raise OptionError(
                "test must be a pair (X, y), or (X, y, sample_weight); "
                "parsgd.load takes a file's name"
            )
        matrix, y = encoder.transform(test[0], NAME), labels.as_labels(test[1], NAME)
        if matrix.shape[0] != y.size:
            raise DataError(f"{NAME} has {matrix.shape[0]:,} rows, but {y.size:,} labels")
        weights = _weights(test[2] if len(test) == 3 else None, y.size)
        known = None if classes is None else labels.is_known(y, classes)
        if known is not None and risk.rows.data.outputs > 2 and 0 < known.sum() < y.size:
            notes.append(f"{(~known).sum():,} test rows are of unseen classes: counted wrong")
        else:
            labels.encode(y, classes, risk.loss.targets, np.float64, NAME)
        prepared = encoder.prepare(matrix, risk.dtype, renumbering=risk.rows.renumbering, name=NAME)
        data = risk.rows.data._replace(X=prepared.rows)
        return cls(data, y.copy(), weights, _constant(risk, classes), encoder.keep(test[0], NAME))

    def identity(self) -> list[Array]:
        """Arrays that differ whenever the test data does."""
        return [*self.data.X, self.y, self.sample_weight]


def _weights(given: Any, rows: int) -> Array:
    try:
        weights = check_sample_weight(given, rows)
    except DataError as error:
        raise DataError(f"{NAME}: {error}") from None
    if weights.size and not weights.any():
        raise DataError(f"{NAME} has a sample_weight of zero for every row")
    return weights / weights.max(initial=0)  # or their sum could overflow


def _constant(risk: RiskOnRows, classes: Array | None) -> Any:
    if classes is None:
        return risk.rows.targets.mean
    targets, weights = risk.rows.y, risk.rows.sample_weight
    index = np.maximum(targets, 0).astype(np.intp)  # two classes are encoded as -1 and 1
    shares = np.bincount(index, weights if weights.size else None, classes.size).astype(float)
    return classes[risk.rows.total(shares).argmax()]
