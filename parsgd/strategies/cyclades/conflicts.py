"""Joins the rows of a batch that share a weight, and gives whole groups to workers."""

from typing import NamedTuple

import numpy as np

from parsgd.engine.facts import Facts
from parsgd.engine.samples.task import Task
from parsgd.kernels.compiler import Array, Index, inline, kernel, methods
from parsgd.kernels.locks import Zeros
from parsgd.kernels.sampling import Sampler, draw_rows
from parsgd.problem.compiled.coordinates import Coordinates
from parsgd.problem.compiled.objective import Objective

NO_ROW = -1


class Conflicts(NamedTuple):
    """One worker's space for a union-find over a batch. Rows are numbered within the batch."""

    listed: Coordinates
    holder: Array  # for each weight, `offset` + 1 + the last row that held it
    offset: Array  # it grows by a batch each time, so that `holder` needs no clearing
    parent: Array
    sizes: Array  # of each group, at its first row
    owner: Array

    @classmethod
    def create(cls, job: Facts, batch_size: int, zeros: Zeros) -> "Conflicts":
        listed = Coordinates(zeros(max(1, job.row_writes), np.uint32), zeros(16, np.uint64))
        by_row = (zeros(batch_size, np.int64) for _ in range(3))
        return cls(listed, zeros(job.size, np.int32), zeros(1, np.int64), *by_row)


class Shares(NamedTuple):
    """Each worker's rows of each claimed batch, as a linked list in the serial order."""

    batch_size: int
    first: Array
    following: Array

    @classmethod
    def create(cls, batches: int, batch_size: int, workers: int, zeros: Zeros) -> "Shares":
        first = zeros((batches, workers), np.int64)
        return cls(batch_size, first, zeros(batches * batch_size, np.int64))


@inline
def _root(parent: Array, row: Index) -> Index:
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@inline
def _join_rows(task: "Task | _DrawnRows", conflicts: Conflicts, first: Index, count: Index) -> None:
    """Afterwards each row's `parent` is the first row of its group."""
    holder, parent, offset = conflicts.holder, conflicts.parent, conflicts.offset[0]
    if offset + count >= 2**31:
        holder[:], offset = 0, 0
    conflicts.offset[0] = offset + count
    for row in range(count):
        task.fetch(first + row)
        parent[row], conflicts.sizes[row] = row, 0
        for j in conflicts.listed.found[: task.weights_of(first + row, conflicts.listed)]:
            if holder[j] > offset:
                a, b = _root(parent, row), _root(parent, holder[j] - offset - 1)
                parent[max(a, b)] = min(a, b)
            holder[j] = offset + row + 1
    for row in range(count):
        parent[row] = parent[parent[row]]
        conflicts.sizes[parent[row]] += 1


@inline
def share_out(task: Task, conflicts: Conflicts, shares: Shares, batch: Index) -> None:
    first = batch * shares.batch_size
    count, given = min(shares.batch_size, task.claimed() - first), 0
    _join_rows(task, conflicts, first, count)
    for row in range(count):  # each worker takes groups until it has its share of the rows
        conflicts.owner[row] = given * task.workers // count
        given += conflicts.sizes[row]
    for worker in range(task.workers):
        shares.first[batch, worker] = NO_ROW
    for row in range(count - 1, -1, -1):
        worker = conflicts.owner[conflicts.parent[row]]
        shares.following[first + row] = shares.first[batch, worker]
        shares.first[batch, worker] = first + row


@methods
class _DrawnRows(NamedTuple):
    """Stands in for a task, before there is one."""

    objective: Objective
    rows: Array
    w: Array
    scratch: Array

    def fetch(self, k: Index) -> None:
        pass

    def weights_of(self, k: Index, listed: Coordinates) -> Index:
        self.objective.draw_fixed(self.rows[k], self.scratch)
        self.objective.write(listed, self.w, self.rows[k], self.scratch)
        return listed.take()


@kernel
def _join_drawn_rows(drawn: _DrawnRows, conflicts: Conflicts) -> None:
    _join_rows(drawn, conflicts, 0, drawn.rows.size)


def first_groups(facts: Facts, batch_size: int) -> Array:
    """The sizes of the groups in the first batch of shuffled rows."""
    rows = np.empty(batch_size, np.uint32)
    draw_rows(Sampler.create(facts.rows, facts.seed, 0, "reshuffle"), 0, rows)
    w, scratch = np.zeros(facts.size, facts.dtype), np.zeros(facts.source.scratch_size, facts.dtype)
    conflicts = Conflicts.create(facts, batch_size, np.zeros)
    _join_drawn_rows(_DrawnRows(facts.source.objective, rows, w, scratch), conflicts)
    return conflicts.sizes[conflicts.sizes > 0]
