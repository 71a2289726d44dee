"""Whether a rule, and the quicker form of the penalty, suit a strategy's plan."""

import dataclasses

import numpy as np

from parsgd.engine.facts import Facts
from parsgd.engine.job import needs_batches
from parsgd.engine.plan import Plan
from parsgd.engine.samples.task import BLOCK
from parsgd.engine.strategy import Strategy
from parsgd.engine.updates.rule_vetting import check_state_use
from parsgd.errors import OptionError, whole_number
from parsgd.rules.base import Use

_MOST_SHRINKAGE = 60  # in an epoch; with more, rare weights would become subnormal
_CHEAP_TO_FOLD = 50_000  # weights


def check_rule(facts: Facts, strategy: Strategy, plan: Plan) -> None:
    """Raise `OptionError` if the rule cannot work under this plan."""
    if plan.local_loop:  # the strategy applies the rule itself
        return
    rule, name = facts.rule, type(facts.rule).__name__
    has_one_vector = not strategy.in_rounds or (facts.workers == 1 and not strategy.has_server)
    if rule.remembers_rows and rule.largest_norm:
        raise OptionError(f"{name} cannot clip: its stored slopes would no longer cancel the noise")
    has_many_writers = not strategy.in_rounds and facts.workers > 1 and not strategy.has_server
    is_merged_by_server = strategy.in_rounds and strategy.has_server and plan.trains
    rule.check_use(
        Use(repr(strategy), has_many_writers, not is_merged_by_server, facts.penalty.l1 > 0)
    )
    if rule.remembers_rows and (needs_batches(facts, plan) or not has_one_vector):
        raise OptionError(
            f"{name} needs single rows written to one vector, which {strategy!r} does not do; "
            "use Sequential, Locked, Master, Hogwild or BufferedHogwild"
        )
    if rule.sees_rows and not facts.reads_rows:
        raise OptionError(f"{name} has `begin_row`, but this model gives no slopes of single rows")
    if facts.samples <= rule.idle_epochs * facts.rows:
        raise OptionError(f"{name} moves no weight in its first epoch, so it needs more")
    if rule.moves_every_weight and not needs_batches(facts, plan):
        held = facts.counts[facts.counts > 0]
        if held.size and held.min() < facts.rows:
            raise OptionError(
                f"{name} moves every weight, but {type(strategy).__name__} writes only those of "
                "one sparse row; use dense data, or a strategy with batch_size above 1"
            )


def settled(facts: Facts, strategy: Strategy, plan: Plan) -> Plan:
    """The plan with its outer rule and its evaluated workers checked, and in their proper form."""
    if (rule := plan.outer_rule) is not None:
        if rule.remembers_rows or rule.sees_rows:
            raise OptionError(f"{rule!r} needs single rows, but an outer step has only a vector")
        check_state_use(rule, facts.dtype)
        plan = dataclasses.replace(
            plan, outer_rule=(rule := rule.for_model(facts.model, facts.dtype))
        )
        rule.check_use(
            Use(repr(strategy), has_many_writers=False, moves_result=False, has_l1=False)
        )
    if plan.whole_shards and not (strategy.in_rounds and strategy.has_server):
        raise OptionError("a plan's `whole_shards` is for a round strategy with a server")
    if plan.evaluated is not None:
        given = np.atleast_1d(plan.evaluated).tolist()
        ranks = {whole_number("an evaluated rank", r, 0, facts.workers - 1) for r in given}
        if not ranks or not strategy.in_rounds:
            raise OptionError("a plan's `evaluated` names one or more workers of a round strategy")
        plan = dataclasses.replace(plan, evaluated=sorted(ranks))
    return plan


def may_renumber_rows(facts: Facts, strategy: Strategy, plan: Plan) -> bool:
    """A shuffled copy numbers the rows anew, so nothing may look things up by those numbers."""
    if facts.rule.uses_row_numbers:
        return False
    if strategy.in_rounds and not plan.local_loop:
        return True
    return strategy.planned_for_its_loop and not plan.access.uses_row_numbers


def suits_scale(facts: Facts, strategy: Strategy, plan: Plan, step: float) -> bool:
    """Whether to keep the penalty as a scale. Dense rows would gain nothing."""
    # The other form shrinks a rare weight just when its gradient arrives, which is less noisy.
    # Where most weights are rare and an epoch takes milliseconds, that is worth more than speed.
    is_small = facts.work_per_row * facts.rows < 1 << 20
    if is_small and facts.size > max(facts.rows, 1000):
        return False
    shrinkage = step * facts.penalty.l2
    return (
        facts.model.is_plain
        and not facts.source.objective.data.X.is_dense()
        and facts.rule.is_plain
        and facts.has_even_penalty
        and not facts.penalty.l1
        and shrinkage * facts.rows < _MOST_SHRINKAGE
        and not needs_batches(facts, plan)
        and _loop_allows_scale(facts, strategy, plan, shrinkage)
    )


def _loop_allows_scale(facts: Facts, strategy: Strategy, plan: Plan, shrinkage: float) -> bool:
    if strategy.in_rounds:
        # Every `train` ends by folding the scale into all the weights, which must stay cheap.
        writes = facts.work_per_row * (plan.local_steps or 0)
        is_cheap = not strategy.parallel or facts.size < _CHEAP_TO_FOLD + 4 * writes
        return is_cheap and not plan.local_loop
    if not (plan.access.scalable and strategy.planned_for_its_loop):
        return False
    # Workers are at different positions of the run, where the scale must be nearly the same.
    apart = 0.0
    if facts.workers > 1 and not plan.access.same_rows:
        apart = min(facts.rows / 8, facts.workers * BLOCK)
    return shrinkage < plan.scalable_below and shrinkage * apart <= 0.5
