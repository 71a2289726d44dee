"""From the user's X and y to the risk that a problem holds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from parsgd.data import labels
from parsgd.data.encoders import Encoder, Fitting, encoder_for
from parsgd.data.frames import to_pandas
from parsgd.data.names import ColumnTypes
from parsgd.data.precision import KEPT_IN_FLOAT64, needs_float64
from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array
from parsgd.models import Data
from parsgd.problem.arguments import Hypothesis, check_sample_weight, choose_hypothesis, take_rows
from parsgd.problem.intake import intake_for
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.problem.rows.arrays import RowArrays
from parsgd.problem.rows.training import TrainingRows


class Encoded(NamedTuple):
    risk: RiskOnRows
    encoder: Encoder
    bounds: tuple[float, float] | None  # the range to which predictions are clipped
    clients: Mapping[str, Array]  # columns whose features may merge two values


class Preparation:
    """Checks the rows. Then call `choose`, `hold_out` and `encode`, in that order.

    `options` are the problem's, once checked. What is decided about the data goes into `notes`.
    """

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, options: dict[str, Any], notes: list[str]
    ) -> None:
        self._options, self._notes, self._given_y = options, notes, y
        self._types = ColumnTypes(categorical=options["categorical"], numeric=options["numeric"])
        self._intake = intake_for(options["model"])
        X = to_pandas(self._intake.as_matrix(X))
        self._kind = encoder_for(X, options["model"].inputs, self._types)
        self._X = self._kind.checked(X, self._types, options["standardize"])
        self._y = self._kind.labels(self._X, y)
        rows = np.shape(self._X)[0] if np.ndim(self._X) else 0
        if rows != self._y.size:
            raise DataError(f"X has {rows:,} rows, but y has {self._y.size:,} labels")
        if rows == 0:
            raise DataError("X is empty: it has no rows")
        self._weights = check_sample_weight(sample_weight, rows)  # empty if there are none

    def choose(self, loss: Any, classes: Array | None) -> Hypothesis:
        """The loss and the classes follow from all rows, also those that will be held out."""
        model, kind, y = self._options["model"], self._kind, self._y
        if loss is None:
            loss = model.own_loss() or kind.default_loss
        if classes is None:
            needs_labels = kind.has_targets and (not isinstance(loss, str) or loss != "squared")
            classes = np.unique(y if needs_labels else y[:3])
        clues = labels.Clues.of(self._X, y if self._given_y is None else self._given_y)
        chosen = choose_hypothesis(loss, classes, model, self._notes, clues)
        kind.check_targets(chosen.loss.targets, chosen.loss_name)
        return chosen

    def hold_out(self, test: Any) -> tuple[Any, Array | None]:
        """Return the test data, and which rows are left for training if not all are."""
        if (share := self._options["holdout"]) is None:
            return test, None
        if test is not None:
            raise OptionError("give either test or holdout, not both")
        X, y, weights = self._X, self._y, self._weights
        kept, held = self._intake.split(X, share, self._options["seed"])
        self._X, self._y = take_rows(X, kept), y[kept]
        self._weights = weights[kept] if weights.size else weights
        test = take_rows(X, held), y[held], weights[held] if weights.size else None
        return test, np.isin(np.arange(y.size), kept)

    def encode(self, chosen: Hypothesis, source: dict[str, Any]) -> Encoded:
        """Fit the encoder to the training rows, and copy them into the form that kernels read."""
        weights, standardize = _with_mean_one(self._weights), self._options["standardize"]
        fitted_weights = weights if weights.size else None
        how = Fitting(source, self._types, standardize, fitted_weights, self._notes)
        encoder, matrix = self._kind.fit(self._X, how)
        clients = encoder.client_columns(self._X)
        has_quantities = chosen.loss.targets == "real"
        dtype = self._dtype_for(matrix, has_quantities)
        prepared = encoder.prepare(matrix, dtype, renumber=chosen.model.renumbers)
        intercept = self._options["intercept"] and self._kind.has_targets
        data = Data(prepared.rows, encoder.features, chosen.outputs, intercept)
        data = data._replace(tables=chosen.model.tables(data, prepared.counts))
        targets = labels.encode(self._y, chosen.classes, chosen.loss.targets, dtype)
        arrays = RowArrays(data, targets, weights.astype(dtype), targets[:0])
        training = TrainingRows.measure(arrays, prepared, has_quantities)
        risk = self._intake.risk(chosen, training, encoder, matrix.dtype)
        return Encoded(risk, encoder, encoder.bounds(self._y), clients)

    def _dtype_for(self, matrix: Any, has_quantities: bool) -> np.dtype[Any]:
        asked: np.dtype[Any] = self._options["dtype"]
        if asked == np.float32 and (
            needs_float64(matrix)
            or (has_quantities and needs_float64(self._y[:, None]))
            or self._intake.needs_float64(matrix)
        ):
            self._notes.append(KEPT_IN_FLOAT64)
            return np.dtype(np.float64)
        return asked


def _with_mean_one(weights: Array) -> Array:
    if not weights.size:
        return weights
    if not weights.any():
        raise DataError("sample_weight is zero for every training row")
    weights = weights / weights.max()  # first, or their sum could overflow
    return weights / weights.mean()
