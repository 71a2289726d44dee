"""The entry point of one run: check the arguments, launch, train, and assemble the result."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.backends import Backend, Processes
from parsgd.engine.strategy import Strategy
from parsgd.errors import OptionError, ParsgdWarning, flag
from parsgd.problem.conditioning import scale_trouble
from parsgd.problem.problem import Problem
from parsgd.problem.shards import as_shards
from parsgd.strategies import Sequential
from parsgd.support.docstrings import describe_options
from parsgd.support.interrupts import deferred_interrupt
from parsgd.support.progress import ProgressBar
from parsgd.training.launch import (
    Launch,
    check_backend,
    check_strategy,
    count_workers,
    prepare_launch,
)
from parsgd.training.limits import capped_batch, describe_capped_batch
from parsgd.training.loop import TrainingLoop
from parsgd.training.options import DECLARATIONS, Options
from parsgd.training.ordering import shard_of_row
from parsgd.training.result import Checkpoint, Result
from parsgd.training.verdict import describe_trouble


def run(
    problem: Problem,
    strategy: Strategy = Sequential(),  # noqa: B008
    workers: int | None = None,
    epochs: float | None = None,
    step: Any = "auto",
    seed: int = 0,
    *,
    checkpoints: int | None = None,
    spacing: str = "linear",
    tolerance: float | None = None,
    target: float | None = None,
    max_seconds: float | None = None,
    initial: Any = None,
    backend: Backend = Processes(),  # noqa: B008
    sampling: str = "auto",
    penalty_form: str = "auto",
    shards: Any = "random",
    average_from: float | None = None,
    gradient_cost: float = 0.0,
    straggler: float = 0.0,
    gradient_norm: bool = False,
    diagnose: bool = False,
    callback: Callable[[Checkpoint], Any] | None = None,
    progress: bool | None = None,
) -> Result:
    """Minimise the problem's objective with one strategy.

    Args:
        problem: What to minimise.
        strategy: When the workers read and write the weights, and with which update rule.
        workers: The number of processes that compute gradients. By default there are as many as
            the cores allow.
        {options}
        initial: Where to start: a `Result`, weights, a pair (weights, intercept), or a dict like
            `Result.parameters`. A `Result` or a `Checkpoint` is matched by name.
        backend: Where the workers run: `Processes()`, `Simulator()` or `MPI()`.
        callback: A function that is called with each `Checkpoint` while the clock is stopped.
            If it returns True, the run stops.
        progress: Whether to show a progress bar. By default it is shown in a terminal or notebook.
    """
    given = dict(locals())
    if not isinstance(problem, Problem):
        raise OptionError(f"run needs a parsgd.Problem, not a {type(problem).__name__}")
    given["shards"] = as_shards(shards, problem)
    options = Options(**{name: given[name] for name in DECLARATIONS})
    check_backend(backend)
    if callback is not None and not callable(callback):
        raise OptionError(f"callback must be a function, not {callback!r}")
    progress = None if progress is None else flag("progress", progress)
    workers = count_workers(check_strategy(strategy), workers, backend, options.shards)
    with deferred_interrupt() as interrupt, backend.guard(), problem.risk.in_use():
        asked = {"strategy": strategy, "workers": workers, **vars(options)}
        backend.require_same(lambda: {"problem": problem.fingerprint, **asked})
        launch = prepare_launch(problem, strategy, workers, options, backend, initial)
        if (
            launch.has_uneven_columns
            and (trouble := scale_trouble(problem.risk))
            and backend.is_reporter()
        ):
            warnings.warn(trouble, ParsgdWarning, stacklevel=2)
        if (capped := describe_capped_batch(launch.job)) and backend.is_reporter():
            warnings.warn(capped, ParsgdWarning, stacklevel=2)
        loop = TrainingLoop(launch, initial, callback)
        show = progress if backend.is_reporter() else False
        with ProgressBar(repr(strategy), show) as bar:
            try:
                with backend.guard():  # MPI ranks cannot go on from a KeyboardInterrupt
                    status = loop.train(bar, interrupt)
            except KeyboardInterrupt:
                status = "interrupted"
        result = _result(launch, loop, status)
        # A signal that came after the last slice must also reach a caller that loops over runs.
        if loop.session.agree(interrupt.is_set()) and status != "diverged":
            result = dataclasses.replace(result, status="interrupted")
    if result.message and backend.is_reporter():
        warnings.warn(result.message, ParsgdWarning, stacklevel=2)
    return result


def _result(launch: Launch, loop: TrainingLoop, status: str) -> Result:
    problem, job, backend, recorder = launch.problem, launch.job, launch.backend, loop.recorder
    message = describe_trouble(launch, status, recorder.w, recorder.history, loop.has_stalled)
    decided: dict[str, Any]
    decided = {"first_step": job.curve.step, "l2": problem.l2}
    decided["has_horizon"] = job.curve.has_horizon()
    decided |= {"l1": problem.l1} if problem.l1 else {}
    decided["preconditioned"] = launch.preconditioned is not None
    if rows := capped_batch(job):
        decided |= {"batch_size": rows, "is_batch_capped": True}
    decided["sampling"] = job.sampling
    if not launch.options.is_timed:
        decided["epochs"] = job.epochs
    decided["penalty_form"] = job.plan.penalty_form or ("scale" if job.is_scaled else "per weight")
    overheads = {"prepare": launch.preparation_seconds, "evaluate": recorder.evaluation_seconds}
    options = launch.options.as_settings()  # they come first, and no strategy can overwrite them
    of_steps, spent_on_steps = launch.steps.report()
    decided |= of_steps
    if job.shards.ends is not None:
        decided["shard_sizes"] = np.diff(job.shards.ends, prepend=0).tolist()
    return Result(
        status=status,
        message=message,
        strategy=repr(job.strategy),
        workers=job.workers,
        backend=repr(backend),
        simulated=backend.simulated,
        oversubscribed=backend.is_oversubscribed(job.processes),
        rows=job.rows,
        computed=recorder.computed,
        settings=options | job.settings | options | backend.settings(job) | decided,
        overheads=overheads | spent_on_steps | loop.session.overheads,
        resources=loop.resources,
        diagnosis=loop.diagnosis,
        points=recorder.history,
        shard_of_row=shard_of_row(job, launch.moved_rows),
        predictor=recorder.fitted(recorder.w),
    )


describe_options(run, DECLARATIONS)
