"""What the axes of a model's parts stand for, so that a warm start can match them by name."""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np

from parsgd.kernels.compiler import Array

FEATURES, OUTPUTS = "features", "outputs"


@dataclasses.dataclass(frozen=True)
class Axes:
    """One model can start another if their `Axes` are equal.

    Attributes:
        names: For each part, the names of its one or two axes. A part that has the axis "features"
            multiplies the features, and one that has "outputs" is linear in the scores.
        sizes: The lengths of any other axes.
        squeezed: The parts that lack their first axis, "outputs", if there is only one score.
        bias: The part that is added to the product of "weights" and the features.
        offset: What each part must gain to add 1 to every score, if the model has an offset.
        random: The parts in which a new feature must not start at 0, since that is a saddle.

    Example:
        >>> parsgd.Linear().axes_of_parts().names["weights"]
        ('outputs', 'features')
    """

    names: Mapping[str, tuple[str, ...]]
    sizes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    squeezed: Collection[str] = ()
    bias: str = "intercept"
    offset: Mapping[str, float] = dataclasses.field(default_factory=dict)
    random: Collection[str] = ()

    def parts_along(self, axis: str) -> list[str]:
        return [part for part, axes in self.names.items() if axis in axes]

    def as_matrix(self, name: str, part: Array) -> Array:
        """A copy of a part, with any features as its columns and any outputs as its rows."""
        if len(self.names[name]) == 1:
            return part.reshape((1, -1) if FEATURES in self.names[name] else (-1, 1)).copy()
        return np.atleast_2d(part.T if self._is_transposed(name) else part).copy()

    def as_part(self, name: str, matrix: Array) -> Array:
        """The reverse of `as_matrix`."""
        if len(self.names[name]) == 1:
            part = matrix.reshape(-1)
        else:
            part = matrix.T if self._is_transposed(name) else matrix
        return np.array(part[0] if name in self.squeezed and len(part) == 1 else part, order="C")

    def _is_transposed(self, name: str) -> bool:
        rows, columns = self.names[name]
        return rows == FEATURES or columns == OUTPUTS
