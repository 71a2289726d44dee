"""The mixing matrices of `Gossip`. Row i holds the shares that worker i takes from each worker."""

import math
from typing import Any, Protocol

import numpy as np

from parsgd.errors import OptionError
from parsgd.support.values import Numbers

NAMES = ("ring", "torus", "exponential", "one-peer", "complete")


class Graph(Protocol):
    def shares(self, rank: int, turn: int) -> dict[int, float]:
        """The entries above 0 in a worker's row, in the round with this number."""

    def listeners(self, rank: int, turn: int) -> list[int]:
        """The other workers that take a share of this one."""

    def spectral_gap(self) -> float:
        """1 − the factor by which a round shrinks the workers' disagreement in the long run."""


class _Regular:
    """Workers lie on a grid that wraps round. Each takes equal shares from the same offsets."""

    def __init__(self, shape: tuple[int, int], turns: list[list[tuple[int, int]]]) -> None:
        self._shape = shape
        # On a small grid, two offsets can reach one worker.
        self._turns = [
            sorted({(0, 0), *((down % shape[0], across % shape[1]) for down, across in offsets)})
            for offsets in turns
        ]

    def _reached(self, rank: int, turn: int, sign: int) -> list[int]:
        (height, width), (row, column) = self._shape, divmod(rank, self._shape[1])
        return [
            (row + sign * down) % height * width + (column + sign * across) % width
            for down, across in self._turns[turn % len(self._turns)]
        ]

    def shares(self, rank: int, turn: int) -> dict[int, float]:
        sources = self._reached(rank, turn, 1)
        return dict.fromkeys(sorted(sources), 1 / len(sources))

    def listeners(self, rank: int, turn: int) -> list[int]:
        return self._reached(rank, turn, -1)[1:]

    def spectral_gap(self) -> float:
        """The eigenvalues of such a matrix are the Fourier transform of one row."""
        shrinkage = np.ones(self._shape)
        for offsets in self._turns:
            row = np.zeros(self._shape)
            row[tuple(np.transpose(offsets))] = 1 / len(offsets)
            shrinkage *= abs(np.fft.fft2(row))
        worst = round(float(shrinkage.ravel()[1:].max(initial=0)), 14)
        return float(1 - worst ** (1 / len(self._turns)))


class _Given:
    def __init__(self, matrix: Numbers) -> None:
        self._matrix = matrix

    def shares(self, rank: int, turn: int) -> dict[int, float]:
        return {other: share for other, share in enumerate(self._matrix[rank]) if share}

    def listeners(self, rank: int, turn: int) -> list[int]:
        return [other for other, row in enumerate(self._matrix) if row[rank] and other != rank]

    def spectral_gap(self) -> float:
        # A matrix that is not symmetric may shrink nothing in one round, and all of it in two.
        shrinkage = np.linalg.eigvals(np.array(self._matrix) - 1 / len(self._matrix))
        return max(0.0, 1 - float(abs(shrinkage).max()))


def as_mixing_matrix(given: Any) -> Numbers:
    matrix = Numbers.square("graph", given)
    values = np.array(matrix)
    if not (values >= 0).all():
        raise OptionError("a mixing matrix cannot have negative or missing entries")
    for axis, line in enumerate(("column", "row")):
        sums = values.sum(axis)
        if (wrong := np.flatnonzero(abs(sums - 1) > 1e-6)).size:
            raise OptionError(
                f"each row and column of a mixing matrix must sum to 1, but {line} {wrong[0]} "
                f"sums to {sums[wrong[0]]:.7g}"
            )
    return matrix


def graph_for(graph: str | Numbers, workers: int) -> Graph:
    if not isinstance(graph, str):
        if len(graph) != workers:
            raise OptionError(f"the mixing matrix has {len(graph)} rows, for {workers} workers")
        return _Given(graph)
    if graph == "torus":
        height = max(k for k in range(1, math.isqrt(workers) + 1) if workers % k == 0)
        return _Regular((height, workers // height), [[(0, 1), (0, -1), (1, 0), (-1, 0)]])
    powers = [2**k for k in range(max(1, (workers - 1).bit_length()))]
    if graph == "one-peer":
        return _Regular((1, workers), [[(0, distance)] for distance in powers])
    distances = {"ring": [1, -1], "exponential": powers, "complete": list(range(workers))}[graph]
    return _Regular((1, workers), [[(0, distance) for distance in distances]])
