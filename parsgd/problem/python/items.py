"""The items of a PyTorch data set, fetched at each visit."""

import contextlib
import functools
import hashlib
import io
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.sampling import MAX_ROWS
from parsgd.models.pytorch.forward import ItemBatch
from parsgd.models.pytorch.library import load_torch, restoring, seed_everything
from parsgd.models.pytorch.state import as_array
from parsgd.problem.python.parcels import Parcel


class Items:
    """A `Feed`, with the user's own loss."""

    adds_up = False  # the loss may be a mean over tokens, or compare the items with each other

    def __init__(
        self,
        dataset: Any,
        loss: Callable[[Any, Any], Any],
        collate: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        _check_dataset(dataset)
        _check_functions(loss, collate)
        self.dataset, self.loss, self.collate = dataset, loss, collate
        self.count = len(dataset)
        self._before_first_item = Parcel((dataset, loss, collate))
        self._generators = self._before_first_item.generators

    def __reduce__(self) -> Any:
        # A data set that opens its file at the first item can be pickled only before that.
        for parcel in Parcel((self.dataset, self.loss, self.collate)), self._before_first_item:
            if parcel.error is None:
                return _from_parts, (parcel,)
        raise OptionError(
            f"the data set and its functions cannot be sent to other processes: {parcel.error}. "
            "Let it open any file or connection at its first item, and not in `__init__`"
        )

    def like(self, dataset: Any) -> "Items | None":
        return None if dataset is None else Items(dataset, self.loss, self.collate)

    def subset(self, rows: Array) -> Any:
        return load_torch().utils.data.Subset(self.dataset, rows.tolist())

    def sample(self, count: int) -> Array:
        """So many item numbers, which are always the same."""
        if count >= self.count:
            return np.arange(self.count)
        return np.random.default_rng(0).choice(self.count, count, False)

    def batch(self, rows: Array, dtype: Any, seed: int, training: bool, out: Any) -> ItemBatch:
        fetch = functools.partial(self.fetch, rows, seed)
        return ItemBatch(fetch, rows.size, self.loss, seed, training, out)

    def fetch(self, rows: Array, seed: int) -> Any:
        """As a `DataLoader` does it."""
        return self.collated(self.listed(rows, seed))

    def listed(self, rows: Array, seed: int) -> list[Any]:
        # Copies of a generator would otherwise give every worker the same numbers.
        for k, generator in enumerate(self._generators):
            _reseed(generator, int(np.random.SeedSequence([seed, k]).generate_state(1)[0]))
        if together := getattr(self.dataset, "__getitems__", None):
            return together(rows.tolist())
        return [self.dataset[number] for number in rows.tolist()]

    def collated(self, items: list[Any]) -> Any:
        return (self.collate or load_torch().utils.data.default_collate)(items)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        with restoring(self._generators):
            yield

    def digest(self, count: int) -> Array:
        """Of the length and of so many items, since they may be many, or lie on disk."""
        seed_everything(0)
        stream = io.BytesIO()
        _Contents(stream).write((self.count, self.fetch(self.sample(count), 0)))
        return np.frombuffer(hashlib.sha256(stream.getvalue()).digest(), np.uint8)


def _from_parts(parts: tuple[Any, Any, Any]) -> Items:
    return Items(*parts)


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, np.random.RandomState | random.Random):
        generator.seed(seed)
    else:
        generator.manual_seed(seed)


class _Contents(pickle.Pickler):
    """Writes the same bytes for equal batches of any kind, in any process."""

    def write(self, batch: Any) -> None:
        self.fast = True  # no memo, which would tell equal objects from identical ones
        with contextlib.suppress(Exception):  # what comes before an open file still counts
            self.dump(batch)

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, load_torch().Tensor):
            value = as_array(value.to_padded_tensor(0) if value.is_nested else value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
        if isinstance(value, set | frozenset):
            return repr(sorted(map(repr, value)))
        return getattr(value, "__qualname__", None) if callable(value) else None


def _check_dataset(dataset: Any) -> None:
    data, kind = load_torch().utils.data, type(dataset)
    if isinstance(dataset, data.DataLoader):
        raise OptionError("give loader.dataset, not the DataLoader: the strategy makes the batches")
    is_stream = isinstance(dataset, data.IterableDataset)
    if is_stream or not hasattr(kind, "__len__") or not hasattr(kind, "__getitem__"):
        raise OptionError(f"a data set needs a length and items by number, unlike {kind.__name__}")
    if isinstance(dataset, tuple) and all(hasattr(x, "shape") for x in dataset):
        raise OptionError("a tuple of arrays is not a data set; wrap it in a TensorDataset")
    if not 0 < len(dataset) <= MAX_ROWS:
        raise DataError(f"a data set has {len(dataset):,} items; it needs 1 to {MAX_ROWS:,}")


def _check_functions(loss: Any, collate: Any) -> None:
    if not callable(loss) or type(loss).__module__ == "torch.nn.modules.loss":
        raise OptionError(
            "loss must be a function of the module and a batch, such as "
            f"lambda module, batch: F.cross_entropy(module(batch[0]), batch[1]), not {loss!r}"
        )
    if collate is not None and not callable(collate):
        raise OptionError(f"collate must be a function of a list of items, not {collate!r}")
