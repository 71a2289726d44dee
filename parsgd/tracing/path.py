"""Draws the workers' paths on the contours of a problem with two weights."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.interpolate import RectBivariateSpline

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, Records
from parsgd.support.drawing import LEGEND_BESIDE, axes_or_new, plain
from parsgd.tracing.trace import Landscape, Trace

_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933"
_FINE, _CONTOURS = 200, 14


def path(trace: Trace, ax: Axes | None = None, legend: bool = True) -> Axes:
    """Each worker's own steps are a line, and a dashed one leads to where a merge puts it."""
    if trace.landscape is None:
        raise OptionError(
            'plot("path") needs a problem with two weights, such as a linear model of two columns, '
            "or of one column and an intercept"
        )
    ax = axes_or_new(ax, 5)
    _draw_contours(ax, trace.landscape)
    points, merges = trace.points, []
    for number, worker in enumerate(np.unique(points["worker"]).tolist()):
        own = points[points["worker"] == worker]
        segments, is_merge = _segments(own), own["is_merge"][1:] != 0
        look: dict[str, Any] = {"color": _COLOURS[worker % len(_COLOURS)], "linewidth": 1.1}
        if worker == trace.workers:
            look |= {"color": "black", "linewidth": 1.8}
        if number < len(_COLOURS) or worker == trace.workers:
            look["label"] = trace.lane_name(worker)
        ax.add_collection(LineCollection(list(segments[~is_merge]), **look))
        merges += list(segments[is_merge])
    if merges:
        look = {"color": "#555555", "linewidth": 0.6, "linestyle": "--"}
        ax.add_collection(LineCollection(merges, label="a merge", **look))
        ends = np.unique(np.array(merges)[:, 1], axis=0)
        ax.plot(*ends.T, "o", color="black", markersize=3, label="after a merge")
    ax.plot(points["w0"][0], points["w1"][0], "s", color="black", fillstyle="none", label="start")
    lasts = points[::-1][np.unique(points["worker"][::-1], return_index=True)[1]]
    look = {"color": "black", "markerfacecolor": "white", "markersize": 9}
    ax.plot(lasts["w0"], lasts["w1"], "*", label="end of a path", **look)
    x_name, y_name = map(plain, trace.landscape.names.tolist())
    ax.set(xlabel=x_name, ylabel=y_name)
    if legend:
        ax.legend(**LEGEND_BESIDE)
    return ax


def _segments(points: Records) -> Array:
    places = np.column_stack([points["w0"], points["w1"]])
    return np.stack([places[:-1], places[1:]], 1)


def _draw_contours(ax: Axes, landscape: Landscape) -> None:
    x, y = (np.linspace(axis[0], axis[-1], _FINE) for axis in (landscape.x, landscape.y))
    if np.isfinite(landscape.values).all():
        values = RectBivariateSpline(landscape.y, landscape.x, landscape.values)(y, x)
        # Those of a bowl are then evenly spaced.
        levels = values.min() + np.ptp(values) * np.linspace(0, 1, _CONTOURS + 1)[1:] ** 2
        ax.contour(x, y, values, np.unique(levels), colors="#BBBBBB", linewidths=0.7, zorder=0)
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
