"""Plots of a metric over the course of a run."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from parsgd.errors import OptionError, one_of
from parsgd.kernels.compiler import Array
from parsgd.lab.analysis.intervals import interval_rank
from parsgd.lab.analysis.reference import SUCCESSFUL
from parsgd.lab.analysis.study import HasStudy, Study
from parsgd.lab.plots.labels import LOGARITHMIC, axis_title, default_metric, legend_of
from parsgd.lab.plots.styles import finish, line_styles
from parsgd.storage.metric_names import main_metric
from parsgd.storage.records import Record
from parsgd.support.drawing import axes_or_new

_COMMUNICATION = ("bytes", "rounds")


def _curve(study: Study, run: Record, x: str, y: str) -> tuple[list[float], Array]:
    history = run["history"]
    if x not in history:
        raise OptionError(f"this study was stored before {x} were recorded; run it again")
    if y != "gap":
        return history[x], np.array(history[one_of("metric", y, history)], float)
    gaps = study.reference.gap(np.array(history["objective"], float))
    at_floor = np.flatnonzero(gaps <= study.reference.floor)
    end = at_floor[0] + 1 if at_floor.size else None  # nothing is known below the floor
    return history[x][:end], gaps[:end]


def convergence(
    results: HasStudy,
    ax: Axes | None = None,
    x: str = "seconds",
    y: str | None = None,
    workers: int | None = None,
    legend: bool = True,
) -> Axes:
    """Plot the median of `y` over the seeds, and its interval, against `x`.

    `x` is "seconds", "samples", "epochs", "bytes" or "rounds". By default `y` is the gap if the
    optimum is known, and the objective otherwise. With `workers`, parallel strategies are drawn for
    that count only.
    """
    study = results.study
    y = y or default_metric(study)
    one_of("x axis", x, ("seconds", "samples", "epochs", *_COMMUNICATION))
    if y == "gap" and study.reference.optimum is None:
        raise OptionError("this problem's optimum is not known, so plot the objective")
    ax, table = axes_or_new(ax), study.table
    chosen = [
        k for k in table.index if workers in (None, table.at[k, "workers"]) or study.is_serial(k)
    ]
    log_spaced = [k for k in chosen if study.entries[k]["options"].get("spacing") == "log"]
    names, ends, heights = legend_of(study, chosen), list[float](), list[float]()
    for k, style in line_styles(study, chosen).items():
        row, label = table.loc[k], names.labels[k]
        curves = [
            _curve(study, run, x, y) for run in study.runs_of(k) if run["status"] in SUCCESSFUL
        ]
        if not curves:  # a failed curve would squash the others, so it is only in the legend
            ax.plot([], [], label=f"{label} ({row['status']})", **style)
            continue
        # Seeds share their checkpoints, so each point is a median in both directions.
        length, rank = min(len(along) for along, _ in curves), interval_rank(len(curves))
        along = np.median([along[:length] for along, _ in curves], axis=0)
        values = np.sort([values[:length] for _, values in curves], axis=0)
        if row["failed"]:
            label += f" ({row['failed']} of {row['runs']} {row['status']})"
        if x in _COMMUNICATION and not along.any():  # it has no place on this axis
            ax.plot([], [], label=f"{label} (sends nothing)", **style)
            continue
        if k in log_spaced and length > 2:  # a log axis has no 0
            along, values = along[1:], values[:, 1:]
        # The markers are staggered, so that a curve that lies under another still shows.
        stagger = (0.3 * len(ends) / len(chosen), 0.3)
        ax.plot(
            along, np.median(values, axis=0), label=label, markevery=stagger, linewidth=1.3, **style
        )
        ax.fill_between(
            along, values[rank], values[-1 - rank], color=style["color"], alpha=0.13, linewidth=0
        )
        ends.append(along[-1])
        heights += [values.min(), values.max()]
    if y in LOGARITHMIC or (y == "objective" and heights and 0 < 10 * min(heights) < max(heights)):
        ax.set_yscale("log")
    reference = study.reference
    level = reference.target_gap if reference.target_loss is None else reference.target_loss
    if y == ("gap" if reference.target_loss is None else "objective"):
        ax.axhline(level, color="#777777", linewidth=0.7, linestyle=(0, (2, 3)))
    if ends and (log_spaced or 0 < 8 * min(ends) < max(ends)):
        ax.set_xscale("log", nonpositive="mask")
    return finish(ax, axis_title(study, x), axis_title(study, y), legend, names.title)


def test_metric(results: HasStudy, ax: Axes | None = None, **options: Any) -> Axes:
    """A figure on the test data, drawn like `convergence`. By default `y` is the first of them."""
    if (name := main_metric(results.study.table)) is None:
        raise OptionError("this study has no test data")
    options.setdefault("y", name)
    ax = convergence(results, ax, **options)
    # The untrained start would leave no room to tell the curves apart.
    later = [y for line in ax.lines for y in np.asarray(line.get_ydata())[1:]]
    if later and (margin := 0.15 * np.ptp(later)):
        ax.set_ylim(min(later) - margin, max(later) + margin)
    return ax
