"""How far the scores have to move, and how sharply the loss bends over that distance.

For a loss of the user's own, neither follows from the targets: a robust loss is nearly straight on
the scale of house prices, and the scores of a Poisson loss are logarithms. So both are measured.
"""

import numpy as np

from parsgd.models import Model
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.problem.constant import AtConstant
from parsgd.problem.risk import once_per_risk
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.problem.rows.statistics import ScoreUnits

_HALVINGS = 24
_TAIL = 2.0  # units from the best constant, within which most fitted scores lie


@once_per_risk
def measured_units(risk: RiskOnRows) -> ScoreUnits | None:
    """None if the scores have no unit, or if no constant is better than those on both its sides.

    For the squared loss, the unit would be the targets' standard deviation, and the curvature 1.
    """
    has_spread = risk.loss.targets == "real" and risk.rows.targets.variance
    if not has_spread or not isinstance(risk, CompiledRisk):
        return None
    rows, center, spread = (
        AtConstant(risk.loss, risk.rows),
        float(risk.best_constant().scores[0]),
        risk.sizes.target,
    )

    def rise(width: float, about: float = center) -> float:
        found = (rows.mean_slope(about + width) - rows.mean_slope(about - width)) / 2
        return float(np.nan_to_num(found, nan=np.inf, posinf=np.inf))

    # A score may be on the scale of the targets, or on that of a link.
    narrow, wide = 1e-4 * min(spread, 1.0), 1e3 * max(spread, 1.0)
    near = 1e-4 * spread if rise(1e-4 * spread) < rows.typical_slope(center) else narrow
    if not rows.mean_slope(center - 100 * near) < 0 < rows.mean_slope(center + 100 * near):
        return None
    # Targets that tie with the constant make the slope jump there, which says nothing of a scale.
    jump = rise(near)
    halfway = (jump + min(rise(wide), jump + rows.typical_slope(center))) / 2
    for _ in range(_HALVINGS):
        middle = (narrow * wide) ** 0.5
        narrow, wide = (middle, wide) if rise(middle) < halfway else (narrow, middle)
    if not 0 < (curvature := rise(wide) / wide) < np.inf:
        return None
    ends = (rise(wide, center + side * _TAIL * 2 * wide) / rise(wide) for side in (-1, 1))
    return ScoreUnits(2 * wide, float(f"{curvature:.6g}"), float(np.clip(max(ends), 1, 1e3)))


def own_units(risk: RiskOnRows) -> ScoreUnits | None:
    """The units that the defaults follow, unless the loss states its curvature."""
    if risk.rows.stream.targets:
        return risk.rows.stream.targets.units
    return None if risk.loss.states_curvature() else measured_units(risk)


def default_l2(risk: RiskOnRows) -> tuple[float, Model]:
    """That of the squared loss, for scores and a loss in their own units. Also the model for it."""
    sizes, curvature = risk.sizes, 1.0
    if own := own_units(risk):
        sizes, curvature = sizes._replace(target=own.unit, slope=own.unit), own.curvature
    return curvature * float(risk.model.default_l2(sizes)), risk.model.under_default_l2(sizes)


def first_width(risk: RiskOnRows) -> float:
    """Over so much to each side, a loss with no formula for its curvature is averaged at first."""
    units = None if risk.loss.has("bends") else measured_units(risk)
    return (units.unit if units else 1.0) / 2
