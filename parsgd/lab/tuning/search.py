"""The search for a step, a period or a batch size. All configurations get the same budget."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from parsgd.errors import OptionError
from parsgd.fitted.evaluation import is_better_higher
from parsgd.lab.analysis.reference import SUCCESSFUL, ReferenceOptimum
from parsgd.models import Factorization
from parsgd.problem.arguments import split_rows
from parsgd.problem.problem import Problem
from parsgd.problem.python.dataset import DatasetRisk
from parsgd.storage.metric_names import main_metric
from parsgd.storage.records import Record
from parsgd.training.options import FEWEST_EPOCHS

SEEDS, _FINALISTS = 3, 3
_MOST_OUTWARDS = 8  # further candidates for a search that ends at its edge
_STRICTER = 0.8  # a trial is also judged by this share of the target
_CHECKPOINTS = 16  # of a short trial
_OTHER_ENDS = "max_seconds", "tolerance", "target", "average_from"
_TIE = 0.03  # in the logarithm of the cost; within this, the lower objective wins

Point = tuple[float, ...]  # for each setting, the base-2 logarithm of its multiple of the default
Score = tuple[float, float]  # the logarithm of a cost, and an objective


def candidates(settings: int) -> int:
    """The budget, if some configuration of the study has so many settings to tune."""
    return 2 + 5 * settings


def trials(settings: int) -> int:
    return candidates(settings) + _FINALISTS * (SEEDS - 1)


def seeds_apart_from(seeds: Sequence[int]) -> list[int]:
    """They are the same whatever the study's own, so more seeds test the very same settings."""
    return [seed for seed in range(10**6, 10**6 + SEEDS + len(seeds)) if seed not in seeds][:SEEDS]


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


def trial_length(
    options: dict[str, Any],
    reference: ReferenceOptimum,
    trial: Callable[[float, dict[str, Any]], Record],
) -> dict[str, Any]:
    """Options for shorter trials, if one of the search's first steps reaches the target early.

    `trial` runs a step, given as in a `Point`, with such options. A tuned step does not depend on
    the budget, so a shorter trial is the start of a whole one. A candidate that needs longer than
    another cannot win.
    """
    ends_otherwise = any(options.get(name) is not None for name in _OTHER_ENDS)
    if ends_otherwise or options["step"] != "tune" or not _times_gaps(reference):
        return {}
    whole = options.get("epochs") or FEWEST_EPOCHS
    stricter = dataclasses.replace(reference, target_gap=_STRICTER * reference.target_gap)
    checkpoints = min(options.get("checkpoints") or _CHECKPOINTS, _CHECKPOINTS)
    length = {"epochs": whole / 4, "checkpoints": checkpoints}
    for run in (trial(power, length) for power in (0.0, -2.0) if whole >= 8):
        # The second half shows that the target is not within the noise of such a step.
        if stricter.cost_to_target(run)[1] <= run.get("samples", 0) / 2:
            return length
    return {}


def _times_gaps(reference: ReferenceOptimum) -> bool:
    has_gaps = reference.optimum is not None and reference.target_gap >= 2 * reference.floor
    return has_gaps and reference.target_loss is None


def score(run: Record, reference: ReferenceOptimum, on_validation: bool, timed: bool) -> Score:
    """Rank a trial; a lower score is better.

    The cost is that of reaching and keeping the target and a gap a little lower, with every rise of
    the curve doubled. So a step that only just escapes its own noise does not win. Unless it is
    `timed` the cost counts samples, so the machine's noise has no say.
    """
    if run["status"] not in SUCCESSFUL:
        return math.inf, math.inf
    history = run["history"]

    def second_half(name: str) -> float:
        """The mean over the run's second half, which is steadier than the last value."""
        samples = np.array(history["samples"])
        return float(np.mean(np.array(history[name])[2 * samples >= samples[-1]]))

    objective, whole = second_half("objective"), run["seconds" if timed else "samples"] or 1e-12
    if on_validation or not _times_gaps(reference):
        error = objective
        if on_validation and (name := main_metric(history)):
            error = -second_half(name) if is_better_higher(name) else second_half(name)
        return 0.0, error

    objectives = np.array(history["objective"])
    doubled = 2 * objectives - np.minimum.accumulate(objectives)
    stressed = run | {"history": history | {"objective": doubled}}

    def cost(target: float) -> float:
        found = dataclasses.replace(reference, target_gap=target).cost_to_target(stressed)
        if found[not timed] < math.inf:
            return max(found[not timed], 1e-12)
        # As if the gap went on falling like 1 / t.
        return whole * max(1.0, float(reference.gap(max(objective, doubled[-1]))) / target)

    targets = reference.target_gap * np.array([1, _STRICTER])
    return float(np.mean(np.log([cost(target) for target in targets]))), objective


def validation_problem(problem: Problem) -> Problem:
    """A fifth of the training rows become the test data. The real test data is left out."""
    if problem.risk.is_sharded:
        raise OptionError("data that is streamed to MPI ranks can be tuned only on the objective")
    if isinstance(risk := problem.risk, DatasetRisk):
        kept, held = map(risk.feed.subset, split_rows(problem.rows, 0.2, 0))
        loss, collate, evaluate = risk.feed.loss, risk.feed.collate, risk.evaluate
        return Problem.from_torch(
            risk.model, kept, loss, held, None, collate, problem.l2, evaluate=evaluate
        )
    X, y = problem.arrays()
    X = problem.risk.as_given(X)
    weights: Any = problem.risk.objective.sample_weight
    has_plain_l2 = not risk.model.part_units()  # else no number stands for the default penalty
    return Problem(
        X.indices.reshape(-1, 2) if isinstance(problem.model, Factorization) else X,
        y,
        problem.risk.loss,
        problem.l2 if has_plain_l2 else None,
        problem.intercept,
        l1=problem.l1,
        model=problem.model,
        sample_weight=weights if weights.size else None,
        dtype=problem.dtype,
        holdout=0.2,
    )
