"""Calls a `BatchModel` for rows that are given by their numbers."""

import contextlib
import site
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models.batch_model import BatchModel
from parsgd.problem.compiled.objective import Objective

EVALUATED_ROWS = 256  # at a time
MOST_ROWS = 4096  # a larger batch is computed in parts if it can be, to bound the memory

# From the rows' numbers, a dtype, a seed, whether it is for training, and room for the gradient.
MakeBatch = Callable[[Array, Any, int, bool, Any], Any]


class BatchFeed(Protocol):
    """Where a model's batches come from: prepared arrays, or the items of a data set."""

    def batches_of(self, objective: Objective) -> MakeBatch: ...

    def adds_up(self) -> bool:
        """Whether a batch's loss is known to be the mean of its rows' losses."""


@contextlib.contextmanager
def naming_the_users_line(what: str, rows: int = 0) -> Iterator[None]:
    try:
        yield
    except OptionError:
        raise
    except Exception as error:
        installed = sysconfig.get_path("stdlib"), *site.getsitepackages()
        others = *installed, site.getusersitepackages(), str(Path(__file__).parents[1]) + "/"
        place = ""
        for frame, line in traceback.walk_tb(error.__traceback__):
            # Code that was copied to a worker has lost its file's name, but its globals have not.
            file = frame.f_globals.get("__file__") or frame.f_code.co_filename
            if not file.startswith(others):
                place = f" at {file}, line {line}, in {frame.f_code.co_qualname}"
        hint = "; does the strategy need a batch_size?" if rows == 1 else ""
        batch = f", for a batch of {rows:,}" if rows else ""
        raise OptionError(
            f"{what} failed{place}{batch}: {type(error).__name__}: {error}{hint}"
        ) from error


class PythonModel:
    """A model with its data."""

    def __init__(self, model: BatchModel, feed: BatchFeed, objective: Objective) -> None:
        self.model, self._feed, self._batch = model, feed, feed.batches_of(objective)
        self._name = type(model).__name__

    def loss(self, w: Array, rows: Array, seed: int) -> float:
        with naming_the_users_line(self._name, rows.size):
            return float(self.model.loss(w, self._batch(rows, w.dtype, seed, False, None)))

    def loss_and_gradient(
        self, w: Array, rows: Array, seed: int, training: bool, out: Array
    ) -> float:
        """Return the mean loss of the rows, and put its gradient in `out`."""
        name = self._name
        with naming_the_users_line(name, rows.size):
            answer = self.model.loss_and_gradient(
                w, self._batch(rows, w.dtype, seed, training, out)
            )
        if not isinstance(answer, tuple | list) or len(answer) != 2 or np.ndim(answer[0]):
            raise OptionError(f"{name}.loss_and_gradient must return a number and a gradient")
        if answer[1] is not out:
            if np.shape(answer[1]) != w.shape:
                raise OptionError(
                    f"{name} gives a gradient of shape {np.shape(answer[1])} for {w.size} weights"
                )
            out[:] = answer[1]
        return float(answer[0])

    def mean_gradient(self, w: Array, rows: Array, seed: int, out: Array) -> None:
        if rows.size <= MOST_ROWS or not (self._feed.adds_up() and self.model.splits_batches()):
            self.loss_and_gradient(w, rows, seed, True, out)
        else:
            out[:], own = 0, np.empty_like(out)
            for k, part in enumerate(np.array_split(rows, -(-rows.size // MOST_ROWS))):
                self.loss_and_gradient(w, part, (seed + (k << 20)) % 2**32, True, own)
                out += part.size / rows.size * own

    def find_buffers(
        self, w: Array, changed: Mapping[str, Array], parts: list[Array]
    ) -> dict[str, Array]:
        batches = (self._batch(rows, w.dtype, k, False, None) for k, rows in enumerate(parts))
        with naming_the_users_line(self._name, parts[0].size):
            return self.model.find_buffers(w, changed, batches)

    def seconds_for(self, w: Array, rows: Array) -> float | None:
        with naming_the_users_line(self._name, rows.size):
            return self.model.seconds_for(w, self._batch(rows, w.dtype, 0, True, None))

    def vet(self, parts: list[Array], dtype: Any) -> None:
        batches = [self._batch(rows, dtype, k, True, None) for k, rows in enumerate(parts)]
        with naming_the_users_line(self._name, parts[0].size), np.errstate(all="ignore"):
            self.model.vet(batches, dtype)
