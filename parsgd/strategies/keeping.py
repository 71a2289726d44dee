"""For a method that keeps too much between rounds to read well as keys of `worker.state`."""

from typing import Any

import numpy as np


def keep_in(state: dict[str, Any], record: object) -> None:
    """Make a record's attributes the entries of `state`. Entries that are there already win.

    The record's arrays stay the same objects, since kernels may be bound to them.
    """
    for name, value in vars(record).items():
        if isinstance(value, np.ndarray) and name in state:
            value[...] = state.pop(name)
        state.setdefault(name, value)
    record.__dict__ = state
