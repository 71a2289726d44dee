"""Short vectors as values, for compiled models.

A vector lives in the processor's registers, so a line such as `total += slope * load(w, at, width)`
touches no memory but `w`. Vectors of one width take `+`, `-`, `*` and `/`, item by item, with each
other and with numbers.

The compiler must know a width. So it is a number as written, or a field of the model that is
annotated as `parsgd.Static`. Any width works, and one that fills whole cache lines is quickest.

`Array`, `Index` and `Real` are for annotations: they name what compiled methods take.

The example is a factorisation machine (Rendle 2010), which adds the product of two features'
vectors for each pair of features in a row. Each feature has its factors in `w`, and then its linear
weight. `store` is for the scratch: leave `w` to the rule.

Example:
    >>> from parsgd import vectors
    >>> class FactorisationMachine(parsgd.Model):
    ...     factors: parsgd.Static = 4
    ...
    ...     def size(self, data):
    ...         return data.features * (self.factors + 1)
    ...
    ...     def scratch_size(self, data):
    ...         return 1 + self.size(data)  # the score, and its gradient for each entry of a row
    ...
    ...     def initial(self, data, sizes, rng):
    ...         return rng.normal(0, 0.1, self.size(data))
    ...
    ...     def place(self, number):
    ...         return np.int64(number) * (self.factors + 1)
    ...
    ...     def forward(self, data, w, i, scratch):
    ...         first, last = data.X.span(i)
    ...         total, scratch[0] = vectors.zeros(w, self.factors), 0
    ...         for p in range(first, last):
    ...             at, x = self.place(data.X.column(p, first)), data.X.value(p)
    ...             term = x * vectors.load(w, at, self.factors)
    ...             scratch[0] += x * w[at + self.factors] + vectors.dot(total, term)
    ...             total += term
    ...         for p in range(first, last):
    ...             at, x = self.place(data.X.column(p, first)), data.X.value(p)
    ...             others = total - x * vectors.load(w, at, self.factors)
    ...             vectors.store(scratch, 1 + self.place(p - first), x * others)
    ...             scratch[1 + self.place(p - first) + self.factors] = x
    ...
    ...     def write(self, data, rule, w, i, scratch):
    ...         first, last = data.X.span(i)
    ...         for p in range(first, last):
    ...             at, kept_at = self.place(data.X.column(p, first)), 1 + self.place(p - first)
    ...             rule.update_run(w, at, self.factors + 1, scratch[0], scratch, kept_at)
    >>> X, y = parsgd.make_dense(2_000, 8)
    >>> problem = parsgd.Problem(X, y + X[:, 0] * X[:, 1], "squared", model=FactorisationMachine())
    >>> parsgd.run(problem).objective
    0.47
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from parsgd.kernels import exponential, vectors as registers
from parsgd.kernels.compiler import Array, Index, Real, inline, u64
from parsgd.kernels.exponential import softplus
from parsgd.kernels.faults import misuse
from parsgd.kernels.intrinsics import items_per_line, like
from parsgd.kernels.vectors import Vector

__all__ = [
    "Array",
    "Index",
    "Real",
    "add_scaled",
    "dot",
    "fetch",
    "like",
    "load",
    "padded",
    "sigmoid",
    "softplus",
    "store",
    "total",
    "zeros",
]

_FLOATS_PER_LINE = 16


def _vector_for(array: Any, width: Any) -> Vector:
    if not isinstance(array, types.Array) or array.ndim != 1:
        raise misuse(f"a vector comes from an array of one dimension, not from {array}")
    known = getattr(width, "literal_value", None)
    if not isinstance(known, int) or known < 1:
        raise misuse(
            "a vector's width must be a positive number as written, or a field that is annotated "
            "as parsgd.Static, with no arithmetic on it"
        )
    return Vector(types.float32 if array.dtype == types.float32 else types.float64, known)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, first: Any, width: Any) -> Any:
    """The vector `array[first : first + width]`, as it is now."""
    vector = _vector_for(array, width)

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return registers.load(context, builder, vector, array, given[0], given[1])

    return vector(array, types.intp, width), emit


@intrinsic
def store(_: Any, array: Any, first: Any, vector: Any) -> Any:
    """Put a vector into `array`, from `first` on."""
    if not isinstance(vector, Vector) or not isinstance(array, types.Array) or array.ndim != 1:
        raise misuse("store takes an array of one dimension, a place in it, and a vector")

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        registers.store(context, builder, vector, array, *given)
        return context.get_dummy_value()

    return types.void(array, types.intp, vector), emit


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, width: Any) -> Any:
    """A vector of zeros, in the precision of `array`."""
    vector = _vector_for(array, width)
    return vector(array, width), lambda context, *_: context.get_constant_null(vector)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a vector's items."""
    if not isinstance(vector, Vector):
        raise misuse(f"expected a vector, not {vector}")

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return registers.sum_of_items(builder, given[0])

    return vector.dtype(vector), emit


@inline
def dot(left: Any, right: Any) -> Real:
    """The inner product of two vectors."""
    return total(left * right)


@inline
def add_scaled(vector: Any, factor: Real, other: Any) -> Any:
    """`vector + factor * other`."""
    return vector + factor * other


@inline
def padded(width: Index) -> Index:
    """The least number of whole cache lines, in float32 items, that holds `width`. Also in Python.

    Vectors that lie so far apart load quicker, and no two workers' vectors share a line.
    """
    return (width + _FLOATS_PER_LINE - 1) // _FLOATS_PER_LINE * _FLOATS_PER_LINE


@inline
def fetch(cache: Any, w: Array, first: Index, width: Index) -> None:
    """In a model's `fetch`, start loading the lines of a vector that begins on one."""
    for offset in range(u64(0), u64(width), items_per_line(w)):
        cache.fetch(w, u64(first) + offset)


@inline
def sigmoid(x: Real) -> Real:
    """1 / (1 + exp(-x)) of a number, in a form that a loop can vectorise.

    Below 2e-22 it is 0, since products with such numbers become subnormal, which is slow.
    """
    one = like(x, np.float32(1))
    return like(x, 0) if x < -50 else one / (one + exponential.exp(-x))
