"""`parsgd recommend`."""

import csv
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import parsgd
from parsgd.cli.output import DONE, escape_controls


def recommend(
    folder: Annotated[Path, Argument(help="Where `run --model bpr --out` wrote.")],
    users: Annotated[list[str], Argument(help="The ids of one or more users.")],
    count: Annotated[int, Option(help="How many items each user gets.")] = 10,
) -> int:
    """Print a line for each user: the id, and then the best items that the user lacks."""
    result, writer = parsgd.Result.load(folder), csv.writer(sys.stdout, lineterminator="\n")
    for user in users:
        cells = [user, *map(str, result.recommend(user, count))]
        writer.writerow(map(escape_controls, cells) if sys.stdout.isatty() else cells)
    return DONE
