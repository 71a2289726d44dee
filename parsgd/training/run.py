"""The entry point of one run: check the arguments, launch, train, and assemble the result."""

import dataclasses
import os
import warnings
from collections.abc import Callable
from typing import Any

from parsgd.backends import Backend, Processes
from parsgd.engine.strategy import Strategy
from parsgd.errors import OptionError, ParsgdWarning, flag
from parsgd.problem.problem import Problem
from parsgd.problem.shards import as_shards
from parsgd.support.docstrings import describe_options
from parsgd.support.interrupts import deferred_interrupt
from parsgd.support.progress import ProgressBar
from parsgd.training.keeper import FolderKeeper, Keeper, check_folder
from parsgd.training.launch import (
    check_backend,
    check_callback,
    check_strategy,
    count_workers,
    prepare_launch,
)
from parsgd.training.methods import first_method
from parsgd.training.options import DECLARATIONS, Options
from parsgd.training.outcome import result_of
from parsgd.training.result import Checkpoint, Result
from parsgd.training.stages import course_for, first_options


def run(
    problem: Problem,
    strategy: Strategy | None = None,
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
    faults: Any = None,
    gradient_norm: bool = False,
    diagnose: bool = False,
    trace: bool = False,
    callback: Callable[[Checkpoint], Any] | None = None,
    resume: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Result:
    """Minimise the problem's objective.

    Args:
        problem: What to minimise.
        strategy: When the workers read and write the weights, and with which update rule.
            By default parsgd chooses. With no `epochs` or `step` either, a linear model then
            ends at its optimum.
        workers: The number of processes that compute gradients. By default a parallel
            strategy has as many as the cores allow, and any other has one.
        {options}
        initial: Where to start: a `Result`, weights, a pair (weights, intercept), or a dict like
            `Result.parameters`. A `Result` or a `Checkpoint` is matched by name.
        backend: Where the workers run: `Processes()`, `Simulator()` or `MPI()`.
        callback: A function that is called with each `Checkpoint` while the clock is stopped.
            If it returns True, the run stops.
        resume: A folder in which the run keeps its state, about once a minute and whenever it
            stops. The same call then goes on from there, or returns the result if the run has
            ended. If `epochs` is given, `max_seconds` limits each call and not the whole run.
        progress: Whether to show a progress bar. By default it is shown in a terminal or notebook.
    """
    given = dict(locals())
    if not isinstance(problem, Problem):
        raise OptionError(f"run needs a parsgd.Problem, not a {type(problem).__name__}")
    given["shards"] = as_shards(shards, problem)
    options = Options(**{name: given[name] for name in DECLARATIONS})
    check_backend(backend)
    check_folder(resume)
    check_callback(callback)
    progress = None if progress is None else flag("progress", progress)
    is_named = strategy is not None
    strategy = check_strategy(strategy) if is_named else first_method(problem, workers, backend)
    workers = count_workers(strategy, workers, backend, options.shards)
    show = progress if backend.is_reporter() else False
    with deferred_interrupt() as interrupt, backend.guard(), problem.risk.in_use():
        asked = {"strategy": strategy, "named": is_named, "workers": workers, **vars(options)}
        asked["resume"] = resume is not None
        backend.require_same(lambda: {"problem": problem.fingerprint, **asked})
        problem.risk.refresh()
        first = options if is_named else first_options(problem, options)
        # A limit that ends only this call must not change the run's schedule.
        of_call = options.max_seconds if resume and not options.is_timed else None
        first = dataclasses.replace(first, max_seconds=None) if of_call else first
        launch = prepare_launch(problem, strategy, workers, first, backend, initial)
        launch = dataclasses.replace(launch, seconds_of_call=of_call)
        keeper = FolderKeeper(resume, launch, options, is_named) if resume else Keeper()
        bar, kind = ProgressBar(repr(strategy), show), course_for(launch, options, is_named)
        course = kind(launch, options, initial, callback, bar, interrupt, keeper)
        doubts = course.doubts()  # every MPI rank takes part in finding them
        for doubt in doubts if backend.is_reporter() else ():
            warnings.warn(doubt, ParsgdWarning, stacklevel=2)
        with bar:
            try:
                with backend.guard():  # MPI ranks cannot go on from a KeyboardInterrupt
                    status = course.train()
            except KeyboardInterrupt:
                if not course.stages:  # there is not even an untrained model to return
                    raise
                status = "interrupted"
        result = result_of(course, status)
        # A signal that came after the last slice must also reach a caller that loops over runs.
        if course.is_interrupted() and status != "diverged":
            result = dataclasses.replace(result, status="interrupted")
    if result.message and backend.is_reporter():
        warnings.warn(result.message, ParsgdWarning, stacklevel=2)
    return result


describe_options(run, DECLARATIONS)
