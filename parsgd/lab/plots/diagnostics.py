"""Plots of what `diagnose=True` measured."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from parsgd.errors import OptionError, whole_number
from parsgd.lab.analysis.study import HasStudy, Study
from parsgd.lab.plots.labels import legend_of
from parsgd.lab.plots.styles import Style, finish, line_styles
from parsgd.support.drawing import axes_or_new, plain
from parsgd.tracing import timeline as lanes
from parsgd.tracing.trace import Trace


def _diagnosed(study: Study) -> pd.DataFrame:
    if numbers := [k for k in study.table.index if study.diagnosis_of(k)]:
        return study.table.loc[numbers]
    raise OptionError("this plot needs a study run with diagnose=True")


def staleness(results: HasStudy, ax: Axes | None = None, legend: bool = True) -> Axes:
    """Plot, for each staleness, the share of updates that were at least that stale."""
    study = results.study
    rows, ax = _diagnosed(study), axes_or_new(ax)
    if (is_stale := rows["mean_staleness"] > 0).any():
        rows = rows[is_stale]
    names = legend_of(study, rows.index)
    for k, style in line_styles(study, rows.index).items():
        run = study.runs[study.entries[k]["diagnosis"]]
        counts = np.array(run["diagnosis"]["staleness"], float)
        tail = np.cumsum(counts[::-1])[::-1] / max(1, counts.sum())
        ax.plot(tail, label=names.labels[k], drawstyle="steps-mid", markevery=[0], **style)
    ax.set_xscale("symlog", linthresh=2)
    ax.set(yscale="log", xlim=(-0.2, None))
    titles = "staleness (updates between read and write)", "share at least this stale"
    return finish(ax, *titles, legend, names.title)


def breakdown(results: HasStudy, ax: Axes | None = None, legend: bool = True) -> Axes:
    """The share of the workers' time that goes to computing, merging and waiting."""
    study = results.study
    rows, ax = _diagnosed(study), axes_or_new(ax)
    left = np.zeros(len(rows))
    for part, shade in ("computing", "#4477AA"), ("merging", "#CCBB44"), ("waiting", "#BBBBBB"):
        ax.barh(range(len(rows)), rows[part], left=left, color=shade, label=part)
        left = left + rows[part]
    if (
        "contention" in rows
        and (lost := rows["contention"].fillna(0) * (rows["workers"] > 1)).any()
    ):
        look: Style = {"fill": False, "hatch": "////", "edgecolor": "white", "linewidth": 0}
        ax.barh(range(len(rows)), lost, left=rows["computing"] - lost, **look)
        look |= {"fill": True, "facecolor": "#4477AA"}
        ax.barh(0, 0, label="computing that one worker\nwould not have needed", **look)
    names = legend_of(study, rows.index)
    ax.set_yticks(range(len(rows)), list(names.labels.values()), fontsize=8)
    ax.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))
    clock = "simulated time" if study.simulated else "time"
    return finish(ax, f"share of the workers' {clock}", "", legend, names.title)


def with_timelines(study: Study) -> list[int]:
    """The configurations that have one. Those of studies in format 3 or before do not."""
    runs = {k: study.diagnosis_of(k) or {} for k in study.table.index}
    return [k for k, run in runs.items() if run.get("timeline", {}).get("start")]


def timeline(results: HasStudy, ax: Axes | None = None, row: int = -1, legend: bool = True) -> Axes:
    """A few rounds or updates of the configuration in this `row` of the table."""
    study, rows = results.study, len(results.study.table)
    k = study.table.index[whole_number("row", row, -rows, rows - 1)]
    if k not in with_timelines(study):
        raise OptionError("this plot needs a configuration that has run with diagnose=True")
    run = study.runs[study.entries[k]["diagnosis"]]
    trace = Trace.from_excerpt(run["timeline"], run["workers"], study.simulated)
    start, end = run["timeline"]["view"]
    ax = lanes.timeline(trace, ax, start, end, legend=legend)
    ax.set_title(plain(", ".join(study.factors.words(k).values())), fontsize=9, loc="left")
    return ax
