"""Guards a command's output folder, before the work and after it."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from parsgd.cli.output import say
from parsgd.errors import OptionError


def check_out(out: Any, names: Iterable[str], inputs: Iterable[Any], backend: Any) -> None:
    """Refuse a folder in which these files cannot be written, or would replace an input."""
    from parsgd.lab.running.study_folder import check_output

    if out is not None:
        paths = [Path(path).expanduser() for path in inputs if isinstance(path, str | Path)]
        check_output(backend, Path(out), names, paths)


def save_safely(save: Callable[[Path], Path], out: Path) -> Path:
    """Return where `save` wrote. That is a new subfolder if a file has got in the way meanwhile."""
    try:
        return save(out)
    except OptionError as error:
        place = Path(tempfile.mkdtemp(prefix="saved-", dir=out))
        say(f"warning: {error}. This work is saved in {place}")
        return save(place)
