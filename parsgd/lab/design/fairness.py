"""Keeps the contenders of a study alike in all that the study does not vary.

parsgd has quicker ways to apply the penalty and to order the rows, which are safe only for code
that says so. If one contender has not said so, then no contender gets them.
"""

import dataclasses

from parsgd.engine.fitness import may_renumber_rows
from parsgd.engine.job import Job
from parsgd.engine.strategy import to_tune
from parsgd.lab.design.configurations import Configuration, Keywords
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.problem.problem import Problem
from parsgd.support.values import is_built_in
from parsgd.training.launch import prepare_launch
from parsgd.training.options import Options


def levelled(problem: Problem, configurations: list[Configuration]) -> list[Configuration]:
    if not isinstance(problem.risk, CompiledRisk) or problem.risk.spread.is_sharded:
        return configurations
    if all(is_built_in(kind) for c in configurations for kind in _classes(c)):
        return configurations  # ours all say so, which saves preparing their jobs here
    jobs = [job for c in configurations if (job := _job(problem, c))]
    common: Keywords = {}
    if any(job.is_scaled for job in jobs) and any(map(_hides_its_loop, jobs)):
        common["penalty_form"] = "per weight"
    if any(job.sampling == "runs" for job in jobs) and any(map(_keeps_rows_in_place, jobs)):
        common["sampling"] = "reshuffle"
    # What the user has asked for stays.
    return [dataclasses.replace(c, options=common | c.options) for c in configurations]


def _classes(configuration: Configuration) -> tuple[type, type]:
    return type(configuration.strategy), type(configuration.strategy.rule)


def _hides_its_loop(job: Job) -> bool:
    """Whether only a missing `Access(scalable=True)` may keep it from the penalty's scale."""
    if job.strategy.in_rounds or job.in_batches or not job.rule.is_plain:
        return False
    return not (job.plan.access.scalable and job.strategy.planned_for_its_loop)


def _keeps_rows_in_place(job: Job) -> bool:
    """Whether only a missing `uses_row_numbers=False` may keep it from visiting rows in runs."""
    is_shuffled = job.sampling == "reshuffle" and job.plan.batch_size == 1
    return is_shuffled and not may_renumber_rows(job, job.strategy, job.plan)


def _job(problem: Problem, configuration: Configuration) -> Job | None:
    """The job that it would get, or None if it is refused. Its own runs will then say why."""
    strategy, options = configuration.strategy, dict(configuration.options)
    if options["step"] == "tune":
        options["step"] = "auto"
    try:
        if names := to_tune(strategy):
            ones: Keywords = dict.fromkeys(names, 1)
            strategy = dataclasses.replace(strategy, **ones)
        workers, backend = configuration.workers, configuration.backend
        return prepare_launch(problem, strategy, workers, Options(**options), backend).job
    except Exception:
        return None
