"""Loads the problem that a command's data flags describe."""

from pathlib import Path
from typing import Any

import parsgd
from parsgd.cli.output import say
from parsgd.errors import OptionError


def load_problem(data: Path, options: dict[str, Any], backend: Any = None) -> "parsgd.Problem":
    """`options` are keywords of `load`, except that the model may still be text."""
    from parsgd.lab.design import specs

    if "model" in options:
        options["model"] = specs.parse("model", options["model"])
    if isinstance(options.get("loss"), str):
        options["loss"] = options["loss"].lower()
    try:
        problem = parsgd.load(data, backend=backend, **options)
    except OptionError as error:
        raise _with_target_hint(error, options.get("target")) from None
    say(repr(problem)[1:-1].removeprefix("Problem "))
    return problem


def _with_target_hint(error: OptionError, target: Any) -> OptionError:
    """A number that is refused as a column was probably meant as the objective to stop at."""
    try:
        float(target)
    except (TypeError, ValueError):
        return error
    if "target" not in str(error) and "column" not in str(error):
        return error
    return OptionError(
        f"{error}. To stop at an objective of {target}, use --target-objective "
        "(target_objective in a study file)"
    )
