"""How often `CurvatureMerge` merges, and which of the weights."""

import math

import numpy as np

from parsgd.engine.facts import Facts, Spectrum
from parsgd.steps.periods import CHEAP_TO_MERGE

_MOST_MERGES = 256  # in an epoch


def frequent_weights(step: float, spectrum: Spectrum, facts: Facts) -> int:
    """How many leading weights to merge in every round. Once an epoch is enough for the others.

    Those are the weights of which a whole epoch corrects only a small part of the error.
    """
    if facts.size <= CHEAP_TO_MERGE:
        return facts.size
    corrected = step * facts.loss.curvature * facts.rows * spectrum.diagonal
    # The weights are sorted by how many rows use them, and a rare one may have a large value.
    frequent = max(int(np.count_nonzero(corrected > 0.25)), int(spectrum.places.max()) + 1)
    return frequent if 2 * frequent < facts.size else facts.size


def stable_steps(step: float, spectrum: Spectrum, facts: Facts) -> int:
    """The local steps."""
    merges = min(8, 2 * facts.workers)  # in an epoch
    if len(spectrum.directions) == spectrum.places.shape[1]:  # few features make a merge cheap
        merges = min(32, 4 * facts.workers)
    elif facts.rule.remembers_rows:  # SAGA learns its mean gradient at a merge
        merges *= 2
    # The sum of the changes must not overshoot in a direction that the spectrum leaves out.
    stable = step * facts.loss.curvature * facts.rows * spectrum.left_out / 2
    # A worker allows for the penalty only to first order, so that must not do much in one round.
    visits = facts.shards.visits(0)
    stable = max(stable, 2 * step * float(spectrum.l2.max()) * visits)
    return math.ceil(visits / math.ceil(max(merges, min(stable, _MOST_MERGES))))
