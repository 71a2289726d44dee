"""A change of variables under which the columns, and the scores of real targets, are standardised.

Training on z = (x − center) / scale with the weights v = scale · w gives the same scores, if a bias
takes up the centring. The penalty on v is then l2 / scale², so the objective stays the user's.
Correlated columns are rotated before they are scaled, which leaves the L2 penalty as it is.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.problem.compiled.conditioning import column_moments
from parsgd.problem.compiled.score_units import own_units
from parsgd.problem.penalty import Penalty
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.problem.rows.statistics import ScoreUnits
from parsgd.steps.correlation import Rotation, are_correlated, find_rotation

_NONE = np.zeros(0, np.intp)


@dataclasses.dataclass(frozen=True)
class Places:
    """Where the parts that the change of variables needs lie in a model's vector."""

    parts: dict[str, Array]
    inputs: Array  # units × columns: the weights that multiply the columns
    biases: Array  # one for each unit, or none
    intercepts: Array  # one for each output, or none

    @classmethod
    def of(cls, risk: RiskOnRows) -> "Places":
        features = risk.rows.data.features
        parts = risk.model.split(risk.rows.data, np.arange(risk.size), np.arange(features))
        weights = parts["weights"]
        has_inputs = weights.shape[-1:] == (features,) and risk.rows.has_values
        inputs = weights.reshape(-1, features) if has_inputs else _NONE

        def free(name: str, size: int) -> Array:
            at = np.ravel(parts.get(name, _NONE))
            is_free = (
                at.size == size and (at < risk.unpenalised).all() and risk.usage.counts[at].all()
            )
            return at if is_free else _NONE

        bias = "hidden_bias" if "hidden_bias" in parts else "intercept"
        return cls(
            parts, inputs, free(bias, len(inputs)), free("intercept", risk.rows.data.outputs)
        )


class Columns(NamedTuple):
    """The columns are centred, some of them may be rotated, and then all are scaled."""

    center: Array
    rotation: Rotation | None
    scale: Array

    @classmethod
    def create(
        cls, risk: RiskOnRows, penalty: Penalty, centred: bool, units: ScoreUnits
    ) -> "Columns":
        center, spread = column_moments(risk.rows, centred)
        # A column may be so small that the penalty holds its weight at 0. Enlarging it further
        # would only add noise to the other weights.
        # The penalties are taken as they would be for targets with a spread of 1.
        l2, l1 = (each / units.curvature / risk.rows.mean_bend for each in (penalty.l2, penalty.l1))
        unit = units.unit ** (risk.model.target_exponents.get("weights", 1) - 1)
        least = unit * max(np.sqrt(l2), 1e-3 * l1 / units.unit)
        scale, rotation = np.where(spread > 0, np.maximum(spread, least), 1.0), None
        if can_rotate(risk, penalty):
            rotation = find_rotation(risk, center, l2)
            scale[rotation.columns] = rotation.scale
        return cls(center, rotation, scale)


def can_rotate(risk: RiskOnRows, penalty: Penalty) -> bool:
    """An L1 penalty would not be separable in rotated columns."""
    return not penalty.l1 and are_correlated(risk)


def can_scale_targets(risk: RiskOnRows) -> bool:
    return bool(risk.model.target_exponents and (risk.loss.is_quadratic or own_units(risk)))


@dataclasses.dataclass(frozen=True)
class ChangeOfVariables:
    """Translates between the user's vector w and the vector v that is trained."""

    places: Places
    columns: Columns | None
    target_center: float
    target_scale: float
    curvature: float  # the objective of v is the user's, divided by this and by target_scale²
    scale: Array  # v = scale · w, apart from the centring and the rotation
    shift: float  # what the intercepts gain from the centring of the targets
    penalty_scale: float  # l2 is multiplied by its square, so that an even penalty stays even

    @classmethod
    def create(
        cls, risk: RiskOnRows, penalty: Penalty, columns: bool = True, targets: bool = True
    ) -> "ChangeOfVariables":
        places, scale, changed = Places.of(risk), np.ones(risk.size), None
        own = own_units(risk)
        units = own or ScoreUnits(risk.sizes.target, 1.0, 1.0)
        if columns and places.inputs.size:
            changed = Columns.create(risk, penalty, places.biases.size > 0, units)
            scale[places.inputs] = changed.scale
        center, spread, shift = 0.0, 1.0, 0.0
        exponents = risk.model.target_exponents
        if targets and can_scale_targets(risk) and exponents.keys() <= places.parts.keys():
            center, spread = float(risk.offset), units.unit
            shift = (
                float(risk.best_constant().scores[0]) - center if places.intercepts.size else 0.0
            )
            for name, exponent in exponents.items():
                scale[places.parts[name]] /= spread**exponent
        penalty_scale = spread ** (exponents.get("weights", 1) - 1)
        return cls(
            places, changed, center + shift, spread, units.curvature, scale, shift, penalty_scale
        )

    @property
    def rotation(self) -> Rotation | None:
        return self.columns.rotation if self.columns else None

    def _centring(self, w: Array) -> Array:
        if self.columns is None or not self.places.biases.size:
            return np.zeros(self.places.biases.size)
        return np.einsum("ij,j->i", w[self.places.inputs], self.columns.center)

    def to_user(self, v: Array) -> Array:
        w = v / self.scale
        if rotation := self.rotation:
            at = self.places.inputs[:, rotation.columns]
            w[at] = np.einsum("ij,kj->ik", w[at], rotation.basis)
        w[self.places.biases] -= self._centring(w)
        w[self.places.intercepts] += self.shift
        return w

    def from_user(self, w: Array) -> Array:
        v = w.astype(np.float64)
        v[self.places.biases] += self._centring(v)
        v[self.places.intercepts] -= self.shift
        if rotation := self.rotation:
            at = self.places.inputs[:, rotation.columns]
            v[at] = np.einsum("ij,kj->ik", v[at], rotation.inverse)
        return v * self.scale

    def gradient(self, by_user: Array) -> Array:
        """The gradient by v of a function whose gradient by w is given."""
        gradient, places = by_user.copy(), self.places
        if self.columns is not None and places.biases.size:
            gradient[places.inputs] -= np.outer(by_user[places.biases], self.columns.center)
        if rotation := self.rotation:
            at = places.inputs[:, rotation.columns]
            gradient[at] = np.einsum("ij,jk->ik", gradient[at], rotation.basis)
        return gradient / self.scale

    def penalty(self, of_user: Penalty) -> Penalty:
        """The penalty on v, apart from the `penalty_factors`."""
        l2, l1 = of_user.l2 * self.penalty_scale**2, of_user.l1 * self.penalty_scale
        l2, l1 = l2 / self.curvature, l1 / self.curvature / self.target_scale
        return dataclasses.replace(of_user, l2=l2, l1=l1)

    def penalty_factors(self) -> Array:
        """What l2 is multiplied by for each entry of v. The limit keeps float32 finite."""
        scale = self.scale * (self.target_scale * self.penalty_scale)
        return np.minimum(scale, 1e100).clip(1e-15) ** -2.0
