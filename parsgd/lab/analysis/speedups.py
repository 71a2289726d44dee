"""Holds each configuration against its baseline, which is the best comparable Sequential.

A configuration is known by its number, which indexes both `entries` and the table.
"""

import math
from collections.abc import Hashable

import pandas as pd

from parsgd.lab.analysis.intervals import Median, Ratio, ratio_of
from parsgd.lab.analysis.reference import EARLY, NOISY
from parsgd.storage.records import Record
from parsgd.training.options import DECLARATIONS

# The columns that are ratios to the baseline, each with the column that it compares.
RATIOS = {
    "throughput_speedup": "throughput",
    "progress_per_sample": "samples_to_target",
    "speedup": "seconds_to_target",
}
_CONDITIONS = [name for name, option in DECLARATIONS.items() if option.matches_baseline]


def baselines(table: pd.DataFrame, entries: list[Record]) -> dict[int, int]:
    """The baseline of each configuration that has one."""
    best: dict[Hashable, int] = {}
    for k in table[table["failed"] == 0].sort_values(["seconds_to_target", "objective"]).index:
        if entries[k]["family"] == "Sequential":
            for key in _baseline_keys(entries[k]):
                best.setdefault(key, k)
    found = {}
    for k in table.index:
        if suitable := [best[key] for key in _baseline_keys(entries[k]) if key in best]:
            found[k] = suitable[0]
    return found


def _baseline_keys(entry: Record) -> list[Hashable]:
    """What a baseline must share with this entry, in order of preference.

    It must have had the same budget, gradient cost and back end.
    One with the same update rule is preferred.
    """
    backend = entry.get("inner", {}).get("backend")
    conditions = backend, *(entry["options"].get(name) for name in _CONDITIONS)
    return [(conditions, entry["parameters"]["rule"]), (conditions,)]


def gain(table: pd.DataFrame, own: int, other: int, column: str) -> Ratio:
    """How many times better `own` is, in one of the columns that `RATIOS` compares."""
    rows, is_cost = (table.loc[own], table.loc[other]), column != "throughput"
    for row in rows:
        if not 0 < row[column] < math.inf or (is_cost and row["crossing"] == EARLY):
            return Ratio(math.nan)
    seeds = min(row["runs"] for row in rows)
    if own == other:
        return Ratio(1.0, 1.0, 1.0, seeds) if seeds > 1 else Ratio(1.0)
    ours, theirs = (Median(*with_interval(row, column)) for row in rows)
    return ratio_of(theirs, ours, seeds) if is_cost else ratio_of(ours, theirs, seeds)


def against_baselines(table: pd.DataFrame, entries: list[Record]) -> pd.DataFrame:
    """Further columns for the table, for those configurations that have a baseline."""
    rows: dict[int, Record] = {}
    for k, baseline in baselines(table, entries).items():
        row = rows[k] = {}
        for name, column in RATIOS.items():
            ratio = gain(table, k, baseline, column)
            row |= {name: ratio.value, f"{name}_low": ratio.low, f"{name}_high": ratio.high}
        # A ratio is only as clear as both of its crossings.
        row["speedup_doubt"] = table.at[k, "crossing"] or table.at[baseline, "crossing"]
        if pd.notna(computing := table.loc[k].get("computing")):
            # The part of the computing that one worker alone would not have needed.
            needed = row["throughput_speedup"] / table.at[k, "workers"]
            row["contention"] = max(0.0, computing - needed)
    return pd.DataFrame(rows.values(), index=list(rows))


def with_interval(row: pd.Series, column: str) -> tuple[float, float, float]:
    """A figure and the two ends of its interval, with NaN for what the table lacks."""
    value, low, high = (row.get(column + side, math.nan) for side in ("", "_low", "_high"))
    return value, low, high


def is_unsettled(row: pd.Series, column: str) -> bool:
    """Whether a ratio cannot be told from 1. The baseline's own is exactly 1."""
    ratio = Ratio(*with_interval(row, column))
    is_baseline = row.get("throughput_speedup") == 1 and row["workers"] == 1
    return math.isfinite(ratio.value) and not ratio.is_settled and not is_baseline


def is_in_doubt(row: pd.Series) -> bool:
    """Whether its own crossing of the target, or the baseline's, is no measure of the method."""
    return row.get("speedup_doubt") in (EARLY, NOISY)
