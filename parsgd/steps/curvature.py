"""Estimates of the curvature of the mean loss, from which the automatic step size is derived.

They leave out the penalty, because it is applied by a proximal step, which is stable at any step
size.
"""

import numpy as np
import scipy.sparse as sp

from parsgd.engine.facts import Curvature, Facts, Spectrum
from parsgd.kernels.compiler import Array
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.problem.compiled.jacobian import Jacobian
from parsgd.problem.compiled.linearity import has_linear_scores
from parsgd.problem.compiled.objective import SquareSum, write_score_gradients
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.problem.compiled.sampled import SampledRisk
from parsgd.problem.risk import once_per_risk
from parsgd.steps.spectrum import find_spectrum


def curvature_per_square(risk: CompiledRisk, warm_start: Array | None) -> float:
    """A row's curvature, for each unit of its squared norm."""
    model = risk.model
    sensitivity = model.sensitivity(risk.rows.data, risk.sizes)
    if not model.states_sensitivity():
        # Several scores together bend between once and so many times as much as one.
        sensitivity = _sensitivity_on_the_way(risk) * model.score_count() ** 0.5
    if warm_start is not None and not model.linear and not model.caps_steps:
        # A model's own estimate is for its own start. Trained weights on other rows may be steeper.
        sensitivity = max(sensitivity, 2 * _measured_sensitivity(risk, warm_start))
    return risk.loss.curvature * sensitivity * risk.rescaling.extra_curvature


@once_per_risk
def _sensitivity_on_the_way(risk: CompiledRisk) -> float:
    """For a model that states none, whose columns may be ids and say nothing about its gradient.

    It is measured at the start, and as far from there as makes the scores vary like the targets.
    """
    rows, start = risk.sampled_rows().astype(np.uint32), risk.initial(0).astype(float)
    jacobian = Jacobian(risk.objective, risk.scratch_size, start)
    noise, before = (
        np.random.default_rng(0).standard_normal(risk.size),
        jacobian.scores(start, rows),
    )
    with np.errstate(all="ignore"):
        for size in risk.sizes.target * 2.0 ** np.arange(-40, 21):
            moved = np.square(jacobian.scores(w := start + size * noise, rows) - before)
            if not risk.rows.total(moved.sum()) < risk.sizes.target**2 * risk.rows.total(
                moved.size
            ):
                break
        found = np.fmax(_measured_sensitivity(risk, start), _measured_sensitivity(risk, w))
    # A power of 2, so that a model that is linear in its columns gets the step of parsgd's own.
    return float(2 ** np.round(np.log2(found))) if 0 < found < np.inf else 1.0


def _measured_sensitivity(risk: CompiledRisk, w: Array) -> float:
    rows, total = risk.sampled_rows(), SquareSum(np.zeros(1))
    with pointing_at_users_line():
        write_score_gradients(risk.objective, total, w, rows, np.zeros(risk.scratch_size))
    return float(
        risk.rows.total(total.squares[0]) / risk.rows.total(rows.size) / risk.rows.lengths.mean
    )


class CurvatureOfRows(Curvature):
    def __init__(self, risk: CompiledRisk, facts: Facts, factor: float, square: float) -> None:
        super().__init__(factor * square, lambda: factor * _top_eigenvalue(risk))
        self._risk, self._facts = risk, facts

    def linear_risk(self, asker: str) -> CompiledRisk:
        return self._risk if has_linear_scores(self._risk) else super().linear_risk(asker)

    def spectrum(self, rank: int) -> Spectrum:
        if not self._risk.model.is_plain:
            return super().spectrum(rank)
        return find_spectrum(self._risk, self._facts, rank)


def estimate_curvature(
    risk: CompiledRisk, facts: Facts, factor: float, capped: bool
) -> CurvatureOfRows:
    """`factor` is the curvature per square. Long rows that are `capped` do not limit the step."""
    square = risk.rows.lengths.mean if capped else risk.row_square
    if not facts.rule.decays:
        # The longest row must be stable from the start, since no later step is smaller. A loss
        # with a bounded slope is seldom at its largest curvature there, unless that row has the
        # weight to draw the boundary towards itself.
        is_lenient = risk.loss.bounded_slope and not risk.rows.total(risk.rows.sample_weight.size)
        square = max(square, risk.rows.lengths.longest / (8 if is_lenient else 2))
    if risk.model.caps_steps and not capped:  # the step must then suit the sharpest row
        factor *= 8
    return CurvatureOfRows(risk, facts, factor, square)


@once_per_risk
def _top_eigenvalue(risk: CompiledRisk) -> float:
    """The largest eigenvalue of the mean of x·xᵀ, by power iteration on a sample of the rows."""
    if isinstance(risk, SampledRisk):  # its rows do not show which weights a visit writes
        return risk.row_square * risk.busiest_share()
    pick, intercept = risk.sampled_rows(), 1.0 if risk.rows.data.intercept else 0.0  # its feature
    X, count = sp.csr_array(risk.rows.matrix(pick)), risk.rows.total(pick.size)
    weights = risk.rows.curvature_weights
    weight = weights[pick] if weights.size else 1.0
    v = np.empty(risk.rows.data.features + 1)
    v[np.append(risk.rows.renumbering, -1)] = np.random.default_rng(0).random(v.size)
    value = 0.0
    for _ in range(12):
        scores = weight * (X @ v[:-1] + v[-1] * intercept)
        v = risk.rows.total(np.append(X.T @ scores, scores.sum() * intercept)) / count
        value = float(np.sqrt(np.einsum("i,i", v, v)))
        v /= value or 1
    return value or risk.row_square
