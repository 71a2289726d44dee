"""What can be read from the bytecode of a strategy's Python."""

import inspect
from collections.abc import Iterator
from types import CodeType


def names_reached(owner: object, method: str) -> set[str]:
    """The attributes and globals that a method names, and so do the functions that it names."""
    names, functions, seen = set[str](), [getattr(type(owner), method)], set[object]()
    while functions:
        if not inspect.isfunction(function := functions.pop()) or function in seen:
            continue
        seen.add(function)
        own = {name for code in _with_inner(function.__code__) for name in code.co_names}
        names |= own
        functions += [getattr(type(owner), name, None) for name in own]
        functions += [function.__globals__.get(name) for name in own]
    return names


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
