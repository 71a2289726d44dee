"""The Hessian of the mean loss and the L2 penalty, as a matrix or only through its products."""

import functools
from collections.abc import Callable

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.strategies.newton.shard import Shard
from parsgd.strategies.newton.team import Team
from parsgd.support.threads import one_blas_thread

Preconditioner = Callable[[Array], Array]

# Shares of the diagonal. The first is about the rounding of a formed matrix, and a pivot below the
# second has lost too many digits to that.
_ROUNDING, _SMALL_PIVOT = 1e-14, 1e-11


class Products:
    """Each product with a vector is a pass over the rows."""

    # A direction is taken to have at least this share of the curvature of its weights.
    flattest = 1e-12
    most_products = 300  # in one solve

    def __init__(self, shard: Shard, team: Team, diagonal: Array, l2: Array) -> None:
        self._shard, self._team, self._l2 = shard, team, l2
        self.passes = 0
        # A weight with no curvature at all gets a long step, which the line search cuts back.
        self.diagonal = np.where(diagonal + l2 > 0, diagonal + l2, 1e-30)
        # The intercept has no penalty, but can make up for no other weight's.
        self._least = np.maximum(np.minimum(l2.max(), self.diagonal), self.flattest * self.diagonal)

    async def times(self, v: Array) -> Array:
        self.passes += 1
        of_loss = await self._team.sweep(functools.partial(self._shard.hessian_times, v))
        self._team.spend(20 * v.size)
        return of_loss + self._l2 * v

    def preconditioner(self, free: Array, damping: float) -> Preconditioner:
        """Roughly solves (H + damping · diagonal)·x = r among the `free` weights."""
        # The diagonal alone would spread out the many directions in which only the penalty acts.
        inverse = free / (self._l2 + (0.1 + damping) * self.diagonal)
        return lambda residual: inverse * residual

    def most_gain(self, gradient: Array) -> float:
        """A bound on how far a quadratic with this Hessian and this gradient can fall."""
        return float(np.einsum("i,i", gradient, gradient / self._least)) / 2


class Formed(Products):
    """Its Cholesky factor is so good a preconditioner that conjugate gradients take one step."""

    flattest = 1e-18
    most_products = 6  # more would only chase rounding, in directions that change no score

    def __init__(self, shard: Shard, team: Team, half: Array, l2: Array) -> None:
        matrix = half + half.T
        super().__init__(shard, team, matrix.diagonal(), l2)
        self._roots = np.sqrt(self.diagonal)
        self._scaled = matrix / self._roots / self._roots[:, None]
        np.fill_diagonal(self._scaled, 1.0)
        self._is_blurred = False

    async def times(self, v: Array) -> Array:
        # Products of columns lose a combination that varies far less than they do, such as the
        # time between two timestamps. A pass forms that combination first.
        if self._is_blurred:
            return await super().times(v)
        self._team.spend(self._scaled.size)
        return self._roots * np.einsum("ij,j", self._scaled, self._roots * v)

    def preconditioner(self, free: Array, damping: float) -> Preconditioner:
        from scipy.linalg import lapack

        at = np.flatnonzero(free)
        self._team.spend(at.size**3 / 3)
        block, extra, failed = self._scaled[np.ix_(at, at)], _ROUNDING, True
        while failed and extra < 1e3:
            np.fill_diagonal(block, 1 + damping + extra)
            with one_blas_thread():
                factor, failed = lapack.dpotrf(block)
            extra *= 100
        self._is_blurred = factor.diagonal().min(initial=1) ** 2 < _SMALL_PIVOT

        def solve(residual: Array) -> Array:
            x = np.zeros(residual.size)
            if at.size:
                x[at] = lapack.dpotrs(factor, residual[at] / self._roots[at])[0] / self._roots[at]
            return x

        return solve
