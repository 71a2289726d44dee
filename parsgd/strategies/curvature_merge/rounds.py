"""One worker's rounds under `CurvatureMerge`: their steps, their messages and their safeguard."""

import dataclasses
import math
from typing import Any

import numpy as np

from parsgd.engine.facts import Spectrum
from parsgd.engine.job import Job
from parsgd.engine.samples.task import NEXT, Task
from parsgd.kernels.compiler import Array, bound
from parsgd.strategies.curvature_merge.bends import bends_for
from parsgd.strategies.curvature_merge.kernels import (
    STEP,
    TAKEN,
    Combination,
    Local,
    Span,
    along_last_move,
    bare_steps,
    find_move,
    make_move,
    merge_rare,
)

# A move overshoots by the ratio of the objective's slopes along it, after and before. Above 1 it
# has raised the objective.
_WARY_FROM = 0.8
_STANDARD_ERRORS = 2  # by which the slope after a move must exceed what noise explains
_RELAXING = 0.9  # what is left of the caution after a round that went well
_PASSES = 8  # over the weights, in one round


@dataclasses.dataclass
class _Kept:
    """From one round to the next, and from its start to its merge."""

    size: int = 0  # the weights that this round merges
    round_step: float = 0.0
    done: int = 0  # local steps
    rows_before: int = 0
    rare_steps: float = 0.0  # this and the next add up until the rare weights are merged
    rare_stiffness: float = 0.0
    caution: float = 1.0  # a factor on A, which takes the merge towards the mean
    last_slope: float = 0.0  # along the last move, before it was made; 0 if it needs no check
    usual_slope: float = 0.0
    taken_back: int = 0


class Rounds:
    """Calling it takes the local steps. Every worker works out the same merge from the sum."""

    def __init__(self, spectrum: Spectrum, frequent: int, job: Job, task: Task) -> None:
        self._job, self._budget = job, task.feed.budget
        self._is_saga, outputs = job.rule.remembers_rows, task.objective.data.outputs
        # SAGA's mean gradient covers every row once, however often each is visited.
        self._importance = 1.0 if self._is_saga else job.shards.importance(task.rank)
        self._numbers, self._bends = np.zeros(2), bends_for(task.objective, job.loss)
        self._row_length = job.work_per_row / outputs or 1.0
        along = np.zeros((outputs, len(spectrum.directions)), job.dtype)
        self._merge = merge = Combination(
            spectrum=spectrum,
            workers=job.workers,
            w=task.w,
            base=task.w.copy(),
            mean_gradient=task.state.slots[0],
            pull=spectrum.l2 * task.w,
            last_move=np.zeros(frequent, job.dtype),
            head=np.zeros(spectrum.places.shape[1], job.dtype),
            before=along,
            after=along.copy(),
        )
        even_l2 = job.penalty.l2 if job.has_even_penalty and not self._is_saga else -1
        local = Local(self._numbers, self._bends, merge.pull, float(even_l2), task.scratch.copy())
        self._steps = bound(bare_steps, task, local)
        self._find_move = bound(find_move, merge, later=(merge.base, Span()))
        self._along_last_move = bound(along_last_move, merge, later=(merge.base,))
        self._make_move = bound(make_move, merge)
        self._merge_rare = bound(merge_rare, merge, later=(merge.base, Span()))
        self._frequent, self.kept = frequent, _Kept()

    def keep_in(self, state: dict[str, Any]) -> None:
        """Let all that it keeps be entries of `state`. Those that are there already win."""
        names = "base", "pull", "last_move", "before", "after"
        arrays = {name: getattr(self._merge, name) for name in names}
        for name, array in (arrays | {"steps": self._numbers, "bends": self._bends.sums}).items():
            array[...] = state.get(name, array)  # the kernels are bound to these very arrays
            state[name] = array
        state.update(vars(_Kept()) | state)
        self.kept.__dict__ = state

    def __call__(self) -> None:
        self._steps()

    def begin(self) -> int:
        """Set the next round's step size, and return its number of local steps."""
        job, per_epoch = self._job, self._job.shards.visits(0)
        epoch, first = divmod(self.kept.done, per_epoch)
        # The run may end within this epoch, and that end is then treated like the epoch's.
        end = min(per_epoch, -(-(job.samples - epoch * job.rows) // job.workers))
        count = min(job.plan.local_steps or end, end - first)
        # SAGA's mean gradient follows from the summed changes only if one step size made them.
        middle = (end / 2 if self._is_saga else first + count / 2) / per_epoch
        self.kept.round_step = job.step_at(min(int((epoch + middle) * job.rows), job.samples - 1))
        self._numbers[STEP], self._numbers[TAKEN] = self.kept.round_step * self._importance, 0
        self.kept.size = job.size if first + count == end else self._frequent
        self.kept.done += count
        return count

    def changes(self) -> Array:
        """This worker's changes, then its rows, its part of the slope, and second derivatives."""
        merge, size, bends = self._merge, self.kept.size, self._bends.sums
        message = np.empty(size + 3 + bends.size, merge.w.dtype)
        np.subtract(merge.w[:size], merge.base[:size], out=message[:size])
        message[size] = self._importance * (self._budget[NEXT] - self.kept.rows_before)
        along = self._along_last_move(message)
        message[size + 1 : size + 3] = along, along * along
        message[size + 3 :] = self._importance / self._row_length * bends
        self.kept.rows_before, bends[:] = int(self._budget[NEXT]), 0
        return message

    def merge(self, total: Array) -> int:
        """Set the weights from the sum of all messages. Returns the numbers that it went over."""
        merge, size, step = self._merge, self.kept.size, self.kept.round_step
        rows, along, squares, *bends = total[size:].tolist()
        stiffness = step * self._bends.total(self._job.loss, rows, bends) * self.kept.caution
        span = Span(step * rows, stiffness, -1 / (step * self._job.rows) if step else 0.0)
        if step:  # a schedule may reach 0, and then nothing has moved
            self._merge_frequent(total, span, self._standard_error(along, squares) / span.steps)
        self.kept.rare_steps += span.steps
        self.kept.rare_stiffness += stiffness
        if size > self._frequent:
            self._merge_rare(
                total, Span(self.kept.rare_steps, self.kept.rare_stiffness, span.to_mean)
            )
            self.kept.rare_steps = self.kept.rare_stiffness = 0.0
        return _PASSES * size + 4 * merge.before.size * merge.head.size

    def _standard_error(self, total: float, squares: float) -> float:
        """That of a sum over the workers. They all see a real overshoot, but one sees a heavy row.

        To take a move back for such a row would drop that row, and bias the fit.
        """
        workers = self._job.workers
        if workers == 1:
            return math.inf
        return math.sqrt(max(0.0, workers * squares - total * total) / (workers - 1))

    def _merge_frequent(self, total: Array, span: Span, noise: float) -> None:
        along_last, slope = self._find_move(total, span)
        rise = -along_last - _STANDARD_ERRORS * noise
        overshoot = 0.0
        if self.kept.last_slope > 0:  # after a move that was short by chance, noise would decide
            overshoot = rise / max(self.kept.last_slope, self.kept.usual_slope)
        self.kept.last_slope = slope
        self.kept.usual_slope += (
            min(slope, 2 * self.kept.usual_slope or slope) - self.kept.usual_slope
        ) / 4
        if overshoot > 1:  # go back to the lowest point along the last move, in place of this one
            self._merge.w[: self._frequent] = -overshoot / (1 + overshoot) * self._merge.last_move
            self.kept.last_slope, self.kept.taken_back = 0.0, self.kept.taken_back + 1
        if overshoot > _WARY_FROM:
            self.kept.caution = min(self.kept.caution * (1 + overshoot), 1e6)
        else:
            self.kept.caution = max(1.0, self.kept.caution * _RELAXING)
        self._make_move()
