"""The mean of the user's own loss over the items of a PyTorch data set."""

import collections
import contextlib
import copy
import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from parsgd.data import labels as labelling
from parsgd.errors import DataError, OptionError, ParsgdWarning, number_or_word
from parsgd.kernels.compiler import Array
from parsgd.kernels.sampling import MAX_ROWS
from parsgd.models import Loss, Torch
from parsgd.models.base import Layout
from parsgd.models.batch_model import Mean, weighted_mean
from parsgd.models.losses import BestConstant
from parsgd.models.pytorch.doubts import about_modes
from parsgd.models.pytorch.forward import ItemBatch, mean_of
from parsgd.models.pytorch.library import load_torch, seed_everything
from parsgd.models.pytorch.state import as_vector
from parsgd.problem.memo import Memo
from parsgd.problem.penalty import Penalty
from parsgd.problem.python import doubts
from parsgd.problem.python.calls import naming_the_users_line
from parsgd.problem.python.items import Items
from parsgd.problem.python.risk import BatchRisk
from parsgd.problem.python.source import PythonBatches
from parsgd.problem.ranks import Spread
from parsgd.problem.risk import once_per_risk
from parsgd.problem.usage import require_room
from parsgd.support.machine import require_memory

_IDENTIFYING_ITEMS = 256
_BYTES_PER_ITEM = 24  # for its place in the shards


class OwnLoss(Loss):
    """What a strategy is told of the user's function: no more than it may assume of any loss."""


class DatasetRisk(BatchRisk):
    evaluated_rows = 64  # an item may be a long sequence

    model: Torch

    def __init__(
        self,
        model: Torch,
        items: Items,
        test: Items | None,
        metrics: Callable[[Any, Any], Mapping[str, Any]] | None,
        labels: Any,
        evaluate: int | str,
    ) -> None:
        number_or_word("evaluate", evaluate, "all")
        if metrics is not None and not callable(metrics):
            raise OptionError(f"metrics must be a function that returns a dict, not {metrics!r}")
        if metrics is not None and test is None:
            raise OptionError("metrics are worked out on the test data, so give `test` too")
        require_memory(items.count * _BYTES_PER_ITEM, f"{items.count:,} items")
        self.model, self.loss, self.memo = model, OwnLoss(), Memo()
        self.items, self.test, self.metrics = items, test, metrics
        self.evaluate = MAX_ROWS if evaluate == "all" else int(evaluate)
        self.count, self.spread, self.dtype = items.count, Spread(), np.dtype(model.precision)
        self.size = require_room(model.weights)
        self._labels, self.classes = _encoded(labels, items.count)
        self._use_every_weight()
        self._check()

    @property
    def feed(self) -> Items:
        return self.items

    @property
    def layout(self) -> Layout:
        return self.model.layout

    def initial(self, seed: int) -> Array:
        return as_vector(self.model.module)

    def parts(self, w: Array) -> dict[str, Array]:
        return {"weights": w}

    def penalty(self, l2: float, l1: float) -> Penalty:
        return Penalty(l2, 0, l1, exempt=self.model.unpenalised_stretches)

    def best_constant(self) -> BestConstant:
        return BestConstant(np.zeros(0), np.nan)

    def source(self) -> PythonBatches:
        return self._source_from(self.items)

    def labels(self) -> Array:
        if self._labels is None:
            raise OptionError(
                "shards by label need Problem.from_torch(..., labels=one for each item)"
            )
        return self._labels

    def judged_rows(self) -> Array:
        return self.items.sample(self.evaluate)

    def drawn_rows(self) -> Array:
        return super().drawn_rows()[: max(self.evaluate, self.evaluated_rows)]

    def identity(self) -> list[Array]:
        with self.in_use(), naming_the_users_line("the data set"):
            digests = [each.digest(_IDENTIFYING_ITEMS) for each in (self.items, self.test) if each]
        labels = np.zeros(0) if self._labels is None else self._labels
        return [*digests, np.array([self.evaluate]), labels]

    def code(self) -> tuple[Any, ...]:
        items, test = self.items, self.test and self.test.dataset
        return self.model, items.dataset, items.loss, items.collate, test, self.metrics

    def _enter(self, use: contextlib.ExitStack) -> None:
        super()._enter(use)
        for items in filter(None, (self.items, self.test)):
            use.enter_context(items.in_use())

    def _check(self) -> None:
        """Mistakes are named at once, and not at the first run."""
        super().vet()
        for doubt in about_modes(self.model.module):
            warnings.warn(doubt, ParsgdWarning, stacklevel=4)
        if test := self.test:
            with self.in_use():
                self.model.use_buffers({})
                trial = functools.partial(self._metrics_on, self.initial(0), test, test.sample(2))
                if self.model.calls_original(trial):
                    raise OptionError(
                        "metrics calls your own module, which stays untrained; it must call the "
                        "module that it is given"
                    )

    @once_per_risk
    def vet(self) -> list[str]:
        with self._calling(0), np.errstate(all="ignore"):
            self.model.use_buffers({})
            about_mean = doubts.about_the_mean(self.model, self.items, self.initial(0))
            return about_mean + doubts.about_seeds(self.items)

    def own_metrics(self, w: Array) -> dict[str, float]:
        if self.test is None:
            return {}
        with self.in_use():
            self.buffers_at(w)
            return self._metrics_on(
                w.astype(self.dtype), self.test, self.test.sample(self.evaluate)
            )

    def _metrics_on(self, w: Array, test: Items, rows: Array) -> dict[str, float]:
        means: dict[str, list[Mean]] = collections.defaultdict(list)
        for seed, part in enumerate(self._in_parts(rows)):
            with naming_the_users_line("the test", part.size):
                found = self._means_of_batch(w, test, part, seed)
            if means and means.keys() != found.keys():
                raise OptionError("metrics must return the same names for every batch")
            for name, mean in found.items():
                means[name].append(mean)
        return {f"test_{name}": weighted_mean(each) for name, each in means.items()}

    def _means_of_batch(self, w: Array, test: Items, rows: Array, seed: int) -> dict[str, Mean]:
        seed_everything(seed)
        batch = test.fetch(rows, seed)
        fetch = functools.partial(copy.deepcopy, batch)  # the loss may pop the labels, say
        loss = self.model.evaluate(w, ItemBatch(fetch, rows.size, test.loss, seed, False, None))
        found = {"loss": loss}
        with load_torch().no_grad():
            metrics = self.metrics(self.model.evaluating(w), batch) if self.metrics else {}
        for name, answer in _checked(metrics).items():
            _, mean = mean_of(f"the metric {name}", answer, rows.size)
            is_empty = not loss.count and math.isnan(mean.value)
            found[name] = loss if is_empty else mean
        return found


def _checked(metrics: Any) -> Mapping[str, Any]:
    if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
        raise OptionError(f"metrics must return a dict of names and means, not {metrics!r}")
    if "loss" in metrics:
        raise OptionError(
            'test_loss is the problem\'s own loss, so give the metric "loss" another name'
        )
    return metrics


def _encoded(given: Any, count: int) -> tuple[Array | None, Array | None]:
    """Labels as numbers, and their classes unless they are quantities."""
    if given is None:
        return None, None
    labels = labelling.as_labels(given, "labels")
    if labels.size != count:
        raise DataError(f"the data set has {count:,} items, but there are {labels.size:,} labels")
    if labels.dtype.kind == "f" and (labels % 1).any():
        return labels, None
    classes, numbers = np.unique(labels, return_inverse=True)
    return numbers, classes
