"""The entry point of a study: check the arguments, run the sweep, and return its results."""

import dataclasses
import math
import os
import warnings
from pathlib import Path
from typing import Any

from parsgd.backends import Backend, Processes
from parsgd.compressors import Compressor
from parsgd.errors import OptionError, ParsgdWarning, flag, one_of, real_number
from parsgd.lab import sweep
from parsgd.lab.analysis.intervals import ENOUGH_SEEDS
from parsgd.lab.design import contenders, specs
from parsgd.lab.design.configurations import (
    Configuration,
    OneOrMany,
    Step,
    Strategies,
    backend_list,
    expand,
    listed,
    seed_list,
    split_keywords,
)
from parsgd.lab.design.fairness import levelled
from parsgd.lab.optimum import Optimum, optimum as find_optimum
from parsgd.lab.results import Results
from parsgd.lab.running import study_folder
from parsgd.lab.running.cache import with_kept_calibration
from parsgd.lab.running.runner import Callback, Runner
from parsgd.merges import Merge
from parsgd.problem.problem import Problem
from parsgd.problem.shards import as_shards, is_one_per_row
from parsgd.rules import Rule
from parsgd.schedules import as_schedule
from parsgd.steps.preconditioning import precondition
from parsgd.storage.records import Record
from parsgd.support import machine
from parsgd.support.interrupts import deferred_interrupt
from parsgd.support.progress import ProgressBar
from parsgd.training.launch import check_callback
from parsgd.training.options import SWEPT

_USUAL_GAP = 1e-2
_PROBLEM_FACTS = "name rows features loss l2 l1 intercept dtype fingerprint".split()
_DEFAULT_OPTIONS = {
    name: option.study_default for name, option in SWEPT.items() if option.study_default is not None
}


def compare(
    problem: Problem,
    strategies: Strategies | None = None,
    workers: OneOrMany[int | None] = None,
    seeds: OneOrMany[int] = ENOUGH_SEEDS,
    *,
    step: OneOrMany[Step] = "tune",
    batch_size: OneOrMany[int | str] | None = None,
    local_steps: OneOrMany[int | str] | None = None,
    rule: OneOrMany[Rule | str] | None = None,
    compress: OneOrMany[Compressor | str | None] = None,
    merge: OneOrMany[Merge | str] | None = None,
    target_gap: float | None = None,
    target_loss: float | None = None,
    optimum: float | None = None,
    tune_on: str = "objective",
    min_seconds: float = 0.1,
    diagnose: bool = False,
    trace: bool = False,
    backend: OneOrMany[Backend] = Processes(),  # noqa: B008
    callback: Callback | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Results:
    """Run every combination of the arguments that are lists, once for each seed.

    Args:
        problem: What to minimise.
        strategies: A list of strategies, or a dict that maps labels of your own to them. By
            default the main built-in strategies are compared.
        workers: A number of workers, or a list of them. A serial strategy always has one.
        seeds: The number of seeds, or a list of them.
        step: A step as for `run`, or "tune". Tuning searches among `Auto(scale, horizon=False)`,
            with the same budget for each configuration.
        batch_size, local_steps: Values to try in each strategy that has this option, or "tune".
        rule: Update rules to try in each strategy.
        compress: Compressors to try in each strategy that sends updates. None in a list is none.
        merge: Merges to try in each strategy that has one.
        target_gap: The relative gap at which the time to target is taken. By default it is 0.01,
            or a smaller power of ten that is under a tenth of the best constant's gap.
        target_loss: An objective to time the runs to instead. Where no optimum is known, the
            default is one that Sequential reaches with every seed.
        optimum: The best objective if you know it, or False to do without gaps. By default it is
            computed for linear models.
        tune_on: "objective", or "validation" to judge steps on a split of the training rows.
        min_seconds: A shorter run is repeated until it has been timed for so long.
        diagnose, trace: Either adds one run of each configuration, with diagnostics and a
            timeline. That run is never timed.
        backend: Where the workers run, as for `run`, or a list of back ends of one kind.
        callback: A function that is called with each `Checkpoint` of each timed run, while the
            clock is stopped. It cannot stop a run, and does not see those that are found in `out`.
        out: A folder in which each run is stored as soon as it ends. Runs that are found there
            are not repeated. A complete study in it stays until this one is complete too.
        progress: Whether to show a progress bar, as for `run`.
        options: Other keywords of `run`, such as `epochs` or `faults`, and any field of the
            strategies, such as `momentum` or `rule__beta`. Each may be a list.

    A field of a field has two underscores in its name. A strategy gets only the options that apply
    to it, and a serial baseline has no `straggler` or `faults`. A run that diverges, crashes or is
    refused becomes a row of the table. A study records 40 log-spaced checkpoints by default.

    Tuning. `local_steps="tune"` and `batch_size="tune"` are searched with the step. Every
    configuration tries 7 candidates, and 5 more for each further setting that any of them tunes.
    The best three run whole with two more seeds, and the best of those wins. If that is the largest
    or smallest value tried, the search goes on in that direction, and warns if it finds no turning
    point. With 8 epochs or more, the first trials are a quarter as long if the automatic step, or a
    quarter of it, keeps the target for the second half of such a run.

    A candidate is scored by what it needs to reach and keep the target, and also 0.8 times the
    target. Every rise of its curve is doubled first, so a step that gets there only by a lucky dip
    scores badly. The score counts samples, or seconds if a period or a batch is tuned. Without an
    optimum, it is the mean objective over the second half of the run. `tune_on="validation"` uses a
    held-out fifth of the training rows instead, and test data is never used.

    The tuning seeds are the same for every study, and are never among the final ones. An interval
    therefore describes the tuned configuration, and not how the tuning might have come out
    otherwise.

    Without an optimum. Runs are timed to `target_loss`. Its default comes from the best
    `Sequential`: it is the objective that all of its seeds stay below for the second half of their
    runs. So a contender may need twice as many samples and still arrive. If the step falls to the
    end of the budget, it is instead the worst seed's final objective, plus `target_gap` times its
    progress. With no `Sequential`, with one that does not beat the best constant, or with
    `optimum=False`, there is no default. If the runs end clearly below an `optimum=` that you gave,
    the study says so and shows no gaps.

    One treatment for all. Contenders get the same form of the penalty, order of the rows and
    preconditioning. If a per-sample strategy of your own has not declared `Access(scalable=True)`,
    then all apply the penalty weight by weight. If your own code cannot take its rows in runs of
    neighbours, then no contender does. Where methods differ by nature, or "auto" chose differently,
    the table has a column for that setting.

    Timing. Runs never overlap. All configurations run with one seed before the next seed begins, in
    a new order each time, and a study warns if other programs competed for the cores. A real run
    that is shorter than `min_seconds` is repeated without checkpoints, at most 100 times, and its
    curve is stretched to the median throughput of those repeats.

    Going on. A run in `out` is repeated only if it crashed, was refused or is damaged, or if its
    data, its options, your own code, the machine or a version has changed. Your code includes the
    modules that it imports and the values that it uses. A study keeps the calibration that it began
    with. Ctrl-C or SIGTERM drops only the run in progress, and sets `results.interrupted`.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategies = [parsgd.Sequential(), parsgd.Synchronous()]
        >>> options = {"local_steps": [10, 100], "epochs": 10, "backend": parsgd.Simulator()}
        >>> results = parsgd.compare(problem, strategies, workers=4, **options)
        >>> results.table()["strategy"].tolist()
        ['Sequential()', 'Synchronous(local_steps=10)', 'Synchronous(local_steps=100)']
    """
    if not isinstance(problem, Problem):
        raise OptionError(f"compare needs a parsgd.Problem, not a {type(problem).__name__}")
    backend = (backends := backend_list(backend))[0]
    check_callback(callback)
    if strategies is None:
        strategies = contenders.to_compare(problem, backend)
        if batch_size is None and problem.risk.usual_batch > 1:
            batch_size = problem.risk.usual_batch
    fields, options = split_keywords(strategies, options)
    options = _DEFAULT_OPTIONS | options | {"step": step}
    arguments: dict[str, Any] = dict(batch_size=batch_size, local_steps=local_steps, rule=rule)
    arguments |= dict(compress=compress, merge=merge) | fields
    if "shards" in options:
        given = options["shards"]
        ways = [given] if is_one_per_row(given, problem) else listed("shards", given)
        ways = [way for text in ways for way in specs.parse_all("shards", text)]
        options["shards"] = [as_shards(way, problem) for way in ways]
    configurations = expand(strategies, workers, arguments, options, backends)
    seeds, diagnose = seed_list(seeds), flag("diagnose", diagnose) | flag("trace", trace)
    if target_gap is not None:
        real_number("target_gap", target_gap, above=0, below=1)
    target_loss = None if target_loss is None else real_number("target_loss", target_loss)
    real_number("min_seconds", min_seconds, least=0)
    validates = one_of("tune_on", tune_on, ("objective", "validation")) == "validation"
    progress = None if progress is None else flag("progress", progress)
    show = progress if backend.is_reporter() else False
    folder = None if out is None else Path(out)
    if folder:
        study_folder.check_output(backend, folder, study_folder.STORED)
    if folder and len(backends) == 1:
        backend = backends[0] = with_kept_calibration(backend, problem, folder)
        configurations = [dataclasses.replace(c, backend=backend) for c in configurations]

    with deferred_interrupt() as interrupt, backend.guard(), ProgressBar("comparing", show) as bar:
        asked = {
            "configurations": [c.describe() for c in configurations],
            "seeds": seeds,
            "diagnose": diagnose,
            "tune_on": tune_on,
            "optimum": optimum,
            "target_gap": target_gap,
            "min_seconds": min_seconds,
            "target_loss": target_loss,
        }
        backend.require_same(lambda: {"problem": problem.fingerprint, **asked})
        best = find_optimum(problem) if optimum is None else None
        if optimum is not None and optimum is not False:
            best = Optimum(real_number("optimum", optimum), 0)
        configurations = levelled(problem, configurations)
        start = _start(problem, configurations)
        of_constant = problem.risk.best_constant().loss
        target_gap = target_gap or _usual_target(start, best, of_constant)
        study = _new_study(problem, backends, start, best, target_gap)
        if target_loss is not None:
            _check_target_loss(target_loss, start, best)
            study["target_loss"] = target_loss
        runner = Runner(study, backend, min_seconds, folder, bar, interrupt)
        try:
            sweep.carry_out(runner, problem, configurations, seeds, diagnose, validates, callback)
            if optimum is not None:
                sweep.drop_refuted_optimum(runner)
            elif best is None and target_loss is None:
                sweep.aim_at_baseline(runner, of_constant)
        except KeyboardInterrupt:
            study["interrupted"] = True
            runner.warn("the study was interrupted; with `out`, the same call goes on from here")
        runner.cache.write_study(study, runner.runs)
        if backend.is_reporter():
            if folder and study_folder.would_spoil(folder, study, runner.runs):
                runner.warn(f"{folder} keeps its earlier study, and has this one's runs beside it")
            for warning in study["warnings"]:
                warnings.warn(warning, ParsgdWarning, stacklevel=2)
        return Results(study, runner.runs)


def _new_study(
    problem: Problem,
    backends: list[Backend],
    start: float,
    optimum: Optimum | None,
    target_gap: float,
) -> Record:
    backend = backends[0]
    return {
        "problem": {name: getattr(problem, name) for name in _PROBLEM_FACTS}
        | {"model": repr(problem.model), "start": start},
        "machine": backend.from_reporter(machine.describe_machine()),
        "backend": " and ".join(map(repr, backends)),
        "simulated": backend.simulated,
        "entries": [],
        "warnings": [],
        "interrupted": False,
        "optimum": optimum and dataclasses.asdict(optimum),
        "target_gap": target_gap,
    }


def _usual_target(start: float, optimum: Optimum | None, of_constant: float) -> float:
    """Where one class is rare, finding the intercept alone would close nearly all of the gap."""
    if optimum is None or not optimum.objective + optimum.accuracy < of_constant < start:
        return _USUAL_GAP
    constants_gap = (of_constant - optimum.objective) / (start - optimum.objective)
    return min(_USUAL_GAP, 10.0 ** math.floor(math.log10(constants_gap / 10)))


def _check_target_loss(target_loss: float, start: float, optimum: Optimum | None) -> None:
    if target_loss >= start:
        raise OptionError(f"target_loss must be below the objective at the start, {start:.4g}")
    if optimum and target_loss < optimum.objective - optimum.accuracy:
        raise OptionError(f"target_loss must be above the optimum, {optimum.objective:.6g}")


def _start(problem: Problem, configurations: list[Configuration]) -> float:
    """The objective that gaps are relative to: the lowest from which any of the runs starts."""
    start = problem.objective()
    for configuration in configurations:
        step, rule = configuration.options["step"], configuration.strategy.rule
        auto = as_schedule("auto" if step == "tune" else step).automatic()
        if (
            auto
            and auto.precondition
            and (new := precondition(problem.risk, problem.penalty, rule))
        ):
            return min(start, problem.value_at(new.start(0)))
    return start
