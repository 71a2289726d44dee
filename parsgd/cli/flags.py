"""Flags that several commands share.

Typer reads a command's flags from its signature, so `with_flags` adds the shared ones to it.
"""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer import BadParameter, Option

from parsgd.problem import options as problem_options
from parsgd.support.arguments import Argument
from parsgd.training.options import DECLARATIONS

Command = Callable[..., int]


class Flag(NamedTuple):
    annotation: Any
    default: Any = None


def _flag(panel: str, kind: Any, help: str, *spellings: str, **more: Any) -> Flag:
    return Flag(
        Annotated[kind | None, Option(*spellings, help=help, rich_help_panel=panel, **more)]
    )


def _data_flag(option: Argument) -> Flag:
    help = f"{option.help} May be repeated." if option.kind == list[str] else option.help
    return _flag("Data", option.kind, help, *option.spelling.split())


# Each key is a keyword of `load`. A flag that is not given is not passed on.
DATA = {
    name: _data_flag(option) for name, option in problem_options.DECLARATIONS.items() if option.kind
}

# These keywords of `run` and `compare` say where and how visibly to train, and not how.
EXECUTION = {
    "backend": _flag("Run", str, "processes, mpi or simulator:key=value,…"),
    "progress": _flag("Run", bool, "Show a progress bar. By default it is shown in a terminal."),
}

DataFile = Annotated[
    Path,
    typer.Argument(help="LIBSVM, CSV, .npz, Parquet, IDX or text; or rcv1, covtype, news20."),
]
Json = Annotated[bool, Option("--json", help="Print the answer as JSON.")]


def _run_flag(option: Argument) -> Flag:
    return _flag("Run", option.kind, option.help, option.flag)._replace(default=option.default)


def _study_flag(option: Argument) -> Flag:
    """A flag of `compare`. It has no default, so that it overrides a study file only if given."""
    help = option.help
    if option.study_default is not None:
        help += f" In a study the default is {option.study_default}."
    if option.kind is bool or not option.swept:
        return _flag("Run", option.kind, help, option.flag)
    name = {int: "integer", float: "float"}.get(option.kind, "text")

    def parse(text: str) -> list[Any]:
        try:
            return [option.kind(piece.strip()) for piece in text.split(",")]
        except ValueError:
            raise BadParameter(f"{text!r} is not a valid {name}.") from None

    return _flag("Run", object, help, option.flag, parser=parse, metavar=f"{name.upper()},…")


RUN_OPTIONS = {option.flag_name: _run_flag(option) for option in DECLARATIONS.values()}
STUDY_OPTIONS = {option.flag_name: _study_flag(option) for option in DECLARATIONS.values()}


def with_flags(*groups: dict[str, Flag]) -> Callable[[Command], Command]:
    """Give a command these flags. Their values arrive in its `**` parameter.

    If the command has a parameter of the same name, its own declaration takes the flag's place.
    """

    def add_to(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = {parameter.name: parameter for parameter in own}
        keyword = inspect.Parameter.KEYWORD_ONLY
        for group in groups:
            for name, flag in group.items():
                parameters.setdefault(name, inspect.Parameter(name, keyword, **flag._asdict()))
        command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        command.__annotations__ = {name: each.annotation for name, each in parameters.items()}
        return command

    return add_to


def given(values: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Those of the named flags that have a value."""
    return {name: values[name] for name in names if values.get(name) not in (None, [], ())}


def given_options(values: dict[str, Any]) -> dict[str, Any]:
    """The declared options that have a value, under their names in `run`."""
    by_keyword = {name: values.get(option.flag_name) for name, option in DECLARATIONS.items()}
    return given(by_keyword, DECLARATIONS)
