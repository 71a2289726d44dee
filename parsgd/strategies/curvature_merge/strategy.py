import functools

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Access, Plan
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import OptionError
from parsgd.rules import SAGA, SGD
from parsgd.steps import periods
from parsgd.strategies.curvature_merge.periods import frequent_weights, stable_steps
from parsgd.strategies.curvature_merge.rounds import Rounds
from parsgd.support.arguments import argument, whole, whole_or


class CurvatureMerge(RoundStrategy):
    """Local steps, then a merge that sums the changes in flat directions and averages steep ones.

    Let A be the Hessian times the sum of a round's step sizes. One serial worker would correct
    about (I + A)⁻¹A of the error in that round, and each of P workers corrects (I + A/P)⁻¹A/P. So

        w ← w + (I + A)⁻¹ (I + A/P) · Σ changes

    makes the serial progress. A is kept as a diagonal and `rank` directions. The penalty, and the
    mean gradient of `rule=SAGA()`, enter once in each round, at the merge.

    SymSGD (Maleki, Musuvathi and Mytkowicz 2017) has the same aim.
    """

    local_steps: int | str = argument(whole_or("auto", "tune"), default="auto")
    rank: int = argument(whole(least=0, most=1024), default=16)

    async def work(self, worker: Worker) -> None:
        rounds: Rounds = worker.local_loop
        rounds.keep_in(worker.state)
        while not worker.finished:
            await worker.train(rounds.begin())
            total = await worker.sum(rounds.changes())
            worker.spend(rounds.merge(total))
        worker.reported["rounds_taken_back"] = rounds.kept.taken_back

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        self._check(facts)
        spectrum, step = curvature.spectrum(self.rank), curvature.step()
        frequent = frequent_weights(step, spectrum, facts)
        automatic = stable_steps(step, spectrum, facts)
        steps = periods.chosen(self.local_steps, automatic)
        return Plan(
            step=step,
            local_steps=min(steps, facts.shards.visits(0)),
            settings={"directions": len(spectrum.directions), "frequent_weights": frequent},
            extra_bytes=2 * facts.workers * facts.dtype.itemsize,
            local_loop=functools.partial(Rounds, spectrum, frequent),
            access=Access(uses_row_numbers=False),
            penalty_form="at the merge",
            numbers_per_row=facts.source.objective.data.outputs if self.rule == SAGA() else 0,
        )

    def _check(self, facts: Facts) -> None:
        if not facts.model.is_plain:
            raise OptionError("CurvatureMerge needs the linear model; use Synchronous or Hogwild")
        if self.rule not in (SGD(), SAGA()):
            raise OptionError(f"CurvatureMerge has its own update, SGD or SAGA, not {self.rule!r}")
        if facts.penalty.l1:
            raise OptionError(
                "CurvatureMerge mixes the weights, so it cannot keep the zeros of an L1 penalty; "
                "use BufferedHogwild(rule=SAGA())"
            )
