"""Which items a user has, and the best of the others."""

import numpy as np
import scipy.sparse as sp

from parsgd.kernels.compiler import Array


def items_of(by_user: sp.csr_array, user: int) -> Array:
    return by_user.indices[by_user.indptr[user] : by_user.indptr[user + 1]]


def best_first(scores: Array, known: Array, count: int) -> Array:
    """Up to `count` items that are not `known`. Of two with one score, the earlier comes first."""
    wanted = min(scores.size, count + known.size)
    near_top = np.flatnonzero(scores >= np.partition(scores, -wanted)[-wanted])
    near_top = near_top[~np.isin(near_top, known)]
    return near_top[np.argsort(-scores[near_top], kind="stable")[:count]]
