"""Tests a loss and a model against finite differences."""

from collections.abc import Callable

import numpy as np

from parsgd.errors import OptionError, real_number, whole_number
from parsgd.kernels.compiler import Array
from parsgd.problem.problem import Problem


def check_gradient(problem: Problem, tolerance: float = 1e-4, seed: int = 0) -> float:
    """Return the largest relative error over up to 64 weights, or raise if it is too large.

    The gradient is compared with central differences of the objective, at a random point and in
    float64. A `BatchModel` is tested on one batch, and must compute in the precision of its `w`.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(200, 8), "squared", model=parsgd.MLP(4))
        >>> parsgd.check_gradient(problem) < 1e-4
        True
    """
    real_number("tolerance", tolerance, above=0)
    risk, rng = problem.risk, np.random.default_rng(whole_number("seed", seed, 0))
    risk.refresh()
    counts, size = risk.usage.counts, risk.typical_weight()
    w = risk.initial(seed) + 0.3 * size * rng.standard_normal(risk.size)
    with risk.in_use():
        value, gradient = risk.to_check(problem.penalty, w)
        return _largest_error(value, gradient, w, counts, size, tolerance, rng)


def _largest_error(
    value: Callable[[Array], float],
    gradient: Array,
    w: Array,
    counts: Array,
    size: float,
    tolerance: float,
    rng: np.random.Generator,
) -> float:
    # Also test weights that no row writes, since the model may have forgotten to update them.
    groups = np.flatnonzero(counts > 0), np.flatnonzero(counts == 0)
    picks = [rng.choice(group, min(group.size, 30), replace=False) for group in groups]
    chosen = np.unique(np.concatenate([np.arange(min(4, w.size)), *picks]))

    def slope(j: int, step: float) -> float:
        ahead, behind = w.copy(), w.copy()
        ahead[j] += step
        behind[j] -= step
        return (value(ahead) - value(behind)) / (2 * step)

    # Try two step lengths and keep the better result, since one may straddle a kink.
    measured = np.array([[slope(j, size * h) for h in (1e-4, 1e-6)] for j in chosen])
    scale = max(np.abs(measured).max(), np.abs(gradient[chosen]).max(), 1e-300)
    errors = np.abs(measured - gradient[chosen, None]).min(1) / scale
    worst = int(np.argmax(errors))
    if not errors[worst] <= tolerance:
        raise OptionError(
            f"the gradient is wrong: for weight {chosen[worst]} it is "
            f"{gradient[chosen[worst]]:.6g}, but finite differences give {measured[worst, 0]:.6g}"
        )
    return float(errors[worst])
