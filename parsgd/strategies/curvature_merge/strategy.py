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

    makes the serial progress. The penalty, and the mean gradient of `rule=SAGA()`, enter once in
    each round, at the merge. SymSGD (Maleki, Musuvathi and Mytkowicz 2017) has the same aim. In
    detail:

    - A is kept as a diagonal and the `rank` steepest directions, which are found from 8,192 rows.
      With at most 512 features, all directions are kept. The workers share that work at the start
      of each run, on its clock. On small data it takes as long as several epochs.
    - The loss's second derivative in A is measured in each round. For the hinge, and other losses
      with `smooth = False`, it follows from how many rows score within ½ of a corner.
    - "auto" makes up to 8 merges an epoch, 16 with SAGA, and 32 where all directions are kept. It
      makes more if a direction that was left out is steep, or if the penalty is strong.
    - A merge that overshoots is noticed in the next round, when the workers agree that the
      objective rises along it. It is taken back as far as it overshot, and later merges lean
      further towards the mean. With `diagnose=True`, the count is `rounds_taken_back` in
      `result.diagnosis.reported_by_rank`.
    - Among more than 65,536 weights, only the `frequent_weights` of `result.settings` are merged in
      every round, and the others once an epoch and at the end of the run.

    The merge assumes that the shards are alike. On shards by label, the workers drift apart within
    a round, so give fewer `local_steps`. Do the same, or raise `rank`, if many rounds are taken
    back.

    It takes every built-in loss, and `rule=SGD()` or `SAGA()`. It refuses an L1 penalty, because
    mixing the weights would lose its zeros.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategy = parsgd.CurvatureMerge()
        >>> parsgd.run(problem, strategy, 32, 5, backend=parsgd.Simulator()).objective
        0.40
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
