"""Guards a study's folder: it must be writable, and unfinished work never replaces finished."""

from collections.abc import Callable, Iterable
from pathlib import Path

from parsgd.backends import Backend
from parsgd.errors import DataError, OptionError
from parsgd.lab.analysis.reference import SUCCESSFUL
from parsgd.storage import ownership, reports, study_format
from parsgd.storage.records import Record

STORED = (study_format.FILE, study_format.RUNS)
SAVED = (*STORED, *reports.TABLES)


def report_names(suffix: str) -> tuple[str, ...]:
    """Every file that a report may consist of."""
    return (*(f"{name}.{suffix}" for name in reports.FIGURES), reports.PAGE)


def check_output(
    backend: Backend, folder: Path, names: Iterable[str], inputs: Iterable[Path] = ()
) -> None:
    """Refuse a folder in which these files cannot be written, before work is done and lost.

    Under MPI only the reporting rank need see the folder, but every rank must stop.
    """
    obstacle = ownership.find_obstacle(folder, names, inputs) if backend.is_reporter() else None
    if obstacle := backend.from_reporter(obstacle):
        raise OptionError(obstacle)


def would_spoil(folder: Path, study: Record, runs: dict[str, Record]) -> bool:
    """Whether `folder` holds a complete study, and this one is not complete."""
    return not _is_complete(study, runs.get) and _holds_complete(folder)


def place_for(folder: Path, study: Record, runs: dict[str, Record]) -> Path:
    """`folder` itself, or else a folder in it for unfinished work."""
    if not would_spoil(folder, study, runs):
        return folder
    names = (*SAVED, *reports.NAMES)
    return next(
        place
        for place in ownership.places_in(folder, "unfinished")
        if not ownership.find_obstacle(place, names) and not _holds_complete(place)
    )


def _is_complete(study: Record, find_run: Callable[[str], Record | None]) -> bool:
    """Every timed run has ended, and not all of them have failed."""
    if study.get("interrupted"):
        return False
    runs = [find_run(key) for entry in study["entries"] for key in entry["runs"]]
    return all(runs) and any(run["status"] in SUCCESSFUL for run in runs if run)


def _holds_complete(folder: Path) -> bool:
    try:
        study = study_format.read_study(folder)
        return _is_complete(study, lambda key: study_format.read_run(folder, key))
    except DataError:
        return False
