"""Matrix factorisation with biases."""

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from parsgd import vectors
from parsgd.kernels.compiler import Array, Index, Real, u64
from parsgd.kernels.static import Static
from parsgd.models.axes import FEATURES, Axes
from parsgd.models.base import Data, Model, ScoreRows, Sink, Sizes
from parsgd.vectors import like

if TYPE_CHECKING:
    import scipy.sparse as sp


class Factorization(Model):
    """rating = mean rating + user's bias + item's bias + user's factors · item's factors.

    A row has two features, its user and its item. Each feature has a contiguous run of weights: its
    factors, then its bias. The scratch holds the score, then the item's factors and `bias_unit`,
    then the user's and that again, since each side's gradient is the slope times those of the other
    side. Last comes the sum of the squared factors.

    Ids may be any strings. `result.parameters` has the factors as "weights", and the "biases". For
    a user who was not in the training data, the prediction is the mean rating plus the item's bias,
    and likewise for a new item. Predictions are clipped to the range of the training ratings.

    If s is the ratings' standard deviation, the default l2 is 10·s / rows for the factors, and 10 /
    rows for the biases, so the fit does not depend on their unit. `problem.l2` is then the factors'
    strength, and the penalty, with any `l1`, takes the biases divided by √s. An `l2` that you give
    applies to both alike.

    Once the factors outgrow the cache, a run keeps a second copy of the ratings, sorted into blocks
    that each hold few users and items. It then shuffles the blocks, and the ratings within each,
    and a worker takes a whole block at a time. Batches and the simulator use a full shuffle, as
    does `sampling="reshuffle"`.

    Example:
        >>> pairs, ratings = parsgd.make_ratings(20_000, users=200, items=100)
        >>> problem = parsgd.Problem(pairs, ratings, model=parsgd.Factorization(8), holdout=0.1)
        >>> result = parsgd.run(problem)
        >>> result.test_rmse, result.baseline_rmse
        (0.57, 0.88)
    """

    factors: Static = 32

    inputs: ClassVar[str] = "ratings"
    caps_steps: ClassVar[bool] = True
    renumbers: ClassVar[bool] = True
    uses_row_numbers: ClassVar[bool] = False
    target_exponents: ClassVar[dict[str, float]] = {"weights": 0.5, "biases": 1}

    def bias_unit(self) -> float:
        """What a rating gains for each 1 in the place of a bias."""
        return 1.0

    def runs(self, data: Data, i: Index) -> tuple[Index, Index]:
        first, _ = data.X.span(i)
        width = u64(self.factors + 1)
        return data.X.column(first, first) * width, data.X.column(first + u64(1), first) * width

    def forward(self, data: Data, w: Array, i: Index, scratch: Array) -> None:
        user, item = self.runs(data, i)
        factors, width = u64(self.factors), u64(self.factors + 1)
        of_user, of_item = vectors.load(w, user, self.factors), vectors.load(w, item, self.factors)
        vectors.store(scratch, 1, of_item)
        vectors.store(scratch, u64(1) + width, of_user)
        unit = like(w, self.bias_unit())
        scratch[width] = scratch[width + width] = unit
        scratch[u64(1) + width + width] = vectors.total(of_user * of_user + of_item * of_item)
        biases = unit * w[user + factors] + unit * w[item + factors]
        scratch[0] = vectors.dot(of_user, of_item) + biases

    def capped(self, scratch: Array, weight: Real, reach: Real) -> Real:
        unit = like(weight, self.bias_unit())
        square = like(weight, 2) * unit * unit + scratch[u64(2 * self.factors + 3)]
        overshoot = like(weight, reach) * weight * square
        return weight / overshoot if overshoot > 1 else weight

    def write(self, data: Data, rule: Sink, w: Array, i: Index, scratch: Array) -> None:
        user, item = self.runs(data, i)
        width, slope = u64(self.factors + 1), scratch[0]
        rule.update_run(w, user, width, slope, scratch, 1)
        rule.update_run(w, item, width, slope, scratch, u64(1) + width)

    def fetch(self, data: Data, cache: Any, w: Array, i: Index) -> None:
        for first in self.runs(data, i):
            vectors.fetch(cache, w, first, self.factors)
            cache.fetch(w, first + u64(self.factors))

    def size(self, data: Data) -> int:
        return data.features * (self.factors + 1)

    def scratch_size(self, data: Data) -> int:
        return 2 + 2 * (self.factors + 1)

    def initial(self, data: Data, sizes: Sizes, rng: np.random.Generator) -> Array:
        # Scale the factors so that initial predictions vary by a twentieth of the ratings' spread.
        spread = np.sqrt(sizes.target / 20 / np.sqrt(self.factors))
        w = rng.random((data.features, self.factors + 1), np.float32)
        w -= 0.5
        w *= np.sqrt(12) * spread
        w[:, -1] = 0
        return w.reshape(-1)

    def sensitivity(self, data: Data, sizes: Sizes) -> float:
        return (self.bias_unit() ** 2 + sizes.target) / 2

    def default_l2(self, sizes: Sizes) -> float:
        # A Gaussian prior weighs as much as a fixed number of ratings, so l2 falls as 1/rows.
        return 10 * sizes.target / sizes.rows

    def under_default_l2(self, sizes: Sizes) -> Model:
        if type(self) is not Factorization:  # the user's own code may read the biases
            return self
        return _Balanced(self.factors, math.sqrt(sizes.target))

    def suits_targets(self, sizes: Sizes) -> bool:
        # The factors' curvature is so many times the biases'. Rescaling would give the two
        # different penalties, which slows every update, so a small imbalance is left alone.
        return 1 / 4 < sizes.target / self.bias_unit() ** 2 < 4

    def offset(self, mean_target: float) -> float:
        return mean_target  # fixed, since a learnt one would be written by every rating

    def counts(self, data: Data, rows: int, feature_counts: Array) -> Array:
        return np.repeat(feature_counts, self.factors + 1)

    def split(self, data: Data, w: Array, place: Array) -> dict[str, Array]:
        runs = w.reshape(data.features, -1).take(place, axis=0)
        return {"weights": runs[:, :-1], "biases": runs[:, -1]}

    def scorer_of_parts(self, parts: Mapping[str, Array], data: Data) -> ScoreRows:
        factors, biases = parts["weights"], parts["biases"]

        def score(X: "sp.csr_array") -> Array:
            users, items = X.indices[0::2], X.indices[1::2]
            products = (factors[users].astype(float) * factors[items]).sum(1)
            return (products + biases[users] + biases[items])[:, None]

        return score

    def axes_of_parts(self) -> Axes:
        return Axes(
            {"weights": (FEATURES, "factors"), "biases": (FEATURES,)},
            {"factors": self.factors},
            offset={"biases": 1 / 2},  # a rating has two biases
            random=("weights",),
        )


class _Balanced(Factorization):
    """Holds the biases in units of the square root of the ratings' spread.

    They then grow with the ratings as the factors do. So one l2 and one step suit the whole vector,
    and training goes as it would on standardised ratings, without a copy of them.
    """

    unit: float = 1.0

    uses_row_numbers: ClassVar[bool] = False
    target_exponents: ClassVar[dict[str, float]] = {"weights": 0.5, "biases": 0.5}

    def bias_unit(self) -> float:
        return self.unit

    def part_units(self) -> dict[str, float]:
        return {"biases": self.unit}

    def for_targets_divided_by(self, scale: float) -> Model:
        return dataclasses.replace(self, unit=self.unit / math.sqrt(scale))
