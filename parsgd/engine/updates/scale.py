"""The L2 penalty as one scale on all weights, which takes it out of a sparse row's inner loop.

The stored vector v stands for the weights v / u, except for the intercepts. A step of size η makes
v ← v − u·η·g, and then u ← u·(1 + η·l2), which shrinks every weight at once. So the divisor u
depends only on the position in the run, and each worker can work it out without asking the others.

Bottou (2012), "Stochastic gradient descent tricks".
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.updates.penalty import PenaltyForm
from parsgd.kernels.compiler import Array, Index, Real, exact_kernel, i64, kernel, methods, u64
from parsgd.kernels.curve import Curve, fill_steps
from parsgd.kernels.intrinsics import like

POSITION, DIVISOR = 0, 1
# Both keep v far from overflow in float32: the divisor's logarithm may grow by so much between two
# points at which all workers are at rest, and is then reduced if the divisor is above the second.
MOST_GROWTH, _LARGEST_AT_REST = 20.0, 2.0**16


@exact_kernel
def _fill_divisors(l2: float, steps: Array, divisor: float, out: Array) -> float:
    for k in range(u64(steps.size)):
        out[k] = divisor
        divisor *= 1 + steps[k] * l2
    return divisor


@kernel
def _growth(l2: float, curve: Curve, rows: int, first: int, last: int, step: Array) -> float:
    """What the divisor is multiplied by over these positions, by Simpson's rule in each epoch."""
    total = 0.0
    while first < last:
        count = min(last - first, rows - first % rows, 1 + rows // 8)
        half = (count - 1) // 2
        for k in range(3):
            fill_steps(curve, rows, first + k * half, 1, step)
            share = 4 * half / 3 if k == 1 else half / 3 + 0.5
            total += share * np.log1p(step[0] * l2)
        first += 2 * half + 1
    return np.exp(total)


@methods
class GradientStep(NamedTuple):
    change: Real

    def moved(self, weight: Real) -> Real:
        return weight - self.change

    def as_affine(self) -> tuple[Real, Real]:
        return like(self.change, 1), self.change


@methods
class ScaledUpdate(NamedTuple):
    """Takes the place of a `RowPenalty` in one update. What is due is then a factor."""

    divisor: Real

    def is_felt(self) -> bool:
        return True

    def due(self, j: Index) -> Real:
        # The intercepts are one run from 0 on. For a feature, the compiler can drop this test.
        return like(self.divisor, 1) if j == 0 else self.divisor

    def due_in_run(self, j: Index, of_first: Real) -> Real:
        return of_first

    def pull(self, j: Index, weight: Real, due: Real) -> Real:
        return like(weight, 0)

    def proximal_step(self, j: Index, change: Real, step: Real, due: Real, phase: Real) -> Any:
        return GradientStep(change * due)


class _Divisors(NamedTuple):
    l2: float
    state: Array  # a POSITION, and the DIVISOR there
    divisors: Array  # for the claimed rows
    spare: Array


@methods
class ScalePenalty(_Divisors, PenaltyForm):
    """One worker's divisors. A read leaves its own at the end of the scratch, for the write."""

    @classmethod
    def create(cls, l2: float, block: int) -> "ScalePenalty":
        return cls(l2, np.array([0.0, 1.0]), np.ones(block), np.zeros(1))

    def skip_to(self, curve: Curve, rows: Index, position: Index) -> None:
        """Pass over the positions that other workers have claimed."""
        state = self.state
        if position > state[POSITION]:
            first = i64(state[POSITION])
            state[DIVISOR] *= _growth(self.l2, curve, rows, first, i64(position), self.spare)
            state[POSITION] = position

    def follow(self, curve: Curve, rows: Index, position: Index, steps: Array) -> None:
        """Work out the divisors of the claimed rows, of which the first has this position."""
        self.skip_to(curve, rows, position)
        state = self.state
        state[DIVISOR] = _fill_divisors(self.l2, steps, state[DIVISOR], self.divisors)
        state[POSITION] += steps.size

    def refresh(self, curve: Curve, rows: Index, position: Index) -> None:
        """A worker that was held up uses the divisor at which the others have arrived."""
        self.skip_to(curve, rows, position)
        for k in range(u64(self.divisors.size)):
            self.divisors[k] = self.state[DIVISOR]

    def score(self, objective: Any, w: Array, row: Index, k: Index, scratch: Array) -> None:
        divisor = like(w, self.divisors[u64(k)])
        scratch[u64(scratch.size - 1)] = divisor
        objective.score_scaled(w, like(w, 1) / divisor, row, scratch)

    def for_update(self, scratch: Array) -> ScaledUpdate:
        return ScaledUpdate(scratch[-1])

    def take_step(self, step: Real, scratch: Array) -> None:
        """For the simulator, where the divisor follows the writes and not the claims."""
        scratch[-1] = self.divisors[0]
        self.divisors[0] *= 1 + step * self.l2


@kernel
def catch_up(penalty: ScalePenalty, curve: Curve, rows: int, position: int) -> float:
    """The divisor at a position that is not before this worker's last."""
    penalty.skip_to(curve, rows, position)
    return penalty.state[DIVISOR]


@exact_kernel
def fold_divisor(stored: Array, state: Array) -> None:
    """Turn the stored values of the penalised weights into the weights themselves."""
    factor, state[DIVISOR] = like(stored, 1 / state[DIVISOR]), 1
    for j in range(u64(stored.size)):
        stored[j] *= factor


@exact_kernel
def resume_at(stored: Array, state: Array, position: int) -> None:
    """The same as `reduce_divisor` for one worker's own vector, which goes on from `position`."""
    state[POSITION] = position
    while _LARGEST_AT_REST <= state[DIVISOR] < np.inf:
        state[DIVISOR] /= _LARGEST_AT_REST
        for j in range(u64(stored.size)):
            stored[j] *= like(stored, 1 / _LARGEST_AT_REST)


def divide(vectors: Iterable[Array], unpenalised: int, divisor: float) -> None:
    for vector in vectors if divisor != 1 else ():
        vector[..., unpenalised:] *= vector.dtype.type(1 / divisor)


def reduce_divisor(vectors: Iterable[Array], unpenalised: int, divisor: float) -> float:
    """Return a divisor near 1, with the vectors changed to match.

    Only a power of two is moved, which rounds nothing. So it does not matter when this is done.
    """
    if divisor < _LARGEST_AT_REST:
        return divisor
    power = 2.0 ** math.floor(math.log2(divisor))
    divide(vectors, unpenalised, power)
    return divisor / power
