"""The columns of a study's frames: what each run measured, and medians of that."""

import math

import numpy as np
import pandas as pd

from parsgd.lab.analysis.intervals import median_and_interval
from parsgd.lab.analysis.reference import SUCCESSFUL, ReferenceOptimum
from parsgd.storage.metric_names import metrics_among
from parsgd.storage.records import Record

_WITH_INTERVAL = "objective", "gap", "throughput", "seconds_to_target", "samples_to_target"


def of_run(run: Record, reference: ReferenceOptimum) -> Record:
    seconds, samples = reference.cost_to_target(run)
    plain = ("objective", "samples", "computed", "seconds", "throughput")
    return {
        "seed": run["seed"],
        "status": run["status"],
        "first_step": run.get("settings", {}).get("first_step", math.nan),
        **{name: run.get(name, math.nan) for name in plain},
        "gap": float(reference.gap(run.get("objective", math.nan))),
        "seconds_to_target": seconds,
        "samples_to_target": samples,
        **_communication(run, samples),
        "crossing": reference.crossing(run),
        "repeats": run.get("repeats", 1),
        **{name: run[name] for name in metrics_among(run)},
        **{name: x for name, x in run.get("resources", {}).items() if name != "resident_bytes"},
        "message": run["message"],
    }


def _communication(run: Record, samples_to_target: float) -> dict[str, float]:
    if "bytes" not in (history := run["history"]):  # as in format 1
        return {}
    needed = samples_to_target
    if math.isfinite(needed):
        needed = float(np.interp(needed, history["samples"], history["bytes"]))
    return {"bytes": history["bytes"][-1], "bytes_to_target": needed}


def over_seeds(runs: pd.DataFrame, reference: ReferenceOptimum) -> Record:
    """Counts, medians and intervals for one configuration. `runs` has the columns of `of_run`."""
    failed = ~runs["status"].isin(SUCCESSFUL)
    row = {
        "status": runs["status"][failed].iloc[0] if failed.any() else runs["status"].iloc[0],
        "runs": len(runs),
        "failed": int(failed.sum()),
        "reached": int(np.isfinite(runs["seconds_to_target"]).sum()),
    }
    figures = runs.drop(columns=["seed", "status", "crossing", "message"])
    # A failed seed counts as the worst result. Dropping it would flatter the rest.
    figures.loc[failed, "objective"] = math.inf
    figures.loc[failed, "gap"] = math.nan if reference.optimum is None else math.inf
    for name, values in figures.items():
        median = median_and_interval(values.dropna().tolist())
        row[name] = median.value
        if name in _WITH_INTERVAL:
            row |= {f"{name}_low": median.low, f"{name}_high": median.high}
    doubts = runs["crossing"][runs["crossing"] != ""]
    row["crossing"] = doubts.mode()[0] if 2 * len(doubts) >= len(runs) else ""
    return row


def of_diagnosis(run: Record) -> dict[str, float]:
    """The staleness, and each activity's share of the workers' time."""
    found, workers, seconds = run["diagnosis"], run["workers"], run["seconds"] or math.nan
    parts = ("computing", "waiting", "merging")
    return {
        "mean_staleness": found["mean_staleness"],
        **({} if found["lost_writes"] is None else {"lost_writes": found["lost_writes"]}),
        **{part: float(np.mean(found[part][:workers])) / seconds for part in parts},
    }
