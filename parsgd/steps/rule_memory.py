"""Carries a rule's state from one batch of a stream to the next.

Each batch has its own order of columns, its own scales and its own mean sample weight. So between
batches the state is kept by the user's columns, as if the rule had seen the user's gradients.
"""

import dataclasses
from typing import Any

import numpy as np

from parsgd.engine.job import RuleState
from parsgd.kernels.compiler import Array
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.rules import Rule
from parsgd.steps.rule_response import Powers, powers_of
from parsgd.steps.variables import ChangeOfVariables


class Units:
    """Translates a slot between a batch's flat vector and the user's outputs × (1 + columns)."""

    def __init__(
        self, risk: RiskOnRows, variables: ChangeOfVariables | None, weight: float
    ) -> None:
        """The batch's sample weights were divided by `weight`."""
        parts = risk.parts(np.arange(risk.size))
        self.places = np.column_stack([parts["intercept"].ravel(), np.atleast_2d(parts["weights"])])
        # The user's gradient is the batch's times this, and then in rotated columns times `_turn`.
        self.sizes = np.full(self.places.shape[1], weight)
        self._rotated, self._turn = np.zeros(0, np.intp), np.zeros((0, 0))
        if variables:
            of_objective = variables.curvature * variables.target_scale**2
            self.sizes *= variables.scale[self.places[0]] * of_objective
        if variables and (rotation := variables.rotation):  # the rows are then dense
            self._rotated = 1 + rotation.columns
            self._turn = self.sizes[self._rotated, None] * rotation.inverse
            self.sizes[self._rotated] = np.linalg.norm(self._turn, axis=0)
            self._turn /= self.sizes[self._rotated]

    def to_user(self, slot: Array, power: float, is_signed: bool) -> Array:
        values = slot[self.places].astype(float)
        self._mix(values, self._turn, is_signed)
        return values * self.sizes**power

    def from_user(self, kept: Array, power: float, is_signed: bool) -> Array:
        values, slot = kept / self.sizes**power, np.empty(kept.size)
        self._mix(values, np.linalg.inv(self._turn), is_signed)
        slot[self.places] = values
        return slot

    def _mix(self, values: Array, turn: Array, is_signed: bool) -> None:
        """A velocity turns with the columns. A sum of squares cannot, so they share its mean.

        That loses little, because all these columns have the same variance, turned or not.
        """
        if turn.size:
            own = values[:, self._rotated]
            values[:, self._rotated] = own @ turn if is_signed else own.mean(1, keepdims=True)


@dataclasses.dataclass
class RuleMemory:
    """The state of the rule for one linear model."""

    kind: type[Rule]
    powers: Powers
    slots: Array  # slots × outputs × (1 + columns), with the intercept first
    earlier_rows: int  # of the stream, from before the rule began, as after `fit`
    updates: int = 0

    @classmethod
    def create(cls, rule: Rule, batch: RiskOnRows, width: int, earlier_rows: int) -> "RuleMemory":
        # SAGA's slot is a sum over rows, from which a row's share is taken out at its next visit.
        # A stream has no next visit, so old gradients would push the weights for ever.
        powers = powers_of(rule, batch) if rule.slots and not rule.remembers_rows else Powers()
        shape = len(powers.of_slots), batch.rows.data.outputs, 1 + width
        return cls(type(rule), powers, np.zeros(shape), earlier_rows)

    def _each_slot(self, slots: Any) -> Any:
        return zip(slots, self.powers.of_slots, self.powers.is_signed, strict=False)

    def recall(self, columns: Array, units: Units) -> RuleState:
        """The state for a batch that has these columns."""
        kept = self.slots[..., np.append(0, 1 + columns)]
        slots = [units.from_user(*each) for each in self._each_slot(kept)]
        return RuleState(np.array(slots), self.updates)

    def keep(self, columns: Array, units: Units, state: RuleState) -> None:
        self.slots = np.require(self.slots, requirements="W")  # joblib may have mapped a file
        for kept, each in zip(self.slots, self._each_slot(state.slots), strict=True):
            kept[:, np.append(0, 1 + columns)] = units.to_user(*each)
        self.updates = state.updates
