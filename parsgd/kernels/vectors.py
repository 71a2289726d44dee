"""How a short vector lies in registers, and its arithmetic. `parsgd/vectors.py` is the interface.

A vector is a row of pieces. All but the last few fill a cache line, and those have half as many
items, or a quarter, and so on. LLVM splits a piece into the registers that the processor has, so
the order of every sum is the same on all of them. One LLVM vector of an odd width would be several
times slower.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

_WORD, _LONG = ir.IntType(32), ir.IntType(64)
_LINE_BITS = 512
_FUSED = ("contract",)  # a product and a sum may become one instruction


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"vector of {width} {dtype}")

    def spans(self) -> Iterator[tuple[int, int]]:
        """The first item and the number of items of each piece."""
        first, count = 0, _LINE_BITS // self.dtype.bitwidth
        while first < self.width:
            while first + count > self.width:
                count //= 2
            yield first, count
            first += count

    def piece_types(self) -> list[Any]:
        item = ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType()
        return [ir.VectorType(item, count) for _, count in self.spans()]


@register_model(Vector)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.LiteralStructType(kind.piece_types()))


def pieces_of(builder: Any, vector: Any) -> list[Any]:
    return [builder.extract_value(vector, k) for k in range(len(vector.type.elements))]


def joined(builder: Any, pieces: list[Any]) -> Any:
    return cgutils.pack_struct(builder, pieces)


def _of_items(builder: Any, vector: Vector, items: list[Any]) -> list[Any]:
    pieces = []
    for (first, count), piece_type in zip(vector.spans(), vector.piece_types(), strict=True):
        piece = piece_type(None)
        for k in range(count):
            piece = builder.insert_element(piece, items[first + k], _WORD(k))
        pieces.append(piece)
    return pieces


def _places(context: Any, builder: Any, kind: Any, array: Any, first: Any, width: int) -> Any:
    """Returns a function from an item's number in a vector to its address in the array."""
    array = context.make_array(kind)(context, builder, array)
    if config.BOUNDSCHECK:
        for index in (first, builder.add(first, _LONG(width - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return lambda k: cgutils.get_item_pointer(
        context, builder, kind, array, [builder.add(first, _LONG(k))]
    )


def _can_move_whole(vector: Vector, array: Any) -> bool:
    return array.layout == "C" and array.dtype == vector.dtype


def load(context: Any, builder: Any, vector: Vector, kind: Any, array: Any, first: Any) -> Any:
    place = _places(context, builder, kind, array, first, vector.width)
    if not _can_move_whole(vector, kind):
        items = [context.unpack_value(builder, kind.dtype, place(k)) for k in range(vector.width)]
        items = [context.cast(builder, item, kind.dtype, vector.dtype) for item in items]
        return joined(builder, _of_items(builder, vector, items))
    pieces = []
    for (start, _), piece_type in zip(vector.spans(), vector.piece_types(), strict=True):
        address = builder.bitcast(place(start), piece_type.as_pointer())
        pieces.append(builder.load(address, align=vector.dtype.bitwidth // 8))
    return joined(builder, pieces)


def store(
    context: Any, builder: Any, vector: Vector, kind: Any, array: Any, first: Any, value: Any
) -> None:
    place = _places(context, builder, kind, array, first, vector.width)
    for (start, count), piece in zip(vector.spans(), pieces_of(builder, value), strict=True):
        if _can_move_whole(vector, kind):
            address = builder.bitcast(place(start), piece.type.as_pointer())
            builder.store(piece, address, align=vector.dtype.bitwidth // 8)
        else:
            for k in range(count):
                item = builder.extract_element(piece, _WORD(k))
                item = context.cast(builder, item, vector.dtype, kind.dtype)
                builder.store(item, place(start + k))


def _lanes(builder: Any, piece: Any, chosen: list[int]) -> Any:
    """A lane past the end of the piece is 0."""
    chosen = [min(lane, piece.type.count) for lane in chosen]
    return builder.shuffle_vector(
        piece, piece.type(None), ir.VectorType(_WORD, len(chosen))(chosen)
    )


def sum_of_items(builder: Any, vector: Any) -> Any:
    """The pieces are added in turn, and then the halves of what is left."""
    pieces = pieces_of(builder, vector)
    total = pieces[0]
    for piece in pieces[1:]:
        while total.type.count > piece.type.count:
            total = _sum_of_halves(builder, total)
        total = builder.fadd(total, piece, flags=_FUSED)
    while total.type.count > 1:
        total = _sum_of_halves(builder, total)
    return builder.extract_element(total, _WORD(0))


def _sum_of_halves(builder: Any, piece: Any) -> Any:
    half = piece.type.count // 2
    low, high = (_lanes(builder, piece, list(range(first, first + half))) for first in (0, half))
    return builder.fadd(low, high)


def _as_pieces(context: Any, builder: Any, vector: Vector, kind: Any, value: Any) -> list[Any]:
    """A number stands for a vector that has it in every place."""
    if kind == vector:
        return pieces_of(builder, value)
    if isinstance(kind, Vector):  # of another precision
        items = [
            context.cast(
                builder, builder.extract_element(piece, _WORD(k)), kind.dtype, vector.dtype
            )
            for piece in pieces_of(builder, value)
            for k in range(piece.type.count)
        ]
        return _of_items(builder, vector, items)
    number = context.cast(builder, value, kind, vector.dtype)
    one = builder.insert_element(ir.VectorType(number.type, 1)(None), number, _WORD(0))
    return [_lanes(builder, one, [0] * count) for _, count in vector.spans()]


def _define(function: Callable[..., Any], instruction: str) -> None:
    """Between two vectors of one width, or a vector and a number. The first vector's type stays."""

    @templates.infer_global(function)
    class Template(templates.AbstractTemplate):
        def generic(self, given: Any, keywords: Any) -> Any:
            others = [kind for kind in given if not isinstance(kind, types.Integer | types.Float)]
            if not others or not all(isinstance(kind, Vector) for kind in others):
                return None
            return others[0](*given) if others[0].width == others[-1].width else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        as_pieces = functools.partial(_as_pieces, context, builder, signature.return_type)
        pairs = zip(*map(as_pieces, signature.args, values), strict=True)
        operate = getattr(builder, instruction)
        return joined(builder, [operate(a, b, flags=_FUSED) for a, b in pairs])

    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *kinds)(emit)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)
