"""Trial updates that catch a user's rule using state that it has not declared.

Compiled code checks no bounds, so such a rule would write over other memory. The trial runs the
rule's methods as plain Python, and so adds nothing to the loop.
"""

import collections
import contextlib
import copy
import io
from typing import Any

import numpy as np

from parsgd.errors import OptionError
from parsgd.rules.base import Rule, Update
from parsgd.support.values import is_built_in

_GRADIENTS = 1.0, -1.0, 0.0, 1e-6, 1e6, -1e6  # varied, in order to reach a rule's branches


class _WatchedState:
    """Has the interface of `State` for one coordinate, and notes what is used."""

    def __init__(self, real: Any) -> None:
        self._real = real
        self.slots: dict[int, Any] = collections.defaultdict(real)
        self.has_swapped = self.has_looked_back = False

    def get(self, slot: int, j: int) -> Any:
        return self.slots[int(slot)]

    def set(self, slot: int, j: int, value: Any) -> None:
        self.slots[int(slot)] = self._real(value)

    def add(self, slot: int, j: int, amount: Any) -> None:
        self.set(slot, j, self.get(slot, j) + amount)

    def weight(self, j: int) -> Any:
        return self._real(0.5)

    def weight_as_read(self, j: int) -> Any:
        self.has_looked_back = True
        return self._real(0.25)

    def epoch(self) -> int:
        return 1

    def updates(self) -> int:
        return 1

    def is_penalised(self, j: int) -> bool:
        return True

    def inverse_count(self, j: int) -> Any:
        return self._real(1)

    def slope(self, i: int, k: int) -> Any:
        return self.swap(i, k, 0)

    def swap(self, i: int, k: int, slope: Any) -> Any:
        self.has_swapped = True
        return self._real(0)


def check_state_use(rule: Rule, dtype: Any) -> None:
    if is_built_in(type(rule)):
        return
    real, name = np.dtype(dtype).type, type(rule).__name__
    state, first = _WatchedState(real), np.uint64(0)
    trial = copy.deepcopy(rule)  # its methods may write to its arrays
    with np.errstate(all="ignore"), contextlib.redirect_stdout(io.StringIO()):
        for gradient in _GRADIENTS:
            # Any other mistake is left to the compiler, which names its line.
            with contextlib.suppress(Exception):
                trial.begin_row(state, first, np.full(1, gradient, real))
            with contextlib.suppress(Exception):
                trial.begin_update(state, Update(np.full(1, gradient, real), np.zeros(1, int)))
            with contextlib.suppress(Exception):
                trial.direction(state, first, real(gradient))
    if outside := [slot for slot in state.slots if not -rule.slots <= slot < rule.slots]:
        slot = max(outside, key=abs)
        raise OptionError(
            f"{name} uses slot {slot} of its state, but has slots = {rule.slots}; "
            f"set `slots = {max(slot + 1, -slot)}` in the class"
        )
    if state.has_swapped and not rule.remembers_rows:
        raise OptionError(
            f"{name} calls state.swap or state.slope; set `remembers_rows = True` in the class"
        )
    if state.has_looked_back and not rule.remembers_weights:
        raise OptionError(
            f"{name} calls state.weight_as_read; set `remembers_weights = True` in the class"
        )
