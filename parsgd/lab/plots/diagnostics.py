"""Plots of what `diagnose=True` measured."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from parsgd.errors import OptionError
from parsgd.lab.analysis.study import Study, StudyLike, as_study
from parsgd.lab.plots.labels import legend_label
from parsgd.lab.plots.styles import axes_or_new, finish, line_styles
from parsgd.storage.records import Record


def _diagnosed(study: Study) -> list[tuple[Record, dict[str, Any]]]:
    if found := [(entry, row) for entry, row in study.measured if "waiting" in row]:
        return found
    raise OptionError("this plot needs a study run with diagnose=True")


def staleness(results: StudyLike, ax: Axes | None = None, legend: bool = True) -> Axes:
    """Plot, for each staleness, the share of updates that were at least that stale."""
    study = as_study(results)
    found, ax = _diagnosed(study), axes_or_new(ax)
    found = [(entry, row) for entry, row in found if row["mean_staleness"] > 0] or found
    for (entry, row), style in zip(found, line_styles([e for e, _ in found]), strict=True):
        counts = np.array(study.runs[entry["diagnosis"]]["diagnosis"]["staleness"], float)
        tail = np.cumsum(counts[::-1])[::-1] / max(1, counts.sum())
        ax.plot(tail, label=legend_label(study, row), drawstyle="steps-mid", markevery=[0], **style)
    ax.set_xscale("symlog", linthresh=2)
    ax.set(yscale="log", xlim=(-0.2, None))
    return finish(
        ax, "staleness (updates between read and write)", "share at least this stale", legend
    )


def breakdown(results: StudyLike, ax: Axes | None = None, legend: bool = True) -> Axes:
    """The share of the workers' time that goes to computing, merging and waiting."""
    study = as_study(results)
    rows, ax = [row for _, row in _diagnosed(study)], axes_or_new(ax)
    left = np.zeros(len(rows))
    for part, shade in ("computing", "#4477AA"), ("merging", "#CCBB44"), ("waiting", "#BBBBBB"):
        shares = np.array([row[part] for row in rows])
        ax.barh(range(len(rows)), shares, left=left, color=shade, label=part)
        left = left + shares
    if any(lost := [row.get("contention", 0) if row["workers"] > 1 else 0 for row in rows]):
        look: Any = {"fill": False, "hatch": "////", "edgecolor": "white", "linewidth": 0}
        ax.barh(
            range(len(rows)), lost, left=[row["computing"] for row in rows] - np.array(lost), **look
        )
        look |= {"fill": True, "facecolor": "#4477AA"}
        ax.barh(0, 0, label="computing that one worker\nwould not have needed", **look)
    ax.set_yticks(range(len(rows)), [legend_label(study, row) for row in rows], fontsize=8)
    ax.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))
    clock = "simulated time" if study.simulated else "time"
    return finish(ax, f"share of the workers' {clock}", "", legend)
