"""Losses, models and rules are written as plain classes, and enter compiled code as tuples.

Numba keeps what it has compiled by the class of the tuple. So each version of a user's class, with
the globals that it reads, gets a tuple class of its own.
"""

import collections
import dataclasses
import re
import uuid
from typing import Any, cast

import numpy as np

from parsgd.errors import CompileError, whole_number
from parsgd.kernels.digest import Digest, members
from parsgd.kernels.static import StaticInt, is_static
from parsgd.support.values import Value, is_built_in

NOT_COMPILED = {"compiled": False}  # the metadata of a field that only Python uses

_tuple_classes: dict[Any, Any] = {}  # by version


class Part(Value):
    """A value whose methods compiled code can call. Its fields are numbers or arrays.

    A field that is annotated as `str` is only for the methods that Python calls.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        for field in dataclasses.fields(self):
            if is_static(field.type):
                whole_number(field.name, getattr(self, field.name))


def pack(part: Part, dtype: Any) -> Any:
    """The tuple that stands for `part` in compiled code, with its real numbers in `dtype`."""
    values = (_field(part, field, np.dtype(dtype)) for field in _compiled_fields(part))
    return _packed(type(part), *values)


def is_outdated(kind: Any) -> bool:
    """Whether the code that a tuple class stands for has changed since it was packed.

    What is compiled for it then mixes two versions. So it stays outdated, even if the change is
    undone, and nothing that is compiled for it may be stored.
    """
    kind = getattr(kind, "_owner", kind)
    if is_built_in(kind) or not hasattr(kind, "_origin"):
        return False
    if not hasattr(kind, "_version"):  # the user's own tuple with methods, which has no versions
        return True
    if kind._version != _version(kind._origin):
        kind._version = None
    return kind._version is None


def _packed(origin: type, *values: Any) -> Any:
    version = _version(origin)
    kind = _tuple_classes.get(version)
    # An equal class, such as an earlier definition, shares its tuple class until either changes.
    if kind is None or kind._version is None or (kind._origin is not origin and is_outdated(kind)):
        kind = _tuple_classes[version] = _tuple_class(origin, version)
    return kind(*values)


def _version(origin: Any) -> Any:
    if is_built_in(origin):
        return origin
    names = [name for base in origin.__mro__ if not is_built_in(base) for name in members(base)]
    fields = [field.name for field in _compiled_fields(origin)]
    return Digest(origin, fields, names=[n for n in names if n[-2:] != "__"]).text_in_process


def _tuple_class(origin: type, version: Any) -> Any:
    # Numba tells tuple classes apart by name, and cannot call a method of an empty tuple.
    name = re.sub(r"\W", "_", origin.__name__) + "_" + uuid.uuid4().hex[:16]
    fields = [field.name for field in _compiled_fields(origin)] or ["unused"]
    kind = cast(Any, collections.namedtuple)(name, fields, defaults=[0], module=origin.__module__)
    kind._origin, kind._version = origin, version
    # Another process packs the values again, with a tuple class of its own.
    kind.__reduce__ = lambda packed: (_packed, (origin, *packed))
    return kind


def _compiled_fields(part: Any) -> list[Any]:
    fields = (field for field in dataclasses.fields(part) if field.type not in (str, "str"))
    return [field for field in fields if field.metadata.get("compiled", True)]


def _field(part: Part, field: Any, dtype: np.dtype[Any]) -> Any:
    value = getattr(part, field.name)
    if isinstance(value, float | np.floating) or field.type in (float, "float"):
        return dtype.type(value)
    if is_static(field.type) and isinstance(value, int | np.integer):
        return StaticInt(value)
    if isinstance(value, int | np.integer | np.bool_ | np.ndarray):
        return value
    raise CompileError(
        f"{type(part).__name__}.{field.name} is a {type(value).__name__}; "
        "compiled code takes only numbers and NumPy arrays"
    )
