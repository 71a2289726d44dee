"""The penalty on the weights, shared by the objective and the reference optimum."""

import dataclasses

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.support.values import Value


class Penalty(Value):
    """(l2 / 2)·‖w‖² + l1·‖w‖₁, over all weights but the first `unpenalised` and the `exempt`."""

    l2: float
    unpenalised: int = 0
    l1: float = 0.0
    # The start and stop of each stretch, in order.
    exempt: tuple[tuple[int, int], ...] = dataclasses.field(default=(), kw_only=True)

    @property
    def free(self) -> tuple[tuple[int, int], ...]:
        """The start and stop of each stretch that is not penalised."""
        return (0, self.unpenalised), *self.exempt

    def stretches(self, size: int) -> list[slice]:
        """The weights that are penalised."""
        starts = [self.unpenalised, *(stop for _, stop in self.exempt)]
        stops = [*(start for start, _ in self.exempt), size]
        return [slice(*ends) for ends in zip(starts, stops, strict=True) if ends[0] < ends[1]]

    def edges(self, size: int) -> Array:
        """Divides the vector into stretches that are each all penalised, or all free."""
        ends = (end for at in self.stretches(size) for end in (at.start, at.stop))
        return np.array(sorted({0, size, *ends}), np.int64)

    def value(self, w: Array) -> float:
        """Added up in float64, with no copy of `w` in that type."""
        total = 0.0
        for at in self.stretches(len(w)):
            # This avoids a BLAS product, whose threads would go on spinning while the workers run.
            penalised = w[at].ravel()
            absolute = self.l1 * float(np.abs(penalised).sum(dtype=float)) if self.l1 else 0.0
            squares = float(np.einsum("i,i", penalised, penalised, dtype=float))
            total += 0.5 * self.l2 * squares + absolute
        return total

    def gradient(self, w: Array) -> Array:
        """The gradient of the L2 part."""
        return self.curvature(w) * w

    def subgradient(self, w: Array, of_loss: Array) -> Array:
        """The shortest subgradient of the objective, which is 0 at the optimum."""
        gradient = of_loss + self.gradient(w)
        for at in self.stretches(len(w)):
            at_zero = -np.clip(gradient[at], -self.l1, self.l1)
            gradient[at] += np.where(w[at] == 0, at_zero, self.l1 * np.sign(w[at]))
        return gradient

    def curvature(self, w: Array) -> Array:
        """The diagonal of the Hessian, in the shape of `w`."""
        diagonal = np.zeros(w.shape)
        for at in self.stretches(len(w)):
            diagonal[at] = self.l2
        return diagonal
