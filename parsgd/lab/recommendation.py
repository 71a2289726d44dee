"""Recommends a strategy, workers and a step, from a short study."""

import math
import warnings
from typing import TypedDict

import pandas as pd

from parsgd.errors import ParsgdWarning
from parsgd.lab.analysis.speedups import gain
from parsgd.lab.analysis.study import Study
from parsgd.lab.comparison import compare
from parsgd.lab.design import contenders, specs
from parsgd.lab.display.findings import why_unsettled
from parsgd.lab.results import Results
from parsgd.problem.problem import Problem
from parsgd.steps.periods import useful_workers
from parsgd.support import machine


class Advice(TypedDict):
    """The first three are written as on the command line."""

    strategy: str
    workers: int
    step: str
    first_step: float
    cannot_tell_apart: list[str]


def recommend(problem: Problem, progress: bool | None = None) -> tuple[Advice, Results]:
    cores = min(machine.default_cores(), useful_workers(problem.risk.entries, problem.risk.size))
    names = contenders.to_recommend(problem, cores > 1)
    counts = sorted(
        {min(cores, count) for count in (max(2, cores // 4), max(2, cores // 2), cores)}
    )
    with warnings.catch_warnings(action="ignore", category=ParsgdWarning):
        results = compare(problem, names, counts, epochs=5, checkpoints=20, progress=progress)
    if results.interrupted:
        raise KeyboardInterrupt
    return _advice(results.study, names), results


def _advice(study: Study, names: list[str]) -> Advice:
    table = _ranked(study)
    best, *others = table.index
    close = []
    for other in others:
        lead = gain(table, best, other, "seconds_to_target")
        if table.at[other, "cost"] < math.inf and not lead.is_above_one:
            is_timed = math.isfinite(lead.value)
            why = why_unsettled(lead) if is_timed else "the target gives no clear time"
            strategy, workers = table.loc[other, ["strategy", "workers"]]
            close.append(f"{strategy} with workers={workers}: {why}")
    entry = study.entries[best]
    return Advice(
        strategy=next(x for x in names if repr(specs.parse("strategy", x)) == entry["strategy"]),
        workers=entry["workers"],
        step=f"auto:scale={entry['scale']:.3g},horizon=false" if "scale" in entry else "auto",
        first_step=float(table.at[best, "first_step"]),
        cannot_tell_apart=close,
    )


def _ranked(study: Study) -> pd.DataFrame:
    """The table, sorted by a new column `cost`. Failures are left out, unless all failed."""
    table = study.table
    if (is_sound := table["failed"] == 0).any():
        table = table[is_sound]
    # Without a time to target, the quickest of the nearly best wins.
    lowest = table["objective"].min()
    is_near = table["objective"] - lowest <= 0.02 * (study.reference.start - lowest)
    seconds = table["seconds_to_target"].fillna(table["seconds"].where(is_near, math.inf))
    # A parallel run is recommended only if it is at least 10% faster.
    cost = seconds.where(table["workers"] == 1, 1.1 * seconds)
    return table.assign(cost=cost).sort_values(["cost", "objective"])
