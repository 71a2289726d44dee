"""The second derivatives of some rows' losses by their scores: a small matrix for each row."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from parsgd.kernels.compiler import Array


class Bends(Protocol):
    """All arrays here have the shape of the scores, rows × outputs."""

    def times(self, changes: Array) -> Array:
        """How the slopes change if the scores change by so much."""

    def diagonal(self) -> Array: ...

    def factors(self) -> Iterator[Array]:
        """Vectors f, such that each row's matrix is the sum of their f·fᵀ."""


class SingleBends(NamedTuple):
    """For one score in each row."""

    bends: Array

    def times(self, changes: Array) -> Array:
        return self.bends * changes

    def diagonal(self) -> Array:
        return self.bends

    def factors(self) -> Iterator[Array]:
        yield np.sqrt(self.bends)


class SoftmaxBends(NamedTuple):
    """diag(p) − p·pᵀ, which is never formed, so that many classes take little memory."""

    chances: Array
    top: tuple[Array, Array]  # the place of each row's likeliest class, where 1 − p loses digits

    def times(self, changes: Array) -> Array:
        changes = changes - changes[self.top][:, None]
        mean = np.einsum("ik,ik->i", self.chances, changes)
        return self.chances * (changes - mean[:, None])

    def diagonal(self) -> Array:
        others = self.chances.copy()
        others[self.top] = 0
        diagonal = others * (1 - others)
        diagonal[self.top] = self.chances[self.top] * others.sum(1)
        return diagonal

    def factors(self) -> Iterator[Array]:
        # The matrix is the covariance of the class's indicator. Written as a difference, it would
        # lose its digits in rows whose class is nearly certain.
        for k, indicator in enumerate(np.eye(self.chances.shape[1])):
            yield np.sqrt(self.chances[:, k, None]) * (indicator - self.chances)


class FullBends(NamedTuple):
    """Each row's eigenvectors, scaled by the roots of their eigenvalues."""

    roots: Array  # rows × outputs × outputs

    @classmethod
    def of(cls, matrices: Array) -> "FullBends":
        symmetric = np.nan_to_num(matrices + matrices.transpose(0, 2, 1)) / 2
        sizes, directions = np.linalg.eigh(symmetric)
        return cls(directions * np.sqrt(sizes.clip(0))[:, None, :])

    def times(self, changes: Array) -> Array:
        return np.einsum("ijk,ik->ij", self.roots, np.einsum("ijk,ij->ik", self.roots, changes))

    def diagonal(self) -> Array:
        return np.square(self.roots).sum(2)

    def factors(self) -> Iterator[Array]:
        for k in range(self.roots.shape[2]):
            yield self.roots[:, :, k]
