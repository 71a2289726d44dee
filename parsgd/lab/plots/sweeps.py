"""Plots of an outcome against a setting, such as the workers or the step."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from parsgd.errors import OptionError, one_of
from parsgd.lab.analysis.reference import SUCCESSFUL
from parsgd.lab.analysis.study import StudyLike, as_study
from parsgd.lab.display.formats import RATIOS, is_unsettled
from parsgd.lab.plots.labels import LOGARITHMIC, axis_title, default_metric, legend_label
from parsgd.lab.plots.styles import axes_or_new, finish, line_styles
from parsgd.storage.records import Record

_RING: Any = {
    "linestyle": "",
    "marker": "o",
    "markersize": 11,
    "color": "#777777",
    "fillstyle": "none",
}


_NEED_TARGET = (
    "speedup progress_per_sample seconds_to_target samples_to_target bytes_to_target".split()
)
_UNMET = {"x": "target not reached", "_": "reached, but with no clear figure"}


def _unmet(y: str, points: list[Any]) -> list[tuple[float, str]]:
    """The place and the marker of each point that has no figure."""
    return [
        (at, "x" if row["seconds_to_target"] == math.inf else "_")
        for at, _, row in points
        if not math.isfinite(row.get(y, math.nan)) or (y in RATIOS and row.get("speedup_doubt"))
    ]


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
            place: Any = {"transform": ax.get_xaxis_transform(), "color": colour, "marker": marker}
            ax.plot([at], [height], **place)


def sweep(
    results: StudyLike,
    ax: Axes | None = None,
    x: str = "workers",
    y: str = "throughput",
    legend: bool = True,
) -> Axes:
    """Plot the table's column `y` against `x`.

    `x` is "workers", an option of `run`, or an argument of a strategy. A configuration that has no
    `x` is drawn as a horizontal line. A hollow marker shows a run with more processes than cores.
    """
    study = as_study(results)
    one_of("column", y, study.table().columns)
    series: dict[str, list[tuple[Any, Record, dict[str, Any]]]] = {}
    for entry, row in study.measured:
        value = (entry["parameters"] | entry["options"] | {"workers": row["workers"]}).get(x)
        named = row
        if x in entry["parameters"]:
            pieces = entry["strategy"].removesuffix(")").partition("(")[2].split(", ")
            rest = ", ".join(piece for piece in pieces if not piece.startswith(f"{x}="))
            named = row | {"strategy": f"{entry['family']}({rest})"}
        numeric = isinstance(value, int | float)
        series.setdefault(legend_label(study, named if numeric else row, x), []).append(
            (value, entry, row)
        )
    ax, places, unmet = axes_or_new(ax), set(), []
    styles = line_styles([points[0][1] for points in series.values()])
    for (label, points), style in zip(series.items(), styles, strict=True):
        serial = x == "workers" and points[0][1]["family"] in ("Sequential", "GradientDescent")
        if serial or not isinstance(points[0][0], int | float):
            if math.isfinite(level := points[0][2].get(y, math.nan)):
                ax.axhline(level, label=label, linewidth=1, **{**style, "marker": ""})
            elif y in _NEED_TARGET and points[0][2]["seconds_to_target"] == math.inf:
                ax.plot([], [], label=f"{label} (not reached)", **style)
            continue
        if y in _NEED_TARGET and (marks := _unmet(y, points)):
            unmet.append((style["color"], marks))
        if y in ("speedup", "progress_per_sample"):
            blank = dict.fromkeys((y, f"{y}_low", f"{y}_high"), math.nan)
            points = [
                (at, entry, row | blank if row.get("speedup_doubt") else row)
                for at, entry, row in points
            ]
        points.sort(key=lambda point: point[0])
        along = [value for value, _, _ in points]
        low, middle, high = (
            np.ma.masked_invalid([row.get(y + side, row.get(y, math.nan)) for *_, row in points])
            for side in ("_low", "", "_high")
        )
        ax.plot(along, middle, label=label, linewidth=1.3, **{**style, "markersize": 5})
        if y in RATIOS:
            unsettled = [k for k, (*_, row) in enumerate(points) if is_unsettled(row, y)]
            ax.plot(np.take(along, unsettled), middle[unsettled], **_RING)
        ax.vlines(along, low, high, color=style["color"], alpha=0.4, linewidth=1.2)
        crowded = [k for k, (*_, row) in enumerate(points) if row["oversubscribed"]]
        hollow = {**style, "linestyle": "", "markersize": 5, "markerfacecolor": "white"}
        ax.plot(np.take(along, crowded), middle[crowded], **hollow)
        places.update(along)
    if any(row["oversubscribed"] for _, row in study.measured):
        ax.plot(
            [], [], "o", color="#555555", markerfacecolor="white", label="more processes than cores"
        )
    for marker in sorted({marker for _, marks in unmet for _, marker in marks}):
        ax.plot([], [], linestyle="", marker=marker, color="#555555", label=_UNMET[marker])
    if y in RATIOS and any(is_unsettled(row, y) for _, row in study.measured):
        ax.plot([], [], label="cannot tell apart from Sequential", **_RING)
    if places and max(places) > 8 * (least := min(places - {0}, default=1)):
        if 0 in places:
            ax.set_xscale("symlog", linthresh=least, linscale=0.5)
        else:
            ax.set_xscale("log")
    if 0 < len(places) <= 10:
        ax.set_xticks(sorted(places), [f"{place:g}" for place in sorted(places)])
        ax.set_xticks([], minor=True)
    drawn = [value for _, row in study.measured if 0 < (value := row.get(y, 0)) < math.inf]
    if y in LOGARITHMIC or (drawn and max(drawn) > 30 * min(drawn)):
        ax.set_yscale("log")
    elif y != "objective":
        ax.set_ylim(bottom=0)
    if unmet:
        _draw_strip(ax, unmet, is_below=y in RATIOS)
    return finish(ax, axis_title(study, x), axis_title(study, y), legend)


def throughput(results: StudyLike, ax: Axes | None = None, legend: bool = True) -> Axes:
    """Samples per second against workers."""
    return sweep(results, ax, "workers", "throughput", legend)


def speedup(
    results: StudyLike, ax: Axes | None = None, by: str = "throughput", legend: bool = True
) -> Axes:
    """Plot the ideal and the real speed-up, in "throughput" or in "time" to the target."""
    study = as_study(results)
    y = (
        "speedup"
        if one_of("measure", by, ("throughput", "time")) == "time"
        else "throughput_speedup"
    )
    if y not in study.table():
        raise OptionError("a speed-up needs Sequential among the strategies")
    ax, counts = axes_or_new(ax), sorted({1, *study.table()["workers"]})
    ax.plot(counts, counts, color="#aaaaaa", linestyle=":", label="ideal")
    return sweep(study, ax, "workers", y, legend)


def steps(results: StudyLike, ax: Axes | None = None, legend: bool = True) -> Axes:
    """Plot the final gap or objective against the first step.

    The points are the tuning trials, whose length may differ between lines, or else the runs of a
    sweep over steps. A cross at the top marks a step that diverged.
    """
    study = as_study(results)
    y, ax = default_metric(study), axes_or_new(ax)
    series: dict[str, tuple[Record, list[Record]]] = {}
    for entry, row in study.measured:
        trials = study.runs_of(entry, "trials") or study.runs_of(entry)
        lengths = [run["configuration"]["options"].get("epochs") for run in trials]
        trials = [run for run, own in zip(trials, lengths, strict=True) if own == lengths[0]]
        series.setdefault(legend_label(study, row, "step"), (entry, []))[1].extend(trials)
    styles = line_styles([entry for entry, _ in series.values()])
    own = study.record["problem"]["fingerprint"]
    if any(run["fingerprint"] != own for _, runs in series.values() for run in runs):
        y = "objective"  # a validation split has another optimum
    for (label, (entry, runs)), style in zip(series.items(), styles, strict=True):
        ends: dict[float, list[float]] = {}
        for run in filter(lambda run: run["history"], runs):
            if not entry.get("tuned", {}).items() <= run["configuration"]["parameters"].items():
                continue  # a trial with another period or batch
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
            "x",
            color=style["color"],
            transform=ax.get_xaxis_transform(),
        )
    ax.set(xscale="log", yscale="log" if y == "gap" else "linear")
    return finish(ax, "first step", f"final {axis_title(study, y)}", legend)
