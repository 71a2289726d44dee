"""Turns a failure to compile into one sentence that names a line of the user's code.

Numba flattens an error into text at each level of calls. So a failure is explained in the
innermost function that has it, while its location is still at hand, and is raised again as a
single line. Each caller then recognises that line in Numba's report, and passes it on.
"""

import contextlib
import difflib
import dis
import functools
import inspect
import os
import re
import traceback
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core import errors, ir

from parsgd.errors import CompileError
from parsgd.support.values import is_built_in

_LIBRARIES = Path(__file__).resolve().parents[1], Path(numba.__file__).resolve().parent
_FAILURES = errors.NumbaError, errors.UnsupportedBytecodeError, AttributeError


class _Place(NamedTuple):
    file: str
    line: int

    @property
    def is_users(self) -> bool:
        path = Path(self.file).resolve()
        return self.line > 0 and not any(map(path.is_relative_to, _LIBRARIES))


class _Fault(NamedTuple):
    cause: str
    place: _Place | None = None  # None until the failure reaches a function of the user's
    otherwise: "_Fault | None" = None  # what to report if it never does

    def __str__(self) -> str:
        where = f"{self.place.file}, line {self.place.line}" if self.place else "the code"
        return f"{where} does not compile: {self.cause}"

    def error(self) -> errors.TypingError:
        _raised[str(self)] = self
        return errors.TypingError(str(self), highlighting=False)


_raised: dict[str, _Fault] = {}


@contextlib.contextmanager
def pointing_at_users_line() -> Iterator[None]:
    """Raise a `CompileError` in place of Numba's report."""
    try:
        yield
    except errors.NumbaError as error:
        fault = _explain(error, None)
        raise CompileError(str(fault.otherwise or fault)) from error


@contextlib.contextmanager
def explaining(function: Any) -> Iterator[None]:
    """Reduce a failure to compile `function` to one line, which is still an error of Numba's."""
    try:
        yield
    except errors.ForceLiteralArg:  # a request to the caller, not a failure
        raise
    except _FAILURES as error:
        # Numba lets through the AttributeError for a misspelt `np.name`. Any other is a bug.
        if isinstance(error, AttributeError) and not _frame_locations(error, "constraint"):
            raise
        raise _explain(error, function).error() from error


def wrong_arguments(
    function: Any, owner: Any, implicit: int, error: TypeError
) -> errors.TypingError:
    """A call does not fit `function`. `owner` is a method's class, or None."""
    name = function.__name__
    call = _Fault(
        f"the call does not fit `{_heading(function, without_self=bool(implicit))}`: {error}"
    )
    if not is_built_in(function) and (declared := _declaration(owner, name)):
        # If no code of the user's made the call, then parsgd did, and the definition is wrong.
        cause = f"`{function.__qualname__}` must be defined as `{_heading(declared)}`"
        call = call._replace(otherwise=_Fault(cause, _definition(function)))
    return call.error()


def unsupported_super(code: CodeType, line: int) -> errors.TypingError:
    return _Fault(
        "compiled code can use `super` only to call a method, as in `super().value(score, y)`; "
        "write that, or name the class, as in `Base.value(self, score, y)`",
        _Place(code.co_filename, line),
    ).error()


def misuse(cause: str) -> errors.TypingError:
    """For an intrinsic that users call. They get the cause, with the line of their call."""
    return _Fault(cause).error()


def not_inherited(owner: type, name: str) -> errors.TypingError:
    return _Fault(f"`super()` finds no method `{name}` in the bases of {owner.__name__}").error()


def unknown_attribute(kind: Any, name: str, member: Any) -> errors.TypingError:
    """The tuple class `kind` has no field of this name. `member` is what its origin has instead."""
    owner = kind._origin
    if isinstance(member, functools.cached_property):
        return _Fault(
            f"`{owner.__name__}.{name}` is a cached_property, and compiled code has nowhere to "
            "keep its value; make it a `@property`"
        ).error()
    if hasattr(owner, name):
        return _Fault(
            f"compiled code cannot see `{owner.__name__}.{name}`; it sees methods, properties, "
            "and attributes that are annotated, as in `width: float = 1.0`"
        ).error()
    methods = [method for method, _ in inspect.getmembers(owner, inspect.isfunction)]
    known = [each for each in (*kind._fields, *methods) if not each.startswith("__")]
    return _Fault(f"{owner.__name__} has no `{name}`{_nearest(name, known)}").error()


def check_defined(owner: Any, method: Any) -> None:
    """Refuse a method that the user's class should have overridden."""
    if is_built_in(method) and method.__code__.co_names == ("NotImplementedError",):
        own = [name for name in dir(owner) if not _declaration(owner, name) and name[0] != "_"]
        cause = f"{owner.__name__} is missing the method `{_heading(method)}`"
        if near := difflib.get_close_matches(method.__name__, own, n=1):
            cause += f"; is `{near[0]}` a misspelling of it?"
        raise _Fault(cause).error()


def check_result(owner: Any, method: Any, result: Any) -> None:
    """Refuse the user's method if it does not return what the method that it overrides does."""
    if is_built_in(method) or not (declared := _declaration(owner, method.__name__)):
        return
    promised = declared.__annotations__.get("return")
    if promised is Any:  # which is what `Real` and `Index` are
        count = 1
    elif typing.get_origin(promised) is tuple:
        count = len(typing.get_args(promised))
    else:
        return
    if isinstance(result, types.Optional):
        result = result.type
    if isinstance(result, types.NoneType):
        found = "nothing; is a `return` missing?"
    elif isinstance(result, types.BaseTuple) and len(result) != count:
        found = f"{len(result)} values"
    elif isinstance(result, types.Number | types.Boolean) and count > 1:
        found = "one"
    else:
        return
    wanted = "a number" if count == 1 else f"{count} numbers"
    if names := re.search(r"Return (\(.+?\))", declared.__doc__ or ""):
        wanted += f", {names[1]}"
    cause = f"`{method.__qualname__}` must return {wanted}, but it returns {found}"
    raise _Fault(cause, _definition(method)).error()


def _declaration(owner: Any, name: str) -> Any:
    """The method of this name in one of parsgd's own base classes of `owner`, or None."""
    found = (vars(base).get(name) for base in getattr(owner, "__mro__", ()) if is_built_in(base))
    return next(filter(inspect.isfunction, found), None)


def _heading(function: Any, without_self: bool = False) -> str:
    parameters = list(inspect.signature(function).parameters.values())[without_self:]
    listed = ", ".join(str(each.replace(annotation=each.empty)) for each in parameters)
    return f"{function.__name__}({listed})"


def _definition(function: Any) -> _Place:
    return _Place(function.__code__.co_filename, function.__code__.co_firstlineno)


def _nearest(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean `{near[0]}`?" if near else ""


def _explain(error: Exception, function: Any) -> _Fault:
    report = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    inner = [text for text in list(_raised) if text in report]
    fault = _raised[max(inner, key=len)] if inner else None
    if fault and fault.place:
        return fault
    place = _locate(error, report, function)
    if fault:
        return _Fault(fault.cause, place) if place else fault
    return _Fault(_cause(error, report, function, place), place)


def _locate(error: Exception, report: str, function: Any) -> _Place | None:
    """The innermost line of the user's code that the error is about."""
    located = [getattr(error, "loc", None), *_frame_locations(error, "constraint", "inst")]
    places = [_Place(loc.filename, loc.line or 0) for loc in located if loc]
    # A plain `@numba.njit` function does not pass through `explaining`, so a failure inside one
    # has its location only in the report.
    quoted = [
        _Place(_full_path(file), int(line))
        for file, line in re.findall(r'File "(.+?)", line (\d+):', report)
    ]
    if function is not None:
        code = function.__code__
        own = {(_full_path(code.co_filename), line) for *_, line in code.co_lines()}
        quoted = [place for place in quoted if place not in own]
        if not is_built_in(function):
            if isinstance(error, errors.UnsupportedBytecodeError) and "f-string" in report:
                places += [_Place(code.co_filename, line) for line in _text_lines(function)]
            places.append(_definition(function))
    return next((place for place in quoted + places if place.is_users), None)


def _full_path(file: str) -> str:
    """Numba's report gives paths from the current folder. A name like <stdin> is no path."""
    return file if file.startswith("<") else os.path.abspath(file)


def _frame_locations(error: Exception, *names: str) -> list[ir.Loc]:
    """The locations of what Numba was typing or lowering when it failed, innermost first."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][::-1]
    found = (getattr(frame.f_locals.get(name), "loc", None) for frame in frames for name in names)
    return [loc for loc in found if isinstance(loc, ir.Loc)]


def _cause(error: Exception, report: str, function: Any, place: _Place | None) -> str:
    if isinstance(error, AttributeError):
        return str(error)
    if unknown := re.search(r"NameError: name '(\w+)'|Untyped global name '(\w+)'", report):
        return _unknown_name(unknown[1] or unknown[2], function, is_defined=bool(unknown[2]))
    allocates = "NRT" in report or "returning of array" in report
    is_about_text = allocates or "unicode_type" in report or "f-string" in report
    if is_about_text and function and place and place.line in _text_lines(function):
        return 'compiled code cannot build a string; to print, write `print("y is", y)`'
    if allocates:
        return "it makes a new array or list; keep intermediate values in `scratch`"
    lines = [line.strip() for line in report.splitlines() if line.strip()]
    lines = [line for line in lines if not line.startswith(("Failed in ", "- Resolution fail"))]
    plain = ("Unknown attribute", "Cannot unify", "Use of unsupp", "positional argument")
    if found := [line for line in lines if any(words in line for words in plain)]:
        return _without_fields(found[0])
    if calls := [line.removeprefix(">>> ") for line in lines if line.startswith(">>> ")]:
        return f"there is no `{_without_fields(calls[0])}` for arguments of these types"
    return _without_fields(lines[0]) if lines else type(error).__name__


def _unknown_name(name: str, function: Any, is_defined: bool) -> str:
    scope: dict[str, Any] = {}
    if function is not None:
        scope |= dict.fromkeys(function.__code__.co_varnames) | function.__globals__
        with contextlib.suppress(ValueError):  # a cell of the closure may still be empty
            scope |= inspect.getclosurevars(function).nonlocals
    if not is_defined:
        return f"the name `{name}` is not defined{_nearest(name, scope)}"
    if inspect.isfunction(scope.get(name)):
        return f"`{name}` is a plain Python function; put `@numba.njit` above its definition"
    return (
        f"compiled code cannot use `{name}`; it takes numbers, arrays and `@numba.njit` functions"
    )


def _text_lines(function: Any) -> list[int]:
    """The lines on which a function formats a string."""
    return [
        step.positions.lineno
        for step in dis.get_instructions(function)
        if step.positions and step.positions.lineno
        if step.opname.startswith("FORMAT_") or step.argval in ("str", "repr", "format")
    ]


def _without_fields(text: str) -> str:
    """Numba spells out a named tuple's type with those of all its fields. Keep only its name."""
    while start := re.search(r"\b(?!Literal|UniTuple|Tuple|Function|Module)([A-Z]\w+)\(", text):
        depth, end = 1, start.end()
        while depth and end < len(text):
            depth += {"(": 1, ")": -1}.get(text[end], 0)
            end += 1
        name = re.sub(r"_[0-9a-f]{16}$", "", start[1])
        text = text[: start.start()] + name + text[end:]
    return text
