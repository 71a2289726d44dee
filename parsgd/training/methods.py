"""The strategy with which a run starts if the user names none."""

from typing import Any

from parsgd.backends import Backend
from parsgd.errors import whole_number
from parsgd.problem.problem import Problem
from parsgd.steps.periods import useful_workers
from parsgd.strategies import (
    BufferedHogwild,
    CurvatureMerge,
    Hogwild,
    Sequential,
    Strategy,
    Synchronous,
)

_MOST_BUFFERED = 8  # with more workers, BufferedHogwild makes less progress for each row
_WIDE_BELOW = 16  # values for each weight; merging them all then takes as long as 8 workers' epoch


def _suits_buffers(problem: Problem) -> bool:
    """BufferedHogwild takes an L1 penalty, and never merges the rare weights of a wide model."""
    return problem.l1 > 0 or problem.risk.entries < _WIDE_BELOW * problem.risk.size


def first_method(problem: Problem, workers: Any, backend: Backend) -> Strategy:
    if workers is None or whole_number("workers", workers) == 1:
        return Sequential()
    if problem.risk.suits_hogwild and not backend.ranks():
        return Hogwild()
    if not problem.model.is_plain:
        return Synchronous(batch_size=problem.risk.usual_batch)
    if _suits_buffers(problem) and (problem.l1 or workers <= _MOST_BUFFERED):
        if not backend.ranks():
            return BufferedHogwild()
    return Synchronous() if problem.l1 else CurvatureMerge()


def workers_worth_having(problem: Problem) -> int:
    """The most that the first method can keep busy."""
    if _suits_buffers(problem):
        return _MOST_BUFFERED
    return useful_workers(problem.risk.entries, problem.risk.size)
