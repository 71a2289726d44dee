"""Losses, models and rules are written as plain classes, and enter compiled code as tuples."""

import collections
import dataclasses
import re
from typing import Any, ClassVar, cast

import numpy as np

from parsgd.errors import CompileError
from parsgd.kernels.shipping import code_digest
from parsgd.support.values import Value, is_built_in

NOT_COMPILED = {"compiled": False}  # the metadata of a field that only Python uses


class Part(Value):
    """A value whose methods compiled code can call. Its fields are numbers or arrays."""

    _packed: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if is_built_in(cls):
            cls._packed = _tuple_class(cls, f"{cls.__name__}Part")
            cls._packed.__module__ = cls.__module__
            cls._packed.__qualname__ = f"{cls.__qualname__}._packed"


def _compiled_fields(part: Any) -> list[Any]:
    return [field for field in dataclasses.fields(part) if field.metadata.get("compiled", True)]


def _tuple_class(origin: Any, name: str) -> Any:
    fields = [field.name for field in _compiled_fields(origin)]
    # Numba cannot call a method of an empty tuple.
    kind = cast(Any, collections.namedtuple)(name, fields or ["unused"], defaults=[0])
    kind._origin = origin
    return kind


_user_classes: dict[str, Any] = {}


def pack(part: Part, dtype: Any) -> Any:
    """The tuple that stands for `part` in compiled code, with its real numbers in `dtype`."""
    origin = type(part)
    if is_built_in(origin):
        kind = origin._packed
    else:
        # Numba tells tuple classes apart by name, so each edit needs a name of its own.
        name = re.sub(r"\W", "_", origin.__name__) + "_" + code_digest(origin)
        if name not in _user_classes:
            _user_classes[name] = _tuple_class(origin, name)
            _user_classes[name].__module__ = origin.__module__
        kind = _user_classes[name]
    return kind(*(_field(part, field, np.dtype(dtype)) for field in _compiled_fields(part)))


def _field(part: Part, field: Any, dtype: np.dtype[Any]) -> Any:
    value = getattr(part, field.name)
    if isinstance(value, float | np.floating) or field.type in (float, "float"):
        return dtype.type(value)
    if isinstance(value, int | np.integer | np.bool_ | np.ndarray):
        return value
    raise CompileError(
        f"{type(part).__name__}.{field.name} is a {type(value).__name__}; "
        "compiled code takes only numbers and NumPy arrays"
    )
