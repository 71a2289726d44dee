"""Keeps the state of a run in a folder, so that the same call can go on from it."""

import math
import os
import re
import time
from pathlib import Path
from typing import Any

import numpy as np

from parsgd.errors import DataError, OptionError
from parsgd.storage import ownership, state_format
from parsgd.storage.records import Record
from parsgd.support.values import Value, description
from parsgd.training.code_identity import code_identity
from parsgd.training.launch import Launch
from parsgd.training.options import Options

# The first saves come sooner, at doubling times, so that a strategy that cannot be saved says so
# before much work is done.
FIRST_SAVE_SECONDS, SAVE_SECONDS = 1.0, 60.0
_MOST_SHARE = 0.1  # of the time that saving may take, if the state is very large
_STEPS_COMPARED = 33
_HINTS = {
    "problem": " Give any shuffle, split or new module a seed.",
    "code": " That is your own strategy, merge, model or loss, and the values that it uses.",
}


class Keeper:
    """This one keeps nothing."""

    stages: list[Record]  # what each stage that has ended has left

    def __init__(self) -> None:
        self.stages, self.seconds = [], 0.0
        self.under_way: Record | None = None  # the stage after those, as an earlier call left it

    @property
    def keeps(self) -> bool:
        return False

    def is_due(self) -> bool:
        return False

    def save(self, under_way: Record | None, began: float) -> None:
        """`began` is the real time at which the caller began to gather the state."""


class FolderKeeper(Keeper):
    """Under MPI only the reporting rank touches the folder."""

    def __init__(self, folder: Any, launch: Launch, options: Options, is_named: bool) -> None:
        super().__init__()
        self._folder, self._backend = Path(folder), launch.backend
        self._call, found = _call_of(launch, options, is_named), None
        try:
            found = self._read() if self._backend.is_reporter() else None
            answer: Any = found and _without_processes(found)
        except (OptionError, DataError) as error:
            answer = error
        if isinstance(answer := self._backend.from_reporter(answer), Exception):
            raise answer
        if state := found or answer:
            self.stages, self.under_way = state["stages"], state["under way"]
        self._began = time.perf_counter()
        self._due = self._began + FIRST_SAVE_SECONDS

    @property
    def keeps(self) -> bool:
        return True

    def _read(self) -> Record | None:
        ownership.require_free(self._folder, ())
        if (self._folder / state_format.FILE).is_symlink():
            raise OptionError(f"{self._folder / state_format.FILE} is a symbolic link")
        if (state := state_format.read(self._folder)) is None:
            return None
        stored = _described(Options()) | state["call"]  # it lacks an option that is newer
        for name, ours in self._call.items():
            if not _agree(theirs := stored.get(name), ours):
                is_short = (
                    isinstance(ours, str) and len(f"{ours}{theirs}") < 300 and name not in _HINTS
                )
                values = f" ({theirs} there, and {ours} here)" if is_short else ""
                raise OptionError(
                    f"{self._folder} holds the state of a run that differs from this one in its "
                    f"{name}{values}. Make the same call, or choose another folder."
                    + _HINTS.get(name, "")
                )
        return state

    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def save(self, under_way: Record | None, began: float) -> None:
        if self._backend.is_reporter():
            state = {"call": self._call, "stages": self.stages, "under way": under_way}
            state_format.write(self._folder, state)
        now = time.perf_counter()
        self.seconds += now - began
        wait = min(SAVE_SECONDS, max(FIRST_SAVE_SECONDS, now - self._began))
        self._due = now + max(wait, (now - began) * (1 / _MOST_SHARE - 1))


def check_folder(resume: Any) -> None:
    if resume is not None and not (isinstance(resume, str | os.PathLike) and os.fspath(resume)):
        raise OptionError(f"resume must be the path of a folder, not {resume!r}")


def _call_of(launch: Launch, options: Options, is_named: bool) -> Record:
    """What must be the same."""
    job, problem = launch.job, launch.problem
    given = _described(options)
    if not options.is_timed:  # it then limits only one call
        del given["max_seconds"]
    rules = [rule.described() for rule in (job.rule, job.plan.outer_rule) if rule]
    # A data set is known by its items, since a run may change what else it holds.
    code = [x for x in problem.risk.code() if callable(x) or isinstance(x, Value)]
    samples = np.linspace(0, job.samples - 1, _STEPS_COMPARED).astype(int).tolist()
    return {
        "strategy": re.sub(" at 0x[0-9a-f]+", "", repr(job.strategy)) if is_named else "None",
        "workers": str(job.workers),
        "back end": repr(launch.backend),
        **given,
        "problem": problem.fingerprint,  # it may follow from the seed or the workers
        "optimiser": ", ".join(rules),
        "code": code_identity(job.strategy, options.faults, *code),
        "loss or first weights": [problem.value_at(launch.start)],
        "step": [job.step_at(sample) for sample in samples],
    }


def _described(options: Options) -> dict[str, str]:
    values = {name: x for name, x in vars(options).items() if name != "step"}
    return {name: description(x).removesuffix(".0") for name, x in values.items()}


def _agree(theirs: Any, ours: str | list[float]) -> bool:
    """Another processor may round a number differently."""
    if isinstance(ours, str) or theirs is None:
        return bool(theirs == ours)
    return all(math.isclose(a, b, rel_tol=1e-5) for a, b in zip(theirs, ours, strict=True))


def _without_processes(state: Record) -> Record:
    """Those are large, and the session sends each rank its own."""
    if not (under_way := state["under way"]):
        return state
    session = {name: x for name, x in under_way["session"].items() if name != "processes"}
    return state | {"under way": under_way | {"session": session}}
