"""A study's table for people to read, as text, Markdown, LaTeX, HTML or CSV.

Labels come from users, so each format escapes them.
"""

import html
import math
import re
from typing import Any

import numpy as np
import pandas as pd

from parsgd.lab.analysis.intervals import Ratio, coverage
from parsgd.lab.analysis.reference import EARLY, NOISY, ReferenceOptimum
from parsgd.lab.analysis.study import Study
from parsgd.lab.analysis.tables import chosen_settings, is_compressed, varied_options
from parsgd.lab.display.latex import escape_latex
from parsgd.storage.metric_names import metrics_among, title

OVERSUBSCRIBED = "† more busy processes than usable cores"
UNSETTLED = "≈ cannot tell apart from Sequential with these seeds"
WHOLE_RUN = "‡ the whole run's time, as its step falls to 0 at the end; compare how low it ends too"
_HEADINGS = {"batch_size": "batch", "penalty_form": "penalty"}
RATIOS = ("throughput_speedup", "progress_per_sample", "speedup")


def one_line(text: Any) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(text))


def workers_in_words(count: int) -> str:
    return "1 worker" if count == 1 else f"{count} workers"


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return "–" if math.isnan(seconds) else "not reached"
    unit, size = (
        ("s", 1.0) if seconds >= 0.9995 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    )
    return (
        f"{seconds / size:,.0f} {unit}" if seconds / size >= 100 else f"{seconds / size:.3g} {unit}"
    )


def _number(value: float, form: str, suffix: str = "") -> str:
    return format(value, form) + suffix if math.isfinite(value) else "–"


def is_unsettled(row: dict[Any, Any], name: str) -> bool:
    """Whether a ratio cannot be told from 1. The baseline's own is exactly 1."""
    ratio = Ratio(*(row.get(name + side, math.nan) for side in ("", "_low", "_high")))
    is_baseline = row.get("throughput_speedup") == 1 and row["workers"] == 1
    return math.isfinite(ratio.value) and not ratio.is_settled and not is_baseline


def _setting(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    return _number(value, ",.0f" if value % 1 == 0 else ".3g")


def readable(whole: Study, intervals: bool = True) -> pd.DataFrame:
    """The main columns as short text, with intervals over seeds in brackets."""
    study, table = whole.record, whole.table()
    if table.empty:
        return pd.DataFrame()

    rows = table.to_dict("records")
    are_timed_whole = [whole.is_timed_whole(entry) for entry, _ in whole.measured]

    def column(name: str, show: Any) -> list[str]:
        cells = []
        for row, is_timed_whole in zip(rows, are_timed_whole, strict=True):
            low, high = (row.get(f"{name}_{side}", math.nan) for side in ("low", "high"))
            cell = show(row[name])
            cell += " ≈" if name in RATIOS and is_unsettled(row, name) else ""
            if intervals and row["runs"] > 1 and math.isfinite(low) and low != high:
                cell += f" [{show(low)}, {show(high)}]".replace("×", "")
            if name in ("progress_per_sample", "speedup") and row.get("speedup_doubt") in (
                EARLY,
                NOISY,
            ):
                cell = "–"
            is_whole = is_timed_whole and math.isfinite(row[name])
            if name == "progress_per_sample" and is_whole:
                cell = "–"  # it would be a ratio of budgets
            if name in ("seconds_to_target", "speedup") and is_whole:
                cell += " ‡"
            if name == "seconds_to_target" and 0 < row["reached"] < row["runs"]:
                cell += f" ({row['reached']} of {row['runs']} seeds arrived)"
            cells.append(row["crossing"] or cell if name == "seconds_to_target" else cell)
        return cells

    marks = table["oversubscribed"].map({True: "†", False: ""})
    shown: dict[str, Any] = {
        "strategy": table["strategy"],
        "workers": table["workers"].astype(str) + marks,
    }
    for name in varied_options(study):
        shown[name] = [
            f"{x:g}" if isinstance(x, float) else str(x) for x in table[name].fillna("–")
        ]
    if "step" not in shown:
        shown["step"] = column("first_step", lambda x: _number(x, ".2g"))
    tuned = (name for entry in study["entries"] for name in entry.get("tuned", {}))
    for name in dict.fromkeys([*chosen_settings(study, whole.runs), *tuned]):
        if name in table:
            shown[_HEADINGS.get(name, name.replace("_", " "))] = list(map(_setting, table[name]))
    if table["failed"].any():
        counts = table["failed"].astype(str) + "/" + table["runs"].astype(str) + " "
        shown["status"] = (
            counts.where(table["failed"].lt(table["runs"]) & table["failed"].gt(0), "")
            + table["status"]
        )
    clock = "simulated " if study["simulated"] else ""
    if table["gap"].notna().any():
        shown["final gap"] = column("gap", lambda x: _number(x, ".1e"))
    else:
        shown["objective"] = column("objective", lambda x: _number(x, ".5g"))
    reference = ReferenceOptimum.of(study)
    if reference.has_target:
        shown[f"{clock}time to {reference.target_name}"] = column("seconds_to_target", duration)
    prefix, unit = ("k", 1e3) if table["throughput"].max() < 1e5 else ("M", 1e6)
    shown[f"{prefix} samples / {clock}s"] = column("throughput", lambda x: _number(x / unit, ".3g"))
    if is_compressed(study) and "bytes" in table:
        name = "bytes_to_target" if reference.has_target else "bytes"
        heading = "MB sent" if name == "bytes" else f"MB to {reference.target_name}"
        shown[heading] = column(name, lambda x: _number(x / 1e6, ".3g"))
    optional = {
        "throughput_speedup": ("throughput", ".2f", "×"),
        "progress_per_sample": ("progress", ".2f", "×"),
        "speedup": ("speed-up", ".2f", "×"),
        **{name: (title(name), "#.4g", "") for name in metrics_among(table)},
        "mean_staleness": ("staleness", ".2f", ""),
        "lost_writes": ("lost writes", ".1%", ""),
        "merging": ("merging", ".0%", ""),
        "waiting": ("waiting", ".0%", ""),
    }
    for name, (heading, *form) in optional.items():
        if name in table and table[name].notna().any():
            shown[heading] = column(name, lambda x: _number(x, *form))  # noqa: B023
    cells = pd.DataFrame(shown).map(one_line)
    if (seeds := int(table["runs"].min())) > 1:
        where = "with" if intervals else "judged by their"
        cells.attrs["notes"] = [f"medians of {seeds} seeds, {where} {coverage(seeds)}% intervals"]
    return cells


def _footnotes(cells: pd.DataFrame) -> list[str]:
    text = "".join(cells.drop(columns="strategy", errors="ignore").to_numpy().ravel())
    marks = [note for note in (OVERSUBSCRIBED, WHOLE_RUN, UNSETTLED) if note[0] in text]
    return marks + cells.attrs.get("notes", [])


def escape_markdown(text: Any) -> str:
    return re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", one_line(text))


def to_markdown(cells: pd.DataFrame) -> str:
    rows = [list(cells.columns), ["---"] * cells.shape[1], *cells.to_numpy().tolist()]
    lines = ["| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows]
    return "\n".join(lines + [f"\n{note}" for note in _footnotes(cells)]) + "\n"


def to_latex(cells: pd.DataFrame) -> str:
    head, *body = (
        " & ".join(map(escape_latex, row)) + r" \\" for row in [cells.columns, *cells.to_numpy()]
    )
    note = [
        rf"\multicolumn{{{cells.shape[1]}}}{{l}}{{{escape_latex(note)}}} \\"
        for note in _footnotes(cells)
    ]
    start = r"\begin{tabular}{l" + "r" * (cells.shape[1] - 1) + "}"
    return "\n".join([start, head, r"\hline", *body, *note, r"\end{tabular}"]) + "\n"


def to_html(cells: pd.DataFrame) -> str:
    with pd.option_context("display.max_colwidth", None):
        table = cells.to_html(index=False, escape=True, border=0)
    return table + "".join(f"<p>{html.escape(note)}</p>" for note in _footnotes(cells))


def to_text(cells: pd.DataFrame) -> str:
    if cells.empty:
        return "no finished runs"
    columns = [[name, *cells[name]] for name in cells]
    padded = [
        [(cell.rjust if k else cell.ljust)(max(map(len, column))) for cell in column]
        for k, column in enumerate(columns)
    ]
    lines = ["  ".join(row) for row in zip(*padded, strict=True)]
    return "\n".join(lines + _footnotes(cells))


def to_csv(table: pd.DataFrame) -> str:
    def defuse(cell: Any) -> Any:  # a spreadsheet would run such text as a formula
        return "'" + cell if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell

    return table.map(defuse).to_csv(index=False, float_format="%.10g")
