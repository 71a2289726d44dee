"""A study's stored runs and calibration, which let a second call do only what is missing."""

import dataclasses
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from parsgd.backends import Backend, Simulator
from parsgd.lab.analysis.reference import UNMEASURED
from parsgd.lab.design.configurations import Configuration
from parsgd.lab.running import study_folder
from parsgd.machines import Machine
from parsgd.problem.problem import Problem
from parsgd.storage import ownership, study_format
from parsgd.storage.records import Record, to_json
from parsgd.support import machine
from parsgd.support.notices import tell
from parsgd.training.code_identity import code_identity

Role = Literal["tuning", "timed", "diagnosis"]  # only the timed runs are in the table


class RunCache:
    """Reads and writes the files of a study. If `folder` is None, nothing is stored.

    Under MPI only the reporting rank touches the files, and it sends what it reads to the others.
    """

    def __init__(
        self,
        folder: Path | None,
        backend: Backend,
        machine: Record,
        min_seconds: float,
        warn: Callable[[str], None],
    ) -> None:
        self._folder = folder if backend.is_reporter() else None
        self._backend, self._machine, self._warn = backend, machine, warn
        self.has_folder = folder is not None
        self._min_seconds, self._codes = min_seconds, dict[str, str]()

    def key(self, problem: Problem, configuration: Configuration, seed: int, role: Role) -> str:
        """A digest of everything that can change a run's outcome. The label cannot."""
        if problem.fingerprint not in self._codes:  # once, as a run may change what the code holds
            self._codes[problem.fingerprint] = code_identity(*problem.risk.code())
        code = configuration.code, self._codes[problem.fingerprint]
        described = configuration.describe() | {"label": ""}
        # Times from another machine or version must not be mixed in.
        setting = repr(configuration.backend), self._machine
        timing = (self._min_seconds, configuration.twin) if role == "timed" else ()
        return _digest(problem.fingerprint, described, code, seed, role, setting, timing)

    def create_folder(self) -> None:
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)

    def read_run(self, key: str) -> Record | None:
        """The stored run, or None if it is missing, is damaged, crashed or was refused."""
        try:
            found = study_format.read_run(self._folder, key) if self._folder else None
        except study_format.DamagedFile:
            self._warn(f"the stored run {key} was damaged, and is done again")
            found = None
        found = self._backend.from_reporter(found)
        return None if found and found["status"] in UNMEASURED else found

    def write_run(self, record: Record) -> None:
        if self._folder:
            study_format.write_run(self._folder, record)

    def write_study(self, study: Record, runs: dict[str, Record]) -> None:
        """A complete study in the folder stays until this one is complete too."""
        if self._folder and not study_folder.would_spoil(self._folder, study, runs):
            ownership.require_free(self._folder, study_folder.STORED)
            study_format.write_study(self._folder, study)


def with_kept_calibration(backend: Backend, problem: Problem, folder: Path) -> Backend:
    """The back end with the calibration that the study in `folder` began with.

    No two calibrations are alike, so a script that is run again would otherwise repeat every run.
    """
    if not isinstance(backend, Simulator) or not (names := backend.measured_costs()):
        return backend
    fields = {field.name: getattr(backend, field.name) for field in dataclasses.fields(backend)}
    measured = *names, "measurements", "was_busy", "machine"
    given = {name: x for name, x in fields.items() if name not in measured}
    own = backend.machine and dataclasses.asdict(backend.machine)
    layout = own and [own[name] for name in own if name == "name" or name.endswith("cores")]
    key = _digest(problem.fingerprint, machine.describe_machine(), given, layout)
    if (kept := study_format.read_calibration(folder, key)) is None:
        if not backend.was_busy:  # its user is told to repeat it, and must then get the new one
            study_format.write_calibration(folder, key, dict(backend.measurements), own)
        return backend
    given["machine"] = own and Machine(**kept["machine"])
    if (earlier := Simulator.from_measurements(kept["measurements"], **given)) != backend:
        tell([f"the study goes on with the calibration in {folder}; a new folder takes a new one"])
    return earlier


def _digest(*facts: object) -> str:
    return hashlib.sha256(to_json(facts).encode()).hexdigest()[:20]
