"""How a rule answers to gradients. It is measured, so a user's rule has nothing to declare."""

import copy
from typing import Any, NamedTuple

import numpy as np

from parsgd.engine.job import RuleState
from parsgd.engine.updates.rule_vetting import check_state_use
from parsgd.engine.updates.state import State
from parsgd.kernels.compiler import Array, kernel, u64
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.kernels.parts import pack
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.rules.base import Rule, Update

_SETTLED = 1 << 14  # updates, after which a moving average has forgotten its start


class Powers(NamedTuple):
    """If all gradients are multiplied by c, what powers of c the rule's numbers gain."""

    of_slots: tuple[float, ...] = ()  # 1 for a velocity, 2 for a sum of squares, 0 for a count
    is_signed: tuple[bool, ...] = ()  # whether each slot changes sign with the gradients
    of_move: float = 1.0  # 1 for SGD and Momentum, 0 for Adagrad and Adam
    # Under a steady gradient, move t is like t to this power: -1/2 for Adagrad, and otherwise 0.
    of_time: float = 0.0


def powers_of(rule: Rule, risk: RiskOnRows) -> Powers:
    check_state_use(rule, risk.dtype)
    fresh = RuleState(np.zeros((rule.slots, 1)))

    def after(gradient: float, updates: int) -> Array:
        slots, directions, factors = _respond(rule, risk, fresh, gradient, updates)
        return np.append(slots, directions * factors)

    with np.errstate(all="ignore"):
        ratios = after(-4.0, 2) / after(1.0, 2)
        slowing = after(1.0, 4 * _SETTLED)[-1] / after(1.0, _SETTLED)[-1]
        # To the nearest half, because an epsilon makes the ratios inexact.
        powers = np.round(np.log2(np.abs(np.append(ratios, slowing)))) / 2
    *of_slots, of_move, of_time = np.nan_to_num(powers, posinf=0, neginf=0).tolist()
    return Powers(tuple(of_slots), tuple((ratios[:-1] < 0).tolist()), of_move, of_time)


def step_factors(rule: Rule, risk: RiskOnRows, state: RuleState) -> Array:
    """The factor that the rule would now put on each weight's step, given no gradient."""
    return _respond(rule, risk, state, 0.0, 1)[2]


def _respond(
    rule: Rule, risk: RiskOnRows, start: RuleState, gradient: float, updates: int
) -> tuple[Array, Array, Array]:
    """The slots, directions and factors after so many updates with one gradient for all weights."""
    slots = np.array(start.slots, risk.dtype, order="C")
    w, values, directions, factors = np.zeros((4, slots.shape[1]), risk.dtype)
    state = State.create(rule, w, tuple(slots), risk.usage.inverse_counts)
    state = state._replace(earlier=start.updates)
    packed = pack(copy.deepcopy(rule), risk.dtype)  # its methods may write to its arrays
    whole = Update(values, np.zeros(0, np.uint32))
    with pointing_at_users_line():
        _repeat(packed, state, whole, gradient, updates, directions, factors)
    return slots, directions, factors


@kernel
def _repeat(
    rule: Any,
    kept: State,
    update: Update,
    gradient: float,
    updates: int,
    directions: Array,
    factors: Array,
) -> None:
    for number in range(updates):
        state = kept.during(kept.w, 0, number)
        for j in range(u64(kept.w.size)):
            update.values[j] = gradient
        rule.begin_update(state, update)
        for j in range(u64(kept.w.size)):
            directions[j], factors[j] = rule.direction(state, j, update.values[j])
