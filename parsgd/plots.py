"""Plots of a study. Each takes `Results` and optional Matplotlib axes, and returns the axes.

Each function takes the `Results` of a study, and draws on `ax` or on a new figure. It returns the
axes, and `results.plot(name, ...)` is the same. A legend names only what differs. A ring marks a
ratio that cannot be told from 1.

Example:
    >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
    >>> strategies = [parsgd.Sequential(), parsgd.Synchronous(10), parsgd.Synchronous(100)]
    >>> results = parsgd.compare(problem, strategies, 4, backend=parsgd.Simulator())
    >>> ax = parsgd.plots.sweep(results, x="local_steps", y="gap")
    >>> ax.figure.savefig("sweep.pdf")
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('local steps', 'relative gap to the optimum')
"""

from parsgd.lab.plots import *  # noqa: F403
from parsgd.lab.plots import __all__ as __all__
