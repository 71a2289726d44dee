"""The plots of a study, which users know as `parsgd.plots`."""

from parsgd.lab.plots.curves import convergence, test_metric
from parsgd.lab.plots.diagnostics import breakdown, staleness, timeline
from parsgd.lab.plots.heatmaps import heatmap
from parsgd.lab.plots.styles import colour
from parsgd.lab.plots.sweeps import speedup, steps, sweep, throughput

__all__ = [
    "breakdown",
    "colour",
    "convergence",
    "heatmap",
    "speedup",
    "staleness",
    "steps",
    "sweep",
    "test_metric",
    "throughput",
    "timeline",
]
