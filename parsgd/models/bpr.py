"""Recommendations from pairs alone: Bayesian personalised ranking."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.draws import Distribution, Random
from parsgd.kernels.pair_set import PairSet
from parsgd.kernels.static import Static
from parsgd.models.axes import Axes
from parsgd.models.base import Data, Model, Sink, Sizes
from parsgd.models.losses import Loss
from parsgd.vectors import (
    Array,
    Index,
    Real,
    dot,
    fetch,
    like,
    load,
    padded,
    sigmoid,
    softplus,
    store,
)

_NO_NEGATIVE = 60.0  # a margin that has no loss and no slope
_FIRST_STEP = 0.2
_PRIOR = 1.0
# The scratch has the margin and the other item. From its second cache line on, it has the gradient
# of the margin by the item's weights, and then that by the user's.
_OTHER, _BY_ITEM = 1, 16


class PairwiseLogistic(Loss):
    """The logistic loss of the margin by which one item scores above another."""

    targets: ClassVar[str] = "none"
    curvature: ClassVar[float] = 0.25
    bounded_slope: ClassVar[bool] = True

    def value(self, score: Real, y: Real) -> Real:
        return softplus(-score)

    def slope(self, score: Real, y: Real) -> Real:
        return -sigmoid(-score)


class Tables(NamedTuple):
    visits: Array  # how often an epoch writes each feature, on average
    others: Distribution
    known: PairSet


class BPR(Model):
    """A user should score each of their items above an item that is drawn at random.

    The score of a pair is the item's bias plus the product of the user's and the item's factors. A
    row is a pair that occurred. Its loss is log(1 + exp(−margin)), where the margin is its score
    minus that of the same user with the drawn item. If the user has that item too, the loss is 0.

    Rendle, Freudenthaler, Gantner and Schmidt-Thieme (2009).

    Args:
        factors: The numbers in a user's or an item's vector.
        negatives: "uniform" draws all items alike, which mostly recommends better.
            "popular" draws an item as often as it occurs, as the library implicit does.

    The pairs are a table or an array with two columns. Headings that start with user, and with item
    or movie, may come in either order; otherwise the user comes first. Ids may be numbers or text.
    A file may have further columns, such as ratings, which are not used, so keep only the rows that
    mean a liking. In a sparse matrix of users by items, each positive entry is one pair, whatever
    its size. A pair counts for more if it is repeated, or through `sample_weight`. All copies of a
    pair are held out together.

    The default l2 is 1 / rows. It weighs against the mean loss, so a value that suits implicit's
    `regularization` is far too large. `predict` gives the score of each pair.
    `result.parameters["weights"]` has the factors of the users and then of the items, in the order
    of `result.feature_names`. Each side ends with a row that stands for unseen ids.

    Example:
        >>> pairs = [(u, 10 * (u % 5) + (u // 5 + k) % 10) for u in range(500) for k in range(9)]
        >>> result = parsgd.run(parsgd.Problem(np.array(pairs), model=parsgd.BPR(factors=16)))
        >>> result.recommend(0, count=1)
        [9]
    """

    factors: Static = 64
    negatives: str = "uniform"

    inputs: ClassVar[str] = "pairs"
    renumbers: ClassVar[bool] = True
    uses_row_numbers: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.factors > 4096:
            raise OptionError(f"factors must be at most 4,096, not {self.factors:,}")
        if self.negatives not in ("uniform", "popular"):
            raise OptionError(f'negatives must be "uniform" or "popular", not {self.negatives!r}')

    # Each user and each item has its factors in w, and then a bias, which a user leaves at 0.

    def width(self) -> Index:
        return padded(self.factors + 1)

    def at(self, feature: Real) -> Index:
        return np.int64(feature) * self.width()

    def pair(self, data: Data, i: Index) -> tuple[Index, Index]:
        first, last = data.X.span(i)
        return data.X.column(first, first), data.X.column(last - np.uint64(1), first)

    def bias(self, w: Array, item: Real) -> Real:
        return w[np.uint64(self.at(item) + self.factors)]

    def draw(self, data: Data, random: Random, i: Index, scratch: Array) -> None:
        scratch[_OTHER] = data.tables.others.draw(random, 0)

    def forward(self, data: Data, w: Array, i: Index, scratch: Array) -> None:
        (user, item), other = self.pair(data, i), np.int64(scratch[_OTHER])
        taste = load(w, self.at(user), self.factors)
        lead = load(w, self.at(item), self.factors) - load(w, self.at(other), self.factors)
        margin = dot(taste, lead) + self.bias(w, item) - self.bias(w, other)
        scratch[0] = like(w, _NO_NEGATIVE) if data.tables.known.has(user, other) else margin
        store(scratch, _BY_ITEM, taste)
        scratch[_BY_ITEM + self.factors] = 1
        store(scratch, _BY_ITEM + self.width(), lead)

    def write(self, data: Data, rule: Sink, w: Array, i: Index, scratch: Array) -> None:
        (user, item), slope = self.pair(data, i), scratch[0]
        rule.update_run(w, self.at(user), self.factors, slope, scratch, _BY_ITEM + self.width())
        rule.update_run(w, self.at(item), self.factors + 1, slope, scratch, _BY_ITEM)
        rule.update_run(w, self.at(scratch[_OTHER]), self.factors + 1, -slope, scratch, _BY_ITEM)

    def fetch(self, data: Data, cache: Any, w: Array, i: Index) -> None:
        (user, item), other = self.pair(data, i), data.tables.others.draw(cache.random, 0)
        data.tables.known.fetch(user, other)
        fetch(cache, w, self.at(user), self.factors)
        fetch(cache, w, self.at(item), self.factors + 1)
        fetch(cache, w, self.at(other), self.factors + 1)

    # In Python.

    def own_loss(self) -> Loss:
        return PairwiseLogistic()

    def tables(self, data: Data, feature_counts: Array) -> Tables:
        users, items = data.X.columns[0::2], data.X.columns[1::2]
        weights = np.zeros(data.features)
        weights[items] = 1
        if self.negatives == "popular":
            weights *= feature_counts
        visits = feature_counts + items.size * weights / weights.sum()
        return Tables(visits, Distribution.of(weights), PairSet.of(users, items))

    def size(self, data: Data) -> int:
        return data.features * self.width()

    def scratch_size(self, data: Data) -> int:
        return _BY_ITEM + 2 * self.width()

    def most_writes(self, data: Data) -> int:
        return 3 * self.factors + 2

    def counts(self, data: Data, rows: int, feature_counts: Array) -> Array:
        counts = np.rint(data.tables.visits).clip(max=2**32 - 1)
        return np.repeat(counts.astype(np.uint32), self.width())

    def initial(self, data: Data, sizes: Sizes, rng: np.random.Generator) -> Array:
        w = rng.random((data.features, self.width()), np.float32)
        w -= 0.5
        w *= self.factors**-0.5
        w[:, self.factors :] = w[data.tables.visits == 0] = 0
        return w.reshape(-1)

    def sensitivity(self, data: Data, sizes: Sizes) -> float:
        # The automatic step is half the inverse curvature.
        return 0.5 / (PairwiseLogistic.curvature * sizes.row_square * _FIRST_STEP)

    def default_l2(self, sizes: Sizes) -> float:
        # A Gaussian prior weighs as much as a fixed number of pairs, so l2 falls as 1/rows.
        return _PRIOR / sizes.rows

    def split(self, data: Data, w: Array, place: Array) -> dict[str, Array]:
        runs = w.reshape(data.features, -1).take(place, axis=0)
        return {"weights": runs[:, : self.factors], "biases": runs[:, self.factors]}

    def scores_of_items(self, parts: Mapping[str, Array], users: Array, items: Array) -> Array:
        return parts["weights"][users] @ parts["weights"][items].T + parts["biases"][items]

    def axes_of_parts(self) -> Axes:
        names = {"weights": ("features", "factors"), "biases": ("features",)}
        return Axes(names, {"factors": self.factors}, random=("weights",))
