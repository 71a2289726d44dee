"""Catches a user's model whose `forward` leaves a score as it found it.

That score would be a slope of the previous row, and the run would go on without a word.
"""

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, kernel, u64
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.models import Model
from parsgd.problem.compiled.objective import Objective
from parsgd.problem.ranks import Spread
from parsgd.support.values import is_built_in


@kernel
def _last_unfilled(objective: Objective, w: Array, scratch: Array, was_nan: Array) -> int:
    """A score is unfilled if it is NaN after a start from NaN, and not after a start from 0."""
    found = -1
    for i in range(u64(objective.y.size)):
        for start in (np.nan, 0.0):
            for k in range(was_nan.size):
                scratch[k] = start
            objective.draw_fixed(i, scratch)
            objective.score(w, i, scratch)
            suspects = 0
            for k in range(was_nan.size):
                if start == 0 and was_nan[k] and not np.isnan(scratch[k]):
                    found = max(found, k)
                was_nan[k] = np.isnan(scratch[k])
                suspects += was_nan[k]
            if not suspects:
                break
    return found


def require_all_scores(
    model: Model, objective: Objective, size: int, scratch_size: int, spread: Spread
) -> None:
    if is_built_in(type(model)):  # they are known to pass, which saves compiling this
        return
    outputs, name = objective.data.outputs, type(model).__name__
    w, scratch = np.zeros(size), np.zeros(scratch_size)
    with pointing_at_users_line():
        found = _last_unfilled(objective, w, scratch, np.zeros(outputs, bool))
    if (k := int(spread.largest(found))) < 0:
        return
    if outputs == 1:
        raise OptionError(
            f"{name}.forward leaves scratch[0] unset for some rows, or adds to what it held; "
            "assign the score to it for every row"
        )
    raise OptionError(
        f"this loss needs a score for each of {outputs} classes, but {name}.forward does not set "
        f"scratch[{k}]. Let `forward` assign all of scratch[:data.outputs], and `write` use all "
        'their slopes; or use model="linear"; or train each class against the rest with '
        'loss="logistic"'
    )
