"""Linear models. The vector holds the intercepts, then the features' weights."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from parsgd.kernels.compiler import Array, Index, Real, inline, u64
from parsgd.kernels.intrinsics import like
from parsgd.kernels.rows import Rows
from parsgd.models.axes import FEATURES, OUTPUTS, Axes
from parsgd.models.base import Data, Model, ScoreRows, Sink
from parsgd.models.layer import as_matrix, layer_counts, project, spread, times_rows

if TYPE_CHECKING:
    from parsgd.data.matrix import Matrix

# A larger vector no longer fits in a core's private cache, so prefetching pays.
_CACHED_WEIGHTS = 1 << 17


@inline
def _update_sparse(X: Rows, first: Index, last: Index, rule: Sink, w: Array, slope: Real) -> None:
    """Update each of the row's weights, but read four entries of the row before any is written.

    A processor may make each load wait until it knows where the earlier stores go, and some begin
    to after a millisecond in one loop. Entry by entry, a long run is then 1.5 times slower than the
    same rows in short rounds, which would flatter every strategy that has rounds.
    """
    rest = last - (last - first) % u64(4)
    for p in range(first, rest, u64(4)):
        q, r, s = p + u64(1), p + u64(2), p + u64(3)
        columns = X.column(p, first), X.column(q, first), X.column(r, first), X.column(s, first)
        values = X.value(p), X.value(q), X.value(r), X.value(s)
        for k in range(4):
            rule.update(w, u64(1) + columns[k], slope * values[k])
    for p in range(rest, last):
        rule.update(w, u64(1) + X.column(p, first), slope * X.value(p))


class Linear(Model):
    """score = w·x + intercept.

    It is the default model. Under the softmax loss there is a score for each class.
    `result.parameters` has the "weights" and the "intercept".

    Example:
        >>> X, y = [[0], [1], [2]], [1.0, 3, 5]
        >>> problem = parsgd.Problem(X, y, "squared", l2=0, model=parsgd.Linear())
        >>> result = parsgd.run(problem)
        >>> result.weights.round(2).tolist(), round(float(result.intercept), 2)
        ([2.0], 1.0)
    """

    convex: ClassVar[bool] = True
    linear: ClassVar[bool] = True
    renumbers: ClassVar[bool] = True
    uses_row_numbers: ClassVar[bool] = False
    is_plain: ClassVar[bool] = True
    target_exponents: ClassVar[dict[str, float]] = {"weights": 1, "intercept": 1}

    def forward(self, data: Data, w: Array, i: Index, scratch: Array) -> None:
        first, last = data.X.span(i)
        score = like(w, 0)
        for p in range(first, last):
            score += data.X.value(p) * w[u64(1) + data.X.column(p, first)]
        scratch[0] = score + w[0] if data.intercept else score

    def write(self, data: Data, rule: Sink, w: Array, i: Index, scratch: Array) -> None:
        first, last = data.X.span(i)
        slope = scratch[0]
        if data.X.is_dense():
            rule.update_run(w, 1, last - first, slope, data.X.values, first)
        else:
            _update_sparse(data.X, first, last, rule, w, slope)
        if data.intercept:
            rule.update(w, 0, slope)

    def fetch(self, data: Data, cache: Any, w: Array, i: Index) -> None:
        if w.size > _CACHED_WEIGHTS and not data.X.is_dense():
            first, last = data.X.span(i)
            for p in range(first, last):
                cache.fetch(w, u64(1) + data.X.column(p, first))

    def for_outputs(self, outputs: int) -> Model:
        # A subclass may have more to it, which the other class would lose.
        return Multinomial() if outputs > 1 and type(self) is Linear else self

    def size(self, data: Data) -> int:
        return (1 + data.features) * data.outputs

    def unpenalised(self, data: Data) -> int:
        return data.outputs

    def counts(self, data: Data, rows: int, feature_counts: Array) -> Array:
        intercepts = np.full(data.outputs, rows if data.intercept else 0, feature_counts.dtype)
        return np.concatenate([intercepts, layer_counts(data.X, feature_counts, data.outputs)])

    def split(self, data: Data, w: Array, place: Array) -> dict[str, Array]:
        return {"weights": w[1:].take(place), "intercept": w[:1].reshape(())}

    def scorer_of_parts(self, parts: Mapping[str, Array], data: Data) -> ScoreRows:
        def score(X: "Matrix") -> Array:
            scores = times_rows(np.atleast_2d(parts["weights"]), X)
            return scores + parts["intercept"] if data.intercept else scores

        return score

    def axes_of_parts(self) -> Axes:
        names = {"weights": (OUTPUTS, FEATURES), "intercept": (OUTPUTS,)}
        return Axes(names, squeezed=("weights", "intercept"))

    def for_several_outputs(self) -> Model:
        return Multinomial()


class Multinomial(Linear):
    """A linear score for each class. `Problem` picks it for the softmax loss."""

    uses_row_numbers: ClassVar[bool] = False
    is_plain: ClassVar[bool] = True

    def forward(self, data: Data, w: Array, i: Index, scratch: Array) -> None:
        for k in range(u64(data.outputs)):
            scratch[k] = w[k] if data.intercept else like(w, 0)
        project(data.X, i, w, data.outputs, scratch[: data.outputs])

    def write(self, data: Data, rule: Sink, w: Array, i: Index, scratch: Array) -> None:
        spread(data.X, i, rule, w, data.outputs, scratch[: data.outputs])
        if data.intercept:
            rule.update_run(w, 0, data.outputs, 1, scratch, 0)

    def fetch(self, data: Data, cache: Any, w: Array, i: Index) -> None:
        if w.size > _CACHED_WEIGHTS and not data.X.is_dense():
            first, last = data.X.span(i)
            for p in range(first, last):
                cache.fetch(w, (u64(1) + data.X.column(p, first)) * u64(data.outputs))

    def split(self, data: Data, w: Array, place: Array) -> dict[str, Array]:
        weights = as_matrix(data.X, w[data.outputs :], data.outputs, place)
        return {"weights": weights, "intercept": w[: data.outputs]}

    # These hold for the new `forward` too, and would not be inherited.
    scorer_of_parts = Linear.scorer_of_parts
    axes_of_parts = Linear.axes_of_parts

    def for_several_outputs(self) -> Model:
        return self
