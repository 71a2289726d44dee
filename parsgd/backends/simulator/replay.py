"""Brings new fibers to where the old ones were suspended, so that a saved run goes on exactly.

A fiber's stack cannot be stored, and at no moment are all fibers between two rows. But a loop keeps
nothing from one row to the next. So before a save, the fibers take their turns one at a time, and
the memory that steers them is noted before each. Once every fiber has been through a whole row,
that is enough: a new fiber takes those turns again, sees the same memory, and ends with the same
stack. What it writes meanwhile does not matter, since all memory is restored afterwards.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.kernels.compiler import Array


class Memory:
    """Some arrays, read and written as one vector of their bits."""

    def __init__(self, arrays: list[Array]) -> None:
        self._views = [array.view(f"u{array.itemsize}") for array in arrays]
        self._ends = np.cumsum([view.size for view in self._views])

    def read(self) -> Array:
        return np.concatenate(self._views, None, dtype=np.uint64)

    def write(self, bits: Array) -> None:
        for view, part in zip(self._views, np.split(bits, self._ends[:-1]), strict=True):
            view[...] = part.reshape(view.shape)


class Recording:
    def __init__(self, memory: Memory, fibers: int) -> None:
        self._memory = memory
        self._first = self._latest = memory.read()
        self._turns: list[int] = []  # the fiber of each
        self._changes: list[Array] = []  # before each: places, and their new bits
        self._tops = [
            list[int]() for _ in range(fibers)
        ]  # the turns after which each was at its top
        self._lacking = fibers  # that have not been there twice

    def before_turn(self, fiber: int) -> None:
        bits = self._memory.read()
        places = np.flatnonzero(bits != self._latest)
        self._latest = bits
        self._turns.append(fiber)
        self._changes.append(np.stack([places.astype(np.uint64), bits[places]]))

    def note_top(self) -> None:
        """The turn has ended at the top of the fiber's loop."""
        tops = self._tops[self._turns[-1]]
        tops.append(len(self._turns))
        self._lacking -= len(tops) == 2

    @property
    def is_complete(self) -> bool:
        return self._lacking == 0

    def saved(self) -> dict[str, Any]:
        return {
            "first": self._first,
            "turns": np.array(self._turns),
            "changes": np.concatenate(self._changes, 1),
            "ends": np.cumsum([each.shape[1] for each in self._changes]),
            "from": np.array([tops[-2] for tops in self._tops]),
        }


def replay(
    saved: dict[str, Any],
    memory: Memory,
    go_to_top: Callable[[int], None],
    take_turn: Callable[[int], None],
) -> None:
    bits, has_begun = saved["first"], set[int]()
    changes = np.split(saved["changes"], saved["ends"][:-1], axis=1)
    for turn, (fiber, (places, new)) in enumerate(
        zip(saved["turns"].tolist(), changes, strict=True)
    ):
        bits[places] = new
        if turn < saved["from"][fiber]:
            continue
        if fiber not in has_begun:
            has_begun.add(fiber)
            memory.write(bits)
            go_to_top(fiber)
        memory.write(bits)
        take_turn(fiber)
