"""A search for the point with the lowest score. It knows nothing of runs."""

import math
from collections.abc import Callable, Sequence

import numpy as np

SEEDS, _FINALISTS = 3, 3
_MOST_OUTWARDS = 8  # further candidates for a search that ends at its edge
_TIE = 0.03  # in the logarithm of the cost; within this, the lower objective wins

Point = tuple[float, ...]  # for each setting, the base-2 logarithm of its multiple of the default
Score = tuple[float, float]  # the logarithm of a cost, and an objective


def candidates(settings: int) -> int:
    """The budget, if some configuration of the study has so many settings to tune."""
    return 2 + 5 * settings


def trials(settings: int) -> int:
    return candidates(settings) + _FINALISTS * (SEEDS - 1)


class Search:
    """A pattern search: try the best point's neighbours, and then look closer.

    Every candidate runs with one seed. Only the best few, after more seeds, can win.
    """

    def __init__(self, evaluate: Callable[[Point, int], Score], whole: Sequence[bool]) -> None:
        """`evaluate` gets a point and the number of a seed. `whole` marks the whole numbers."""
        self._evaluate, self._whole = evaluate, whole
        self.scores: dict[Point, list[Score]] = {}
        self.bounds = [(-math.inf, math.inf)] * len(whole)

    def run(self, budget: int) -> Point:
        self._try((0.0,) * len(self._whole), 1)
        while len(self.scores) < budget and (point := self._next()) is not None:
            self._try(point, 1)
        finalists = list[Point]()
        while len(finalists) < min(_FINALISTS, len(self.scores)):
            finalists.append(self._best([point for point in self.scores if point not in finalists]))
        for point in finalists:
            self._try(point, SEEDS)
        for _ in range(_MOST_OUTWARDS):
            if (point := self.beyond(self._best(finalists))) is None:
                break
            finalists.append(self._try(point, SEEDS))
        return self._best(finalists)

    def _try(self, point: Point, seeds: int) -> Point:
        scores = self.scores.setdefault(point, [])
        scores += [self._evaluate(point, seed) for seed in range(len(scores), seeds)]
        return point

    def _best(self, points: Sequence[Point]) -> Point:
        means = {point: np.mean(self.scores[point], axis=0) for point in points}
        lowest = min(cost for cost, _ in means.values())
        # If every trial diverged, the smallest step is the most likely to work.
        tied = [point for point in points if means[point][0] <= lowest + _TIE]
        return min(tied, key=lambda point: (means[point][1], point))

    def _moved(self, point: Point, axis: int, by: float) -> Point:
        low, high = self.bounds[axis]
        return (*point[:axis], min(max(point[axis] + by, low), high), *point[axis + 1 :])

    def _next(self) -> Point | None:
        best = self._best(list(self.scores))
        neighbours = (
            self._moved(best, axis, sign * stride)
            for stride in (2, 1, 3, 0.5, 4, 0.25, 1.5, 0.75, 0.125)
            for axis, is_whole in enumerate(self._whole)
            for sign in (1, -1)
            if stride % 1 == 0 or not is_whole
        )
        return next((point for point in neighbours if point not in self.scores), None)

    def beyond(self, point: Point) -> Point | None:
        """The next point outwards, if nothing has been tried on one side of this one."""
        for axis in range(len(point)):
            for sign in (1, -1):
                further = self._moved(point, axis, 2 * sign)
                is_edge = all(sign * (other[axis] - point[axis]) <= 0 for other in self.scores)
                if is_edge and further != point:
                    return further
        return None
