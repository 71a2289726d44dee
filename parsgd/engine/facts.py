"""What a strategy is told about a run before it starts."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from parsgd.engine.preparation import Preparation
from parsgd.engine.rounds.compression import Compressor
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models import Loss, Model
from parsgd.problem.gradients import GradientSource
from parsgd.problem.penalty import Penalty
from parsgd.problem.rows.division import Shards
from parsgd.problem.usage import Usage, entries
from parsgd.rules import Rule

if TYPE_CHECKING:  # workers start sooner without SciPy
    from parsgd.problem.compiled.risk import CompiledRisk


@dataclasses.dataclass(frozen=True)
class Facts:
    """The problem as the workers will see it, after any preconditioning, and the run's size.

    `Plan` has an example. Work that only your strategy needs belongs on its clock, even in `plan`
    or `share`. `spectrum` sees to that itself. Put your own inside `with
    facts.preparation.timed(rows=0, numbers=0, summed_bytes=0):`. A real back end then adds the
    measured seconds. The simulator charges for so many visits of `rows`, which the workers share,
    for one pass of each over so many `numbers`, and for one all-reduce.

    Attributes:
        rows, workers, samples, seed: The numbers of rows and workers, the budget, and the run's
            seed.
        model, loss, rule, compressor, penalty: The parts of the run. The last has `l2` and `l1`.
        shards: It has `visits(rank)`, a worker's rows in an epoch; `importance(rank)`, what each
            stands for; and `can_deal`, whether any worker may have any row.
        is_warm: Whether the user has given the first weights.
        tolerance: The relative gap at which a strategy that can tell may end, or None.
    """

    rows: int
    workers: int
    samples: int  # the most that the run may process
    seed: int
    shards: Shards
    model: Model
    loss: Loss
    penalty: Penalty
    rule: Rule
    compressor: Compressor | None
    is_warm: bool
    tolerance: float | None
    source: GradientSource
    preparation: Preparation = dataclasses.field(default_factory=Preparation, kw_only=True)

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.counts.size

    @property
    def counts(self) -> Array:
        """For each weight, the number of rows that use it."""
        return self.usage.counts

    @property
    def usage(self) -> Usage:
        return self.source.usage

    @property
    def epochs(self) -> float:
        return self.samples / self.rows if self.samples % self.rows else self.samples // self.rows

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    @property
    def intercept(self) -> bool:
        return self.source.intercept

    @property
    def reads_rows(self) -> bool:
        """Whether compiled code can read and write one row. If not, every update is a batch."""
        return self.source.reads_rows

    @functools.cached_property
    def work_per_row(self) -> float:
        """How many weights an average row writes."""
        return float(self.counts.sum(dtype=np.float64)) / self.rows

    @functools.cached_property
    def is_dense(self) -> bool:
        """Whether every row writes every penalised weight."""
        is_in_every_row = (self.counts[self.penalty.unpenalised :] == self.rows).all()
        return bool(is_in_every_row) and not self.model.draws()  # its counts are only means

    @property
    def row_writes(self) -> int:
        """The most weights that one row writes. Finding out takes a pass over the data."""
        return self.size if self.is_dense else self.source.longest_row

    @property
    def has_even_penalty(self) -> bool:
        """False if the columns were rescaled, which gives each weight an l2 of its own."""
        return self.usage.penalty_table is None

    @property
    def proximal_penalty(self) -> Penalty:
        """The part of the penalty that each update applies, after the rule."""
        return self.source.proximal_part(self.penalty)

    def penalty_curvature(self, first: int | None = None) -> Array:
        """Each weight's own l2, or that of the `first` so many."""
        counts = self.counts[:first]
        table = entries(self.usage.penalty_table or self.usage.inverse_counts, counts.size)
        return self.penalty.l2 * np.maximum(table, 0) * counts


class Spectrum(NamedTuple):
    """A linear model's mean x·xᵀ, as some eigenvectors and a diagonal for what they leave out.

    Example:
        >>> class Curious(parsgd.Synchronous):
        ...     def plan(self, facts, curvature):
        ...         print(curvature.spectrum(rank=2).sizes.max())
        ...         return super().plan(facts, curvature)
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> result = parsgd.run(problem, Curious(), workers=1, epochs=1)
        1.12
    """

    diagonal: Array  # for each weight
    l2: Array  # for each weight
    places: Array  # outputs × features: the weights that the directions cover
    directions: Array  # directions × those features
    sizes: Array  # the eigenvalue of each
    penalties: Array  # the l2 along each
    left_out: float  # by how much the steepest other direction exceeds twice the diagonal


class Curvature:
    """The curvature of one row's loss and of the mean loss, which bounds the step size.

    `of_row` and `of_mean` are those two. For a model in Python they come from trial runs, so first
    say what batch each worker takes, with `in_batches_of`. `Plan` has an example.
    """

    local_gain = 2.0  # a multiple of `step` that stays stable where several workers are averaged

    def __init__(self, of_row: float, find_of_mean: Callable[[], float]) -> None:
        self._of_row, self._find_of_mean = of_row, functools.cache(find_of_mean)

    def spectrum(self, rank: int) -> Spectrum:
        """The `rank` steepest directions of a linear model, or all if there are few features.

        The time to find them is on the run's clock.
        """
        raise OptionError("only the linear model has a spectrum")

    def linear_risk(self, asker: str) -> "CompiledRisk":
        """The loss itself, for a strategy that finds the curvature at its own weights."""
        raise OptionError(
            f"{asker} needs a compiled model whose scores are linear in its weights; "
            "use Sequential, Synchronous or Hogwild"
        )

    @property
    def of_row(self) -> float:
        return self._of_row

    @property
    def of_mean(self) -> float:
        return self._find_of_mean()

    def in_batches_of(self, rows: int) -> "Curvature":
        """The curvature for a strategy whose workers each take so many rows at a time.

        Where trial runs stand in for formulas, they use batches of this size.
        """
        return self

    def step(self, batch_size: int = 1, staleness: float = 0) -> float:
        """A safe step size: half the inverse curvature of a batch, or less for stale updates."""
        curvature = self.of_row / batch_size
        if batch_size > 1:
            curvature += self.of_mean * (1 - 1 / batch_size)
        if staleness > 1:  # delayed descent is stable up to about 1.5 / (staleness * curvature)
            curvature = max(curvature, self.of_mean * staleness / 2)
        return 0.5 / curvature
