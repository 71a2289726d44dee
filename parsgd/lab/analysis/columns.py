"""The columns of a study's frames: its factors, what each run measured, and medians of that."""

import collections
import math

import numpy as np
import pandas as pd

from parsgd.lab.analysis.intervals import median_and_interval
from parsgd.lab.analysis.reference import SUCCESSFUL, ReferenceOptimum
from parsgd.storage.metric_names import metrics_among
from parsgd.storage.records import Record
from parsgd.strategies import BUILT_IN

_WITH_INTERVAL = "objective", "gap", "throughput", "seconds_to_target", "samples_to_target"


def varied_options(entries: list[Record]) -> list[str]:
    """The keywords of `run` that differ between configurations."""
    values = collections.defaultdict(set)
    for entry in entries:
        for name, value in entry["options"].items():
            if name != "step" or _takes_step(entry):
                values[name].add(repr(value))
    return [name for name in values if len(values[name]) > 1]


def _takes_step(entry: Record) -> bool:
    return all(kind.takes_step for kind in BUILT_IN if kind.__name__ == entry["family"])


def factors(entries: list[Record], varied: list[str]) -> list[Record]:
    """What tells each configuration from the others. An option that it did not get is None."""
    strategies = collections.defaultdict(set)
    for entry in entries:
        strategies[entry["label"]].add(entry["strategy"])

    def of_entry(entry: Record) -> Record:
        label = entry["label"]
        if len(strategies[label]) > 1:
            label += f" {entry['strategy']}"
        options = {name: entry["options"].get(name) for name in varied}
        return {"strategy": label, "workers": entry["workers"], **options}

    return [of_entry(entry) for entry in entries]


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
