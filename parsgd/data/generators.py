"""Generates seeded data sets of a given size, sparsity and feature skew."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from parsgd.errors import one_of, real_number, whole_number
from parsgd.kernels.compiler import Array
from parsgd.support.machine import require_memory

_TASKS = ("classification", "regression")


def _targets(scores: Array, task: str, noise: float, rng: np.random.Generator) -> Array:
    real_number("noise", noise, least=0)
    if one_of("task", task, _TASKS) == "regression":
        return (scores + rng.normal(0, noise, scores.size)).astype(np.float32)
    return np.where(scores + rng.logistic(0, noise, scores.size) > 0, 1, -1).astype(np.float32)


def _power_law(count: int, size: int, skew: float, rng: np.random.Generator) -> Array:
    """Draw `count` integers below `size`. The one of rank r has probability ∝ (r + 10)^-skew."""
    chances = (1 + np.arange(size) / 10) ** -real_number("skew", skew, least=0)
    times = rng.multinomial(count, chances / chances.sum())
    drawn = np.repeat(rng.permutation(size).astype(np.int32), times)
    rng.shuffle(drawn)
    return drawn


def make_sparse(
    rows: int = 100_000,
    features: int = 50_000,
    per_row: int = 30,
    *,
    skew: float = 1.0,
    task: str = "classification",
    noise: float = 1.0,
    seed: int = 0,
) -> tuple[Any, Array]:
    """Return a CSR matrix and its labels. Each row has norm 1 and up to `per_row` features.

    With `skew` 0 all features are equally common; with 1 they are like words in text.

    Example:
        >>> X, y = parsgd.make_sparse(1_000, 5_000, per_row=30, skew=1)
        >>> X.shape, X.format
        ((1000, 5000), 'csr')
    """
    entries = whole_number("rows", rows) * whole_number("per_row", per_row)
    require_memory(24 * (entries + whole_number("features", features, most=2**31 - 1)), "the data")
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    starts = np.arange(0, entries + 1, per_row, dtype=np.int32 if entries < 2**31 else np.int64)
    columns = _power_law(entries, features, skew, rng)
    X = sp.csr_matrix((0.1 + rng.random(entries, np.float32), columns, starts), (rows, features))
    X.sum_duplicates()
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    return X, _targets(X @ (4 * rng.standard_normal(features, np.float32)), task, noise, rng)


def make_dense(
    rows: int = 100_000,
    features: int = 100,
    *,
    task: str = "regression",
    noise: float = 1.0,
    seed: int = 0,
) -> tuple[Array, Array]:
    """Return standard normal features, and targets from a linear model with normal weights.

    Example:
        >>> X, y = parsgd.make_dense(1_000, 20, task="classification")
        >>> X.shape, np.unique(y).tolist()
        ((1000, 20), [-1.0, 1.0])
    """
    shape = whole_number("rows", rows), whole_number("features", features)
    require_memory(4 * rows * features, "the data")
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    X = rng.standard_normal(shape, np.float32)
    return X, _targets(X @ rng.standard_normal(features, np.float32), task, noise, rng)


def make_ratings(
    rows: int = 100_000,
    users: int = 2_000,
    items: int = 1_000,
    *,
    rank: int = 8,
    skew: float = 0.5,
    noise: float = 0.5,
    seed: int = 0,
) -> tuple[Array, Array]:
    """Return (user, item) pairs, and ratings near 3.5 made of biases and `rank` latent factors.

    Example:
        >>> pairs, ratings = parsgd.make_ratings(1_000, users=50, items=20)
        >>> pairs.shape, ratings.shape
        ((1000, 2), (1000,))
    """
    for name, value in {"rows": rows, "users": users, "items": items, "rank": rank}.items():
        whole_number(name, value)
    require_memory(12 * (rows + users + items) * (rank + 2), "the data")
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    pairs = np.column_stack([_power_law(rows, size, skew, rng) for size in (users, items)])
    of_user, of_item = (
        rng.standard_normal((size, rank + 1), np.float32)[pairs[:, side]]
        for side, size in enumerate((users, items))
    )
    taste = np.einsum("ik,ik->i", of_user[:, 1:], of_item[:, 1:]) / np.sqrt(rank)
    scores = 3.5 + 0.3 * (of_user[:, 0] + of_item[:, 0]) + 0.6 * taste
    return pairs, _targets(scores, "regression", noise, rng)
