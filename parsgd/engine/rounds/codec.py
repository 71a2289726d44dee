"""Compresses one process's updates, with the error feedback that goes with any compressor."""

from typing import Any

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.rounds.compression import Combine
from parsgd.engine.rounds.messages import Compressed
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models.base import Layout
from parsgd.problem.gradients import Gradient
from parsgd.storage.plain import CannotBeKept, restore_attributes
from parsgd.support.values import Value


def _values(update: Array) -> Array:
    return np.ravel(update.values if isinstance(update, Gradient) else update)


class Codec:
    """One process's use of the strategy's compressor. Without one, messages pass unchanged."""

    def __init__(self, job: Job, rank: int) -> None:
        self.compressor, self._job = job.compressor, job
        self._rng: Any = self.compressor and np.random.default_rng([job.seed, rank, 3])
        self._memories: dict[tuple[Any, int], Array] = {}  # by an update's name and size
        self._started: dict[tuple[Any, int], Any] = {}  # likewise
        self._is_vetted = False
        self._idle = job.source.idle_weights  # they are no part of an update

    def compress(self, update: Array, name: Any, worth: float) -> Any:
        """`worth` is what each entry of the update will move a weight by.

        The memory is kept as a change of the weights. So a part of a gradient that is sent late
        still has the step size that it was due.
        """
        is_gradient = isinstance(update, Gradient)
        if self.compressor is None or (is_gradient and self.compressor.is_lossless):
            return update
        whole = self._with_memory(update, name, worth)
        own, idle = self._own(name, whole.size), 0
        # One that was given the layout needs every entry in its place.
        if (
            own is self.compressor
            and whole.size == self._job.size
            and not whole[: self._idle].any()
        ):
            idle = self._idle
        tally = update.tally.copy() if isinstance(update, Gradient) else None
        content = own.encode(whole[idle:].copy(), self._rng)
        message = Compressed(content, whole.size, idle, tally)
        if own is not self.compressor and not self._is_vetted and whole.any():
            first, self._is_vetted = self._decoded(message).copy(), True
            if not np.array_equal(first, self._decoded(message), equal_nan=True):
                raise OptionError(
                    f"the `decode` of {self.compressor!r} must keep no state: any process may "
                    "decode a message, any number of times"
                )
        if self._remembers(worth):
            self._remember(name, whole, self._decoded(message), worth)
        return message

    def can_all_reduce(self, update: Array, name: Any) -> bool:
        return hasattr(self._own(name, _values(update).size), "all_reduce")

    async def all_reduce(self, update: Array, name: Any, worth: float, combine: Combine) -> Array:
        """The merged values, for a compressor whose messages can be added on their way."""
        whole = self._with_memory(update, name, worth)
        merged, sent = await self._own(name, whole.size).all_reduce(whole.copy(), combine)
        if self._remembers(worth):
            self._remember(name, whole, sent, worth)
        return merged

    def name_for(self, update: Array, name: Any, place_in_round: int) -> Any:
        """An update with no name is known by its place among those of its round."""
        if name is not None:
            return name
        size = _values(update).size
        if size < self._job.size and self._remembers(1.0):  # parts may take turns at one place
            raise OptionError(
                f"this update has {size:,} of the {self._job.size:,} weights; give it a `name`, so "
                "that error feedback can tell it from other parts"
            )
        return ("unnamed", place_in_round) if place_in_round else None

    def forget(self) -> None:
        self._memories.clear()

    def _remember(self, name: Any, whole: Array, sent: Array, worth: float) -> None:
        self._memories[name, whole.size] = (worth * (whole - sent)).astype(whole.dtype)

    def _own(self, name: Any, size: int) -> Any:
        if (name, size) not in self._started:
            job = self._job
            assert self.compressor is not None
            layout = job.layout if size == job.size else Layout(update=(slice(0, size), (size,)))
            common = np.random.default_rng([job.seed, 7])
            if not hasattr(own := self.compressor.start(layout, common), "encode"):
                raise OptionError(f"{self.compressor!r}.start must return an object with `encode`")
            self._started[name, size] = own
        return self._started[name, size]

    def _remembers(self, worth: float) -> bool:
        return self.compressor is not None and self.compressor.error_feedback and worth > 0

    def _with_memory(self, update: Array, name: Any, worth: float) -> Array:
        whole = _values(update).astype(self._job.dtype)
        if self._remembers(worth):
            whole += self._memories.get((name, whole.size), 0) / worth
        return whole

    def decompress(self, message: Any) -> Any:
        if not isinstance(message, Compressed):
            return message
        job, values = self._job, self._decoded(message)
        if message.tally is None:
            return values
        return job.source.gradient_of(values, message.tally, job.rows)

    def _decoded(self, message: Compressed) -> Array:
        size = message.size - message.idle
        values = np.asarray(self._own(None, message.size).decode(message.content, size))
        if values.shape != (size,):
            name = type(self.compressor).__name__
            raise OptionError(f"{name}.decode must return {size} numbers, not {values.shape}")
        return np.append(np.zeros(message.idle, values.dtype), values) if message.idle else values

    def saved(self) -> dict[str, Any]:
        started = {key: _state_of(own, self.compressor) for key, own in self._started.items()}
        return {"rng": self._rng, "memories": self._memories, "started": started}

    def restore(self, saved: dict[str, Any]) -> None:
        self._rng, self._memories = saved["rng"], saved["memories"]
        for key, state in saved["started"].items():
            restore_attributes(self._own(*key), state)


def _state_of(own: Any, compressor: Any) -> dict[str, Any]:
    """The attributes of what `Compressor.start` has returned, apart from its settings."""
    if own is compressor:
        return {}
    if not hasattr(own, "__dict__") or getattr(own.encode, "__self__", None) is not own:
        raise CannotBeKept(f"what {compressor!r}.start returns must keep its state in attributes")
    return {name: x for name, x in vars(own).items() if not isinstance(x, Value)}
