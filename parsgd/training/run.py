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

    Length. With `epochs`, a run makes exactly so many. With no strategy, `epochs` or `step`, SGD
    makes 20 epochs, or 8 on large data, and Newton's method goes on until it measures that under
    1e-5 of the objective is left to gain. A strategy that you name makes 20 epochs, or on small
    data up to about a million row visits. Unless you gave a `step`, it goes on in further stages
    while over 0.1% is left and they pay, in variables that follow the curvature at the current
    weights. A stage that makes the model worse is taken back, and a warning says if over 1% of a
    constant model's loss is left. `result.settings` has `stages` and `finished_by`.

    Measuring what is left needs a model whose scores are linear in its weights, as those of the
    linear and softmax models are, and perhaps your own. Networks, factorisations and embeddings
    make only the first stage. So does a strategy that merges only once, has a known limit, or has a
    rule with `clip`. A study, a model in Python, and a run with `gradient_cost`, `straggler` or
    `average_from` make 20 epochs.

    Status. A run has "finished" when its budget ran out or a callback stopped it, and has
    "converged" when it met `target` or `tolerance`. It has "diverged" if the objective is not
    finite, grew a million times, or ended at 10 times its start. A run that meets `tolerance` first
    measures whether it has only stalled. From epoch 200 on, the default checkpoints and those tests
    come after each further 1% of the epochs.

    Order. `sampling="runs"` visits 16 neighbouring rows at a time. That spares the wait for
    scattered rows, but neighbours must be unrelated. So if they are more alike than chance allows,
    the rows are first copied in a shuffled order. "auto" takes runs where X has more than 32 MB,
    updates are of single rows, and the shards are random. It makes no copy if memory is short, or
    if your own compiled code may rely on the rows' numbers. A model, a rule or an `Access` says
    that it does not with `uses_row_numbers = False`.

    Penalty. Shrinking every weight at every step would make sparse updates dense. Plain SGD on
    single sparse rows of a linear model therefore keeps the L2 penalty as one scale on all weights,
    where that is safe. Otherwise, if m of the n rows use a weight, only those shrink it, each with
    the penalty l2·n/m. L1 always takes this form. Its zeros are exact, but only `SAGA`, `SVRG` and
    `Newton` keep them.

    Warm starts. A `Result` as `initial` is converted for any other centre, scale or mean rating, so
    the run starts with the same predictions. Weights that are only kept are no part of the
    objective, but count in the test figures. If the data or the model has changed:

    - A column, category, index or class is new: It starts at 0. A new id starts with random
      factors.
    - The data lacks a category, an id or a LIBSVM index: The new result keeps its weights.
    - The data lacks a column: The column counts as empty, and the new result keeps its weights.
      `predict` takes tables with or without it.
    - The data lacks a class: The new result keeps it, as a softmax model. The class is dropped with
      a note if the new loss is hinge, or if both models have two classes.
    - A column has changed between numbers and categories: Its old weights are dropped with a note.
    - One side has no column names: The features are matched by position, and their numbers must
      agree.
    - No column or no class is shared, or the models differ in kind or size: The run is refused.
    - No new row uses a weight: The new result keeps it as it was, without the penalty's pull.
    - The model is your own: The run is refused unless the features and classes are the same, or the
      model has `axes_of_parts` (see `help(parsgd.Model)`). A subclass of a built-in model inherits
      that, unless it changes how the scores are computed.

    Resuming. The state has the weights, the optimisers, a module's buffers, a compressor's memory,
    the messages under way, the place in the schedule and in the order of the rows, and the history
    with its clock. So a run that repeats bit for bit also continues bit for bit, as every simulated
    run does. A folder of another problem, strategy, back end or option, or from before an edit to
    your own code, is refused and stays as it is. So give `workers` if the machine may change. Only
    `callback` and `progress` may differ, and `max_seconds` if you gave `epochs`. A call that
    `max_seconds` ends is "finished" too, so compare `result.samples` with the budget. A run stops
    at once, at the end of a round, or a few rows later. Saving is off the clock, and `overheads`
    and the processor time leave out earlier calls.

    Signals. Once training has begun, Ctrl-C or SIGTERM makes `run` evaluate the model and return it
    as "interrupted". A second signal, at least 0.5 s later, stops the wait: Ctrl-C returns the last
    checkpoint, and SIGTERM ends the program. After SIGTERM the program exits with 143 at its next
    `run`, `compare` or `fit`, or is sent the signal again after 60 s. Before training, Ctrl-C
    raises `KeyboardInterrupt` or returns the untrained model, and SIGTERM ends the program. Workers
    ignore both. parsgd leaves a signal alone if your program handles or ignores it, or if the run
    is not in the main thread. To stop a run from your own handler, set a flag there and return it
    from the `callback`.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> result = parsgd.run(problem, parsgd.Synchronous(), workers=2, epochs=5)
        >>> result.status, result.samples, result.objective
        ('finished', 20000, 0.41)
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
