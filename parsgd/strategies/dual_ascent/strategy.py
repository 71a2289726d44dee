from typing import ClassVar

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Access, Plan
from parsgd.engine.rounds.compression import Compressor, check_compressor
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import OptionError
from parsgd.rules import SGD
from parsgd.steps import periods
from parsgd.strategies.dual_ascent.proximal import proximal_settings
from parsgd.strategies.dual_ascent.step import dual_loop, dual_objective, proximal_shares
from parsgd.support.arguments import argument, whole_or


class DualAscent(RoundStrategy):
    """Stochastic dual coordinate ascent, which has no step to tune. With several workers, CoCoA+.

    Each row has a dual variable α, and w = −Σ α·x / (l2·n). A visit moves one α towards its best
    value. Each of P workers moves its own copy of w by P times the change, and so allows for the
    others. The mean of the copies is then the sum of all changes.

    The intercept is penalised for its distance from a centre, which moves to it after each epoch.
    That proximal point iteration ends at the unpenalised intercept. Where l2 is too weak for dual
    ascent, every weight is held near such a centre, and the optimum is again unchanged.

    It takes the logistic, hinge and squared losses with l2 > 0, and refuses `step`, `rule` and
    `initial`. `history["duality_gap"]` is never below the distance of the objective from its
    minimum, though it is loose on raw columns. It takes one more pass at each checkpoint, off the
    clock.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> parsgd.run(problem, parsgd.DualAscent(), workers=1, tolerance=1e-4).status
        'converged'

    Shalev-Shwartz and Zhang (2013); Ma et al. (2015); Frostig, Ge, Kakade and Sidford (2015).
    """

    local_steps: int | str = argument(whole_or("auto", "tune"), default="auto")
    compress: Compressor | None = argument(check_compressor, default=None, kw_only=True)

    has_noise: ClassVar[bool] = False
    takes_step: ClassVar[bool] = False

    async def work(self, worker: Worker) -> None:
        w, steps, state = worker.weights, worker.settings["local_steps"], worker.state
        rounds_per_epoch = max(1, round(worker.rows / worker.workers / steps))
        proximal_share = proximal_shares(worker.job)
        held = slice(proximal_share.size)  # the weights that have a centre
        centre = state.setdefault("centre", w[held].copy())
        while not worker.finished:
            before = w.copy() if self.compress else w[held].copy()
            await worker.train(1)  # a checkpoint that is due comes before the centre moves
            if state.setdefault("rounds", 0) % rounds_per_epoch == 0:
                moved = proximal_share * (before[held] - centre)
                centre[:] = before[held]
                w[held] += moved
                before[held] += moved
            await worker.train(steps - 1)
            if self.compress:
                w[:] = before + await worker.average(w - before, compressed=True)
            else:
                await worker.average(w)
            state["rounds"] += 1

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        self._check(facts)
        steps = facts.rows if facts.workers == 1 else periods.averaging_steps(facts, 1)
        steps = periods.within_lag(steps, 1, facts, curvature)
        return Plan(
            step=1 / (facts.penalty.l2 * facts.rows),  # it is only reported
            local_steps=periods.chosen(self.local_steps, steps),
            settings=proximal_settings(facts, curvature),
            local_loop=dual_loop,
            penalty_form="in the dual",
            numbers_per_row=1,
            access=Access(uses_row_numbers=False),
            lower_bound=dual_objective,
        )

    def _check(self, facts: Facts) -> None:
        saga = "use another strategy, such as Sequential(rule=SAGA())"
        if not (facts.model.is_plain and facts.loss.has("dual_step")):
            raise OptionError(
                f"DualAscent needs a linear model with the logistic, hinge or squared loss; {saga}"
            )
        if not facts.penalty.l2 * facts.rows > 1e-20:
            raise OptionError("DualAscent needs l2 above 0, since the dual does not exist without")
        if facts.penalty.l1:
            raise OptionError(f"DualAscent has no L1 penalty; {saga}")
        if facts.is_warm:
            raise OptionError(
                f"{self!r} derives the weights from its dual variables, so it cannot start from "
                f"`initial`; {saga}"
            )
        if self.compress and not self.compress.error_feedback:
            raise OptionError("DualAscent needs error feedback, or w would part from the duals")
        if self.rule != SGD():
            raise OptionError(f"DualAscent has its own update, so it cannot use {self.rule!r}")
