"""Whether a model's scores are linear in its weights, as Newton's method needs them to be."""

import numpy as np

from parsgd.problem.compiled.jacobian import Jacobian
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.problem.risk import Risk, once_per_risk
from parsgd.support.values import is_built_in


@once_per_risk
def has_linear_scores(risk: Risk) -> bool:
    """Whether the scores are linear in the weights, but for a constant. A user's model is tried."""
    if not isinstance(risk, CompiledRisk) or risk.model.draws():
        return False
    if is_built_in(type(risk.model)):  # the answer is known, which saves compiling the trial
        return risk.model.linear
    rows, rng = risk.sampled_rows().astype(np.uint32), np.random.default_rng(0)
    jacobian, misses = Jacobian(risk.objective, risk.scratch_size, np.zeros(risk.size)), 0
    for size in (1e-3, 1.0, 1e3):
        a, b = size * rng.standard_normal((2, risk.size))
        first, second, between = (jacobian.scores(w, rows) for w in (a, b, (a + 3 * b) / 4))
        with np.errstate(all="ignore"):
            errors = abs((first + 3 * second) / 4 - between)
            misses += not errors.max(initial=0) <= 1e-6 * abs(first).max(initial=0) < np.inf
    return not risk.rows.total(misses)
