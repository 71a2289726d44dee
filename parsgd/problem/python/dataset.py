"""The mean of the user's own loss over the items of a PyTorch data set."""

import copy
import dataclasses
import functools
import hashlib
import math
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from parsgd.data import labels as labelling
from parsgd.data.matrix import Prepared
from parsgd.errors import DataError, OptionError, ParsgdWarning, number_or_word
from parsgd.kernels.compiler import Array
from parsgd.kernels.rows import DenseRows
from parsgd.kernels.sampling import MAX_ROWS
from parsgd.models import Data, Torch
from parsgd.models.losses import Squared
from parsgd.models.pytorch import doubts
from parsgd.models.pytorch.copying import pickled, tensors_in
from parsgd.models.pytorch.library import load_torch, seed_everything
from parsgd.models.pytorch.state import as_array
from parsgd.models.pytorch.working_copy import ItemBatch
from parsgd.problem.compiled.objective import Objective
from parsgd.problem.python.calls import MakeBatch, naming_the_users_line
from parsgd.problem.python.risk import BatchRisk
from parsgd.support.machine import require_memory

_IDENTIFYING_ITEMS = 256
_BYTES_PER_ITEM = 24  # for its place in the shards and in the engine's arrays


@dataclasses.dataclass(frozen=True, eq=False)
class Items:
    """A `BatchFeed` that fetches its items at each visit."""

    dataset: Any
    loss: Callable[[Any, Any], Any]
    collate: Callable[[list[Any]], Any] | None = None

    def __post_init__(self) -> None:
        torch, kind = load_torch(), type(self.dataset)
        if isinstance(self.dataset, torch.utils.data.DataLoader):
            raise OptionError(
                "give loader.dataset, not the DataLoader: the strategy makes the batches"
            )
        is_stream = isinstance(self.dataset, torch.utils.data.IterableDataset)
        if is_stream or not hasattr(kind, "__len__") or not hasattr(kind, "__getitem__"):
            raise OptionError(
                f"a data set needs a length and items by number, unlike {kind.__name__}"
            )
        if isinstance(self.dataset, tuple) and all(hasattr(x, "shape") for x in self.dataset):
            raise OptionError("a tuple of arrays is not a data set; wrap it in a TensorDataset")
        if not 0 < len(self.dataset) <= MAX_ROWS:
            raise DataError(
                f"a data set has {len(self.dataset):,} items; it needs 1 to {MAX_ROWS:,}"
            )
        if not callable(self.loss) or type(self.loss).__module__ == "torch.nn.modules.loss":
            raise OptionError(
                "loss must be a function of the module and a batch, such as "
                "lambda module, batch: F.cross_entropy(module(batch[0]), batch[1]), "
                f"not {self.loss!r}"
            )
        if self.collate is not None and not callable(self.collate):
            raise OptionError(
                f"collate must be a function of a list of items, not {self.collate!r}"
            )

    def __reduce__(self) -> Any:
        return _unpickled, (pickled((self.dataset, self.loss, self.collate)),)

    def like(self, dataset: Any) -> "Items | None":
        return None if dataset is None else dataclasses.replace(self, dataset=dataset)

    def subset(self, rows: Array) -> Any:
        return load_torch().utils.data.Subset(self.dataset, rows.tolist())

    def sample(self, count: int) -> Array:
        """So many item numbers, which are always the same."""
        if count >= len(self.dataset):
            return np.arange(len(self.dataset))
        return np.random.default_rng(0).choice(len(self.dataset), count, False)

    def fetch(self, rows: Array) -> Any:
        """As a `DataLoader` does it."""
        numbers = rows.tolist()
        if together := getattr(self.dataset, "__getitems__", None):
            items = together(numbers)
        else:
            items = [self.dataset[number] for number in numbers]
        return (self.collate or load_torch().utils.data.default_collate)(items)

    def batches_of(self, objective: Objective) -> MakeBatch:
        def batch(rows: Array, dtype: Any, seed: int, training: bool, out: Any) -> ItemBatch:
            return ItemBatch(functools.partial(self.fetch, rows), self.loss, seed, training, out)

        return batch

    def adds_up(self) -> bool:
        return False  # the loss may be a mean over tokens, or compare the items with each other

    def digest(self) -> Array:
        """Of the length and of a sample of the items, since they may be many, or lie on disk."""
        seed_everything(0)
        batch = self.fetch(self.sample(_IDENTIFYING_ITEMS))
        digest = hashlib.sha256(str(len(self.dataset)).encode())
        for tensor in tensors_in(dict(batch) if isinstance(batch, Mapping) else batch):
            digest.update(as_array(tensor).tobytes())
        return np.frombuffer(digest.digest(), np.uint8)


def _unpickled(payload: bytes) -> Items:
    return Items(*pickle.loads(payload))


class DatasetRisk(BatchRisk):
    """The engine only draws the items' numbers, so its rows have no features, and no real loss."""

    has_targets = False
    evaluated_rows = 64  # an item may be a long sequence

    model: Torch
    feed: Items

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
        self.feed, self.test, self.metrics = items, test, metrics
        self.evaluate = MAX_ROWS if evaluate == "all" else int(evaluate)
        count, none = len(items.dataset), np.zeros(0, model.precision)
        require_memory(count * _BYTES_PER_ITEM, f"{count:,} items")
        self._labels, self.classes = _encoded(labels, count)
        rows = DenseRows(none, np.uint64(0))
        prepared = Prepared(rows, np.zeros(0, np.uint32), np.arange(0), np.broadcast_to(0.0, count))
        targets = np.zeros(count, none.dtype)
        super().__init__(model, Squared(), Data(rows, 0, 1, True), prepared, targets, none)

    @property
    def has_values(self) -> bool:
        return False

    def matrix(self, pick: Array | None = None) -> Any:
        raise OptionError("this needs rows of features, but the problem has a PyTorch data set")

    def scores(self, w: Array, data: Data, rows: int) -> Iterator[tuple[slice, Array]]:
        raise OptionError("only the user's own loss reads this module's output")

    def labels(self) -> Array:
        if self._labels is None:
            raise OptionError(
                "shards by label need Problem.from_torch(..., labels=one for each item)"
            )
        return self._labels

    def judged_rows(self) -> Array:
        return self.feed.sample(self.evaluate)

    def sampled_rows(self, least: int = 0) -> Array:
        return super().sampled_rows()[: max(self.evaluate, self.evaluated_rows)]

    def identity(self) -> list[Array]:
        with self.in_use(), naming_the_users_line("the data set"):
            digests = [items.digest() for items in (self.feed, self.test) if items]
        return [
            *digests,
            np.array([self.evaluate]),
            np.zeros(0) if self._labels is None else self._labels,
        ]

    def code(self) -> tuple[Any, ...]:
        return self.model, self.feed, self.test, self.metrics

    def vet(self) -> None:
        if "vetted" in self.derived:
            return
        super().vet()
        for doubt in doubts.about_modes(self.model.module):
            warnings.warn(doubt, ParsgdWarning, stacklevel=3)
        if test := self.test:
            with self.in_use():
                self.model.use_buffers({})
                trial = functools.partial(self._metrics_on, self.initial(0), test, test.sample(2))
                if self.model.calls_original(trial):
                    raise OptionError(
                        "metrics calls your own module, which stays untrained; it must call the "
                        "module that it is given"
                    )

    def own_metrics(self, w: Array) -> dict[str, float]:
        if self.test is None:
            return {}
        with self.in_use():
            self.buffers_at(w)
            return self._metrics_on(
                w.astype(self.dtype), self.test, self.test.sample(self.evaluate)
            )

    def _metrics_on(self, w: Array, test: Items, rows: Array) -> dict[str, float]:
        totals: dict[str, float] = {}
        for seed, part in enumerate(self._in_parts(rows)):
            with naming_the_users_line("the test", part.size), load_torch().no_grad():
                seed_everything(seed)
                batch = test.fetch(part)
                # The loss may change its batch, as when it pops the labels.
                fetch = functools.partial(copy.deepcopy, batch)
                given = ItemBatch(fetch, test.loss, seed, False, None)
                found = {"loss": self.model.loss(w, given)}
                if self.metrics:
                    found |= _checked(self.metrics(self.model.evaluating(w), batch))
            if totals and totals.keys() != found.keys():
                raise OptionError("metrics must return the same names for every batch")
            totals = {name: totals.get(name, 0.0) + x * part.size for name, x in found.items()}
        return {f"test_{name}": total / rows.size for name, total in totals.items()}


def _checked(metrics: Any) -> dict[str, float]:
    if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
        raise OptionError(f"metrics must return a dict of names and means, not {metrics!r}")
    if "loss" in metrics:
        raise OptionError(
            'test_loss is the problem\'s own loss, so give the metric "loss" another name'
        )
    for name, value in metrics.items():
        if math.prod(getattr(value, "shape", ())) != 1:
            raise OptionError(f"the metric {name} must be one number, the batch's mean")
    return {name: float(value) for name, value in metrics.items()}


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
