"""Carries out one run of a study at a time, so that no timings overlap."""

import math
import warnings
from pathlib import Path

import numpy as np

from parsgd.backends import Backend
from parsgd.errors import DataError, OptionError, ParsgdWarning
from parsgd.lab.analysis.reference import SUCCESSFUL
from parsgd.lab.design.configurations import Configuration, Keywords
from parsgd.lab.running.cache import Role, RunCache
from parsgd.problem.problem import Problem
from parsgd.storage.records import Record
from parsgd.support.interrupts import Interrupt
from parsgd.support.progress import ProgressBar
from parsgd.training.options import Options
from parsgd.training.result import Result
from parsgd.training.run import run

_BUDGET_OPTIONS = "epochs", "max_seconds", "tolerance", "target"
_MOST_REPEATS = 100


class Runner:
    """Collects the records of runs in `runs`, and its warnings in the record `study`."""

    def __init__(
        self,
        study: Record,
        backend: Backend,
        min_seconds: float,
        folder: Path | None,
        bar: ProgressBar,
        interrupt: Interrupt,
    ) -> None:
        self.study, self.backend, self._bar, self._interrupt = study, backend, bar, interrupt
        self.runs: dict[str, Record] = {}
        self.cache = RunCache(folder, backend, study["machine"], min_seconds, self.warn)
        self.planned, self._done = 1, 0  # runs, for the progress bar
        self._min_seconds = 0 if backend.simulated else min_seconds
        self._least_timed = math.inf  # the seconds of the repeats that took the least

    def warn(self, message: str) -> None:
        self.study["warnings"].append(message)

    def warn_of_short_runs(self) -> None:
        if self._least_timed < self._min_seconds:
            self.warn(
                f"some runs are so short that {_MOST_REPEATS} repeats took only "
                f"{self._least_timed:.2g} s; use more rows or epochs before trusting their times"
            )

    def run(self, problem: Problem, configuration: Configuration, seed: int, role: Role) -> Record:
        """The record of one run, which is carried out only if the cache lacks it."""
        key = self.cache.key(problem, configuration, seed, role)
        self._bar.show(min(1, self._done / self.planned), f"{role}: {configuration.label}")
        if (record := self.runs.get(key) or self.cache.read_run(key)) is None:
            record = {
                "key": key,
                "role": role,
                "seed": seed,
                "configuration": configuration.describe(),
                "fingerprint": problem.fingerprint,
                "machine": self.study["machine"],
                **self._measure(problem, configuration, seed, role),
            }
            self.cache.write_run(record)
        self.runs[key], self._done = record, self._done + 1
        return record

    def _measure(self, problem: Problem, chosen: Configuration, seed: int, role: Role) -> Record:
        backend = self.backend.for_seed(seed) if role == "timed" else self.backend
        options = {**chosen.options, "seed": seed, "backend": backend, "progress": False}
        # All contenders get one budget, and a study has too many runs to give small data more.
        budget = Options(**{name: x for name, x in options.items() if name in _BUDGET_OPTIONS})
        if not budget.is_timed and not budget.can_converge:
            options["epochs"] = budget.budget
        try:
            watched = dict.fromkeys(("diagnose", "trace"), role == "diagnosis")
            result = self._train(problem, chosen, options | watched)
            is_short = result.status in SUCCESSFUL and 0 < result.seconds < self._min_seconds
            repeats = self._repeat(problem, chosen, options) if role == "timed" and is_short else []
        except Exception as error:  # a failure becomes a row of the table, and the sweep goes on
            status = "refused" if isinstance(error, OptionError | DataError) else "crashed"
            return {"status": status, "message": str(error), "history": {}}
        history = {name: [point[name] for point in result.points] for name in result.points[0]}
        record = result.summary() | {"history": history}
        if result.traced:
            record["timeline"] = result.traced.excerpt()
        if repeats:
            throughput = float(np.median([repeat.throughput for repeat in repeats]))
            history["seconds"] = [t * result.throughput / throughput for t in history["seconds"]]
            record |= {"seconds": history["seconds"][-1], "throughput": throughput}
        return record | {"repeats": len(repeats) or 1}

    def _repeat(self, problem: Problem, chosen: Configuration, options: Keywords) -> list[Result]:
        """The repeats have no checkpoints, whose pauses would weigh on so short a run."""
        repeats, seconds = list[Result](), 0.0
        while len(repeats) < _MOST_REPEATS and seconds < self._min_seconds:
            repeats.append(self._train(problem, chosen, options | {"checkpoints": 1}))
            seconds += repeats[-1].seconds
        self._least_timed = min(self._least_timed, seconds)
        return repeats

    def _train(self, problem: Problem, chosen: Configuration, options: Keywords) -> Result:
        # A run would first prepare and compile. It notices a signal to any other MPI rank.
        if self.backend.from_reporter(self._interrupt.is_set()):
            raise KeyboardInterrupt
        with warnings.catch_warnings(action="ignore", category=ParsgdWarning):
            result = run(problem, chosen.strategy, chosen.workers, **options)
        if result.status == "interrupted":
            raise KeyboardInterrupt
        return result
