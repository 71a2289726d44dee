"""One process's copy of a model in Python. Every strategy gets its gradients from here."""

from typing import Any

import numpy as np

from parsgd.kernels.compiler import Array, Real, kernel
from parsgd.models.batch_model import BatchModel, Trainee
from parsgd.problem.gradients import ModelState
from parsgd.problem.penalty import Penalty
from parsgd.problem.python.calls import Feed, naming_the_users_line
from parsgd.rules.base import Rule, clip_factor

MOST_ROWS = 4096  # a larger batch is computed in parts if it can be, to bound the memory
_TORCH_MARGIN = 1e-6  # what `clip_grad_norm_` adds to a norm


@kernel
def _decay(gradient: Array, w: Array, l2: Real, stretches: Array) -> None:
    """NumPy would take two passes and a temporary array."""
    for k in range(len(stretches)):
        for j in range(stretches[k, 0], stretches[k, 1]):
            gradient[j] += l2 * w[j]


class Learner:
    def __init__(
        self,
        model: BatchModel,
        trainee: Trainee,
        feed: Feed,
        rule: Rule,
        penalty: Penalty,
        batch_size: int,
        key: int,
        w: Array,
    ) -> None:
        """The seeds of its batches count up from `key`. `w` holds the weights at the start."""
        self._trainee, self._feed, self._name = trainee, feed, type(model).__name__
        self._splits = feed.adds_up and model.splits_batches()
        self._batch_size, self._seed, self._w = batch_size, key, w
        self._clip, self._l2 = rule.largest_norm, w.dtype.type(penalty.l2)
        decayed = penalty.stretches(w.size) if penalty.l2 else []
        self._decayed = np.array([(at.start, at.stop) for at in decayed], np.uint64).reshape(-1, 2)
        if decayed:
            _decay(np.zeros_like(w[:1]), w, self._l2, self._decayed[:0])  # compile off the clock
        self._rule, self.optimizer = rule, rule.own_optimizer(trainee, w)

    def restart_optimizer(self) -> None:
        self.optimizer = self._rule.own_optimizer(self._trainee, self._w)

    def gradient(self, w: Array, rows: Array, out: Array, marks: Array) -> float:
        """Put the mean gradient of these rows in `out`, and return what that mean is over."""
        self._seed = (self._seed + 1) % 2**32
        marks[:] = 0
        if rows.size == 0:
            out[:] = 0
            return 0.0
        if rows.size == 1 and self._batch_size > 1:  # batch norm refuses a last batch of one row
            return self._differentiate(w, rows.repeat(2), self._seed, out, marks) / 2
        if rows.size <= MOST_ROWS or not self._splits:
            return self._differentiate(w, rows, self._seed, out, marks)
        out[:], own = 0, np.empty_like(out)
        for k, part in enumerate(np.array_split(rows, -(-rows.size // MOST_ROWS))):
            self._differentiate(w, part, (self._seed + (k << 20)) % 2**32, own, marks)
            out += part.size / rows.size * own
        return rows.size

    def _differentiate(self, w: Array, rows: Array, seed: int, out: Array, marks: Array) -> float:
        try:
            batch = self._feed.batch(rows, w.dtype, seed, True, out)
            return self._trainee.differentiate(w, batch, marks).count
        except Exception:
            with naming_the_users_line(self._name, rows.size):  # too slow to enter at every step
                raise

    def clip_and_decay(self, w: Array, gradient: Array) -> None:
        """As in PyTorch, the rule gets a gradient that is clipped, and then has the L2 penalty."""
        if self._clip:
            gradient *= clip_factor(float(np.linalg.norm(gradient)) + _TORCH_MARGIN, self._clip)
        if self._decayed.size:
            _decay(gradient, w, self._l2, self._decayed)

    def state(self) -> ModelState:
        with naming_the_users_line("the optimiser"):
            to_evaluation = self.optimizer.to_evaluation(self._w) if self.optimizer else None
        return ModelState(self._trainee.changed_buffers(), to_evaluation)

    def saved(self) -> dict[str, Any]:
        optimizer = self.optimizer and self.optimizer.saved()
        return {"seed": self._seed, "model": self._trainee.saved(), "optimizer": optimizer}

    def restore(self, saved: dict[str, Any]) -> None:
        self._seed = saved["seed"]
        self._trainee.restore(saved["model"])
        if self.optimizer:
            self.optimizer.restore(saved["optimizer"])
