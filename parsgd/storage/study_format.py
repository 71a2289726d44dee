"""A study on disk is study.json, and one JSON file in runs/ for each finished run.

The schemas below are the format. A change to them needs a new `FORMAT`, a migration from the
one before, and new examples in `tests/stored/`. Formats 2 to 4 only added keys and values that
may be absent, so the earlier ones are read as they are.
"""

import json
import re
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from parsgd.errors import DataError
from parsgd.storage.metric_names import metrics_among
from parsgd.storage.records import Record, as_plain, check_schema, check_version, to_json
from parsgd.storage.result_format import Diagnosis
from parsgd.storage.writing import write_text

FORMAT = 4
FILE, RUNS, CALIBRATIONS = "study.json", "runs", "calibrations"


class ProblemRecord(TypedDict):
    name: str
    rows: int
    features: int
    loss: str
    l2: float
    l1: NotRequired[float]  # from format 2
    intercept: bool
    dtype: str
    fingerprint: str
    model: str
    start: float  # the objective at the default starting weights


class OptimumRecord(TypedDict):
    objective: float
    accuracy: float


class ConfigurationRecord(TypedDict):
    label: str
    strategy: str
    family: str  # the name of the strategy's class
    workers: int
    parameters: dict[str, Any]  # the strategy's arguments
    options: dict[str, Any]  # the keywords of `run`


class EntryRecord(ConfigurationRecord):
    """A configuration, with the keys of its runs."""

    trials: list[str]
    runs: list[str]
    diagnosis: str | None
    scale: NotRequired[float]  # this and `at_edge` are there once the step has been tuned
    at_edge: NotRequired[bool]
    tuned: NotRequired[dict[str, int]]  # the strategy's tuned arguments, from format 2
    # From format 4: the fields of its fields and options, and the back end if that is a factor.
    inner: NotRequired[dict[str, Any]]


class StudyRecord(TypedDict):
    format: int
    problem: ProblemRecord
    optimum: OptimumRecord | None
    target_gap: float
    target_loss: NotRequired[float]  # from format 3; runs are then timed to this objective
    machine: dict[str, Any]
    backend: str
    simulated: bool
    entries: list[EntryRecord]
    warnings: list[str]
    interrupted: bool


class Measurements(TypedDict, total=False):
    """A run that crashed or was refused has none of these. It may also have metrics, by name."""

    strategy: str
    workers: int
    backend: str
    simulated: bool
    oversubscribed: bool
    rows: int
    features: int
    loss: str
    computed: int
    samples: int
    epochs: float
    seconds: float
    throughput: float
    objective: float
    gradient_norm: float
    repeats: int  # the runs from which the times come, from format 2
    cores_taken: float  # by other programs meanwhile, if any were; from format 4
    duality_gap: float  # from format 2
    bytes: int  # this and the next two are there from format 2
    rounds: int
    disagreement: float
    settings: dict[str, Any]
    overheads: dict[str, float]
    resources: dict[str, float]
    diagnosis: Diagnosis | None
    timeline: dict[str, list[float]]  # a few of its trace's spans, by field; from format 4


class StudyRunRecord(Measurements):
    format: int
    key: str
    role: Literal["tuning", "timed", "diagnosis"]
    seed: int
    configuration: ConfigurationRecord
    fingerprint: str
    machine: dict[str, Any]
    status: str
    message: str
    history: dict[str, list[float]]  # one list for each column


class CalibrationRecord(TypedDict):
    """From format 3."""

    format: int
    measurements: dict[str, list[float]]  # each of a simulator's costs, in each round
    machine: NotRequired[dict[str, Any] | None]  # the fields of its `Machine`, from format 4


class DamagedFile(DataError):
    """A file of a study does not match its format."""


def _write(path: Path, record: Record, schema: Any) -> None:
    record = as_plain(record | {"format": FORMAT})
    check_schema(record, schema)
    write_text(path, to_json(record))


def _read(path: Path, schema: Any) -> Record:
    try:
        record = json.loads(path.read_bytes())
        check_version(record["format"], FORMAT, path)
        check_schema(record, schema)
        check_schema([record[name] for name in metrics_among(record)], list[float])
    except DataError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedFile(
            f"{path} is damaged ({error}); delete it, and run the study again"
        ) from None
    return record


def _run_path(folder: Path, key: str) -> Path:
    if not re.fullmatch(r"[0-9a-f]+", key):
        raise DamagedFile(f"{folder / FILE} is damaged: {key!r} is not the key of a run")
    return folder / RUNS / f"{key}.json"


def write_run(folder: Path, record: Record) -> None:
    path = _run_path(folder, record["key"])
    if not path.is_symlink():  # a link is the user's, who may keep the runs elsewhere
        _write(path, record, StudyRunRecord)


def read_run(folder: Path, key: str) -> Record | None:
    path = _run_path(folder, key)
    return _read(path, StudyRunRecord) if path.exists() else None


def write_calibration(folder: Path, key: str, measurements: Record, machine: Record | None) -> None:
    record = {"measurements": measurements, "machine": machine}
    _write(folder / CALIBRATIONS / f"{key}.json", record, CalibrationRecord)


def read_calibration(folder: Path, key: str) -> Record | None:
    path = folder / CALIBRATIONS / f"{key}.json"
    return _read(path, CalibrationRecord) if path.exists() else None


def write_study(folder: Path, study: Record) -> None:
    _write(folder / FILE, study, StudyRecord)


def is_study(path: Path) -> bool:
    """Whether the file is the study.json of a study of any format."""
    try:
        record = json.loads(path.read_bytes()) if path.is_file() else None
    except (OSError, ValueError, RecursionError):
        return False
    keys = {"format", "problem", "target_gap", "entries"}
    return isinstance(record, dict) and keys <= record.keys()


def read_study(folder: Path) -> Record:
    if not (folder / FILE).is_file():
        raise DataError(f"{folder} holds no study (study.json); `parsgd compare --out` writes one")
    return _read(folder / FILE, StudyRecord)
