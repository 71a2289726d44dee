"""Carries out a study: it tunes the steps, and then runs each configuration with each seed."""

import dataclasses
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from parsgd.backends import Backend, Processes, Simulator
from parsgd.engine.strategy import to_tune
from parsgd.errors import DataError, OptionError, ParsgdWarning
from parsgd.lab.analysis.reference import SUCCESSFUL, ReferenceOptimum, loss_that_all_reach
from parsgd.lab.design.configurations import Configuration
from parsgd.lab.optimum import Optimum
from parsgd.lab.running.cache import RunCache
from parsgd.lab.tuning import search as tuning
from parsgd.lab.tuning.tuner import Tuner
from parsgd.lab.words import workers_in_words
from parsgd.problem.problem import Problem
from parsgd.storage.records import Record
from parsgd.support import machine
from parsgd.support.interrupts import Interrupt
from parsgd.support.load import LoadMeter
from parsgd.support.progress import ProgressBar
from parsgd.training.options import Options
from parsgd.training.result import Result
from parsgd.training.run import run

_BUDGET_OPTIONS = "epochs", "max_seconds", "tolerance", "target"
_MOST_REPEATS = 100


class Sweep:
    """Fills in the records `study` and `runs`, one run at a time so that no timings overlap.

    Each run has a role: it is a "tuning" trial, a "timed" run, or an untimed "diagnosis".
    """

    def __init__(
        self,
        problem: Problem,
        backend: Backend,
        start: float,
        optimum: Optimum | None,
        target_gap: float,
        min_seconds: float,
        out: Path | None,
        bar: ProgressBar,
        interrupt: Interrupt,
    ) -> None:
        self.problem, self.backend, self.bar, self._interrupt = problem, backend, bar, interrupt
        self.runs: dict[str, Record] = {}
        self.done, self.planned = 0, 1
        self.min_seconds, self._timed_for = 0 if backend.simulated else min_seconds, list[float]()
        facts = (
            "name",
            "rows",
            "features",
            "loss",
            "l2",
            "l1",
            "intercept",
            "dtype",
            "fingerprint",
        )
        self.study: Record = {
            "problem": {name: getattr(problem, name) for name in facts}
            | {"model": repr(problem.model), "start": start},
            "machine": backend.from_reporter(machine.describe_machine()),
            "backend": repr(backend),
            "simulated": backend.simulated,
            "entries": [],
            "warnings": [],
            "interrupted": False,
            "optimum": optimum and dataclasses.asdict(optimum),
            "target_gap": target_gap,
        }
        self.cache = RunCache(out, backend, self.study["machine"], min_seconds, self.warn)

    def warn(self, message: str) -> None:
        self.study["warnings"].append(message)

    def carry_out(
        self, configurations: list[Configuration], seeds: list[int], diagnose: bool, validates: bool
    ) -> None:
        entries = self.study["entries"]
        entries += [
            c.describe() | {"trials": [], "runs": [], "diagnosis": None} for c in configurations
        ]
        tuned = [k for k, c in enumerate(configurations) if c.to_tune]
        settings = max((len(c.to_tune) for c in configurations), default=0)
        self.planned = len(tuned) * tuning.trials(settings) + len(entries) * (len(seeds) + diagnose)
        self.cache.create_folder()  # a bad folder should fail before the work, not after it
        if ReferenceOptimum.of(self.study).floor > self.study["target_gap"]:
            self.warn("the optimum is not known well enough to time so small a target_gap")

        if isinstance(self.backend, Simulator) and self.backend.was_busy:
            self.warn(
                "the simulator was calibrated on a busy machine, so do not trust the times; "
                "calibrate again when it is idle"
            )

        problem = tuning.validation_problem(self.problem) if tuned and validates else self.problem
        is_free = isinstance(self.backend, Simulator) and not self.backend.latency
        if is_free and any(to_tune(c.strategy) for c in configurations):
            self.warn(
                "this simulator has no latency, so a short period or a small batch costs nothing, "
                "and tuning them flatters the result; use parsgd.calibrate, or give a latency"
            )
        budget = tuning.seeds_apart_from(seeds), tuning.candidates(settings)
        needed = max(c.workers + c.strategy.has_server for c in configurations)
        if tuned:
            self.backend.start_early(needed)
        for k in tuned:
            configurations[k] = self.tune(problem, configurations[k], entries[k], *budget)
        for configuration, entry in zip(configurations, entries, strict=True):
            entry["runs"] = [
                self.cache.key(self.problem, configuration, seed, "timed") for seed in seeds
            ]
            if diagnose:
                entry["diagnosis"] = self.cache.key(
                    self.problem, configuration, seeds[0], "diagnosis"
                )
        self.cache.write_study(self.study)

        # The order changes with each seed, so that drift in the machine's speed favours no one.
        load = LoadMeter()
        for seed in seeds:
            for k in np.random.default_rng(seed).permutation(len(configurations)):
                self.run_once(self.problem, configurations[k], seed, "timed")
        if isinstance(self.backend, Processes) and (taken := load.cores_taken(needed)):
            self.warn(
                f"the machine was busy: other programs used about {taken:.1f} of its cores during "
                "the timed runs, so do not trust the times; repeat the study when it is idle"
                + (", in a new folder" if self.cache.has_folder else "")
            )
        if (timed := min(self._timed_for, default=math.inf)) < self.min_seconds:
            self.warn(
                f"some runs are so short that {_MOST_REPEATS} repeats took only {timed:.2g} s; "
                "use more rows or epochs before trusting their times"
            )
        for configuration in configurations if diagnose else ():
            self.run_once(self.problem, configuration, seeds[0], "diagnosis")
        firsts = [self.runs[entry["runs"][0]] for entry in entries]
        if all(first["status"] == "refused" for first in firsts):
            raise OptionError(firsts[0]["message"])
        for entry, first in zip(entries, firsts, strict=True):
            if first["status"] in ("refused", "crashed"):
                self.warn(f"{_name(entry)} {first['status']}: {first['message']}")
            elif first["settings"].get("is_batch_capped"):
                rows = first["settings"]["batch_size"]
                self.warn(f"{_name(entry)} has rows for batches of only {rows:,}")

    def drop_refuted_optimum(self) -> None:
        """Gaps to an optimum that the runs went clearly below would look perfect."""
        reference = ReferenceOptimum.of(self.study)
        timed = (self.runs[key] for entry in self.study["entries"] for key in entry["runs"])
        ends = [run["objective"] for run in timed if run["status"] in SUCCESSFUL]
        if reference.optimum is None or not ends:
            return
        # An optimum that was rounded may be off by a little of the gap that is timed.
        slack = 0.1 * reference.target_gap * (reference.start - reference.optimum)
        if min(ends) < reference.optimum - slack:
            self.study["optimum"] = None
            self.warn(
                f"a run ended at {min(ends):.6g}, below the given optimum of "
                f"{reference.optimum:.6g}, so no gaps are shown; correct it, or leave it out"
            )

    def aim_at_baseline(self) -> None:
        """Time the runs to a loss that the best Sequential reaches with every seed."""
        study = self.study
        serial = (entry["runs"] for entry in study["entries"] if entry["family"] == "Sequential")
        start, slack = study["problem"]["start"], study["target_gap"]
        levels = [loss_that_all_reach([self.runs[k] for k in own], start, slack) for own in serial]
        if levels := [level for level in levels if math.isfinite(level)]:
            study["target_loss"] = min(levels)

    def tune(
        self, problem: Problem, given: Configuration, entry: Record, seeds: list[int], budget: int
    ) -> Configuration:
        """Return the configuration with its best settings, and note the trials in `entry`."""

        def trial(chosen: Configuration, seed: int) -> Record:
            return self.run_once(problem, chosen, seeds[seed], "tuning")

        reference = ReferenceOptimum.of(self.study)
        tuner = Tuner(given, trial, reference, problem.rows, problem is not self.problem)
        try:
            best, is_at_edge = tuner.find_best(budget)
        finally:  # an interrupted study keeps the trials that it has
            entry["trials"] += [record["key"] for record in tuner.trials]
        names = given.to_tune
        if "step" in names:
            entry |= {"scale": best.options["step"].scale, "at_edge": is_at_edge}
        entry["tuned"] = {name: getattr(best.strategy, name) for name in names if name != "step"}
        if is_at_edge and tuner.trials[-1]["status"] not in ("refused", "crashed"):
            self.warn(
                f"the best {' and '.join(names)} of {_name(entry)} lies at the edge of the search, "
                "although that went on outwards; one further out may be better"
            )
        return best

    def run_once(
        self, problem: Problem, configuration: Configuration, seed: int, role: str
    ) -> Record:
        """The record of one run, which is carried out only if the cache lacks it."""
        key = self.cache.key(problem, configuration, seed, role)
        self.bar.show(min(1, self.done / self.planned), f"{role}: {configuration.label}")
        if (record := self.runs.get(key) or self.cache.read_run(key)) is None:
            record = {
                "key": key,
                "role": role,
                "seed": seed,
                "configuration": configuration.describe(),
                "fingerprint": problem.fingerprint,
                "machine": self.study["machine"],
                **self.measure(problem, configuration, seed, role),
            }
            self.cache.write_run(record)
        self.runs[key], self.done = record, self.done + 1
        return record

    def measure(self, problem: Problem, chosen: Configuration, seed: int, role: str) -> Record:
        backend = self.backend.for_seed(seed) if role == "timed" else self.backend
        options = {**chosen.options, "seed": seed, "backend": backend, "progress": False}
        # All contenders get one budget, and a study has too many runs to give small data more.
        budget = Options(**{name: x for name, x in options.items() if name in _BUDGET_OPTIONS})
        if not budget.is_timed and not budget.can_converge:
            options["epochs"] = budget.budget

        def once(**changes: Any) -> Result:
            # A run would first prepare and compile. It notices a signal to any other MPI rank.
            if self.backend.from_reporter(self._interrupt.is_set()):
                raise KeyboardInterrupt
            with warnings.catch_warnings(action="ignore", category=ParsgdWarning):
                result = run(problem, chosen.strategy, chosen.workers, **options | changes)
            if result.status == "interrupted":
                raise KeyboardInterrupt
            return result

        try:
            result, repeats = once(diagnose=role == "diagnosis"), list[Result]()
            if (
                role == "timed"
                and result.status in SUCCESSFUL
                and 0 < result.seconds < self.min_seconds
            ):
                # The repeats have no checkpoints, whose pauses would weigh on so short a run.
                while len(repeats) < _MOST_REPEATS and _seconds(repeats) < self.min_seconds:
                    repeats.append(once(checkpoints=1))
                self._timed_for.append(_seconds(repeats))
        except Exception as error:  # a failure becomes a row of the table, and the sweep goes on
            status = "refused" if isinstance(error, OptionError | DataError) else "crashed"
            return {"status": status, "message": str(error), "history": {}}
        history = {name: [point[name] for point in result.points] for name in result.points[0]}
        record = result.summary() | {"history": history}
        if repeats:
            throughput = float(np.median([repeat.throughput for repeat in repeats]))
            history["seconds"] = [t * result.throughput / throughput for t in history["seconds"]]
            record |= {"seconds": history["seconds"][-1], "throughput": throughput}
        return record | {"repeats": len(repeats) or 1}


def _seconds(results: list[Result]) -> float:
    return sum(result.seconds for result in results)


def _name(entry: Record) -> str:
    return f"{entry['label']} with {workers_in_words(entry['workers'])}"
