"""Turns a study's runs into its table of medians over seeds and speed-ups over Sequential."""

import collections
import math
from typing import Any

import numpy as np
import pandas as pd

from parsgd.lab.analysis.intervals import Median, Ratio, median_and_interval, ratio_of
from parsgd.lab.analysis.reference import EARLY, SUCCESSFUL, ReferenceOptimum
from parsgd.storage.metric_names import metrics_among
from parsgd.storage.records import Record
from parsgd.strategies import BUILT_IN
from parsgd.training.options import DECLARATIONS

Measured = tuple[Record, dict[str, Any]]  # a configuration's entry, and its row of the table
_GAINS = {
    "throughput_speedup": "throughput",
    "progress_per_sample": "samples_to_target",
    "speedup": "seconds_to_target",
}
_CHOSEN_FOR_RUN = "penalty_form", "sampling", "preconditioned"
_CONDITIONS = [name for name, option in DECLARATIONS.items() if option.matches_baseline]


def _takes_step(entry: Record) -> bool:
    return all(kind.takes_step for kind in BUILT_IN if kind.__name__ == entry["family"])


def varied_options(study: Record) -> list[str]:
    """The keywords of `run` that differ between configurations."""
    options = [
        {name: x for name, x in entry["options"].items() if name != "step" or _takes_step(entry)}
        for entry in study["entries"]
    ]
    names = dict.fromkeys(name for each in options for name in each)
    return [name for name in names if len({repr(o[name]) for o in options if name in o}) > 1]


def identities(study: Record) -> list[tuple[Record, dict[str, Any]]]:
    """Each entry, with the columns that tell its configuration from the others."""
    varied, strategies = varied_options(study), collections.defaultdict(set)
    for entry in study["entries"]:
        strategies[entry["label"]].add(entry["strategy"])

    def columns(entry: Record) -> dict[str, Any]:
        label = entry["label"]
        if len(strategies[label]) > 1:
            label += f" {entry['strategy']}"
        options = {name: entry["options"].get(name) for name in varied}
        return {"strategy": label, "workers": entry["workers"], **options}

    return [(entry, columns(entry)) for entry in study["entries"]]


def is_compressed(study: Record) -> bool:
    return any(entry["parameters"].get("compress") for entry in study["entries"])


def _communication(run: Record, samples_to_target: float) -> dict[str, float]:
    if "bytes" not in (history := run["history"]):  # as in format 1
        return {}
    needed = samples_to_target
    if math.isfinite(needed):
        needed = float(np.interp(needed, history["samples"], history["bytes"]))
    return {"bytes": history["bytes"][-1], "bytes_to_target": needed}


def run_row(run: Record, reference: ReferenceOptimum) -> dict[str, Any]:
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
    }


def _summary(entry: Record, runs: list[Record], reference: ReferenceOptimum) -> dict[str, Any]:
    rows = pd.DataFrame([run_row(run, reference) for run in runs])
    failed = ~rows["status"].isin(SUCCESSFUL)
    row: dict[str, Any] = {
        "status": rows["status"][failed].iloc[0] if failed.any() else rows["status"].iloc[0],
        "runs": len(rows),
        "failed": int(failed.sum()),
        "reached": int(np.isfinite(rows["seconds_to_target"]).sum()),
    }
    # A failed seed counts as the worst result. Dropping it would flatter the rest.
    rows.loc[failed, "objective"] = math.inf
    rows.loc[failed, "gap"] = math.nan if reference.optimum is None else math.inf
    for name in rows.columns.drop(["seed", "status", "crossing"]):
        values = rows[name] if name in ("objective", "gap") else rows[name].dropna()
        row[name], *interval = median_and_interval(values.tolist())
        if name in ("objective", "gap", "throughput", "seconds_to_target", "samples_to_target"):
            row[f"{name}_low"], row[f"{name}_high"] = interval
    doubts = rows["crossing"][rows["crossing"] != ""]
    row["crossing"] = doubts.mode()[0] if 2 * len(doubts) >= len(rows) else ""
    row["oversubscribed"] = any(run.get("oversubscribed", False) for run in runs)
    if "scale" in entry:
        row |= {"step_scale": entry["scale"], "step_at_edge": entry["at_edge"]}
    return row | entry.get("tuned", {})


def _diagnosed(run: Record | None) -> dict[str, float]:
    if not run or not (found := run.get("diagnosis")):
        return {}
    workers, seconds = run["workers"], run["seconds"] or math.nan
    parts = ("computing", "waiting", "merging")
    return {
        "mean_staleness": found["mean_staleness"],
        "lost_writes": found["lost_writes"],
        **{part: float(np.mean(found[part][:workers])) / seconds for part in parts},
    }


def _baseline_keys(entry: Record) -> list[tuple[Any, ...]]:
    """What a baseline must share with this entry, in order of preference.

    It must have had the same budget and gradient cost. One with the same update rule is preferred.
    """
    conditions = tuple(entry["options"].get(name) for name in _CONDITIONS)
    return [(conditions, entry["parameters"]["rule"]), (conditions,)]


def _baselines(measured: list[Measured]) -> dict[Any, Measured]:
    """The best Sequential for each key. Speed-ups are measured against these."""
    rivals = collections.defaultdict(list)
    for entry, row in measured:
        if entry["family"] == "Sequential" and not row["failed"]:
            for key in _baseline_keys(entry):
                rivals[key].append((entry, row))

    def rank(rival: Measured) -> tuple[float, float]:
        row = rival[1]
        return float(np.nan_to_num(row["seconds_to_target"], nan=math.inf)), row["objective"]

    return {key: min(found, key=rank) for key, found in rivals.items()}


def baseline_of(measured: list[Measured]) -> list[Measured | None]:
    """For each configuration, the one that its speed-up is measured against."""
    baselines = _baselines(measured)
    return [
        next((baselines[key] for key in _baseline_keys(entry) if key in baselines), None)
        for entry, _ in measured
    ]


def gain(own: Measured, other: Measured, name: str) -> Ratio:
    """How many times better `own` is in one of the columns that `_GAINS` names."""
    rows, is_cost = (own[1], other[1]), name != "throughput"
    if not all(
        0 < row[name] < math.inf and not (is_cost and row["crossing"] == EARLY) for row in rows
    ):
        return Ratio(math.nan)
    seeds = min(row["runs"] for row in rows)
    if own[0] is other[0]:
        return Ratio(1.0, 1.0, 1.0, seeds) if seeds > 1 else Ratio(1.0)
    ours, theirs = (Median(row[name], row[f"{name}_low"], row[f"{name}_high"]) for row in rows)
    return ratio_of(theirs, ours, seeds) if is_cost else ratio_of(ours, theirs, seeds)


def _settings(entry: Record, runs: dict[str, Record]) -> dict[str, Any]:
    return next((runs[k]["settings"] for k in entry["runs"] if "settings" in runs.get(k, {})), {})


def chosen_settings(study: Record, runs: dict[str, Record]) -> list[str]:
    """The settings that parsgd chose for some configuration, and that not all have alike."""
    entries, varied = study["entries"], varied_options(study)
    found = [settings for entry in entries if (settings := _settings(entry, runs))]
    names = [n for e in entries for n, x in e["parameters"].items() if x in ("auto", "tune")]
    # A compressor changes the automatic period, on which the bytes depend.
    always = ["local_steps"] if is_compressed(study) else []
    return always + [
        name
        for name in dict.fromkeys([*names, *_CHOSEN_FOR_RUN])
        if name not in varied and len({repr(settings.get(name)) for settings in found}) > 1
    ]


def summarise(study: Record, runs: dict[str, Record]) -> list[Measured]:
    """Each configuration that has runs, with its row of the table."""
    reference, measured = ReferenceOptimum.of(study), []
    chosen = chosen_settings(study, runs)
    for entry, names in identities(study):
        if own := [runs[key] for key in entry["runs"] if key in runs]:
            row = names | _summary(entry, own, reference)
            known = entry["parameters"] | _settings(entry, runs)
            row |= {name: known[name] for name in chosen if known.get(name, "auto") != "auto"}
            measured.append((entry, row | _diagnosed(runs.get(entry["diagnosis"]))))
    for (entry, row), baseline in zip(measured, baseline_of(measured), strict=True):
        for column, name in _GAINS.items() if baseline else ():
            found = gain((entry, row), baseline or (entry, row), name)
            row |= {column: found.value, f"{column}_low": found.low, f"{column}_high": found.high}
        if baseline:  # a ratio is only as clear as both of its crossings
            row["speedup_doubt"] = row["crossing"] or baseline[1]["crossing"]
        if baseline and "computing" in row:
            # The part of the computing that one worker alone would not have needed.
            needed = row["throughput_speedup"] / row["workers"]
            row["contention"] = max(0.0, row["computing"] - needed)
        row["simulated"] = study["simulated"]
    return measured
