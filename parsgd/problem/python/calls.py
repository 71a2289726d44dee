"""What all calls of a model in Python need: its batches, and errors in the user's terms."""

import contextlib
import site
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array

EVALUATED_ROWS = 256  # at a time


class Feed(Protocol):
    """Where a model's batches come from: prepared arrays, or the items of a data set."""

    count: int
    adds_up: bool  # whether a batch's loss is known to be the mean of its rows' losses

    def batch(self, rows: Array, dtype: Any, seed: int, training: bool, out: Array | None) -> Any:
        """A `Batch` or an `ItemBatch` of the rows with these numbers."""


@contextlib.contextmanager
def naming_the_users_line(what: str, rows: int = 0) -> Iterator[None]:
    try:
        yield
    except OptionError:
        raise
    except Exception as error:
        installed = sysconfig.get_path("stdlib"), *site.getsitepackages()
        others = *installed, site.getusersitepackages(), str(Path(__file__).parents[1]) + "/"
        place = ""
        for frame, line in traceback.walk_tb(error.__traceback__):
            # Code that was copied to a worker has lost its file's name, but its globals have not.
            file = frame.f_globals.get("__file__") or frame.f_code.co_filename
            if not file.startswith(others):
                place = f" at {file}, line {line}, in {frame.f_code.co_qualname}"
        hint = "; does the strategy need a batch_size?" if rows == 1 else ""
        batch = f", for a batch of {rows:,}" if rows else ""
        raise OptionError(
            f"{what} failed{place}{batch}: {type(error).__name__}: {error}{hint}"
        ) from error
