import math
from typing import ClassVar

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.compression import Compressor, check_compressor
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.engine.updates.state import State
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Index, Real
from parsgd.merges import Merge
from parsgd.merges.choice import as_merge, limit_of, merge_for, merge_without_sum
from parsgd.rules import Rule
from parsgd.steps import periods
from parsgd.support.arguments import argument, real, whole_or


class Nesterov(Rule):
    """m ← momentum·m + g, w ← w − step·(g + momentum·m)."""

    momentum: float

    slots: ClassVar[int] = 1
    moves_every_weight: ClassVar[bool] = True

    def direction(self, state: State, j: Index, gradient: Real) -> tuple[Real, Real]:
        velocity = self.momentum * state.get(0, j) + gradient
        state.set(0, j, velocity)
        return gradient + self.momentum * velocity, 1


class OuterMomentum(RoundStrategy):
    """Local SGD in which the workers' mean change drives an outer Nesterov momentum step.

    With `momentum` 0 and `outer_step` 1, this is the same as `Synchronous`. It is based on SlowMo
    (Wang et al. 2020), and `DiLoCo` is this with other defaults.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategy = parsgd.OuterMomentum(100, momentum=0.5)
        >>> parsgd.run(problem, strategy, workers=2, epochs=5).objective
        0.40
    """

    local_steps: int | str = argument(whole_or("auto", "tune"), default="auto")
    batch_size: int = argument(whole_or("tune"), default=1)
    momentum: float = argument(real(least=0, below=1), default=0.5)
    outer_step: float = argument(real(above=0), default=1.0)
    compress: Compressor | None = argument(check_compressor, default=None, kw_only=True)
    merge: str | Merge = argument(merge_without_sum, default="average", kw_only=True)

    weighs_shards: ClassVar[bool] = True

    async def work(self, worker: Worker) -> None:
        w, merge = worker.weights, as_merge(self.merge)
        while not worker.finished:
            snapshot = w.copy()
            await worker.train(worker.plan.local_steps)
            change = await merge.of_changes(worker, w - snapshot)
            w[:] = snapshot
            worker.descend(-change, self.outer_step)

    def known_limit(self, facts: Facts, plan: Plan) -> str:
        return limit_of(self.merge)

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        if self.rule.remembers_rows:
            raise OptionError(
                f"{self.rule!r} needs single rows written to one vector, and no outer step"
            )
        merge_for(self.merge, facts.workers)
        batch = min(self.batch_size, facts.rows)
        steps = periods.within_lag(periods.affordable_steps(facts, batch), batch, facts, curvature)
        steps, curvature = periods.chosen(self.local_steps, steps), curvature.in_batches_of(batch)
        # Momentum multiplies a steady change, and with it whatever a compressor sends late.
        gain = self.outer_step / (1 - self.momentum)
        step = min(curvature.step(batch), periods.longest_round(facts, curvature) / (gain * steps))
        if self.rule.is_adaptive:
            # Such a rule keeps its pace near the optimum, so in a short round the whole gain comes
            # on top of its step. A long round has time to turn back.
            step /= max(1.0, gain / math.sqrt(steps))
        return Plan(step, batch, local_steps=steps, outer_rule=Nesterov(self.momentum))
