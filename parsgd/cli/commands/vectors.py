"""`parsgd vectors`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import parsgd
from parsgd.cli.output import DONE
from parsgd.errors import OptionError


def vectors(
    folder: Annotated[Path, Argument(help="Where `run --out` wrote.")],
    file: Annotated[Path, Argument(help="A new file, which may end in .gz.")],
) -> int:
    """Write a saved model's word vectors in word2vec's text format."""
    if file.exists():  # it is easy to name the training text here by mistake
        raise OptionError(f"{file} exists; name a new file, or delete that one first")
    parsgd.Result.load(folder).save_vectors(file)
    return DONE
