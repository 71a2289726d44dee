"""Which rows each worker holds."""

import dataclasses
import functools

import numpy as np

from parsgd.kernels.compiler import Array


@dataclasses.dataclass(frozen=True)
class Shards:
    """All workers visit rows at one rate, even on uneven shards, unless those `are_whole`."""

    rows: int
    workers: int
    # The row numbers of each shard in turn. It is empty if each process holds only its own rows.
    order: Array = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint32))
    ends: Array | None = None  # in `order`, if the shards differ in size
    can_deal: bool = True  # False if the user or MPI has tied the rows to their workers
    are_whole: bool = False  # whether a worker's epoch is one pass over its shard, however long

    def visits(self, rank: int) -> int:
        """The rows that a worker visits in an epoch. With even shards, that is its whole shard."""
        if self.are_whole and self.ends is not None:
            return self.rows_of(rank).size
        return self.rows // self.workers + (rank < self.rows % self.workers)

    def pace(self, rank: int) -> int:
        """The visits for which a worker takes steps in an epoch. It may be one more than it has."""
        return self.visits(rank if self.are_whole else 0)

    def start(self, rank: int) -> int:
        """The visits of all the workers before this one."""
        return rank * (self.rows // self.workers) + min(rank, self.rows % self.workers)

    def rows_of(self, rank: int) -> Array:
        if (ends := self.ends) is not None:
            return self.order[ends[rank - 1] if rank else 0 : ends[min(rank, ends.size - 1)]]
        return self.order[self.start(rank) : self.start(rank) + self.visits(rank)]

    def importance(self, rank: int) -> float:
        """The rows of a worker's shard that each of its visits stands for. It is 1 if even."""
        if self.ends is None or rank >= self.workers:
            return 1.0
        return self.rows_of(rank).size / self.visits(rank)

    @functools.cached_property
    def largest_importance(self) -> float:
        return 1.0 if self.ends is None else max(map(self.importance, range(self.workers)))
