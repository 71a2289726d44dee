"""The course of a study: tune, run each configuration with each seed, and settle the target."""

import math
from functools import partial

import numpy as np

from parsgd.backends import Processes, Simulator
from parsgd.errors import OptionError
from parsgd.lab.analysis.factors import Factors
from parsgd.lab.analysis.reference import (
    SUCCESSFUL,
    UNMEASURED,
    ReferenceOptimum,
    loss_that_all_reach,
)
from parsgd.lab.design.configurations import Configuration
from parsgd.lab.running.runner import Callback, Runner
from parsgd.lab.tuning.tuner import planned_trials, tune_all
from parsgd.lab.tuning.validation import validation_problem
from parsgd.problem.problem import Problem
from parsgd.storage.records import Record
from parsgd.support.load import LoadMeter
from parsgd.training.result import Checkpoint


def carry_out(
    runner: Runner,
    problem: Problem,
    configurations: list[Configuration],
    seeds: list[int],
    diagnose: bool,
    validates: bool,
    callback: Callback | None,
) -> None:
    """Fill in `runner.study` and `runner.runs`, which are sound wherever this is interrupted."""
    entries, cache = runner.study["entries"], runner.cache
    names_backend = len({c.backend for c in configurations}) > 1
    for c in configurations:
        lists: Record = {"trials": [], "runs": [], "diagnosis": None}
        entries.append(c.describe() | {"inner": c.inner(names_backend)} | lists)
    runner.planned = planned_trials(configurations) + len(entries) * (len(seeds) + diagnose)
    cache.create_folder()  # a bad folder should fail before the work, not after it
    _warn_of_setup(runner, configurations)

    if any(c.to_tune for c in configurations):
        tuned_on = validation_problem(problem) if validates else problem
        runner.backend.start_early(_most_processes(configurations))
        configurations = tune_all(runner, tuned_on, configurations, seeds, validates)

    for configuration, entry in zip(configurations, entries, strict=True):
        entry["runs"] = [cache.key(problem, configuration, seed, "timed") for seed in seeds]
        if diagnose:
            entry["diagnosis"] = cache.key(problem, configuration, seeds[0], "diagnosis")
    cache.write_study(runner.study, runner.runs)

    _time_all(runner, problem, configurations, seeds, callback)
    if diagnose:
        for configuration in configurations:
            runner.run(problem, configuration, seeds[0], "diagnosis")
    _warn_of_failures(runner, configurations)


def _most_processes(configurations: list[Configuration]) -> int:
    return max(c.workers + c.strategy.has_server for c in configurations)


def _time_all(
    runner: Runner,
    problem: Problem,
    configurations: list[Configuration],
    seeds: list[int],
    callback: Callback | None,
) -> None:
    load, factors = LoadMeter(), Factors(runner.study["entries"])
    for seed in seeds:
        # The order changes with each seed, so that drift in the machine's speed favours no one.
        for k in np.random.default_rng(seed).permutation(len(configurations)).tolist():
            own = callback and partial(_call_with_names, callback, factors, k, seed)
            runner.run(problem, configurations[k], seed, "timed", own)
    needed = _most_processes(configurations)
    if isinstance(runner.backend, Processes) and (taken := load.cores_taken(needed)):
        runner.note_load(taken)
    runner.warn_of_doubtful_times()


def _call_with_names(
    callback: Callback, factors: Factors, k: int, seed: int, checkpoint: Checkpoint
) -> None:
    checkpoint.name = ", ".join([*factors.words(k).values(), f"seed {seed}"])
    checkpoint.factors = factors.row(k) | {"seed": seed}
    callback(checkpoint)


def _warn_of_setup(runner: Runner, configurations: list[Configuration]) -> None:
    if ReferenceOptimum.of(runner.study).floor > runner.study["target_gap"]:
        runner.warn("the optimum is not known well enough to time so small a target_gap")
    if any(isinstance(c.backend, Simulator) and c.backend.was_busy for c in configurations):
        runner.warn(
            "the simulator was calibrated on a busy machine, so do not trust the times; "
            "calibrate again when it is idle"
        )


def _warn_of_failures(runner: Runner, configurations: list[Configuration]) -> None:
    """A study in which every configuration is refused is itself refused."""
    firsts = [runner.runs[entry["runs"][0]] for entry in runner.study["entries"]]
    if all(first["status"] == "refused" for first in firsts):
        raise OptionError(firsts[0]["message"])
    for configuration, first in zip(configurations, firsts, strict=True):
        if first["status"] in UNMEASURED:
            runner.warn(f"{configuration.name} {first['status']}: {first['message']}")
        elif first["settings"].get("is_batch_capped"):
            rows = first["settings"]["batch_size"]
            runner.warn(f"{configuration.name} has rows for batches of only {rows:,}")


def drop_refuted_optimum(runner: Runner) -> None:
    """Gaps to an optimum that the runs went clearly below would look perfect."""
    reference = ReferenceOptimum.of(runner.study)
    timed = (runner.runs[key] for entry in runner.study["entries"] for key in entry["runs"])
    ends = [run["objective"] for run in timed if run["status"] in SUCCESSFUL]
    if reference.optimum is None or not ends:
        return
    # An optimum that was rounded may be off by a little of the gap that is timed.
    slack = 0.1 * reference.target_gap * (reference.start - reference.optimum)
    if min(ends) < reference.optimum - slack:
        runner.study["optimum"] = None
        runner.warn(
            f"a run ended at {min(ends):.6g}, below the given optimum of "
            f"{reference.optimum:.6g}, so no gaps are shown; correct it, or leave it out"
        )


def aim_at_baseline(runner: Runner, of_constant: float) -> None:
    """Time the runs to a loss that the best Sequential reaches with every seed, and no constant."""
    study = runner.study
    serial = (entry["runs"] for entry in study["entries"] if entry["family"] == "Sequential")
    start, slack = study["problem"]["start"], study["target_gap"]
    levels = [loss_that_all_reach([runner.runs[k] for k in own], start, slack) for own in serial]
    if levels := [level for level in levels if math.isfinite(level)]:
        if not min(levels) >= of_constant:  # that is NaN where there is no constant model
            study["target_loss"] = min(levels)
        else:
            runner.warn(
                f"Sequential does not stay below the best constant's loss, {of_constant:.4g}, so "
                "there is no target to time the runs to; give more epochs, or a target_loss"
            )
