"""Positive whole numbers that the compiler knows, such as the width of a vector.

The value is part of the number's type, so a kernel is compiled once for each value.
"""

from typing import Annotated, Any, TypeAlias

from numba import types
from numba.extending import lower_cast, models, register_model, typeof_impl

Static: TypeAlias = Annotated[int, "known to the compiler"]


def is_static(annotation: Any) -> bool:
    """An annotation may also be text."""
    return annotation == Static or str(annotation).rpartition(".")[2] == "Static"


class StaticInt(int):
    """What a `Static` field holds when it is packed."""


class StaticType(types.Integer):
    """It is no `Literal` of Numba's, since those lose their value in a call."""

    def __init__(self, value: int) -> None:
        self.literal_value = value
        super().__init__(f"Static({value})", bitwidth=64, signed=True)

    def __str__(self) -> str:
        return "int64"  # Numba finds NumPy's type by this

    def can_convert_to(self, typing: Any, other: Any) -> Any:
        if isinstance(other, StaticType):
            return None
        conversion = typing.can_convert(types.int64, other)
        return conversion and max(conversion, type(conversion).promote)

    def unify(self, typing: Any, other: Any) -> Any:
        return typing.unify_pairs(types.int64, other)


register_model(StaticType)(models.IntegerModel)


@typeof_impl.register(StaticInt)
def _type_of(value: StaticInt, context: Any) -> StaticType:
    return StaticType(int(value))


@lower_cast(StaticType, types.Integer)
@lower_cast(StaticType, types.Float)
@lower_cast(StaticType, types.Boolean)
def _as_constant(context: Any, builder: Any, given: StaticType, wanted: Any, _: Any) -> Any:
    value = context.get_constant(types.int64, given.literal_value)
    return context.cast(builder, value, types.int64, wanted)
