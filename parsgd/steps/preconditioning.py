"""What the automatic step does for data on which one step size would not work.

It trains in standardised, uncorrelated variables, starts from the best constant, and caps the step
of any row that would overshoot. Data that needs none of this is trained as it is.
"""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.data.matrix import Prepared, row_squares
from parsgd.engine.updates.penalty import Penalty
from parsgd.kernels.compiler import Array
from parsgd.kernels.rows import DenseRows
from parsgd.problem.compiled.conditioning import TARGETS, needs, tail_curvature
from parsgd.problem.compiled.score_units import own_units
from parsgd.problem.constant import best_constant
from parsgd.problem.risk import Risk
from parsgd.rules import Rule
from parsgd.steps.changed_rows import changed_rows
from parsgd.steps.variables import ChangeOfVariables, can_rotate, can_scale_targets
from parsgd.support.values import is_built_in


@dataclasses.dataclass(frozen=True)
class Preconditioned:
    risk: Risk  # in the new variables
    variables: ChangeOfVariables
    constant: Array  # the best constant score, in the new variables

    def start(self, seed: int) -> Array:
        """The starting weights, in the user's variables."""
        v, intercepts = self.risk.initial(seed).astype(np.float64), self.variables.layout.intercepts
        v[intercepts] = self.constant[: intercepts.size]
        return self.variables.to_user(v)


def precondition(
    risk: Risk, penalty: Penalty, rule: Rule, agree: Callable[[Any], Any] = lambda own: own
) -> Preconditioned | None:
    """`agree` gives every MPI rank the first rank's rotation, as eigenvectors are not unique."""
    is_for_data = bool(needs(risk)) or can_rotate(risk, penalty)
    # An adaptive rule's constants, such as epsilon, are meant for gradients of about 1.
    if not is_for_data and not (rule.is_adaptive and can_scale_targets(risk)):
        return None
    # Only the latest is kept, since each holds a copy of X.
    key = penalty, type(risk.objective.model), type(risk.objective.loss)
    known_key, found = risk.derived.pop(precondition, (None, None))
    if known_key != key:
        del found
        found = _first_that_is_equivalent(risk, penalty)
    if found.variables.rotation:
        agreed = agree(found.variables)
        if not np.array_equal(agreed.rotation.basis, found.variables.rotation.basis):
            found = Preconditioned(_in_new_variables(risk, agreed), agreed, found.constant)
    risk.derived[precondition] = key, found
    return found


def rescales_columns(risk: Risk, penalty: Penalty) -> bool:
    """If only a rule or a network minds the targets' unit, there is no call for a copy of X."""
    troubles = set(needs(risk)) - (set() if risk.model.linear else {TARGETS})
    return bool(troubles) or can_rotate(risk, penalty)


def _first_that_is_equivalent(risk: Risk, penalty: Penalty) -> Preconditioned:
    with_columns = rescales_columns(risk, penalty)
    # The change of variables assumes a form of model, so with the user's own it is tried out.
    for columns, targets in (True, True), (True, False), (False, True), (False, False):
        variables = ChangeOfVariables.create(risk, penalty, columns and with_columns, targets)
        changed = _in_new_variables(risk, variables)
        if is_built_in(type(risk.model)) or _is_equivalent(risk, changed, variables):
            break
    constant = (best_constant(risk).scores - variables.target_center) / variables.target_scale
    is_centred = variables.target_center or variables.target_scale != 1
    return Preconditioned(
        changed, variables, constant - (0 if is_centred else risk.objective.offset)
    )


def _in_new_variables(risk: Risk, variables: ChangeOfVariables) -> Risk:
    objective, rows, counts = risk.objective, risk.data.X, risk.feature_counts
    squares = np.empty(objective.y.size)
    if variables.columns is not None:
        rows, counts = changed_rows(risk, variables.columns)
    if risk.has_values:
        row_squares(rows.values, _row_starts(risk, rows), squares)
    else:
        squares[:] = np.diff(_row_starts(risk, rows))
    center, unit, own = variables.target_center, variables.target_scale, own_units(risk)
    # Only the squared loss is the same function of rescaled targets. Others keep the user's.
    y = objective.y if own else (objective.y.astype(np.float64) - center) / unit
    changed = copy.copy(risk)  # on MPI, it keeps the numbers of this rank's rows
    changed.model = risk.model.for_targets_divided_by(variables.target_scale)
    prepared = Prepared(rows, counts, risk.renumbering, squares)
    data, targets = risk.data._replace(X=rows), y.astype(risk.dtype)
    changed.set_rows(data, prepared, targets, objective.sample_weight)
    changed.extra_curvature = own.tail if own else tail_curvature(changed)
    if own:
        offset = center if unit != 1 or center else objective.offset
        changed.standardise_scores(offset, unit, 1 / (own.curvature * unit), own.unit / unit)
    elif risk.known_targets:
        changed.know_targets(risk.known_targets.standardised(center, unit))
    changed.allow_for_change(variables.penalty_factors(), squares)
    return changed


def _row_starts(risk: Risk, rows: Any) -> Array:
    count = risk.objective.y.size
    if hasattr(rows, "starts"):
        return rows.starts
    return np.arange(count + 1) * (risk.data.features if isinstance(rows, DenseRows) else 2)


def _is_equivalent(risk: Risk, changed: Risk, variables: ChangeOfVariables) -> bool:
    noise = np.random.default_rng(0).standard_normal(risk.size)
    v = changed.initial(0) + noise / np.sqrt(changed.mean_square)
    factor = 1.0 if own_units(risk) else variables.target_scale**2
    ours, theirs = changed.value(v) * factor, risk.value(variables.to_user(v))
    return bool(np.isclose(ours, theirs, rtol=1e-4, atol=0))
