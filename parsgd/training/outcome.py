"""Gathers what the stages of a run have done into its `Result`."""

import functools
import itertools
from typing import Any

import numpy as np

from parsgd.tracing.spans import joined
from parsgd.training.diagnosis import of_both
from parsgd.training.limits import capped_batch
from parsgd.training.ordering import shard_of_row
from parsgd.training.result import Result
from parsgd.training.stages import Course
from parsgd.training.tracing import trace_of
from parsgd.training.verdict import describe_trouble


def result_of(course: Course, status: str) -> Result:
    launch, recorder, stages = course.first, course.recorder, course.stages
    job, backend = launch.job, launch.backend
    off_the_clock = {"prepare": launch.problem.preparation_seconds}
    off_the_clock["evaluate"] = recorder.evaluation_seconds
    off_the_clock |= {"save": course.keeper.seconds} if course.keeper.keeps else {}
    diagnoses = [stage.diagnosis for stage in stages if stage.diagnosis]
    notes = joined([stage.notes for stage in stages])
    strategies = (repr(strategy) for strategy, _ in itertools.groupby(s.strategy for s in stages))
    return Result(
        status=status,
        message=describe_trouble(course, status),
        strategy=", then ".join(strategies),
        workers=job.workers,
        backend=repr(backend),
        simulated=backend.simulated,
        oversubscribed=backend.is_oversubscribed(job.processes),
        rows=job.rows,
        computed=recorder.totals.computed,
        settings=_settings(course),
        overheads=_added([off_the_clock, *(stage.overheads for stage in stages)]),
        resources=_added([stage.resources for stage in stages]),
        diagnosis=functools.reduce(of_both, diagnoses) if diagnoses else None,
        points=recorder.history,
        traced=trace_of(notes, launch, recorder.w) if job.trace else None,
        shard_of_row=shard_of_row(job, launch.moved_rows),
        predictor=recorder.fitted(recorder.w),
    )


def _settings(course: Course) -> dict[str, Any]:
    """Those of the first stage, and what the course adds."""
    launch = course.first
    problem, job = launch.problem, launch.job
    decided: dict[str, Any] = {"first_step": job.curve.step, "l2": problem.l2}
    decided["has_horizon"] = job.curve.has_horizon()
    decided |= {"l1": problem.l1} if problem.l1 else {}
    decided["preconditioned"] = launch.preconditioned is not None
    if rows := capped_batch(job):
        decided |= {"batch_size": rows, "is_batch_capped": True}
    decided["sampling"] = job.sampling
    decided["penalty_form"] = job.plan.penalty_form or ("scale" if job.is_scaled else "per weight")
    decided |= launch.steps.report()[0]
    if job.shards.ends is not None:
        decided["shard_sizes"] = np.diff(job.shards.ends, prepend=0).tolist()
    options = course.options.as_settings()  # they come first, and no strategy can overwrite them
    of_backend = launch.backend.settings(job)
    return options | job.settings | options | of_backend | decided | course.settings()


def _added(figures: list[dict[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for name, value in itertools.chain.from_iterable(own.items() for own in figures):
        before = totals.get(name, 0)
        totals[name] = max(before, value) if name == "resident_bytes" else before + value
    return totals
