"""Nested state as plain data: what JSON holds, and arrays. Reading it back executes nothing.

Whatever JSON lacks becomes a dict with one key, which names its kind.
"""

import collections
import copy
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from parsgd.errors import OptionError

_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"


class CannotBeKept(OptionError):
    """Some state could not be saved so that a run goes on from it."""


class Kind(NamedTuple):
    """A type that is stored as the parts that `pack` returns."""

    name: str
    type: type
    pack: Callable[[Any], Any]
    unpack: Callable[[Any], Any]


def _generator(state: dict[str, Any]) -> np.random.Generator:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"there is no generator {state['bit_generator']!r}")
    bits = getattr(np.random, state["bit_generator"])()
    bits.state = state
    return np.random.Generator(bits)


_KINDS = (
    Kind("tuple", tuple, list, tuple),
    Kind("set", set, list, set),
    Kind(
        "deque", collections.deque, lambda x: [list(x), x.maxlen], lambda x: collections.deque(*x)
    ),
    Kind("counter", collections.Counter, dict, collections.Counter),
    Kind("slice", slice, lambda x: [x.start, x.stop, x.step], lambda x: slice(*x)),
    Kind("bytes", bytes, lambda x: np.frombuffer(x, np.uint8), lambda x: x.tobytes()),
    Kind("generator", np.random.Generator, lambda x: x.bit_generator.state, _generator),
)


def to_plain(value: Any, where: str, kinds: Iterable[Kind] = ()) -> Any:
    """`where` names the value in an error. Arrays are not copied."""
    return _packed(value, where, {kind.type: kind for kind in (*_KINDS, *kinds)})


def _packed(value: Any, where: str, kinds: dict[type, Kind]) -> Any:
    own = type(value)
    if value is None or own in (bool, int, float, str):
        return value
    if own is list:
        return [_packed(x, f"{where}[{k}]", kinds) for k, x in enumerate(value)]
    if own is dict:
        items = value.items()
        return {
            "dict": [
                [_packed(k, where, kinds), _packed(x, f"{where}[{k!r}]", kinds)] for k, x in items
            ]
        }
    if own in kinds:
        return {kinds[own].name: _packed(kinds[own].pack(value), where, kinds)}
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        if own is np.ndarray:
            return value
        if isinstance(value, np.generic):
            return {"scalar": np.asarray(value)}
        if _class_named(name := _name_of(own), np.ndarray) is own and own.__module__.startswith(
            "parsgd."
        ):
            return {"array": [name, np.asarray(value), _packed(vars(value), where, kinds)]}
    if hasattr(value, "_fields") and _class_named(name := _name_of(own), tuple) is own:
        return {"named tuple": [name, _packed(list(value), where, kinds)]}
    raise CannotBeKept(
        f"{where} is a {own.__name__}, which cannot be saved; keep arrays and numbers, in lists, "
        "tuples and dicts if you like"
    )


def from_plain(plain: Any, kinds: Iterable[Kind] = ()) -> Any:
    return _unpacked(plain, {kind.name: kind for kind in (*_KINDS, *kinds)})


def _unpacked(plain: Any, kinds: dict[str, Kind]) -> Any:
    if isinstance(plain, list):
        return [_unpacked(x, kinds) for x in plain]
    if not isinstance(plain, dict):
        return plain
    ((name, packed),) = plain.items()
    parts = _unpacked(packed, kinds)
    if name == "dict":
        return dict(parts)
    if name == "scalar":
        return parts[()]
    if name == "array":
        array = parts[1].view(_class_named(parts[0], np.ndarray))
        vars(array).update(parts[2])
        return array
    if name == "named tuple":
        return tuple.__new__(_class_named(parts[0], tuple), parts[1])
    return kinds[name].unpack(parts)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_named(name: str, base: type) -> Any:
    """Only among the modules that are imported already."""
    module, _, own = name.partition(":")
    found = vars(sys.modules[module]).get(own) if module in sys.modules else None
    return found if isinstance(found, type) and issubclass(found, base) else None


def attributes(owner: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}


def restore_attributes(owner: object, saved: Mapping[str, Any]) -> None:
    for name, value in saved.items():
        setattr(owner, name, put_back(getattr(owner, name, None), value))


def put_back(present: Any, saved: Any) -> Any:
    """A copy of `saved`, in the objects of `present` if they fit, since others may hold those."""
    if type(present) is not type(saved):
        return copy.deepcopy(saved)
    if isinstance(saved, np.ndarray):
        if (present.shape, present.dtype) != (
            saved.shape,
            saved.dtype,
        ) or not present.flags.writeable:
            return saved.copy()
        present[...] = saved
    elif isinstance(saved, dict):
        items = {key: put_back(present.get(key), value) for key, value in saved.items()}
        present.clear()
        dict.update(present, items)
    elif isinstance(saved, list | collections.deque):
        earlier = [*present, *[None] * len(saved)]
        values = [put_back(own, value) for own, value in zip(earlier, saved, strict=False)]
        present.clear()
        present.extend(values)
    elif type(saved) is tuple and len(present) == len(saved):
        return tuple(map(put_back, present, saved))
    elif isinstance(saved, np.random.Generator):
        present.bit_generator.state = saved.bit_generator.state
    else:
        return copy.deepcopy(saved)
    return present
