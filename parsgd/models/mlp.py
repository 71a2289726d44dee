"""A network with one hidden layer."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from parsgd.kernels.compiler import Array, Index, u64
from parsgd.kernels.intrinsics import like
from parsgd.models.axes import FEATURES, OUTPUTS, Axes
from parsgd.models.base import Data, Model, ScoreRows, Sink, Sizes
from parsgd.models.layer import (
    add_scaled,
    as_matrix,
    dot,
    layer_counts,
    project,
    spread,
    times_rows,
)
from parsgd.support.arguments import argument, whole

if TYPE_CHECKING:
    from parsgd.data.matrix import Matrix


class MLP(Model):
    """scores = V·relu(W·x + b) + intercept, with `hidden` units. Biases are not penalised.

    The vector holds intercept, b, V, W. The scratch holds the scores, the hidden units'
    values, and their slopes.

    `result.parameters` has the "weights", "hidden_bias", "output_weights" and "intercept". The
    default l2 is 1e-4, and for the squared loss that times the targets' standard deviation, so that
    the fit does not depend on their unit.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(2_000, 2))
        >>> y = X[:, 0] * X[:, 1] > 0
        >>> problem = parsgd.Problem(X, y, model=parsgd.MLP(hidden=16), holdout=0.2)
        >>> parsgd.run(problem).test_accuracy > 0.95
        True
    """

    hidden: int = argument(whole(), default=64)

    renumbers: ClassVar[bool] = True
    uses_row_numbers: ClassVar[bool] = False
    target_exponents: ClassVar[dict[str, float]] = {
        # A ReLU passes a factor on, so the layers can share it. Their penalties then stay equal.
        "weights": 0.5,
        "hidden_bias": 0.5,
        "output_weights": 0.5,
        "intercept": 1,
    }

    def starts(self, data: Data) -> tuple[int, int]:
        """Where V and W begin."""
        biases = data.outputs + self.hidden
        return biases, biases + data.outputs * self.hidden

    def forward(self, data: Data, w: Array, i: Index, scratch: Array) -> None:
        outer, inner = self.starts(data)
        units = scratch[data.outputs : outer]
        for h in range(u64(self.hidden)):
            units[h] = w[u64(data.outputs) + h]
        project(data.X, i, w, inner, units)
        for h in range(u64(self.hidden)):
            units[h] = like(w, 0) if units[h] < 0 else units[h]
        for k in range(data.outputs):
            score = dot(w, outer + k * self.hidden, units, 0, self.hidden)
            scratch[k] = score + w[k] if data.intercept else score

    def backward(self, data: Data, w: Array, i: Index, scratch: Array) -> None:
        outer, _ = self.starts(data)
        units, slopes = scratch[data.outputs : outer], scratch[outer : outer + self.hidden]
        slopes[:] = 0
        for k in range(data.outputs):
            add_scaled(slopes, scratch[k], w, outer + k * self.hidden)
        for h in range(u64(self.hidden)):
            slopes[h] = slopes[h] if units[h] > 0 else like(w, 0)

    def write(self, data: Data, rule: Sink, w: Array, i: Index, scratch: Array) -> None:
        outer, inner = self.starts(data)
        if data.intercept:
            rule.update_run(w, 0, data.outputs, 1, scratch, 0)
        rule.update_run(w, data.outputs, self.hidden, 1, scratch, outer)
        for k in range(data.outputs):
            at = outer + k * self.hidden
            rule.update_run(w, at, self.hidden, scratch[k], scratch, data.outputs)
        spread(data.X, i, rule, w, inner, scratch[outer : outer + self.hidden])

    def size(self, data: Data) -> int:
        return self.starts(data)[1] + data.features * self.hidden

    def scratch_size(self, data: Data) -> int:
        return data.outputs + 2 * self.hidden

    def unpenalised(self, data: Data) -> int:
        return self.starts(data)[0]

    def initial(self, data: Data, sizes: Sizes, rng: np.random.Generator) -> Array:
        # Each layer roughly keeps the length of its input, whatever the features' scale.
        outer, inner = self.starts(data)
        w = rng.standard_normal(self.size(data)) * np.sqrt(2 / self.hidden)
        w[:outer] = 0
        w[inner:] *= np.sqrt(min(1, self.hidden / data.features))
        w[outer:inner] /= np.sqrt(max(2, sizes.row_square))
        return w

    def sensitivity(self, data: Data, sizes: Sizes) -> float:
        # Both layers grow until their product reaches the size of the targets.
        return 4 * max(1, sizes.target / np.sqrt(1 + sizes.row_square))

    def default_l2(self, sizes: Sizes) -> float:
        # The squared weights grow as the scores do, and the loss as the scores times its slopes.
        return 1e-4 * sizes.slope

    def counts(self, data: Data, rows: int, feature_counts: Array) -> Array:
        head = np.full(self.starts(data)[1], rows, feature_counts.dtype)
        head[: data.outputs] *= data.intercept
        return np.concatenate([head, layer_counts(data.X, feature_counts, self.hidden)])

    def split(self, data: Data, w: Array, place: Array) -> dict[str, Array]:
        outer, inner = self.starts(data)
        return {
            "weights": as_matrix(data.X, w[inner:], self.hidden, place),
            "hidden_bias": w[data.outputs : outer],
            "output_weights": w[outer:inner].reshape(data.outputs, self.hidden),
            "intercept": w[: data.outputs] if data.outputs > 1 else w[:1].reshape(()),
        }

    def scorer_of_parts(self, parts: Mapping[str, Array], data: Data) -> ScoreRows:
        def score(X: "Matrix") -> Array:
            units = np.maximum(times_rows(parts["weights"], X) + parts["hidden_bias"], 0)
            scores = units @ parts["output_weights"].T
            return scores + parts["intercept"] if data.intercept else scores

        return score

    def axes_of_parts(self) -> Axes:
        names = {
            "weights": ("hidden", FEATURES),
            "hidden_bias": ("hidden",),
            "output_weights": (OUTPUTS, "hidden"),
            "intercept": (OUTPUTS,),
        }
        return Axes(names, {"hidden": self.hidden}, squeezed=("intercept",), bias="hidden_bias")
