"""Puts declared options into the docstring of the function that takes them."""

import textwrap
from collections.abc import Mapping

from parsgd.support.arguments import Argument


def describe_options(owner: object, declarations: Mapping[str, Argument]) -> None:
    """Replace the line `{options}` with each declaration's `help`."""
    if not owner.__doc__:  # as under python -OO
        return
    # Python strips the indentation of docstrings from version 3.13 on, so it has to be measured.
    indent = owner.__doc__.partition("{options}")[0].rpartition("\n")[2]
    entries = (
        textwrap.fill(
            f"{name}: {option.help}", 100, initial_indent=indent, subsequent_indent=indent + "    "
        )
        for name, option in declarations.items()
    )
    owner.__doc__ = owner.__doc__.replace(indent + "{options}", "\n".join(entries))
