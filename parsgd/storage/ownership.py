"""Tells the files that parsgd wrote from the user's own, so that it never replaces one of those.

A result and a study say in their content what they are. A table or a figure cannot, so its
checksum is added to a list in its folder, and a file that was edited since counts as the user's.
"""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from parsgd.errors import OptionError
from parsgd.storage import result_format, study_format
from parsgd.storage.writing import atomically

CHECKSUMS = ".parsgd-checksums"
_MOST_BYTES = 1 << 30  # a larger file is data, and is not worth reading


def find_obstacle(folder: Path, names: Iterable[str], inputs: Iterable[Path] = ()) -> str | None:
    """Why the files of these names cannot be written, or None. `inputs` are never replaced."""
    nearest = next(filter(os.path.lexists, (folder, *folder.absolute().parents)))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        return f"cannot write to {folder}: {nearest} is not a writable folder"
    for path in (folder / name for name in (CHECKSUMS, *names)):
        if not os.path.lexists(path):
            continue
        if path.name == study_format.RUNS:  # runs are only added to it, under names that are hashes
            if obstacle := find_obstacle(path, ()):
                return obstacle
        elif cause := _why_kept(path, inputs):
            return f"{path} {cause}, so it will not be replaced; move it, or choose another folder"
    return None


def require_free(folder: Path, names: Iterable[str]) -> None:
    if obstacle := find_obstacle(folder, names):
        raise OptionError(obstacle)


def places_in(folder: Path, name: str) -> Iterator[Path]:
    """The subfolders `name`, `name-2` and so on."""
    require_free(folder, ())  # or none of them could be written either
    for count in itertools.count(1):
        place = folder / (name if count == 1 else f"{name}-{count}")
        if not place.is_symlink():
            yield place


def write_reports(folder: Path, contents: dict[str, bytes]) -> list[Path]:
    """Write tables, figures and pages under their names, or none of them if any is in the way."""
    require_free(folder, contents)
    _add_to_list(folder, contents)
    for name, content in contents.items():
        with atomically(folder / name) as stream:
            stream.write(content)
    return [folder / name for name in contents]


def _add_to_list(folder: Path, contents: dict[str, bytes]) -> None:
    """List these files as parsgd's.

    The list only grows, and does so before any file changes. So neither a killed program nor two
    at once can leave a file of parsgd's that it lacks.
    """
    lines = {_line(name, content) for name, content in contents.items()} - _listed(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / CHECKSUMS, "ab") as stream:
        stream.write(b"".join(line + b"\n" for line in sorted(lines)))
        stream.flush()
        os.fsync(stream.fileno())


def _line(name: str, content: bytes) -> bytes:
    return f"{hashlib.sha256(content).hexdigest()}  {name}".encode()


def _listed(folder: Path) -> set[bytes]:
    path = folder / CHECKSUMS
    return set(path.read_bytes().splitlines()) if path.exists() else set()


def _why_kept(path: Path, inputs: Iterable[Path]) -> str | None:
    if path.is_symlink():
        return "is a symbolic link"
    if any(source.exists() and source.samefile(path) for source in inputs):
        return "is read by this command"
    return None if _is_own(path) else "was not written by parsgd, or has changed since"


def _is_own(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return False
    if path.name == CHECKSUMS:
        return True
    if path.name == result_format.FILE:
        return result_format.describe(path) is not None
    if path.name == study_format.FILE:
        return study_format.is_study(path)
    if path.stat().st_size > _MOST_BYTES:
        return False
    return _line(path.name, path.read_bytes()) in _listed(path.parent)
