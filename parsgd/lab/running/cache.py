"""The stored runs of a study, which let a second call do only what is missing."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

from parsgd.backends import Backend
from parsgd.errors import OptionError
from parsgd.lab.code_identity import code_identity
from parsgd.lab.design.configurations import Configuration
from parsgd.lab.running import study_folder
from parsgd.problem.problem import Problem
from parsgd.storage import ownership, study_format
from parsgd.storage.records import Record, to_json


def check_output(
    backend: Backend, folder: Path, names: Iterable[str], inputs: Iterable[Path] = ()
) -> None:
    """Refuse a folder in which these files cannot be written, before work is done and lost.

    Under MPI only the reporting rank need see the folder, but every rank must stop.
    """
    obstacle = ownership.find_obstacle(folder, names, inputs) if backend.is_reporter() else None
    if obstacle := backend.from_reporter(obstacle):
        raise OptionError(obstacle)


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
        self._runs: dict[str, Record] = {}  # those that this call has read or written
        self._min_seconds, self._codes = min_seconds, dict[str, str]()

    def key(self, problem: Problem, configuration: Configuration, seed: int, role: str) -> str:
        """A digest of everything that can change a run's outcome. The label cannot."""
        if problem.fingerprint not in self._codes:  # once, as a run may change what the code holds
            self._codes[problem.fingerprint] = code_identity(*problem.risk.code())
        code, described = (
            (configuration.code, self._codes[problem.fingerprint]),
            configuration.describe(),
        )
        # Times from another machine or version must not be mixed in.
        setting = repr(self._backend), self._machine
        timing = (self._min_seconds, configuration.twin) if role == "timed" else ()
        facts = problem.fingerprint, described | {"label": ""}, code, seed, role, setting, timing
        return hashlib.sha256(to_json(facts).encode()).hexdigest()[:20]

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
        if found := self._backend.from_reporter(found):
            self._runs[key] = found
        return None if found and found["status"] in ("crashed", "refused") else found

    def write_run(self, record: Record) -> None:
        self._runs[record["key"]] = record
        if self._folder:
            study_format.write_run(self._folder, record)

    def write_study(self, study: Record) -> None:
        """A complete study in the folder stays until this one is complete too."""
        if self._folder and not study_folder.would_spoil(self._folder, study, self._runs):
            ownership.require_free(self._folder, study_folder.STORED)
            study_format.write_study(self._folder, study)
