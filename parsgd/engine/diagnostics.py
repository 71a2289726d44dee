"""What one process measured in a run with `diagnose=True`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from parsgd.engine.samples.probe import MERGING, STALENESS_BINS, STALENESS_SUM, WAITING, Staleness
from parsgd.engine.samples.python_batches import OptimizerWrites
from parsgd.engine.samples.task import Task
from parsgd.engine.updates.lost_writes import CountedWrites
from parsgd.kernels.compiler import Array


@dataclasses.dataclass
class ProcessDiagnostics:
    """One process's diagnostics for the whole run."""

    waiting: float = 0.0
    merging: float = 0.0
    computing: float | None = None  # if it was measured, all the remaining time counts as merging
    staleness: Array = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    staleness_sum: int = 0
    writes: int = 0
    lost_writes: int | None = 0  # None if some may be lost, and they are not counted
    reported: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of_stalenesses(cls, counts: Mapping[int, int]) -> "ProcessDiagnostics":
        bins = np.minimum(np.array(list(counts), np.int64), STALENESS_BINS - 1)
        histogram = np.bincount(bins, list(counts.values())).astype(np.int64)
        total = sum(staleness * count for staleness, count in counts.items())
        return cls(staleness=np.trim_zeros(histogram, "b"), staleness_sum=total)

    @classmethod
    def of(cls, task: Task) -> "ProcessDiagnostics":
        found = cls()
        if isinstance(task.probe, Staleness):
            found.waiting += task.probe.totals[WAITING] / 1e9
            found.merging += task.probe.totals[MERGING] / 1e9
            found.staleness = np.trim_zeros(task.probe.histogram, "b").copy()
            found.staleness_sum = int(task.probe.totals[STALENESS_SUM])
        if isinstance(task.writes, CountedWrites):
            found.writes, found.lost_writes = map(int, task.writes.counts)
        elif task.state.raced and isinstance(task.writes, OptimizerWrites):
            found.lost_writes = None
        return found


def arrays_of_diagnostics(task: Task) -> list[Array]:
    """Those in which a task counts, if it does."""
    found, probe = [], task.probe
    if isinstance(probe, Staleness):
        found = [probe.histogram, probe.totals, *probe.tracer.arrays()]
    return [*found, task.writes.counts] if isinstance(task.writes, CountedWrites) else found
