"""The size that a message counts for."""

import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.problem.gradients import DenseGradient, Gradient

_INDEX_BYTES, _NUMBER_BYTES = 4, 8


class Compressed(NamedTuple):
    """What `worker.compress` returns."""

    content: Any
    size: int
    idle: int  # leading entries that are always 0, and are left out
    tally: Array | None  # if it is a gradient; see `Gradient.tally`


def message_bytes(message: Any, weight_bytes: int) -> int:
    """The size of a message's content, without the framing that pickle adds.

    A gradient counts as its nonzero values and their indices, or as a dense vector if that is
    smaller. Its values count for `weight_bytes` each, as the weights do.
    """
    if type(message) is np.ndarray and not message.dtype.hasobject:
        return message.nbytes
    if isinstance(message, Compressed):
        return message_bytes(message.content, weight_bytes)
    if isinstance(message, DenseGradient):
        return message.values.nbytes
    if isinstance(message, Gradient):
        sparse = int(np.count_nonzero(message.values != 0)) * (_INDEX_BYTES + weight_bytes)
        return min(sparse, message.values.size * weight_bytes)
    if isinstance(message, np.ndarray | np.generic) and not message.dtype.hasobject:
        return message.nbytes
    if isinstance(message, tuple | list | set | frozenset):
        return sum(message_bytes(part, weight_bytes) for part in message)
    if isinstance(message, int | float):
        return _NUMBER_BYTES
    if message is None:
        return 0
    if isinstance(message, str | bytes | bytearray):
        return len(message.encode(errors="replace") if isinstance(message, str) else message)
    if isinstance(message, Mapping):
        return message_bytes(list(message.items()), weight_bytes)
    if parts := getattr(message, "__dict__", None):  # such as a dataclass or a sparse matrix
        return message_bytes(list(parts.values()), weight_bytes)
    return len(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
