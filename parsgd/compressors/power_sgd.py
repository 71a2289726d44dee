import math
from typing import Any, ClassVar

import numpy as np

from parsgd.engine.rounds.compression import Combine, Compressor
from parsgd.kernels.compiler import Array
from parsgd.models.base import Layout
from parsgd.support.arguments import argument, whole


class PowerSGD(Compressor):
    """Send each matrix M of the update as two thin factors, from one step of power iteration.

        U ← the mean of M·Q, made orthonormal
        Q ← the mean of Mᵀ·U, which is kept for the next round

    The update is then U·Qᵀ. Both means are all-reduces. Vectors go whole, and so does a matrix
    that is no larger than its factors. A tensor's rows are its first dimension.

    An n × m matrix in float32 takes 4·rank·(n + m) bytes. A linear model with one score has no
    matrix, and gains nothing.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(2_000, 50))
        >>> problem = parsgd.Problem(X, X[:, :20].argmax(1), loss="softmax")
        >>> strategies = parsgd.Synchronous(50), parsgd.Synchronous(50, compress=parsgd.PowerSGD(2))
        >>> [int(parsgd.run(problem, each, 2, 1).history["bytes"].max()) for each in strategies]
        [163200, 25600]

    Vogels, Karimireddy and Jaggi (2019).
    """

    rank: int = argument(whole(), default=2)

    command: ClassVar[str] = "powersgd"

    def start(self, layout: Layout, rng: np.random.Generator) -> "_Factors":
        return _Factors(self.rank, layout, rng)

    @property
    def is_biased(self) -> bool:
        return True

    @property
    def passes(self) -> float:
        return 4 * self.rank


class _Factors:
    """One worker's state."""

    def __init__(self, rank: int, layout: Layout, rng: np.random.Generator) -> None:
        self.matrices: list[tuple[slice, tuple[int, int]]] = []
        self.is_whole = np.ones(max(at.stop for at, _ in layout.values()), bool)
        for at, shape in layout.values():
            rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
            if rank * (rows + columns) < rows * columns:
                self.matrices.append((at, (rows, columns)))
                self.is_whole[at] = False
        self.Qs = [rng.standard_normal((columns, rank)) for _, (_, columns) in self.matrices]

    async def all_reduce(self, update: Array, combine: Combine) -> tuple[Array, Array]:
        Ms = self._matrices_of(update)
        vectors, *products = await combine([update[self.is_whole], *self._times_Qs(Ms)])
        Us = [np.linalg.qr(product).Q for product in products]
        own = [M.T @ U for M, U in zip(Ms, Us, strict=True)]
        Qs = await combine(own)
        self._keep(Qs)
        return self.decode((vectors, Us, Qs)), self.decode((update[self.is_whole], Us, own))

    def encode(self, update: Array, rng: np.random.Generator) -> Any:
        """For a server, each worker iterates alone."""
        Ms = self._matrices_of(update)
        Us = [np.linalg.qr(product).Q for product in self._times_Qs(Ms)]
        self._keep(Qs := [M.T @ U for M, U in zip(Ms, Us, strict=True)])
        return update[self.is_whole], Us, Qs

    def decode(self, message: Any, size: int = 0) -> Array:
        vectors, Us, Qs = message
        update = np.empty(self.is_whole.size, vectors.dtype)
        update[self.is_whole] = vectors
        for (at, _), U, Q in zip(self.matrices, Us, Qs, strict=True):
            update[at] = (U @ Q.T).ravel()
        return update

    def _matrices_of(self, update: Array) -> list[Array]:
        return [update[at].reshape(shape) for at, shape in self.matrices]

    def _times_Qs(self, Ms: list[Array]) -> list[Array]:
        return [M @ Q.astype(M.dtype) for M, Q in zip(Ms, self.Qs, strict=True)]

    def _keep(self, Qs: list[Array]) -> None:
        """Only the directions matter. A column of zeros has none, so the old one stays."""
        for kept, Q in zip(self.Qs, Qs, strict=True):
            lengths = np.linalg.norm(Q.astype(float), axis=0)
            np.divide(Q, lengths, out=kept, where=lengths > 0)
