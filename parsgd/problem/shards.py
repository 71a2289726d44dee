"""The ways in which a user can have the rows divided among the workers."""

import hashlib
from typing import Any

import numpy as np

from parsgd.data import labels
from parsgd.data.reading import read_column
from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.sampling import owners
from parsgd.problem.problem import Problem
from parsgd.problem.rows.division import Shards
from parsgd.support.arguments import argument, real
from parsgd.support.values import Value

EVEN = ("random", "label")
_TARGET_BINS = 10


class Dirichlet(Value):
    """Shards that differ in their mix of labels, and in size. A smaller `alpha` is more uneven.

    The rows of each class are divided by shares drawn from Dirichlet(alpha, …, alpha). For real
    targets, each tenth of the rows by target is a class. Every shard gets at least one row.

    Shards of different sizes, as from this or from names, are listed in
    `result.settings["shard_sizes"]`. Except under the default round of `Federated`, all workers
    still take the same number of steps, so an epoch goes through a small shard several times. To
    keep the objective the mean over all rows, each worker counts in proportion to its shard.
    `Synchronous`, `OuterMomentum`, `Federated` and `Scaffold` do that in their merge. Other
    strategies scale a worker's steps instead, and the automatic step shrinks to suit the largest
    shard.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> options = {"shards": parsgd.Dirichlet(alpha=0.5), "backend": parsgd.Simulator()}
        >>> result = parsgd.run(problem, parsgd.Synchronous(20), workers=4, epochs=1, **options)
        >>> np.bincount(result.shard_of_row).tolist()
        [1352, 853, 107, 1688]
    """

    alpha: float = argument(real(above=0))

    def owners(self, classes: Array, workers: int, seed: int) -> Array:
        rng, owner = np.random.default_rng([seed, 5]), np.empty(classes.size, np.int64)
        order = np.argsort(classes, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
            ends = np.cumsum(rng.dirichlet(np.full(workers, float(self.alpha))))[:-1] * rows.size
            owner[rng.permutation(rows)] = np.searchsorted(ends, np.arange(rows.size) + 0.5)
        # An empty shard takes a random row, but never the one that each other shard keeps.
        shuffled = rng.permutation(classes.size)
        held, kept = np.unique(owner[shuffled], return_index=True)
        empty = np.setdiff1d(np.arange(workers), held)
        owner[np.delete(shuffled, kept)[: empty.size]] = empty
        return owner


class NamedShards:
    """Each training row's worker. The workers are numbered in the sorted order of their names."""

    def __init__(self, names: Array, column: Any = None) -> None:
        distinct, self.owner = np.unique(names, return_inverse=True)
        self.workers, self.column = distinct.size, column

    def __repr__(self) -> str:
        digest = hashlib.sha256(self.owner.astype(np.int64).tobytes()).hexdigest()[:12]
        source = "named shards" if self.column is None else f"shards by {self.column}"
        return f"<{self.workers:,} {source} {digest}>"


def is_one_per_row(given: Any, problem: Problem) -> bool:
    """Whether `compare` was given names for the rows, and not a list of ways to divide them."""
    if not isinstance(given, list | tuple):
        return not isinstance(given, str | Dirichlet | NamedShards)
    is_way = (x in EVEN if isinstance(x, str) else not np.isscalar(x) for x in given)
    return len(given) >= problem.rows and not any(is_way)


def _column(problem: Problem, name: str) -> Array:
    """A column of the table, in which two cells are equal if they were in the table."""
    from parsgd.data import clients

    if problem._file:
        path, source, types = problem._file
        cells = read_column(path, source, types, name)
        cells = cells if problem._kept is None else cells[problem._kept]
        return clients.require_named(clients.number_clients(cells), name)
    if name in problem._clients:
        return clients.require_named(problem._clients[name], name)
    first = 0
    for column in problem.encoder.columns:
        width = column.width
        if column.name == name and width:
            rows = problem.on_rows().rows
            held = rows.matrix()[:, rows.renumbering[first : first + width]]
            return held @ np.arange(1.0, width + 1)
        first += width
    raise OptionError(
        f'shards is {name!r}, which is not "random", "label" or a feature column of a table; '
        "you can also give parsgd.Dirichlet(alpha), or the column itself"
    )


def as_shards(given: Any, problem: Problem) -> Any:
    """The `shards` of `run` as a word, a `Dirichlet` or `NamedShards`."""
    if isinstance(given, Dirichlet) or (isinstance(given, str) and given in EVEN):
        return given
    if isinstance(given, NamedShards):
        if given.owner.size == problem.rows:
            return given
        given = given.owner
    column = given if isinstance(given, str) else getattr(given, "name", None)
    if isinstance(given, str):
        given = _column(problem, given)
    if np.ndim(given) == 0:
        raise OptionError(
            'shards must be "random", "label", parsgd.Dirichlet(alpha), a column, or a name for '
            f"each row, not {given!r}"
        )
    names, kept = labels.as_labels(given, "shards"), problem._kept
    if kept is not None and names.size == kept.size:  # with rows that are held out or skipped
        names = names[kept]
    if names.size != problem.rows:
        raise DataError(f"shards has {names.size:,} names, but there are {problem.rows:,} rows")
    return NamedShards(names, column)


def divide_rows(problem: Problem, shards: Any, workers: int, seed: int) -> Shards:
    risk = problem.risk
    if isinstance(shards, NamedShards) and shards.workers != workers:
        raise OptionError(f"shards names {shards.workers:,} workers, but the run has {workers:,}")
    can_deal = shards == "random" and risk.spread.holds_all(problem.rows)
    if workers == 1 or risk.spread.is_sharded:
        return Shards(problem.rows, workers, can_deal=can_deal)
    if isinstance(shards, Dirichlet):
        y = risk.labels()
        if workers > y.size:
            raise OptionError(f"{shards!r} needs a row for each worker; there are {y.size:,}")
        if problem.classes is None:
            y = np.searchsorted(np.quantile(y, np.arange(1, _TARGET_BINS) / _TARGET_BINS), y)
        keys = shards.owners(y, workers, seed)
    elif isinstance(shards, NamedShards):
        keys = shards.owner
    else:
        keys = risk.labels() if shards == "label" else owners(problem.rows, workers, seed)
    ends = None if shards in EVEN else np.cumsum(np.bincount(keys, minlength=workers))
    order = np.argsort(keys, kind="stable").astype(np.uint32)
    return Shards(problem.rows, workers, order, ends, can_deal)
