"""The state of a run that can go on is one .npz file: a description in JSON, and its arrays.

The description holds plain data (`plain.py`), in which each array is replaced by its number. The
parts of a run save their attributes by name. So a change to those needs a new `FORMAT`, and new
examples in `tests/stored/`.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from parsgd.errors import DataError
from parsgd.kernels.compiler import Array
from parsgd.storage.records import Record, check_version
from parsgd.storage.result_format import DAMAGE, read_arrays
from parsgd.storage.writing import atomically, remove_drafts
from parsgd.support.version import __version__

FORMAT = 1
FILE = "state.npz"
_ARRAY = "#"


def write(folder: Path, state: Record) -> None:
    arrays: dict[str, Any] = {}

    def number_of(array: Array) -> Record:
        arrays[number := str(len(arrays))] = array
        return {_ARRAY: number}

    text = json.dumps({"format": FORMAT, "parsgd": __version__, "state": state}, default=number_of)
    remove_drafts(folder / FILE)  # of a run that was killed
    with atomically(folder / FILE) as stream:
        np.savez(stream, description=np.frombuffer(text.encode(), np.uint8), **arrays)


def read(folder: Path) -> Record | None:
    """None if the folder has no state. This executes nothing."""
    if not (path := folder / FILE).exists():
        return None
    try:
        arrays = read_arrays(path)
        description = json.loads(
            arrays["description"].tobytes(),
            object_hook=lambda record: arrays[record[_ARRAY]] if _ARRAY in record else record,
        )
        check_version(description["format"], FORMAT, path)
        return description["state"]
    except DataError:
        raise
    except DAMAGE as error:
        raise DataError(
            f"{path} is damaged, or is not the state of a run, so it is left as it is "
            f"({type(error).__name__}: {error})"
        ) from None
