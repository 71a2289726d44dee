"""What the automatic step does for data on which one step size would not work.

It trains in standardised, uncorrelated variables, starts from the best constant, and caps the step
of any row that would overshoot. Data that needs none of this is trained as it is.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.data.matrix import Prepared, row_squares
from parsgd.kernels.compiler import Array
from parsgd.kernels.rows import DenseRows
from parsgd.problem.compiled.conditioning import TARGETS, needs, tail_curvature
from parsgd.problem.compiled.risk import CompiledRisk, Rescaling
from parsgd.problem.compiled.score_units import own_units
from parsgd.problem.penalty import Penalty
from parsgd.problem.risk import Risk
from parsgd.problem.rows.arrays import RowArrays
from parsgd.problem.rows.statistics import Targets
from parsgd.problem.rows.training import TrainingRows
from parsgd.rules import Rule
from parsgd.steps.changed_rows import changed_rows
from parsgd.steps.variables import ChangeOfVariables, can_rotate, can_scale_targets
from parsgd.support.values import is_built_in


@dataclasses.dataclass(frozen=True)
class Preconditioned:
    risk: CompiledRisk  # in the new variables
    variables: ChangeOfVariables
    constant: Array  # the best constant score, in the new variables

    def start(self, seed: int) -> Array:
        """The starting weights, in the user's variables."""
        v, intercepts = self.risk.initial(seed).astype(np.float64), self.variables.places.intercepts
        v[intercepts] = self.constant[: intercepts.size]
        return self.variables.to_user(v)


def precondition(
    risk: Risk, penalty: Penalty, rule: Rule, agree: Callable[[Any], Any] = lambda own: own
) -> Preconditioned | None:
    """`agree` gives every MPI rank the first rank's rotation, as eigenvectors are not unique."""
    if not isinstance(risk, CompiledRisk):
        return None
    is_for_data = bool(needs(risk)) or can_rotate(risk, penalty)
    # An adaptive rule's constants, such as epsilon, are meant for gradients of about 1.
    if not is_for_data and not (rule.is_adaptive and can_scale_targets(risk)):
        return None
    found = risk.memo.answer(
        precondition, lambda: _first_that_is_equivalent(risk, penalty), penalty
    )
    if found.variables.rotation:
        agreed = agree(found.variables)
        if not np.array_equal(agreed.rotation.basis, found.variables.rotation.basis):
            found = Preconditioned(_in_new_variables(risk, agreed), agreed, found.constant)
            risk.memo.replace(precondition, found, penalty)
    return found


def rescales_columns(risk: CompiledRisk, penalty: Penalty) -> bool:
    """If only a rule or a network minds the targets' unit, there is no call for a copy of X."""
    troubles = set(needs(risk)) - (set() if risk.model.linear else {TARGETS})
    return bool(troubles) or can_rotate(risk, penalty)


def _first_that_is_equivalent(risk: CompiledRisk, penalty: Penalty) -> Preconditioned:
    with_columns = rescales_columns(risk, penalty)
    # The change of variables assumes a form of model, so it is tried. Ours are known to pass.
    for columns, targets in (True, True), (True, False), (False, True), (False, False):
        variables = ChangeOfVariables.create(risk, penalty, columns and with_columns, targets)
        changed = _in_new_variables(risk, variables)
        if is_built_in(type(risk.model)) or _is_equivalent(risk, changed, variables):
            break
    constant = (risk.best_constant().scores - variables.target_center) / variables.target_scale
    is_centred = variables.target_center or variables.target_scale != 1
    return Preconditioned(changed, variables, constant - (0 if is_centred else risk.offset))


def _in_new_variables(risk: CompiledRisk, variables: ChangeOfVariables) -> CompiledRisk:
    center, unit, own = variables.target_center, variables.target_scale, own_units(risk)
    model = risk.model.for_targets_divided_by(unit)
    # Only a quadratic loss is the same function of rescaled targets. Others keep the user's.
    y = risk.rows.y if own else (risk.rows.y.astype(np.float64) - center) / unit
    rows = _rows_in_new_variables(risk, variables, y.astype(risk.dtype))
    rescaling = Rescaling(variables.penalty_factors(), tail_curvature(model, risk.loss, rows))
    if own:
        rescaling = rescaling._replace(
            extra_curvature=own.tail,
            offset=center if unit != 1 or center else float(risk.offset),
            unit=unit,
            gain=1 / (own.curvature * unit),
        )
        rows = dataclasses.replace(rows, targets=Targets(0.0, (own.unit / unit) ** 2))
    elif known := rows.stream.targets:
        rows = rows.within(rows.stream._replace(targets=known.standardised(center, unit)))
    return CompiledRisk(model, risk.loss, rows, rescaling)


def _rows_in_new_variables(
    risk: CompiledRisk, variables: ChangeOfVariables, y: Array
) -> TrainingRows:
    old, squares = risk.rows, np.empty(y.size)
    X, counts, weights = old.data.X, old.feature_counts, old.sample_weight
    if variables.columns is not None:
        X, counts = changed_rows(risk, variables.columns)
    if old.has_values:
        row_squares(X.values, _row_starts(risk, X), squares)
    else:
        squares[:] = np.diff(_row_starts(risk, X))
    # Each row's squared norm caps its step, unless the model does that itself.
    for_cap = (weights if weights.size else 1.0) * (squares + old.data.intercept)
    for_cap = y[:0] if risk.model.caps_steps else for_cap.astype(y.dtype)
    arrays = RowArrays(old.data._replace(X=X), y, weights, for_cap)
    prepared, is_real = Prepared(X, counts, old.renumbering, squares), risk.loss.targets == "real"
    new = TrainingRows.measure(arrays, prepared, is_real, old.spread, old.bends)
    return dataclasses.replace(new, stream=old.stream)


def _row_starts(risk: CompiledRisk, rows: Any) -> Array:
    count = risk.rows.y.size
    if hasattr(rows, "starts"):
        return rows.starts
    return np.arange(count + 1) * (risk.rows.data.features if isinstance(rows, DenseRows) else 2)


def _is_equivalent(risk: CompiledRisk, changed: CompiledRisk, variables: ChangeOfVariables) -> bool:
    noise = np.random.default_rng(0).standard_normal(risk.size)
    v = changed.initial(0) + noise / np.sqrt(changed.rows.lengths.mean)
    factor = 1.0 if own_units(risk) else variables.target_scale**2
    ours, theirs = changed.value(v) * factor, risk.value(variables.to_user(v))
    return bool(np.isclose(ours, theirs, rtol=1e-4, atol=0))
