"""Checks of a problem's data, and the choice of a loss and a model that suit it."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsgd.data import labels
from parsgd.data.frames import is_frame
from parsgd.errors import DataError, OptionError, one_of, whole_number
from parsgd.kernels.compiler import Array
from parsgd.models import Loss, Model
from parsgd.models.losses import LOSSES


class Hypothesis(NamedTuple):
    """A model and a loss that suit each other and the labels."""

    model: Model
    loss: Loss
    loss_name: str
    classes: Array | None
    outputs: int


def choose_hypothesis(
    loss: Any, distinct: Array, model: Model, notes: list[str], clues: labels.Clues
) -> Hypothesis:
    """`distinct` holds the distinct labels. They and `clues` decide the loss if none is given."""
    if loss is None:
        loss, reason = labels.choose_loss(distinct, clues)
        notes.append(f"using {loss} loss, because {reason}")
    if isinstance(loss, type) and issubclass(loss, Loss):
        raise OptionError(f"loss needs an instance: write {loss.__name__}()")
    name = loss if isinstance(loss, str) else repr(loss)
    loss = loss if isinstance(loss, Loss) else LOSSES[one_of("loss", loss, LOSSES)]
    targets = one_of("targets", loss.targets, ("real", "binary", "classes", "none"))
    classes = labels.find_classes(distinct, targets, name)
    own = whole_number("score_count", model.score_count())
    outputs = distinct.size if targets == "classes" else own
    return Hypothesis(model.for_outputs(outputs), loss, name, classes, outputs)


def split_rows(rows: int, holdout: float, seed: int) -> tuple[Array, Array]:
    held = round(rows * holdout)
    if not 0 < held < rows:
        raise OptionError(f"holdout={holdout} of {rows} rows leaves one side of the split empty")
    order = np.random.default_rng(seed).permutation(rows)
    return np.sort(order[held:]), np.sort(order[:held])


def take_rows(X: Any, rows: Array) -> Any:
    return X.iloc[rows] if is_frame(X) else X[rows] if sp.issparse(X) else np.asarray(X)[rows]


def check_sample_weight(sample_weight: Any, rows: int) -> Array:
    if sample_weight is None:
        return np.zeros(0)
    weights = labels.as_labels(sample_weight, "sample_weight")
    if weights.size != rows:
        raise DataError(f"X has {rows:,} rows, but sample_weight has {weights.size:,} values")
    if weights.dtype.kind == "U" or (weights < 0).any():
        raise DataError("sample_weight must hold numbers, none of them negative")
    return weights.astype(np.float64)
