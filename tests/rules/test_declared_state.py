"""A rule may use only the state that it declares."""

import numpy as np
import pytest
from helpers import problem

import parsgd
from parsgd.engine.updates.rule_vetting import check_state_use


class Remembers(parsgd.Rule):
    slot: int = 0

    def direction(self, state, j, gradient):
        if gradient < 0:
            state.set(self.slot, j, gradient)
        return gradient, 1


class HasOne(Remembers):
    slots = 1


class Swaps(parsgd.rules.SAGA):
    remembers_rows = False


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (Remembers(), "slot 0 of its state, but has slots = 0; set `slots = 1`"),
        (HasOne(2), "slot 2 of its state, but has slots = 1; set `slots = 3`"),
        (Swaps(), "set `remembers_rows = True`"),
    ],
)
def test_undeclared_state_is_refused(rule, words):
    with pytest.raises(parsgd.OptionError, match=words):
        parsgd.run(problem(), parsgd.Sequential(rule=rule))


def test_the_trial_of_a_sound_rule_leaves_no_trace(capsys):
    class Counts(parsgd.Rule):
        calls: np.ndarray
        slots = 1

        def direction(self, state, j, gradient):
            self.calls[0] += 1
            print(state.get(0, j))
            return gradient, 1

    rule = Counts(np.zeros(1))
    check_state_use(rule, "float32")
    assert rule.calls[0] == 0 and capsys.readouterr().out == ""
