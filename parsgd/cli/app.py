"""Gathers the commands into one application."""

import functools
from collections.abc import Callable
from typing import Annotated, Any

import typer

from parsgd.cli.commands import compare, inspect, list_names, plot, predict, recommend, run, vectors
from parsgd.support.departure import departure
from parsgd.support.interrupts import INTERRUPTED, deferred_interrupt
from parsgd.support.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"parsgd {__version__}")
        raise typer.Exit


@app.callback()
def parsgd(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Fast, fair experiments with parallel stochastic gradient descent.

    Exit status: 0 done, 2 bad input, 3 diverged, 1 other failure, 130 Ctrl-C, 143 SIGTERM.
    """


def _add(name: str, command: Callable[..., int]) -> None:
    """Register a function that returns an exit status."""

    @app.command(name)
    @functools.wraps(command)
    def exit_with_status(**values: Any) -> None:
        with deferred_interrupt() as interrupt:  # once it has trained, a command gets to save
            try:
                status = command(**values)
            except KeyboardInterrupt:
                status = INTERRUPTED
            # MPI ranks wait here for the one that saves. If a signal killed any, all would end.
            departure.announce()
        raise typer.Exit(interrupt.exit_status or status)


_add("run", run.run)
_add("compare", compare.compare)
_add("plot", plot.plot)
_add("inspect", inspect.inspect)
_add("predict", predict.predict)
_add("recommend", recommend.recommend)
_add("vectors", vectors.vectors)
_add("list", list_names.list_names)
