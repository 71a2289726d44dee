"""Merges that some wrong updates cannot carry away.

As in their papers, each worker has one vote, whatever the size of its shard. An update with an
entry that is not finite is left out. Each `passes` is its time in NumPy over that of one addition.
"""

from typing import ClassVar

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.merges.base import Merge, State
from parsgd.merges.linear import Mean
from parsgd.support.arguments import argument, real, whole


def _finite(updates: Array) -> Array:
    is_finite = np.isfinite(updates).all(1)
    return updates[is_finite] if is_finite.any() and not is_finite.all() else updates


def _middle(updates: Array, dropped: int) -> Array:
    """In each coordinate, the mean without so many from each end. At least one is kept."""
    dropped = min(dropped, (len(updates) - 1) // 2)
    return np.sort(updates, 0)[dropped : len(updates) - dropped].mean(0)


def _distances(updates: Array, centre: Array) -> Array:
    return np.linalg.norm(updates - centre.astype(float), axis=1)


class Median(Merge):
    """The median of each coordinate.

    Example:
        >>> parsgd.merges.Median().combine(np.array([[1.0], [2], [30]]), np.ones(3), {}).tolist()
        [2.0]

    Yin, Chen, Ramchandran and Bartlett (2018).
    """

    passes: ClassVar[float] = 40

    def combine(self, updates: Array, weights: Array, state: State) -> Array:
        return _middle(_finite(updates), len(updates))


class TrimmedMean(Merge):
    """In each coordinate, the mean without the `bad` largest and the `bad` smallest values.

    With nothing to trim it is `Mean`, which weighs the shards.

    Example:
        >>> updates = np.array([[1.0], [2], [3], [30]])
        >>> parsgd.merges.TrimmedMean(bad=1).combine(updates, np.ones(4), {}).tolist()
        [2.5]

    Yin, Chen, Ramchandran and Bartlett (2018).
    """

    bad: int = argument(whole(least=0))

    passes: ClassVar[float] = 40

    def combine(self, updates: Array, weights: Array, state: State) -> Array:
        return _middle(_finite(updates), self.bad)

    def fewest_updates(self) -> int:
        return 2 * self.bad + 1

    def simplest(self) -> Merge:
        return self if self.bad else Mean()


class Krum(Merge):
    """Of n updates, the one whose squared distances to its n − bad − 2 nearest have the least sum.

    Example:
        >>> updates = np.array([[1.0], [2], [3], [5], [30]])
        >>> parsgd.merges.Krum(bad=1).combine(updates, np.ones(5), {}).tolist()
        [2.0]

    Blanchard, El Mhamdi, Guerraoui and Stainer (2017).
    """

    bad: int = argument(whole(least=0))

    def combine(self, updates: Array, weights: Array, state: State) -> Array:
        neighbours, updates = max(1, len(updates) - self.bad - 2), _finite(updates)
        squares = np.zeros((len(updates), len(updates)))
        for k, own in enumerate(updates):
            squares[k, :k] = squares[:k, k] = np.square(updates[:k] - own, dtype=float).sum(1)
        nearest = np.sort(squares, 1)[:, 1 : 1 + neighbours]
        return updates[nearest.sum(1).argmin()]

    def fewest_updates(self) -> int:
        return self.bad + 3

    def averaged(self, count: int) -> int:
        return 1

    def cost(self, count: int) -> float:
        return 10 * count * (count - 1) / 2


class GeometricMedian(Merge):
    """The point whose distances to the updates have the least sum, by reweighted means.

    It starts at the median of each coordinate, and takes so many `iterations` of Weiszfeld's.

    Example:
        >>> updates = np.array([[0.0, 0], [0, 2], [2, 0], [30, 30]])
        >>> parsgd.merges.GeometricMedian().combine(updates, np.ones(4), {}).tolist()
        [1.00, 1.00]

    Pillutla, Kakade and Harchaoui (2022).
    """

    iterations: int = argument(whole(most=10_000), default=20)

    def combine(self, updates: Array, weights: Array, state: State) -> Array:
        centre = _middle(updates := _finite(updates), len(updates))
        for _ in range(self.iterations):
            distances = _distances(updates, centre)
            if not (least := 1e-6 * np.median(distances)) > 0:  # most updates lie at the centre
                break
            centre = np.average(updates, 0, least / np.maximum(distances, least))
        return centre

    def cost(self, count: int) -> float:
        return (40 + 20 * self.iterations) * count


class CenteredClip(Merge):
    """The last merge, plus the mean of the updates' differences from it, each cut to a length.

    That length is `radius` times the median of theirs, so it needs no unit.

    Example:
        >>> updates = np.array([[1.0], [2], [30]])
        >>> parsgd.merges.CenteredClip().combine(updates, np.ones(3), {}).tolist()
        [1.67]

    Karimireddy, He and Jaggi (2021).
    """

    radius: float = argument(real(above=0), default=1.0)

    passes: ClassVar[float] = 20

    def combine(self, updates: Array, weights: Array, state: State) -> Array:
        centre = state.get("centre", np.zeros(updates.shape[1]))
        distances = _distances(updates := _finite(updates), centre)
        if (longest := self.radius * np.median(distances)) != 0:
            kept = longest / np.maximum(distances, longest)
            centre = state["centre"] = centre + (kept[:, None] * (updates - centre)).mean(0)
        return centre


def _inner_merge(name: str, given: object) -> None:
    if not isinstance(given, Merge):
        raise OptionError(f"{name} must be one such as parsgd.merges.Median(), not {given!r}")


class Bucketed(Merge):
    """Shuffle the updates, average each group of `size`, and `merge` those means.

    The means are more alike than the updates, and a faulty worker spoils only one of them.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> merge = parsgd.merges.Bucketed(parsgd.merges.Median(), size=2)
        >>> options = {"faults": parsgd.faults.SignFlip(2, scale=9), "backend": parsgd.Simulator()}
        >>> parsgd.run(problem, parsgd.Synchronous(10, merge=merge), 12, 10, **options).objective
        0.49

    Karimireddy, He and Jaggi (2022).
    """

    merge: Merge = argument(_inner_merge)
    size: int = argument(whole())

    def combine(self, updates: Array, weights: Array, state: State) -> Array:
        order = state["rng"].permutation(len(updates))
        buckets = np.split(order, range(self.size, len(order), self.size))
        means = np.array([np.average(updates[each], 0, weights[each]) for each in buckets])
        totals = np.array([weights[each].sum() for each in buckets])
        return self.merge.simplest().combine(means, totals, state)

    def fewest_updates(self) -> int:
        return self.size * (self.merge.fewest_updates() - 1) + 1

    def averaged(self, count: int) -> int:
        return min(count, self.size * self.merge.averaged(-(-count // self.size)))

    def cost(self, count: int) -> float:
        return 10 * count + self.merge.cost(-(-count // self.size))
