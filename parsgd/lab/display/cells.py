"""Chooses the main columns of a study's table, and turns their figures into short text."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from parsgd.errors import OptionError, one_of
from parsgd.lab.analysis import factors
from parsgd.lab.analysis.intervals import coverage
from parsgd.lab.analysis.speedups import RATIOS, is_in_doubt, is_unsettled, with_interval
from parsgd.lab.analysis.study import Study
from parsgd.lab.display.formats import TextTable
from parsgd.storage.metric_names import metrics_among, title
from parsgd.support.words import OVERSUBSCRIBED, duration, one_line, option_in_words

Show = Callable[[float], str]

_MARKS = (
    OVERSUBSCRIBED,
    "‡ the whole run's time, as its step falls to 0 at the end; compare how low it ends too",
    "≈ cannot tell apart from Sequential with these seeds",
)
_OF_TARGET = "seconds_to_target", "speedup", "progress_per_sample"
_HEADINGS = {"batch_size": "batch", "penalty_form": "penalty", "first_step": "step"}


def readable(
    study: Study, intervals: bool = True, columns: Sequence[str] | None = None
) -> TextTable:
    """With `intervals`, those over the seeds follow their figures in brackets.

    `columns` names those of the study's table to show, in their order.
    """
    table = study.table
    if table.empty:
        return TextTable(pd.DataFrame(), [])
    shown = _configuration_columns(study)
    if table["failed"].any():
        shown["status"] = "status", table.apply(_status, axis="columns")
    figures = _figure_columns(study)
    chosen = [*shown, *figures] if columns is None else _checked(columns, table)
    if any(study.factors.is_of_strategy(name) for name in {*study.factors.shown} - {*chosen}):
        shown["strategy"] = "strategy", table["strategy"]  # nothing else would tell the rows apart
    rows = [(row, study.is_timed_whole(k)) for k, row in table.iterrows()]
    for column in chosen:
        if column not in shown:
            heading, show = figures.get(column) or (_heading(column), _setting)
            shown[column] = (
                heading,
                [_cell(row, column, show, intervals, whole) for row, whole in rows],
            )
    if "speedup" in chosen and "seconds_to_target" not in chosen:
        is_missed = table["seconds_to_target"] == math.inf
        shown["speedup"] = (
            shown["speedup"][0],
            np.where(is_missed, "not reached", shown["speedup"][1]),
        )
    cells = pd.DataFrame(dict(shown[column] for column in chosen), table.index).map(one_line)

    # A label may hold any mark.
    text = "".join(cells.drop(columns="strategy", errors="ignore").to_numpy().ravel())
    notes = [note for note in _MARKS if note[0] in text]
    if columns is not None and study.simulated:
        notes.append("all runs are simulated")
    if study.has_automatic_steps:
        notes.append("automatic steps are not tuned, and may explain part of a difference")
    if "first_step" in chosen and study.has_rescaled_columns:
        notes.append("the steps apply to rescaled columns")
    if "status" not in chosen and (failed := int(table["failed"].sum())):
        notes.append(f"{failed} of the {table['runs'].sum()} runs failed, and count as the worst")
    if study.record["warnings"]:
        notes.append("this study gave warnings, which are among its findings")
    if (seeds := table["runs"].min()) > 1:
        where = "with" if intervals else "judged by their"
        notes.append(f"medians of {seeds} seeds, {where} {coverage(seeds)}% intervals")
    return TextTable(cells, notes)


def _checked(columns: Sequence[str], table: pd.DataFrame) -> list[str]:
    if isinstance(columns, str) or not len(columns):
        raise OptionError(f"columns must be a list of the table's columns, not {columns!r}")
    return [one_of("column", name, table.columns) for name in columns]


def _heading(name: str) -> str:
    return _HEADINGS.get(name, factors.title(name).replace("_", " "))


def _configuration_columns(study: Study) -> dict[str, tuple[str, Any]]:
    """The factors, and then the settings that were chosen or tuned, each with its heading."""
    table, varied = study.table, study.factors
    marks = table["oversubscribed"].map({True: "†", False: ""})
    shown = {
        "strategy": table.index.map(varied.name),
        "workers": table["workers"].astype(str) + marks,
    }
    for name in varied.shown:
        values = (varied.settings[k].get(name, "–") for k in table.index)
        shown[name] = list(map(option_in_words, values))
    tuned = [name for entry in study.entries for name in entry.get("tuned", {})]
    if "step" not in shown:
        shown["first_step"] = table["first_step"].map(partial(_number, form=".2g"))
    for name in [*study.chosen, *tuned]:
        if name in table:
            shown[name] = table[name].map(_setting)
    return {name: (_heading(name), cells) for name, cells in shown.items()}


def _figure_columns(study: Study) -> dict[str, tuple[str, Show]]:
    """The measured columns that are worth showing, each with its heading and its format."""
    table, reference = study.table, study.reference
    clock = "simulated " if study.simulated else ""
    found: dict[str, tuple[str, Show]] = {}
    if table["gap"].notna().any():
        found["gap"] = "final gap", partial(_number, form=".1e")
    else:
        found["objective"] = "objective", partial(_number, form=".5g")
    if reference.has_target:
        found["seconds_to_target"] = f"{clock}time to {reference.target_name}", duration
    prefix, unit = ("k", 1e3) if table["throughput"].max() < 1e5 else ("M", 1e6)
    found["throughput"] = f"{prefix} samples / {clock}s", partial(_number, unit=unit)
    if study.is_compressed and "bytes" in table:
        megabytes = partial(_number, unit=1e6)
        if reference.has_target:
            found["bytes_to_target"] = f"MB to {reference.target_name}", megabytes
        else:
            found["bytes"] = "MB sent", megabytes
    ratios = {
        "throughput_speedup": "throughput",
        "progress_per_sample": "progress",
        "speedup": "speed-up",
    }
    optional: list[tuple[str, str, Show]] = [
        *((name, heading, _ratio) for name, heading in ratios.items()),
        *((name, title(name), partial(_number, form="#.4g")) for name in metrics_among(table)),
        ("mean_staleness", "staleness", partial(_number, form=".2f")),
        ("lost_writes", "lost writes", partial(_number, form=".1%")),
        ("merging", "merging", partial(_number, form=".0%")),
        ("waiting", "waiting", partial(_number, form=".0%")),
    ]
    for column, heading, show in optional:
        if column in table and table[column].notna().any():
            found[column] = heading, show
    return found


def _cell(row: pd.Series, column: str, show: Show, intervals: bool, is_timed_whole: bool) -> str:
    value, low, high = with_interval(row, column)
    is_whole = is_timed_whole and column in _OF_TARGET and math.isfinite(value)
    if column == "seconds_to_target" and row["crossing"]:
        return row["crossing"]
    if column == "progress_per_sample" and is_whole:
        return "–"  # it would be a ratio of budgets

    cell = show(value)
    if column in RATIOS and is_unsettled(row, column):
        cell += " ≈"
    if intervals and row["runs"] > 1 and math.isfinite(low) and low != high:
        cell += f" [{show(low)}, {show(high)}]".replace("×", "")
    if column in ("progress_per_sample", "speedup") and is_in_doubt(row):
        cell = "–"
    if column in ("seconds_to_target", "speedup") and is_whole:
        cell += " ‡"
    if column == "seconds_to_target" and 0 < row["reached"] < row["runs"]:
        cell += f" ({row['reached']} of {row['runs']} seeds arrived)"
    return cell


def _status(row: pd.Series) -> str:
    some = f"{row['failed']}/{row['runs']} " if 0 < row["failed"] < row["runs"] else ""
    return some + row["status"]


def _number(value: float, form: str = ".3g", suffix: str = "", unit: float = 1) -> str:
    return format(value / unit, form) + suffix if math.isfinite(value) else "–"


def _ratio(value: float) -> str:
    return _number(value, ".2g" if 0 < value < 0.01 else ".2f", "×")


def _setting(value: bool | str | float | None) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    return _number(value, ",.0f" if value % 1 == 0 else ".3g")
