"""What a stream of batches must remember, since one batch says too little about all the rows."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsgd.data.statistics import ColumnStatistics, Moments
from parsgd.kernels.compiler import Array
from parsgd.kernels.curve import Curve
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.problem.rows.statistics import Stream
from parsgd.schedules import Auto, Constant, RunFacts, Schedule, as_schedule
from parsgd.steps.rule_memory import RuleMemory
from parsgd.steps.stream_targets import SeenTargets

# The step falls like 1 / sqrt(1 + rows so far / this).
_SLOWING_ROWS = 100
_MOST_ROTATED = 64  # columns; finding their rotation again must not take longer than a batch does


class Seen(NamedTuple):
    """The rows so far."""

    rows: int = 0
    weight: float = 0.0  # their mean sample weight, as a multiple of `unit`
    columns: ColumnStatistics = ColumnStatistics()
    centres: bool = False  # whether the latest batch was centred
    penalised_until: Any = 0  # for each column, the `rows` after the last batch that touched it
    covariance: Any = 0.0  # about the centre; None if the rows are sparse or wide
    unit: float = 1.0  # the first batch's largest sample weight, so that no sum overflows
    memories: tuple[RuleMemory, ...] = ()  # one for each model that is trained by itself
    worst_loss: float = 0.0  # the largest that zero weights would have had in a batch
    targets: SeenTargets = SeenTargets()  # none for a classifier

    @property
    def center(self) -> Any:
        return self.columns.with_zeros(self.rows * self.weight).mean if self.centres else 0.0

    @property
    def squares(self) -> Array:
        """The mean squared distance of each column's values from the centre."""
        if self.centres:
            return self.columns.with_zeros(self.rows * self.weight).variance
        return self.columns.mean_square

    def after(self, X: Any, weights: Array, centres: bool, visits: int = 1) -> "Seen":
        """X is visited so many times. It is dense if it `centres`."""
        unit = self.unit if self.rows or not weights.any() else float(weights.max())
        each = visits * (weights / unit if weights.size else np.full(X.shape[0], 1 / unit))
        rows, own = self.rows + visits * X.shape[0], float(each.sum())
        total = self.rows * self.weight + own
        batch, covariance = ColumnStatistics.of(X, each), None
        is_narrow = not sp.issparse(X) and X.shape[1] <= _MOST_ROTATED
        if self.covariance is not None and is_narrow and own:
            mean, share = batch.mean if centres else 0.0, own / total
            centred, moved = X.astype(float) - mean, mean - self.center
            centred *= np.sqrt(each / own)[:, None]
            products = centred.T @ centred + (1 - share) * np.outer(moved, moved)
            covariance = self.covariance + share * (products - self.covariance)
        until = rows if centres else np.where(batch.mean_square > 0, rows, self.penalised_until)
        columns = self.columns.joined(batch)
        return Seen(
            rows, total / rows, columns, centres, until, covariance, unit, targets=self.targets
        )

    def with_targets(self, y: Array, weights: Array) -> "Seen":
        """Add the targets of the rows that `after` has just added."""
        each = (weights if weights.size else np.ones(y.size)) / self.unit
        return self._replace(targets=self.targets.after(y, each))

    def relative_weight(self, weights: Array) -> float:
        """The mean of these sample weights, as a multiple of that of all the rows."""
        return float(np.mean((weights if weights.size else 1.0) / self.unit)) / self.weight

    def of_columns(self, at: Array) -> "Seen":
        """The same for only these columns."""
        *columns, until = (x[at] if np.ndim(x) else x for x in self._by_column)
        return self._replace(columns=ColumnStatistics(*columns), penalised_until=until)

    def with_columns(self, at: Array, later: "Seen", width: int) -> "Seen":
        """All columns, after a batch that had only those `at`. The arrays are changed in place."""
        *columns, until = whole = [
            np.require(x, requirements="W") if np.ndim(x) else np.full(width, x)
            for x in self._by_column
        ]
        for kept, new in zip(whole, later._by_column, strict=True):
            kept[at] = new
        return later._replace(columns=ColumnStatistics(*columns), penalised_until=until)

    @property
    def _by_column(self) -> tuple[Any, ...]:
        return *self.columns, self.penalised_until

    def as_stream(self, batch: RiskOnRows, has_real_targets: bool) -> Stream:
        """Lets a batch, which is centred already, be preconditioned as all the rows would be."""
        spread = np.empty(batch.rows.data.features)
        spread[batch.rows.renumbering] = np.sqrt(self.squares)
        return Stream(
            moments=Moments(np.zeros(spread.size), spread),
            # A rotation would tie the weights that the batch touches to those that it must keep.
            covariance=None if batch.untouched().any() else self.covariance,
            targets=self.targets.known(batch.loss) if has_real_targets else None,
        )

    def rows_missed(self, before: "Seen") -> Any:
        """For each column that the latest batch touched, the earlier rows that left it alone."""
        is_touched = np.equal(self.penalised_until, self.rows)
        return np.where(is_touched, before.rows - before.penalised_until, 0)


class _Scaled(Schedule):
    schedule: Schedule
    factor: float

    def curve(self, run: RunFacts) -> Curve:
        curve = self.schedule.curve(run)
        return curve._replace(step=curve.step * self.factor)


def stream_step(step: Any, rows: int, weight: float, memory: RuleMemory) -> Schedule:
    """The step for a batch that follows `rows` rows, and weighs `weight` times their mean.

    A problem scales its sample weights to a mean of 1, so the step makes up for what that takes
    from the rule's moves. It falls only as far as they do not fall by themselves.
    """
    schedule, weight, falling = as_schedule(step), weight**memory.powers.of_move, 1.0
    if not isinstance(schedule, Constant):
        own = float(np.clip(memory.powers.of_time, -0.5, 0))
        falling = (1 + rows / _SLOWING_ROWS) ** (-0.5 - own)
        # A rule that began late would otherwise start with the long moves of an untrained model.
        falling *= ((1 + rows) / (1 + rows - memory.earlier_rows)) ** own
    if isinstance(schedule, Auto):
        return Auto(schedule.scale * min(1.0, falling * weight), False, schedule.precondition)
    return _Scaled(schedule, falling * weight)


def mean_step(schedule: Schedule, first_step: float, rows: int) -> float:
    """Over one batch of so many rows, in which the automatic step falls like 1 / (1 + t)."""
    if not isinstance(schedule, Auto):
        return first_step
    return first_step * float(np.mean(1 / (1 + np.arange(rows) / rows)))


def with_late_penalty(weights: Array, steps: Array, l2: float, l1: float) -> Array:
    """The weights after the penalty alone has taken steps of these sums, one for each column.

    A batch leaves the weights that it does not touch as they are. They pay for those rows when
    they are next touched, or else a rare weight would have too weak a penalty.
    """
    sizes = np.maximum(np.abs(weights) - steps * l1, 0) / (1 + steps * l2)
    return np.copysign(sizes, weights).astype(weights.dtype)
