"""Turns a schedule and a strategy's plan into the step sizes of a run."""

import abc
import math

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.strategy import Strategy
from parsgd.kernels.compiler import Array
from parsgd.kernels.curve import Curve
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.problem.python.risk import BatchRisk
from parsgd.problem.risk import Risk
from parsgd.schedules import RunFacts, Schedule
from parsgd.steps.curvature import curvature_per_square, estimate_curvature
from parsgd.steps.periods import longest_round
from parsgd.steps.trials import Trials, TriedCurvature, curve_for_networks


class Steps(abc.ABC):
    """Where one run's steps come from. The strategy makes its plan from `curvature`."""

    curvature: Curvature

    def __init__(self, facts: Facts, strategy: Strategy, schedule: Schedule) -> None:
        self._facts, self._strategy, self._schedule = facts, strategy, schedule
        self._has_noise = strategy.needs_falling_step(facts.rule)

    @abc.abstractmethod
    def _for_rule(self, sgd_step: float) -> float:
        """The step of the run's rule, given what the strategy has asked for."""

    def _first_step(self, plan: Plan) -> float:
        facts, step = self._facts, plan.step
        if self._strategy.takes_step:
            longest = longest_round(facts, self.curvature.in_batches_of(plan.batch_size))
            step = min(step, longest / (plan.local_steps or 1))
        if not self._strategy.weighs_shards:
            step /= facts.shards.largest_importance
        return self._for_rule(step)

    def _decays(self, facts: Facts) -> bool:
        has_corner = self._strategy.takes_step and not facts.loss.smooth
        return self._has_noise or has_corner

    def curve(self, facts: Facts, plan: Plan, has_horizon: bool) -> Curve:
        """`facts` has the run's final length."""
        run = RunFacts(
            epochs=facts.epochs,
            has_horizon=has_horizon,
            decays=self._decays(facts),
            batch=plan.global_batch(facts.rows),
            safe_step=lambda: self._first_step(plan),
            rows=facts.rows,
            own_batch=plan.batch_size,
        )
        return self._schedule.curve(run)

    def reach(self, plan: Plan) -> float:
        """See `Job.reach`."""
        return 0.0

    def report(self) -> tuple[dict[str, float | None], dict[str, float]]:
        """What to add to the result's settings, and to its overheads."""
        return {}, {}


class _FromFormulas(Steps):
    def __init__(
        self,
        facts: Facts,
        strategy: Strategy,
        schedule: Schedule,
        risk: CompiledRisk,
        is_preconditioned: bool,
        warm_start: Array | None,
    ) -> None:
        super().__init__(facts, strategy, schedule)
        caps_itself = risk.model.caps_steps and self._schedule.automatic() is not None
        # A cap makes some rows count for less, which only a falling step undoes.
        self._is_capped = (is_preconditioned or caps_itself) and self._has_noise
        per_square = curvature_per_square(risk, warm_start)
        self.curvature = estimate_curvature(risk, self._facts, per_square, self._is_capped)
        self._per_square = risk.loss.curvature if caps_itself else per_square
        self._typical_weight = risk.typical_weight()

    def _for_rule(self, sgd_step: float) -> float:
        return self._facts.rule.auto_step(sgd_step, self._typical_weight)

    def reach(self, plan: Plan) -> float:
        if not self._is_capped:
            return 0.0
        # A rule may have steps in units of its own, and a row in a batch has only a share of one.
        in_sgd_units = plan.step / self._first_step(plan)
        return float(in_sgd_units * self._per_square / plan.global_batch(self._facts.rows))


class _FromTrials(Steps):
    def __init__(
        self, facts: Facts, strategy: Strategy, schedule: Schedule, risk: BatchRisk
    ) -> None:
        super().__init__(facts, strategy, schedule)
        self._trials = Trials(self._facts, risk, self._has_noise)
        self.curvature = TriedCurvature(self._trials)

    def _for_rule(self, sgd_step: float) -> float:
        return sgd_step  # the trials ran with the rule

    def curve(self, facts: Facts, plan: Plan, has_horizon: bool) -> Curve:
        curve = super().curve(facts, plan, has_horizon)
        return curve_for_networks(curve, facts, plan.batch_size, self._has_noise)

    def report(self) -> tuple[dict[str, float | None], dict[str, float]]:
        return {"probed_step": self._trials.found}, {"probe": self._trials.seconds}


class _FromUser(Steps):
    """No trial is needed, so the curvature is a mere stand-in."""

    curvature = Curvature(1.0, lambda: 1.0)

    def _for_rule(self, sgd_step: float) -> float:
        return math.nan


class _FromRule(_FromUser):
    """The rule brings a step of its own, which stays constant."""

    def _first_step(self, plan: Plan) -> float:
        return self._facts.rule.own_step or math.nan

    def _decays(self, facts: Facts) -> bool:
        return False


def steps_for(
    facts: Facts,
    strategy: Strategy,
    schedule: Schedule,
    risk: Risk,
    is_preconditioned: bool,
    warm_start: Array | None,
) -> Steps:
    if facts.rule.own_step:
        return _FromRule(facts, strategy, schedule)
    if isinstance(risk, CompiledRisk):
        return _FromFormulas(facts, strategy, schedule, risk, is_preconditioned, warm_start)
    if schedule.automatic() is None:
        return _FromUser(facts, strategy, schedule)
    assert isinstance(risk, BatchRisk)
    return _FromTrials(facts, strategy, schedule, risk)
