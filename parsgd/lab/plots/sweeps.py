"""Plots of an outcome against a setting, such as the workers or the step."""

import collections
import math
from collections.abc import Container

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from parsgd.errors import OptionError, one_of
from parsgd.lab.analysis.reference import SUCCESSFUL
from parsgd.lab.analysis.speedups import RATIOS, is_in_doubt, is_unsettled
from parsgd.lab.analysis.study import HasStudy, Study
from parsgd.lab.plots.axis import Axis
from parsgd.lab.plots.labels import LOGARITHMIC, axis_title, default_metric, legend_from
from parsgd.lab.plots.styles import Style, finish, line_styles
from parsgd.storage.records import Record
from parsgd.support.drawing import axes_or_new

_RING: Style = {
    "linestyle": "",
    "marker": "o",
    "markersize": 11,
    "color": "#777777",
    "fillstyle": "none",
}
_NEED_TARGET = (
    "speedup progress_per_sample seconds_to_target samples_to_target bytes_to_target".split()
)
UNMET = {
    "X": "diverged",
    "+": "crashed or was refused",
    "x": "target not reached",
    "_": "reached, but with no clear figure",
}

Line = tuple[str, list[int], Style]  # its label, its configurations and its style


def _lines(study: Study, x: str, placed: Container[int]) -> tuple[list[Line], str]:
    """And the legend's title. A line joins the `placed` configurations that differ only in `x`."""
    members = collections.defaultdict[tuple[str, ...], list[int]](list)
    words = {k: study.factors.words(k, [x] if k in placed else []) for k in study.table.index}
    for k, own in words.items():
        members[*own.values(), "" if k in placed else str(k)].append(k)
    firsts = [numbers[0] for numbers in members.values()]
    names, styles = legend_from({k: words[k] for k in firsts}), line_styles(study, firsts)
    lines = [(names.labels[own[0]], own, styles[own[0]]) for own in members.values()]
    return lines, names.title


def _draw_points(ax: Axes, points: pd.DataFrame, y: str, label: str, style: Style) -> None:
    """`points` are rows of the table, indexed by their places on the axis."""
    points = points.sort_index(kind="stable")
    along = points.index.to_numpy(float)
    is_hidden = points.apply(lacks_figure, axis="columns", y=y)
    low, middle, high = (
        np.ma.masked_invalid(points.get(y + side, points[y]).astype(float).mask(is_hidden))
        for side in ("_low", "", "_high")
    )
    ax.plot(along, middle, label=label, linewidth=1.3, **{**style, "markersize": 5})
    if y in RATIOS:
        unsettled = points.apply(is_unsettled, axis="columns", column=y) & ~is_hidden
        ax.plot(along[unsettled], middle[unsettled], **_RING)
    ax.vlines(along, low, high, color=style["color"], alpha=0.4, linewidth=1.2)
    hollow: Style = dict(style, linestyle="", markersize=5, markerfacecolor="white")
    ax.plot(along[points["oversubscribed"]], middle[points["oversubscribed"]], **hollow)


def lacks_figure(row: pd.Series, y: str) -> bool:
    """Whether this row of the table has nothing in that column that could be drawn as data."""
    if row["failed"] == row["runs"] or not math.isfinite(row[y]):
        return True
    return y in ("speedup", "progress_per_sample") and is_in_doubt(row)


def marker_for(row: pd.Series, y: str) -> str:
    """Says what went wrong, if anything. A point is marked even if only some seeds failed."""
    if row["failed"]:
        return "X" if row["status"] == "diverged" else "+"
    if y in _NEED_TARGET and lacks_figure(row, y):
        return "x" if row["seconds_to_target"] == math.inf else "_"
    return ""


def _draw_strip(ax: Axes, lines: list[tuple[str, list[tuple[float, str]]]], is_below: bool) -> None:
    """Draw each line's marks in a grey strip past the scale, where none reads as data."""
    scale, limits = ax.yaxis.get_transform(), ax.get_ylim()
    share = min(0.04 * (len(lines) + 1), 0.25)
    for minor in False, True:
        ticks = [tick for tick in ax.get_yticks(minor=minor) if limits[0] <= tick <= limits[1]]
        ax.set_yticks(ticks, minor=minor)
    ends = scale.transform(np.array(limits))
    ends[0 if is_below else 1] += (-1 if is_below else 1) * np.ptp(ends) * share / (1 - share)
    ax.set_ylim(*scale.inverted().transform(ends))
    edge = 0 if is_below else 1 - share
    ax.add_artist(
        Rectangle((0, edge), 1, share, transform=ax.transAxes, color="#e8e8e8", zorder=1.8)
    )
    for number, (colour, marks) in enumerate(lines, 1):
        height = edge + share * number / (len(lines) + 1)
        for at, marker in marks:
            place: Style = {
                "transform": ax.get_xaxis_transform(),
                "color": colour,
                "marker": marker,
            }
            ax.plot([at], [height], **place)


def _scale_x(ax: Axes, places: set[float]) -> None:
    if places and max(places) > 8 * (least := min(places - {0}, default=1)):
        if 0 in places:
            ax.set_xscale("symlog", linthresh=least, linscale=0.5)
        else:
            ax.set_xscale("log")
    if 0 < len(places) <= 10:
        ax.set_xticks(sorted(places), [f"{place:g}" for place in sorted(places)])
        ax.set_xticks([], minor=True)


def number_column(study: Study, name: str) -> str:
    return one_of("column", name, study.table.select_dtypes("number").columns)


def sweep(
    results: HasStudy,
    ax: Axes | None = None,
    x: str = "workers",
    y: str = "throughput",
    legend: bool = True,
) -> Axes:
    """Plot the table's column `y` against `x`.

    `x` is any factor, such as "workers" or "shards". A configuration that has no `x` is drawn as a
    horizontal line. A hollow marker shows a run with more processes than cores, and a grey strip
    has the marks of runs that diverged or missed the target.
    """
    study, table = results.study, results.study.table
    axis, y = Axis(study, x), number_column(study, y)
    placed = {k: axis.place(k) for k in table.index if not (x == "workers" and study.is_serial(k))}
    placed = {k: at for k, at in placed.items() if not math.isnan(at)}
    (lines, title), ax, unmet = _lines(study, x, placed), axes_or_new(ax), []
    for label, numbers, style in lines:
        points = table.loc[numbers]
        if numbers[0] in placed:
            points = points.set_axis([placed[k] for k in numbers])
            _draw_points(ax, points, y, label, style)
            marks = [(at, marker_for(row, y)) for at, row in points.iterrows()]
            if marks := [(at, marker) for at, marker in marks if marker]:
                unmet.append((style["color"], marks))
            continue
        row = points.iloc[0]
        label += f" ({UNMET[marker]})" if (marker := marker_for(row, y)) else ""
        if lacks_figure(row, y):
            ax.plot([], [], label=label, **style)
        else:
            ax.axhline(row[y], label=label, linewidth=1, **style)

    if table["oversubscribed"].any():
        ax.plot(
            [], [], "o", color="#555555", markerfacecolor="white", label="more processes than cores"
        )
    for marker in sorted({marker for _, marks in unmet for _, marker in marks}):
        ax.plot([], [], linestyle="", marker=marker, color="#555555", label=UNMET[marker])
    if y in RATIOS and table.apply(is_unsettled, axis="columns", column=y).any():
        ax.plot([], [], label="cannot tell apart from Sequential", **_RING)

    if axis.is_numeric:
        _scale_x(ax, set(placed.values()))
    else:
        ax.set_xticks(range(len(axis.levels)), axis.labels(), **axis.slant())
    drawn = [value for value in table[y] if 0 < value < math.inf]
    if y in LOGARITHMIC or (drawn and max(drawn) > 30 * min(drawn)):
        ax.set_yscale("log")
    elif y != "objective":
        ax.set_ylim(bottom=0)
    if unmet:
        _draw_strip(ax, unmet, is_below=y in RATIOS)
    return finish(ax, axis_title(study, x), axis_title(study, y), legend, title)


def throughput(results: HasStudy, ax: Axes | None = None, legend: bool = True) -> Axes:
    """Samples per second against workers."""
    return sweep(results, ax, "workers", "throughput", legend)


def speedup(
    results: HasStudy, ax: Axes | None = None, by: str | None = None, legend: bool = True
) -> Axes:
    """Plot the ideal and the real speed-up, `by` "time" to the target or by "throughput".

    It is by time if the study has a target.
    """
    by = by or ("time" if results.study.reference.has_target else "throughput")
    columns = {"throughput": "throughput_speedup", "time": "speedup"}
    table, y = results.study.table, columns[one_of("measure", by, tuple(columns))]
    if y not in table:
        raise OptionError("a speed-up needs Sequential among the strategies")
    ax, counts = axes_or_new(ax), sorted({1, *table["workers"]})
    ax.plot(counts, counts, color="#aaaaaa", linestyle=":", label="ideal")
    return sweep(results, ax, "workers", y, legend)


def _step_runs(study: Study, k: int) -> list[Record]:
    """The runs that differ only in their step: a configuration's first trials, or its own runs."""
    runs = study.trials_of(k) or study.runs_of(k)
    epochs = runs[0]["configuration"]["options"].get("epochs")
    tuned = study.entries[k].get("tuned", {})
    return [
        run
        for run in runs
        if run["history"]
        and run["configuration"]["options"].get("epochs") == epochs
        and tuned.items() <= run["configuration"]["parameters"].items()
    ]


def steps(results: HasStudy, ax: Axes | None = None, legend: bool = True) -> Axes:
    """Plot the final gap or objective against the first step.

    The points are the tuning trials, whose length may differ between lines, or else the runs of a
    sweep over steps. A cross at the top marks a step that diverged.
    """
    study = results.study
    y, ax = default_metric(study), axes_or_new(ax)
    runs = {k: _step_runs(study, k) for k in study.table.index}
    own = study.record["problem"]["fingerprint"]
    if any(run["fingerprint"] != own for k in runs for run in runs[k]):
        y = "objective"  # a validation split has another optimum
    lines, title = _lines(study, "step", runs)
    for label, numbers, style in lines:
        ends: dict[float, list[float]] = {}
        for run in (run for k in numbers for run in runs[k]):
            end = float(study.reference.gap(run["objective"])) if y == "gap" else run["objective"]
            ends.setdefault(run["settings"]["first_step"], []).append(
                end if run["status"] in SUCCESSFUL else np.inf
            )
        along = np.array(sorted(ends))
        medians = np.ma.masked_invalid([np.median(ends[step]) for step in along])
        ax.plot(along, medians, label=label, linewidth=1.3, **style)
        failed = along[np.ma.getmaskarray(medians)]
        ax.plot(
            failed,
            np.full(failed.size, 0.97),
            "X",
            color=style["color"],
            transform=ax.get_xaxis_transform(),
        )
    if any(run["status"] not in SUCCESSFUL for own in runs.values() for run in own):
        ax.plot([], [], "X", color="#555555", label=UNMET["X"])
    ax.set(xscale="log", yscale="log" if y == "gap" else "linear")
    return finish(ax, "first step", f"final {axis_title(study, y)}", legend, title)
