"""A LIBSVM problem spread over MPI ranks, none of which ever holds more than its own shard.

Each rank streams one piece of the data twice: first to count rows and features, then to send every
row to the rank that owns it. The second pass is repeated if a run needs different shards.
"""

import hashlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsgd.data import labels
from parsgd.data.encoders.matrix import MatrixEncoder
from parsgd.data.files import is_compressed
from parsgd.data.libsvm import reader as libsvm
from parsgd.data.matrix import Prepared, column_type, row_squares
from parsgd.data.precision import KEPT_IN_FLOAT64
from parsgd.data.renumbering import renumber_by_count
from parsgd.data.statistics import ColumnStatistics
from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.rows import BinaryRows, SparseRows
from parsgd.kernels.sampling import MAX_ROWS, owners
from parsgd.models import Data, Model
from parsgd.problem.arguments import choose_hypothesis
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.problem.problem import Problem
from parsgd.problem.ranks import OverRanks, Ranks
from parsgd.problem.rows.arrays import RowArrays
from parsgd.problem.rows.training import TrainingRows

_BLOCK_BYTES = 1 << 19


class ShardedProblem(Problem):
    def __init__(
        self,
        group: Ranks,
        path: Path,
        source: dict[str, Any],
        loss: Any,
        l2: float | None,
        intercept: bool,
        *,
        model: Model,
        dtype: np.dtype[Any],
        test: Path | None,
        name: str,
        l1: float = 0.0,
        standardize: bool = False,
        seed: int = 0,
    ) -> None:
        began, self._ranks = time.perf_counter(), group
        self._set(name=name, notes=[], bounds=None)
        self._path, self._span = _own_piece(path, group.rank, group.size)
        if any(group.gather(libsvm.is_blurred(self._path, dtype, *self._span))):
            dtype = np.dtype(np.float64)
            self.notes.append(KEPT_IN_FLOAT64)
        self._dtype, self._intercept = dtype, intercept
        columns = self._survey(standardize)
        tests = [] if test is None else [libsvm.read(test, dtype)]
        if source["zero_based"] is None:
            source["zero_based"] = bool(columns.weight[0]) or any(map(libsvm.has_index_zero, tests))
        if columns.weight[0] and not source["zero_based"]:
            raise DataError(f"{path} has index 0, but features are numbered from 1")
        self._base = int(not source["zero_based"])
        columns = ColumnStatistics(*(part[self._base :] for part in columns))
        counts = columns.weight

        self._encoder = MatrixEncoder(counts.size, True, source=source | {"format": "libsvm"})
        if standardize:
            self._encoder.standardize(columns, self.rows)
            self.notes.append("numeric features are scaled to variance 1")
        distinct = np.unique(self._labels)[: labels.MAX_CLASSES + 1]
        distinct = np.unique(np.concatenate(group.gather(distinct)))
        clues = labels.Clues(self.rows, counts.sum() / max(1, self.rows * counts.size))
        self._chosen = choose_hypothesis(loss, distinct, model, self.notes, clues)
        renumbers = self._chosen.model.renumbers
        seen = np.flatnonzero(counts) if renumbers else np.arange(counts.size)
        self._renumbering = renumber_by_count(counts if renumbers else np.ones_like(counts), seen)
        self._counts = np.empty(counts.size, np.uint32)
        self._counts[self._renumbering] = counts
        risk = self._send_rows(group.size, seed)
        pairs = [(libsvm.to_csr(b, source["zero_based"], test or path), b.labels) for b in tests]
        self._finish(risk, self._chosen, l2, l1, self._encoder, pairs[0] if pairs else None)
        self._standardize, self._digests = standardize, group.gather(self._digest)
        self._set(preparation_seconds=time.perf_counter() - began)

    def _identity(self) -> tuple[Any, list[Array]]:
        objective = self.loss, self.model, self.l2, self.intercept
        return ((*objective, self._dtype, self._standardize, self._base), self._digests), []

    def _blocks(self) -> Iterator[libsvm.Block]:
        return libsvm.blocks(self._path, self._dtype, _BLOCK_BYTES, *self._span)

    def _survey(self, standardize: bool) -> ColumnStatistics:
        """The first pass: record each row's label and length, and gather feature statistics.

        Without `standardize`, only the count of each feature index is found.
        """
        group, digest = self._ranks, hashlib.sha256()
        moments, binary = np.zeros((3, 2)), not standardize
        found, lengths = [np.zeros(0)], [np.zeros(0, np.uint32)]
        for block in self._blocks():
            found.append(block.labels)
            lengths.append(np.diff(block.starts).astype(np.uint32))
            binary = binary and bool((block.values == 1).all())
            if (extra := int(block.columns.max(initial=0)) + 1 - moments.shape[1]) > 0:
                moments = np.pad(moments, ((0, 0), (0, extra)))
            if standardize:
                held, at = np.unique(block.columns, return_inverse=True)
                X = sp.csr_array((block.values, at, block.starts), (block.labels.size, held.size))
                moments[:, held] = ColumnStatistics(*moments[:, held]).joined(
                    ColumnStatistics.of(X)
                )
            else:
                np.add.at(moments[0], block.columns, 1)
            for array in (block.labels, lengths[-1], block.columns, block.values):
                digest.update(array.data)
        self._labels, self._lengths = np.concatenate(found), np.concatenate(lengths)
        sizes, widths, binaries = zip(
            *group.gather((self._labels.size, moments.shape[1], binary)), strict=True
        )
        self._set(rows=sum(sizes))
        self._first_row = sum(sizes[: group.rank])
        self._binary, self._digest = all(binaries), digest.hexdigest()
        if not 0 < self.rows <= MAX_ROWS:
            raise DataError(f"{self._path} has {self.rows:,} rows; it needs 1 to 2**31")
        own = ColumnStatistics(*np.pad(moments, ((0, 0), (0, max(widths) - moments.shape[1]))))
        return (
            own.across(group.reduce)
            if standardize
            else own._replace(weight=group.reduce(own.weight))
        )

    def distribute(self, workers: int, shards: Any, seed: int, ranks: Ranks | None) -> None:
        if ranks is None:
            raise OptionError("this problem is spread over MPI ranks, so it needs backend=MPI()")
        if shards != "random":
            raise OptionError("data that is streamed to MPI ranks always gets random shards")
        if (workers, seed) != self._sharding and workers <= self._ranks.size:
            self._set(risk=self._send_rows(workers, seed))

    def _send_rows(self, workers: int, seed: int) -> CompiledRisk:
        group, self._sharding = self._ranks, (workers, seed)
        vars(self).pop("risk", None)  # free the old shard before receiving the new one
        owner = owners(self.rows, workers, seed, self._first_row, self._labels.size)
        order, send_counts = (
            np.argsort(owner, kind="stable"),
            np.bincount(owner, minlength=group.size),
        )
        receive_counts = group.counts_from_all(send_counts)
        first_from = np.cumsum(receive_counts) - receive_counts

        def sent_to_owners(per_row: Array) -> Array:
            out = np.empty(receive_counts.sum(), per_row.dtype)
            group.exchange(per_row[order], send_counts, out, receive_counts, first_from)
            return out

        # Pieces are in rank order, so the rows arrive in the order of the file.
        starts = np.concatenate([[0], np.cumsum(sent_to_owners(self._lengths), dtype=np.int64)])
        columns, values = self._send_entries(owner, starts[first_from], int(starts[-1]))
        squares = np.diff(starts).astype(float)
        if not self._binary:
            row_squares(values, starts, squares)
        rows = (BinaryRows if self._binary else SparseRows)(values, columns, starts)
        chosen = self._chosen
        spread = OverRanks(group, sent_to_owners(self._first_row + np.arange(self._labels.size)))
        y = sent_to_owners(self._labels)
        y = labels.encode(y, chosen.classes, chosen.loss.targets, self._dtype)
        data = Data(rows, self._counts.size, chosen.outputs, self._intercept)
        prepared = Prepared(rows, self._counts, self._renumbering, squares)
        arrays, has_quantities = RowArrays(data, y, y[:0], y[:0]), chosen.classes is None
        training = TrainingRows.measure(arrays, prepared, has_quantities, spread)
        return CompiledRisk(chosen.model, chosen.loss, training)

    def _send_entries(self, owner: Array, cursors: Array, total: int) -> tuple[Array, Array]:
        group, blocks, done = self._ranks, self._blocks(), 0
        columns = np.empty(total, column_type(self._counts.size))
        values = np.empty(0 if self._binary else total, self._dtype)
        renumbering, scale = self._renumbering.astype(columns.dtype), self._encoder.scale
        nothing = libsvm.Block(np.zeros(0), np.zeros(1, int), np.zeros(0, int), values[:0])
        while group.reduce(int((block := next(blocks, nothing)) is not nothing)):
            lengths = np.diff(block.starts)
            if not np.array_equal(lengths, self._lengths[done : done + lengths.size]):
                raise DataError(f"{self._path} has changed since it was first read")
            to = np.repeat(owner[done : done + lengths.size], lengths)
            order, send_counts = (
                np.argsort(to, kind="stable"),
                np.bincount(to, minlength=group.size),
            )
            receive_counts, features = (
                group.counts_from_all(send_counts),
                block.columns[order] - self._base,
            )
            group.exchange(renumbering[features], send_counts, columns, receive_counts, cursors)
            if not self._binary:
                sent = (
                    block.values[order] if scale is None else block.values[order] / scale[features]
                )
                group.exchange(
                    sent.astype(self._dtype, copy=False),
                    send_counts,
                    values,
                    receive_counts,
                    cursors,
                )
            cursors, done = cursors + receive_counts, done + lengths.size
        if done != self._labels.size:
            raise DataError(f"{self._path} has changed since it was first read")
        return columns, values


def _own_piece(path: Path, rank: int, ranks: int) -> tuple[Path, tuple[int, Any]]:
    if "{rank}" in str(path):
        if (extra := Path(str(path).replace("{rank}", str(ranks)))).exists():
            raise DataError(f"{extra} would be left out: there are more files than ranks")
        return Path(str(path).replace("{rank}", str(rank))), (0, np.inf)
    if is_compressed(path):  # a compressed file cannot seek, so rank 0 reads all of it
        return path, (0, 0 if rank else np.inf)
    size = path.stat().st_size
    return path, (size * rank // ranks, size * (rank + 1) // ranks)
