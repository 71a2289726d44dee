"""What a run with `diagnose=True` measured, summed over its processes."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from parsgd.engine.diagnostics import ProcessDiagnostics
from parsgd.storage.result_format import Diagnosis


def diagnose(diagnostics: list[ProcessDiagnostics], workers: int, seconds: float) -> Diagnosis:
    # Where a server counts the staleness of what it is sent, local steps would hide that.
    counted = [server for server in diagnostics[workers:] if server.staleness.size] or diagnostics
    staleness = np.zeros(max(1, *(found.staleness.size for found in counted)), np.int64)
    for found in counted:
        staleness[: found.staleness.size] += found.staleness
    writes, lost = sum(t.writes for t in diagnostics), [t.lost_writes for t in diagnostics]
    merging = [
        found.merging if found.computing is None else seconds - found.waiting - found.computing
        for found in diagnostics
    ]
    merging = [max(0.0, float(each)) for each in merging]
    rest = (seconds - found.waiting - own for found, own in zip(diagnostics, merging, strict=True))
    return Diagnosis(
        staleness.tolist(),
        sum(found.staleness_sum for found in counted) / max(1, int(staleness.sum())),
        None if None in lost else sum(filter(None, lost)) / max(1, writes),
        [max(0.0, float(each)) for each in rest],
        [float(found.waiting) for found in diagnostics],
        merging,
        {name: value for found in diagnostics for name, value in found.reported.items()},
        [dict(found.reported) for found in diagnostics],
    )


def with_preparation(diagnosis: Diagnosis, workers: int, seconds: float) -> Diagnosis:
    """The workers compute meanwhile, and a server waits."""
    computing, waiting = diagnosis.computing, diagnosis.waiting
    return dataclasses.replace(
        diagnosis,
        computing=[each + seconds for each in computing[:workers]] + computing[workers:],
        waiting=waiting[:workers] + [each + seconds for each in waiting[workers:]],
    )


def of_both(first: Diagnosis, second: Diagnosis) -> Diagnosis:
    """That of two stages of one run, which have the same processes."""

    def added(name: str) -> Any:
        pairs = itertools.zip_longest(getattr(first, name), getattr(second, name), fillvalue=0)
        return [sum(pair) for pair in pairs]

    updates = sum(first.staleness), sum(second.staleness)
    shares = updates if any(updates) else (1, 1)
    lost: Any = first.lost_writes, second.lost_writes
    return dataclasses.replace(
        second,
        mean_staleness=float(np.average([first.mean_staleness, second.mean_staleness], 0, shares)),
        lost_writes=None if None in lost else float(np.average(lost, 0, shares)),
        **{name: added(name) for name in ("staleness", "computing", "waiting", "merging")},
    )
