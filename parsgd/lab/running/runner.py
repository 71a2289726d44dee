"""Carries out one run of a study at a time, so that no timings overlap."""

import warnings
from collections.abc import Callable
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
from parsgd.training.result import Checkpoint, Result
from parsgd.training.run import run

_BUDGET_OPTIONS = "epochs", "max_seconds", "tolerance", "target"
_MOST_REPEATS = 100

Callback = Callable[[Checkpoint], object]


class _CallbackFailed(Exception):
    """A fault in the user's callback ends the study, and is no failure of a run."""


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
        self._fresh: list[Record] = []  # the timed runs that this call has carried out

    def warn(self, message: str) -> None:
        self.study["warnings"].append(message)

    def note_load(self, cores_taken: float) -> None:
        """In the runs themselves, so that a study that goes on later still knows of it."""
        for record in self._fresh:
            record["cores_taken"] = cores_taken
            self.cache.write_run(record)

    def warn_of_doubtful_times(self) -> None:
        timed = [run for run in self.runs.values() if run["role"] == "timed"]
        if taken := max((run.get("cores_taken", 0) for run in timed), default=0):
            self.warn(
                f"the machine was busy: other programs used about {taken:.1f} of its cores during "
                "the timed runs, so do not trust the times; repeat the study when it is idle"
                + (", in a new folder" if self.cache.has_folder else "")
            )
        spent = [
            _MOST_REPEATS * run["seconds"] for run in timed if run.get("repeats") == _MOST_REPEATS
        ]
        if spent and min(spent) < self._min_seconds:
            self.warn(
                f"some runs are so short that {_MOST_REPEATS} repeats took only "
                f"{min(spent):.2g} s; use more rows or epochs before trusting their times"
            )

    def run(
        self,
        problem: Problem,
        configuration: Configuration,
        seed: int,
        role: Role,
        callback: Callback | None = None,
    ) -> Record:
        """The record of one run, which is carried out only if the cache lacks it."""
        key = self.cache.key(problem, configuration, seed, role)
        self._bar.show(self._done / self.planned, f"{role}: {configuration.label}")
        if (record := self.runs.get(key) or self.cache.read_run(key)) is None:
            record = {
                "key": key,
                "role": role,
                "seed": seed,
                "configuration": configuration.describe(),
                "fingerprint": problem.fingerprint,
                "machine": self.study["machine"],
                **self._measure(problem, configuration, seed, role, callback),
            }
            self.cache.write_run(record)
            self._fresh += [record] if role == "timed" else []
        self.runs[key], self._done = record, self._done + 1
        return record

    def _measure(
        self,
        problem: Problem,
        chosen: Configuration,
        seed: int,
        role: Role,
        callback: Callback | None,
    ) -> Record:
        backend = chosen.backend.for_seed(seed) if role == "timed" else chosen.backend
        options = {**chosen.options, "seed": seed, "backend": backend, "progress": False}
        # All contenders get one budget, and a study has too many runs to give small data more.
        budget = Options(**{name: x for name, x in options.items() if name in _BUDGET_OPTIONS})
        if not budget.is_timed and not budget.can_converge:
            options["epochs"] = budget.budget
        try:
            watched = dict.fromkeys(("diagnose", "trace"), role == "diagnosis")
            result = self._train(problem, chosen, options | watched | _showing(callback))
            is_short = result.status in SUCCESSFUL and 0 < result.seconds < self._min_seconds
            repeats = self._repeat(problem, chosen, options) if role == "timed" and is_short else []
        except _CallbackFailed as failure:
            raise failure.args[0] from None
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


def _showing(callback: Callback | None) -> Keywords:
    """What it returns is ignored, since a run that it stopped would have had less of a budget."""
    if callback is None:
        return {}

    def show(checkpoint: Checkpoint) -> None:
        try:
            callback(checkpoint)
        except Exception as error:
            raise _CallbackFailed(error) from None

    return {"callback": show}
