"""The checks of those arguments of `Simulator` that are lists or matrices."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from parsgd.backends.simulator import job_times
from parsgd.errors import OptionError, one_of, real_number
from parsgd.machines import NAMED, Machine
from parsgd.support.values import Numbers

_MEASURABLE = (
    "read_seconds write_seconds latency bandwidth handoff miss_seconds line_seconds merge_seconds"
).split()


def numbers(name: str, values: Any, **bounds: float) -> Numbers:
    if isinstance(values, str) or np.ndim(values) != 1 or not len(values):
        raise OptionError(f"{name} must be a list of numbers, not {values!r}")
    return Numbers(real_number(f"each of {name}", value, **bounds) for value in values)


class _Measurements(tuple[tuple[str, Numbers], ...]):
    def __repr__(self) -> str:
        flat = Numbers(x for _, values in self for x in values)
        return repr(flat) if flat else "()"


def measurements(name: str, given: Mapping[str, Sequence[float]]) -> _Measurements:
    return _Measurements(
        (one_of("cost", cost, _MEASURABLE), numbers(cost, values, least=0))
        for cost, values in sorted(dict(given).items())
    )


def times_of_jobs(name: str, given: object) -> str | Numbers:
    if isinstance(given, Machine) or (isinstance(given, str) and given in NAMED):
        raise OptionError(f"give a machine by its keyword, as in Simulator(machine={given!r})")
    if isinstance(given, str):
        return one_of(name, given, job_times.NAMES)
    times = numbers(name, given, least=0)
    real_number(f"the mean of {name}", np.mean(times), above=0)
    return times


def per_link(name: str, given: Any, **bounds: float) -> Any:
    """One number, or a matrix whose diagonal is ignored."""
    if not isinstance(given, list | tuple) and not np.ndim(given):
        real_number(name, given, **bounds)
        return given
    matrix = Numbers.square(name, given)
    for entry in np.unique(np.array(matrix)[~np.eye(len(matrix), dtype=bool)]).tolist():
        if name == "latency" or entry != math.inf:
            real_number(f"each {name} between two workers", entry, **bounds)
    return matrix
