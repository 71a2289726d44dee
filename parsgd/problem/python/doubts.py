"""Two general checks of a data set and its loss. Each gives a warning, or else nothing."""

import copy
import itertools

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.models import Torch
from parsgd.models.pytorch.forward import ItemBatch
from parsgd.problem.python.items import Items

_ITEMS = 24
_CUTS = 2, 4, 7, 9, 11, 14, 16, 18, 21  # small parts differ most in what their means are over
_TOLERANCE = 0.02  # of the gradient's norm; products in bfloat16 can differ by a hundredth


def about_seeds(items: Items) -> list[str]:
    if np.array_equal(items.digest(4), items.digest(4)):
        return []
    return [
        "the data set gives other items each time, whatever the seed. So runs do not repeat, and "
        "workers may draw the same random numbers. Draw them from the global generators of "
        "PyTorch, NumPy or Python, or from one that the data set makes in its `__init__`"
    ]


def about_the_mean(model: Torch, items: Items, w: Array) -> list[str]:
    """The gradient of a mean over items is the mean of the gradients of any parts of the batch."""
    listed = items.listed(items.sample(_ITEMS), 0)
    # Some data sets give a finished batch for several numbers, which cannot be cut.
    if not isinstance(listed, list) or len(listed) < _ITEMS // 2:
        return []
    says_count = False

    def loss(module: object, batch: object) -> object:
        nonlocal says_count
        answer = items.loss(module, batch)
        says_count = isinstance(answer, tuple)
        return answer

    def gradient(first: int, last: int, seed: int = 0) -> Array:
        part = listed[first:last]

        def fetch() -> object:
            return items.collated(copy.deepcopy(part))

        batch = ItemBatch(fetch, len(part), loss, seed, False, out := np.empty_like(w))
        model.differentiate(w, batch, np.zeros(model.marks()))
        return out

    whole = gradient(0, len(listed))
    if says_count:
        return []
    edges = [0, *(cut for cut in _CUTS if cut < len(listed) - 1), len(listed)]
    try:
        parts = sum(
            (last - first) / len(listed) * gradient(first, last, seed)
            for seed, (first, last) in enumerate(itertools.pairwise(edges))
        )
    except Exception:  # the loss needs a batch of a certain size, so it is no such mean
        parts = np.full_like(w, np.inf)
    noise = max(np.linalg.norm(gradient(0, len(listed), seed) - whole) for seed in (1, 2))
    if not np.linalg.norm(parts - whole) > _TOLERANCE * np.linalg.norm(whole) + 4 * noise:
        return []
    return [
        "the loss is not a mean over the batch's items, as happens with padding, class weights or "
        "a sum. So merges and reported losses depend on how the items fall into batches. Let it "
        "return (mean, count), where count is what the mean is over, such as the number of "
        "tokens; for a loss that compares the items with each other, give their number"
    ]
