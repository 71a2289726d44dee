"""The best items for a user, from a fitted model of pairs."""

import warnings
from typing import Any

import numpy as np

from parsgd.data.interactions import best_first, items_of
from parsgd.errors import OptionError, ParsgdWarning, whole_number
from parsgd.fitted.predictor import Predictor


def recommend(predictor: Predictor, user: object, count: int) -> list[int | str]:
    encoder: Any = predictor.encoder
    if predictor.model.inputs != "pairs":
        raise OptionError(f'recommend needs model="bpr", and this one is {predictor.model!r}')
    whole_number("count", count)
    items = encoder.item_features
    if (number := encoder.user_number(user)) is None:
        warnings.warn(
            f"training had no user {user!r}, so these are the most popular items",
            ParsgdWarning,
            stacklevel=3,
        )
        scores = np.bincount(encoder.by_user.indices, minlength=items.size)
        return encoder.item_ids(best_first(scores, np.zeros(0, int), count))
    [scores] = predictor.model.scores_of_items(predictor.parts, np.array([number]), items)
    if not np.isfinite(scores).all():
        raise OptionError("the run has diverged, so its scores rank nothing")
    return encoder.item_ids(best_first(scores, items_of(encoder.by_user, number), count))
