"""`parsgd plot`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import parsgd
from parsgd.cli.output import DONE
from parsgd.errors import one_of


def plot(
    folder: Annotated[Path, Argument(help="Where `compare --out` or `run --out` wrote.")],
    format: Annotated[str, Option(help="png, svg or pdf.")] = "png",
) -> int:
    """Draw a study's figures and report, or a run's curve and trace, without running anything."""
    suffix = one_of("format", format.lower(), ("png", "svg", "pdf"))
    if (folder / "result.npz").exists() and not (folder / "study.json").exists():
        from parsgd.lab.display.report import write_run_figures

        result = parsgd.Result.load(folder)
        print(*write_run_figures(result, folder, suffix), sep="\n")
        if result.traced:
            print(result.save_trace(folder / "trace.json"))
    else:
        print(*parsgd.Results.load(folder).report(folder, suffix), sep="\n")
    return DONE
