"""What a row costs one worker, from the costs that the user gives and the model's size."""

from typing import NamedTuple

from parsgd.engine.job import Job
from parsgd.machines import Machine

# A row takes about as long as its weights and this many more, one at a time. Arithmetic on whole
# arrays handles several at once.
_ROW_OVERHEAD, _LANES = 16, 16


class RowCosts(NamedTuple):
    read: float
    write: float
    arithmetic: float  # one pass over a number in the cache

    def times(self, factor: float) -> "RowCosts":
        return RowCosts(*(factor * cost for cost in self))

    def with_row(self, seconds: float) -> "RowCosts":
        """The costs of a processor on which a read and a write take so long together."""
        return self.times(seconds / (self.read + self.write))


def row_costs(
    job: Job, machine: Machine | None, read: float | None, write: float | None
) -> RowCosts:
    """What the user leaves out keeps its usual proportion to what they give."""
    usual, gradient = _usual_costs(job)
    if machine:
        usual, gradient = usual.times(machine.row_factor), gradient * machine.row_factor
        if machine.write_share is not None:
            row = usual.read + usual.write
            gradient = (1 - machine.write_share) * row
            usual = usual._replace(read=gradient, write=machine.write_share * row)
    if read is not None and write is not None:
        return usual.with_row(read + write)._replace(read=read, write=write)
    if read is not None:
        return usual.times(read / gradient)
    if write is None:
        return usual
    if write and usual.write:
        return usual.times(write / usual.write)
    return usual.with_row(gradient + write)._replace(read=gradient, write=write)


def _usual_costs(job: Job) -> tuple[RowCosts, float]:
    """And the seconds for each row of a gradient. Mostly that is just the read."""
    work, batch = job.work_per_row, job.plan.batch_size
    read, write = (20 + 0.8 * work) * 1e-9, (5 + 0.8 * work) * 1e-9
    if job.reads_rows:
        return RowCosts(read, write, (read + write) / (work + _ROW_OVERHEAD) / _LANES), read
    arithmetic = 1.6e-9 / _LANES  # such a model may do any amount of work for each weight
    if whole := job.source.batch_seconds(batch):
        # Each row is charged a write, but a batch makes only one.
        return RowCosts((whole + write) / batch - write, write, arithmetic), whole / batch
    return RowCosts(read, write, arithmetic), read
