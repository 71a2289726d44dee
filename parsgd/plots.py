"""Plots of a study. Each takes `Results` and optional Matplotlib axes, and returns the axes."""

from parsgd.lab.plots import *  # noqa: F403
from parsgd.lab.plots import __all__ as __all__
