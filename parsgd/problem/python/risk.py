"""What the risks of models in Python have in common, on prepared rows or on a data set."""

import abc
import contextlib
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.models.batch_model import STATE, BatchModel, weighted_mean
from parsgd.problem.penalty import Penalty
from parsgd.problem.python.calls import EVALUATED_ROWS, Feed, naming_the_users_line
from parsgd.problem.python.source import PythonBatches
from parsgd.problem.risk import Risk, once_per_risk
from parsgd.problem.usage import Usage

SAMPLED_ROWS = 2048  # from which buffers are found, and on which the step's probe is judged
_VETTED_STEPS, _VETTED_ROWS = 3, 8


class BatchRisk(Risk):
    """It evaluates in the problem's own precision, since a network in float64 is far slower."""

    usual_batch = 64  # single rows are slow in Python
    cheap_writes = 0.0
    evaluated_rows = EVALUATED_ROWS  # at a time

    model: BatchModel
    _use: contextlib.ExitStack | None = None
    _carried: Mapping[str, Array] = types.MappingProxyType({})

    @property
    @abc.abstractmethod
    def feed(self) -> Feed: ...

    def _use_every_weight(self) -> None:
        counts = np.full(self.size, self.count, np.uint32)
        self.usage = Usage.create(counts, self.penalty(0, 0).free, self.dtype)
        self.entries = float(self.size * self.count)

    def _source_from(self, feed: Feed) -> PythonBatches:
        model, buffers = self.model.for_run(), dict(self._carried)
        return PythonBatches(model, feed, self.usage, self.initial(0), buffers, self.layout)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_use": None, "_carried": {}}

    # Around a run.

    def _enter(self, use: contextlib.ExitStack) -> None:
        use.enter_context(self.model.in_use())
        self._use = use

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        outer, carried = self._use, self._carried
        try:
            with contextlib.ExitStack() as use:
                if outer is None:
                    self._enter(use)
                yield
        finally:
            self._use, self._carried = outer, carried

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        use, self._use = self._use, None
        assert use is not None
        use.close()
        try:
            yield
        finally:
            self._enter(use)

    @contextlib.contextmanager
    def _calling(self, rows: int) -> Iterator[None]:
        with self.in_use(), naming_the_users_line(type(self.model).__name__, rows):
            yield

    @once_per_risk
    def vet(self) -> list[str]:
        parts = np.resize(self.drawn_rows(), (_VETTED_STEPS, _VETTED_ROWS))
        with self._calling(_VETTED_ROWS), np.errstate(all="ignore"):
            batches = [self.feed.batch(at, self.dtype, k, True, None) for k, at in enumerate(parts)]
            self.model.vet(batches, self.dtype)
        return []

    def carry(self, buffers: Mapping[str, Array]) -> None:
        self._carried = buffers

    # Evaluation.

    def drawn_rows(self) -> Array:
        """A sample that is drawn at random, since a file may be sorted by label."""
        return np.random.default_rng(0).choice(self.count, min(self.count, SAMPLED_ROWS), False)

    def judged_rows(self) -> Array:
        """The rows whose mean loss is the objective."""
        return np.arange(self.count)

    def _in_parts(self, rows: Array) -> list[Array]:
        return np.array_split(rows, -(-rows.size // self.evaluated_rows))

    def _batches(self, rows: Array, out: Array | None = None) -> Iterator[Any]:
        feed = self.feed
        for seed, part in enumerate(self._in_parts(rows)):
            yield feed.batch(part, self.dtype, seed, False, out)

    def buffers_at(self, w: Array) -> dict[str, Array]:
        """The model's buffers for these weights, with which it evaluates from now on."""
        w, rows, carried = w.astype(self.dtype), self.drawn_rows(), self._carried

        def find() -> tuple[Any, dict[str, Array]]:
            with self._calling(min(rows.size, self.evaluated_rows)):
                return carried, self.model.find_buffers(w, carried, self._batches(rows))

        # The answer holds `carried`, so that no other object can have its id.
        _, state = self.memo.answer("buffers", find, (w.tobytes(), id(carried)))
        self.model.use_buffers(state)
        return {STATE + name: part for name, part in state.items()}

    def value(self, w: Array) -> float:
        return self._value_on(w, self.judged_rows())

    def trial_value(self, w: Array) -> float:
        """A quick estimate of the mean loss, by which trial runs are judged."""
        return self._value_on(w, self.drawn_rows()[: SAMPLED_ROWS // 2])

    def _value_on(self, w: Array, rows: Array) -> float:
        w = w.astype(self.dtype)
        with self._calling(min(rows.size, self.evaluated_rows)):
            self.buffers_at(w)
            return weighted_mean(self.model.evaluate(w, batch) for batch in self._batches(rows))

    def gradient(self, w: Array) -> Array:
        w, rows = w.astype(self.dtype), self.judged_rows()
        total, count, own, marks = np.zeros(w.size), 0.0, np.empty_like(w), self._no_marks()
        with self._calling(min(rows.size, self.evaluated_rows)):
            self.buffers_at(w)
            for batch in self._batches(rows, own):
                mean = self.model.differentiate(w, batch, marks)
                total, count = total + np.float64(mean.count) * own, count + mean.count
        return total / count

    def _no_marks(self) -> Array:
        return np.zeros(self.model.marks())

    def to_check(self, penalty: Penalty, w: Array) -> tuple[Callable[[Array], float], Array]:
        """On one batch, with one seed."""
        self.model.use_buffers({})
        rows = self.drawn_rows()[:32]

        def value(v: Array, out: Array | None = None) -> float:
            batch = self.feed.batch(
                rows, v.dtype, 0, True, np.empty_like(v) if out is None else out
            )
            with self._calling(rows.size):
                return self.model.differentiate(v, batch, self._no_marks()).value

        value(w, gradient := np.empty_like(w))
        return value, gradient
