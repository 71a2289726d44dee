"""Lets a study go on with the calibration that it began with.

No two calibrations are alike, so a script that is run again would otherwise repeat every run.
"""

import dataclasses
import hashlib
from pathlib import Path

from parsgd.backends import Backend, Simulator
from parsgd.problem.problem import Problem
from parsgd.storage import study_format
from parsgd.storage.records import to_json
from parsgd.support import machine
from parsgd.support.notices import tell


def with_kept_calibration(backend: Backend, problem: Problem, folder: Path) -> Backend:
    if not isinstance(backend, Simulator) or not (names := backend.measured_costs()):
        return backend
    fields = {field.name: getattr(backend, field.name) for field in dataclasses.fields(backend)}
    measured = *names, "measurements", "was_busy"
    given = {name: x for name, x in fields.items() if name not in measured}
    facts = problem.fingerprint, machine.describe_machine(), given
    key = hashlib.sha256(to_json(facts).encode()).hexdigest()[:20]
    if (kept := study_format.read_calibration(folder, key)) is None:
        if not backend.was_busy:  # its user is told to repeat it, and must then get the new one
            study_format.write_calibration(folder, key, dict(backend.measurements))
        return backend
    if (earlier := Simulator.from_measurements(kept, **given)) != backend:
        tell([f"the study goes on with the calibration in {folder}; a new folder takes a new one"])
    return earlier
