"""How a trial is judged, and how long it must be for that."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from parsgd.fitted.evaluation import is_better_higher
from parsgd.lab.analysis.reference import SUCCESSFUL, ReferenceOptimum
from parsgd.lab.design.configurations import Keywords
from parsgd.lab.tuning.search import Score
from parsgd.storage.metric_names import main_metric
from parsgd.storage.records import Record
from parsgd.training.options import FEWEST_EPOCHS

_STRICTER = 0.8  # a trial is also judged by this share of the target
_CHECKPOINTS = 16  # of a short trial
_OTHER_ENDS = "max_seconds", "tolerance", "target", "average_from"


def trial_length(
    options: Keywords,
    reference: ReferenceOptimum,
    trial: Callable[[float, Keywords], Record],
) -> Keywords:
    """Options for shorter trials, if one of the search's first steps reaches the target early.

    `trial` runs a step, given as in a `Point`, with such options. A tuned step does not depend on
    the budget, so a shorter trial is the start of a whole one. A candidate that needs longer than
    another cannot win.
    """
    ends_otherwise = any(options.get(name) is not None for name in _OTHER_ENDS)
    if ends_otherwise or options["step"] != "tune" or not _times_gaps(reference):
        return {}
    whole = options.get("epochs") or FEWEST_EPOCHS
    stricter = dataclasses.replace(reference, target_gap=_STRICTER * reference.target_gap)
    checkpoints = min(options.get("checkpoints") or _CHECKPOINTS, _CHECKPOINTS)
    length = {"epochs": whole / 4, "checkpoints": checkpoints}
    for run in (trial(power, length) for power in (0.0, -2.0) if whole >= 8):
        # The second half shows that the target is not within the noise of such a step.
        if stricter.cost_to_target(run)[1] <= run.get("samples", 0) / 2:
            return length
    return {}


def _times_gaps(reference: ReferenceOptimum) -> bool:
    has_gaps = reference.optimum is not None and reference.target_gap >= 2 * reference.floor
    return has_gaps and reference.target_loss is None


def score(run: Record, reference: ReferenceOptimum, on_validation: bool, timed: bool) -> Score:
    """Rank a trial; a lower score is better.

    The cost is that of reaching and keeping the target and a gap a little lower, with every rise of
    the curve doubled. So a step that only just escapes its own noise does not win. Unless it is
    `timed` the cost counts samples, so the machine's noise has no say.
    """
    if run["status"] not in SUCCESSFUL:
        return math.inf, math.inf
    history = run["history"]

    def second_half(name: str) -> float:
        """The mean over the run's second half, which is steadier than the last value."""
        samples = np.array(history["samples"])
        return float(np.mean(np.array(history[name])[2 * samples >= samples[-1]]))

    objective, whole = second_half("objective"), run["seconds" if timed else "samples"] or 1e-12
    if on_validation or not _times_gaps(reference):
        error = objective
        if on_validation and (name := main_metric(history)):
            error = -second_half(name) if is_better_higher(name) else second_half(name)
        return 0.0, error

    objectives = np.array(history["objective"])
    doubled = 2 * objectives - np.minimum.accumulate(objectives)
    stressed = run | {"history": history | {"objective": doubled}}

    def cost(target: float) -> float:
        found = dataclasses.replace(reference, target_gap=target).cost_to_target(stressed)
        if found[not timed] < math.inf:
            return max(found[not timed], 1e-12)
        # As if the gap went on falling like 1 / t.
        return whole * max(1.0, float(reference.gap(max(objective, doubled[-1]))) / target)

    targets = reference.target_gap * np.array([1, _STRICTER])
    return float(np.mean(np.log([cost(target) for target in targets]))), objective
