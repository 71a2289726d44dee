"""A module's loss on one batch: the user's own on a data set's items, or the problem's on rows."""

import contextlib
import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models.batch_model import Batch, Mean
from parsgd.models.pytorch.library import Settings, load_torch, seed_everything
from parsgd.models.pytorch.state import as_array


@dataclasses.dataclass(slots=True)
class ItemBatch:
    """Takes the place of a `Batch` for the items of a data set, with the user's own loss."""

    fetch: Callable[[], Any]  # it is called once the generators are seeded
    size: int
    loss: Callable[[Any, Any], Any]
    seed: int
    training: bool
    out: Array | None


class Forward(NamedTuple):
    """A batch's loss, and where the backward pass starts."""

    mean: Mean
    settings: Settings
    output: Any
    slopes: Any = None

    def backward(self) -> None:
        if self.output.requires_grad:  # the batch may have used no trained parameter
            with self.settings.without_autocast().applied():
                self.output.backward(self.slopes)


def forward(module: Any, batch: Batch | ItemBatch, settings: Settings | None = None) -> Forward:
    settings = settings or Settings.current()
    seed_everything(batch.seed)
    with settings.applied():
        if isinstance(batch, ItemBatch):
            output, mean = mean_of("loss", batch.loss(module, batch.fetch()), batch.size)
            if not isinstance(output, load_torch().Tensor):
                raise OptionError(f"loss must return a tensor, not a {type(output).__name__}")
            return Forward(mean, settings, output)
        scores = scores_of(module, batch.X)
    loss, slopes = batch.loss(_as_numbers(scores))
    slopes = load_torch().from_numpy(slopes).to(scores.dtype)
    return Forward(Mean(loss, batch.y.size), settings, scores, slopes)


def _as_numbers(scores: Any) -> Array:
    is_plain = scores.dtype is load_torch().float32 and not scores.is_sparse
    return scores.detach().numpy() if is_plain else as_array(scores)  # the first is far quicker


def mean_of(name: str, answer: Any, items: int) -> tuple[Any, Mean]:
    """Reads what the user's function has returned: a mean over the items, or (mean, count)."""
    is_pair = isinstance(answer, tuple) and len(answer) == 2
    value, count = answer if is_pair else (answer, items)
    if not _is_one_number(value):
        found = f"shape {tuple(value.shape)}" if hasattr(value, "shape") else type(value).__name__
        raise OptionError(f"{name} must be one number, the batch's mean, not {found}")
    is_count = _is_one_number(count) and not getattr(count, "requires_grad", False)
    if not is_count or not 0 <= _number(count) < math.inf:
        raise OptionError(
            f"if {name} is a pair, its second part must be what the mean is over, such as the "
            f"number of tokens, and not {count!r}"
        )
    return value, Mean(_number(value), _number(count))


def _is_one_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) or math.prod(getattr(value, "shape", [0])) == 1


def _number(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)


def scores_of(module: Any, X: Any) -> Any:
    torch = load_torch()
    scores = module(torch.from_numpy(X if isinstance(X, np.ndarray) else X.toarray()))
    if not isinstance(scores, torch.Tensor):
        raise OptionError(
            f"the module must return a tensor, not a {type(scores).__name__}; for any other "
            "output, give your own loss to Problem.from_torch"
        )
    return scores


def evaluate(module: Any, batch: Batch | ItemBatch) -> Mean:
    """The loss alone. It gets a graph only if it takes derivatives itself, or if it is NaN."""
    torch = load_torch()
    with contextlib.suppress(RuntimeError), torch.no_grad():
        if not math.isnan((mean := forward(module, batch).mean).value):
            return mean
    with torch.enable_grad():
        found = forward(module, batch)
        if not math.isnan(found.mean.value):
            return found.mean
        found.backward()
    # PyTorch's mean over no targets is NaN too, but unlike a diverged loss it has no gradient.
    gradients = [p.grad for p in module.parameters() if p.grad is not None]
    module.zero_grad()
    return found.mean if any(each.to_dense().any() for each in gradients) else Mean(math.nan, 0)
