"""Tells whether two suspended coroutines will go on alike.

They will if they stand at the same place, with equal values in all the variables that they
may still read.
"""

import collections
import gc
import inspect
import itertools
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from parsgd.support.bytecode import live_locals

_FRAMES = "cr_frame", "ag_frame", "gi_frame"
_WRAPPERS = "async_generator_asend", "coroutine_wrapper"
_COLLECTIONS = list, tuple, collections.deque
_MUTABLE = dict, list, set, collections.deque, np.random.Generator


class Difference(NamedTuple):
    function: str
    variable: str | None = None  # None if the two are at different places in the function


class Comparison:
    """Each coroutine has its `kept` objects, which are known to be equal.

    A variable that is one of those, or a view of one, must be the same one on both sides.
    """

    def __init__(self, kept: tuple[Mapping[str, Any], ...], innermost: types.CodeType) -> None:
        self._kept, self._innermost = [dict(_parts("", own)) for own in kept], innermost
        self._seen: dict[tuple[int, int], Any] = {}
        self._found: Difference | None = None

    def of(self, first: Any, second: Any) -> Difference | None:
        return None if self._same(first, second) else self._found

    def _same(self, a: Any, b: Any) -> bool:
        if type(a) is not type(b):
            return False
        if a is None or isinstance(a, int | float | str | bytes | np.generic):
            return bool(a == b or (a != a and b != b))
        if (id(a), id(b)) in self._seen:
            return True
        self._seen[id(a), id(b)] = a, b  # so that no other objects get these ids
        places = [_place(own, kept) for own, kept in zip((a, b), self._kept, strict=True)]
        if any(places) or a is b:
            return places[0] == places[1]
        if isinstance(a, np.ndarray):
            return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()
        if isinstance(a, dict):
            return self._same(list(a.items()), list(b.items()))
        if isinstance(a, _COLLECTIONS):
            return len(a) == len(b) and all(map(self._same, a, b))
        if _frame(a) and _frame(b):
            return self._same_frames(a, b)
        try:
            return self._same(_contents(a), _contents(b))
        except (TypeError, ValueError):  # it does not show what it holds
            return False

    def _same_frames(self, a: Any, b: Any) -> bool:
        ours, theirs = _frame(a), _frame(b)
        code = ours.f_code
        values = ours.f_locals, theirs.f_locals
        if code is theirs.f_code is self._innermost:  # one is before the call, the other within it
            return self._same(values[0]["call"], values[1]["call"])
        if code is not theirs.f_code or _source(ours) != _source(theirs):
            return self._differ(Difference(code.co_qualname))
        for name in sorted(live_locals(code, ours.f_lasti)):
            if not self._same(values[0].get(name), values[1].get(name)):
                self._found = None
                return self._differ(Difference(code.co_qualname, name))
        return self._same(_stack(a), _stack(b)) or self._differ(Difference(code.co_qualname, ""))

    def _differ(self, difference: Difference) -> bool:
        self._found = self._found or difference
        return False


def _frame(thing: Any) -> Any:
    if isinstance(thing, types.CoroutineType | types.AsyncGeneratorType | types.GeneratorType):
        return next(filter(None, (getattr(thing, name, None) for name in _FRAMES)), None)
    return None


def _source(frame: Any) -> Any:
    """Its place in the source. The test of a `while` loop is compiled twice."""
    return next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))


def _stack(coroutine: Any) -> list[Any]:
    """What it awaits, the iterators of its loops, and the operands of an unfinished expression."""
    frame = _frame(coroutine)
    variables, cells = frame.f_locals, {*frame.f_code.co_cellvars, *frame.f_code.co_freevars}
    left_out = collections.Counter(id(x) for name, x in variables.items() if name not in cells)
    stack = []
    for thing in gc.get_referents(coroutine):
        if left_out[id(thing)]:
            left_out[id(thing)] -= 1
        elif not (thing is None or thing is frame or thing is variables):
            is_own = inspect.isfunction(thing) and thing.__code__ is frame.f_code
            stack += [] if is_own or isinstance(thing, types.CellType) else [thing]
    return stack


def _contents(thing: Any) -> Any:
    if inspect.isfunction(thing):
        return id(thing.__code__), thing.__defaults__, thing.__closure__
    if inspect.ismethod(thing):
        return thing.__func__, thing.__self__
    if isinstance(thing, types.CellType) or type(thing).__name__ in _WRAPPERS:
        return gc.get_referents(thing)
    if isinstance(thing, np.random.Generator):
        return thing.bit_generator.state
    return thing.__reduce_ex__(2)


def _parts(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield path, value
    if isinstance(value, (dict, *_COLLECTIONS)):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(f"{path}[{key!r}]", part)


def shared_parts(kept: Mapping[str, Any]) -> tuple[str, str] | None:
    """The paths of two parts of which one changes with the other, if there are such."""
    first_paths: dict[int, str] = {}
    by_owner = collections.defaultdict[int, list[tuple[str, Any]]](list)
    for path, part in (each for name, own in kept.items() for each in _parts(name, own)):
        if isinstance(part, _MUTABLE) and first_paths.setdefault(id(part), path) != path:
            return first_paths[id(part)], path
        if isinstance(part, np.ndarray):
            owner = part
            while isinstance(owner.base, np.ndarray):
                owner = owner.base
            for other_path, other in by_owner[id(owner)]:
                if np.shares_memory(part, other):
                    return other_path, path
            by_owner[id(owner)].append((path, part))
    return None


def _place(thing: Any, kept: dict[str, Any]) -> Any:
    """Where among the kept objects something lies that can change, if it does."""
    if isinstance(thing, np.ndarray):
        for path, own in kept.items():
            if isinstance(own, np.ndarray) and (own is thing or np.may_share_memory(own, thing)):
                return path, thing.ctypes.data - own.ctypes.data, thing.shape, thing.strides
    elif isinstance(thing, _MUTABLE):
        return next((path for path, own in kept.items() if own is thing), None)
    return None
