"""How a strategy describes itself for one run."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from parsgd.errors import one_of, real_number, whole_number
from parsgd.kernels.compiler import Array
from parsgd.kernels.sampling import SAMPLINGS
from parsgd.rules import Rule

if TYPE_CHECKING:  # workers start sooner without SciPy
    from parsgd.problem.compiled.risk import CompiledRisk


class Access(NamedTuple):
    """What a `SampleStrategy` may say about its loop. The defaults are safe for any loop.

    A strategy returns it from `access(facts)`. The automatic step otherwise assumes that an update
    is as stale as there are other workers.

    Attributes:
        atomic: Each weight is to be written by compare-and-swap.
        locks_write: No two writes overlap, so a rule's sums need no atomic operations.
        locks_read: No update is stale.
        in_flight: If above 0, at most so many updates are between their read and their write.
        scalable: The loop writes each claimed row once, and uses the weights only through `read`
            and `write`. The penalty can then be a scale, which is quicker for sparse rows.
        batch_size: Each `read` and `write` covers a batch of so many rows.
        same_rows: If above 0, every worker's claim gives the same rows, up to so many. The loop
            shares them out, and must pass a barrier before it claims again.
        uses_row_numbers: False if the loop looks nothing up by a row's number, so that the rows may
            be copied in an order that is quicker to read. A round strategy says so only if it has a
            `local_loop`.

    Example:
        >>> class AtomicHogwild(parsgd.Hogwild):
        ...     def access(self, facts):
        ...         return parsgd.Access(atomic=True)
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, AtomicHogwild(), workers=2, epochs=20).objective
        0.48
    """

    atomic: bool = False
    locks_write: bool = False
    locks_read: bool = False
    in_flight: int = 0
    scalable: bool = False
    batch_size: int = 1
    same_rows: int = 0
    uses_row_numbers: bool = True


@dataclasses.dataclass(frozen=True)
class Plan:
    """What `Strategy.plan` returns: the learning rate, and all that "auto" chose.

    The default plan reads a round strategy's fields `batch_size` and `local_steps`, or a per-sample
    strategy's `access`. To change one field of it, use `dataclasses.replace(super().plan(facts,
    curvature), ...)`.

    Attributes:
        step: The first step of plain SGD, on which "auto" and each rule's own step build.
        batch_size, batches: The rows in one worker's update, and how many workers' batches make one
            update.
        settings: What to report in `result.settings`.
        sampling: An order of the rows that overrides the user's.
        extra_bytes: The memory that the strategy allocates for each weight, for the check before a
            run.
        local_steps: The steps between two exchanges. It is reported, and a compressor's step allows
            for it.
        trains, exchanges_gradients: Whether `train` is called, and whether `gradient` and `apply`
            are. Only those loops are compiled.
        active_workers: How many workers train at a time, if not all. It sets how fast their steps
            fall.
        waits_for_slowest: Whether a server lets a slow worker count as often as the others.
        whole_shards: Whether a client's epoch is one pass over its own rows, and not as many as
            every other's.
        evaluated: The ranks of the workers whose mean checkpoints and the result take, in place of
            all workers' or the server's weights.
        outer_rule: The rule that `descend` applies, with state of its own and no penalty.
        local_loop: A function of the job and a worker's task, which returns what `train` calls in
            place of SGD, such as `parsgd.bound(kernel, task)`.
        penalty_form: What results and tables say, if such a loop has its own way with the penalty.
        own_epochs: For a strategy that calls `finish` at `facts.tolerance`, its budget where the
            user gives none.
        numbers_per_row, lower_bound: The numbers that such a loop keeps in `task.state.slopes`, and
            a function of the risk, l2 and those, which is never above the optimum.
        access: For a per-sample strategy, its `Access`.
        private_weights: How many leading weights each of its workers covers with a copy of its own.
        scalable_below: The step × l2 from which `Access.scalable` stops holding.

    Example:
        >>> class BigBatch(parsgd.RoundStrategy):
        ...     async def work(self, worker):
        ...         while not worker.finished:
        ...             worker.apply(await worker.sum(await worker.gradient()))
        ...
        ...     def plan(self, facts, curvature):
        ...         batch = max(1, 64 // facts.workers)
        ...         return parsgd.Plan(
        ...             step=curvature.in_batches_of(batch).step(batch * facts.workers),
        ...             batch_size=batch,
        ...             batches=facts.workers,
        ...             settings={"batch_size": batch},
        ...             trains=False,
        ...             exchanges_gradients=True,
        ...         )
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> result = parsgd.run(problem, BigBatch(), 4, epochs=20, backend=parsgd.Simulator())
        >>> result.settings["batch_size"], result.objective
        (16, 0.48)
    """

    step: float
    batch_size: int = 1
    batches: int = 1
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    sampling: str | None = None
    extra_bytes: float = 0

    # For a round strategy:
    local_steps: int | None = None
    trains: bool = True
    exchanges_gradients: bool = False
    active_workers: int | None = None
    waits_for_slowest: bool = False
    whole_shards: bool = False
    evaluated: Sequence[int] | None = None
    outer_rule: Rule | None = None
    local_loop: Callable[..., Callable[[], None]] | None = None
    penalty_form: str = ""
    own_epochs: int = 0
    numbers_per_row: int = 0
    lower_bound: Callable[["CompiledRisk", float, Array], float] | None = None

    # For a per-sample strategy:
    access: Access = Access()  # noqa: RUF009
    private_weights: int = 0
    scalable_below: float = math.inf

    def __post_init__(self) -> None:
        real_number("a plan's step", self.step, least=0)
        whole_number("a plan's batch_size", self.batch_size)
        whole_number("a plan's batches", self.batches)
        for name in ("local_steps", "active_workers"):
            if (count := getattr(self, name)) is not None:
                whole_number(f"a plan's {name}", count)
        if self.sampling is not None:
            one_of("sampling", self.sampling, SAMPLINGS)

    def global_batch(self, rows: int) -> int:
        """The rows that contribute to one update, counted over all workers."""
        return min(rows, self.batch_size * self.batches)
