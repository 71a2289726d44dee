"""Short loops written with explicit vectors.

For a loop of a few dozen items, the checks that LLVM's own vectoriser adds take longer than the
work. These run on whole vectors and then on single items. Their arrays must not overlap.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from parsgd.kernels.intrinsics import call_c

_LANES = 8
_WORD, _LONG = ir.IntType(32), ir.IntType(64)
_FAST = ("reassoc", "contract")


def _each(builder: Any, count: Any, scalar: Any, body: Callable[[Any, Any], None]) -> None:
    """Call `body(offset, kind)` for the whole vectors in `count` items, and then for the rest."""
    done, vector = _LONG(0), ir.VectorType(scalar, _LANES)
    for kind, stride in (vector, 4 * _LANES), (vector, _LANES), (scalar, 1):
        end = builder.and_(count, _LONG(-stride))
        with cgutils.for_range_slice(builder, done, end, _LONG(stride)) as (offset, _):
            for k in range(0, stride, _LANES):
                body(builder.add(offset, _LONG(k)), kind)
            _keep_as_written(builder)
        done = end


def _keep_as_written(builder: Any) -> None:
    """Empty assembly stops the vectoriser and the unroller."""
    call = builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
    call.attributes.add("convergent")


def _at(builder: Any, data: Any, start: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [builder.add(start, offset)]), kind.as_pointer())


def _spread(builder: Any, value: Any, kind: Any) -> Any:
    if not isinstance(kind, ir.VectorType):
        return value
    one = builder.insert_element(kind(None), value, _WORD(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_WORD, _LANES)(None))


@intrinsic
def is_alike(_: Any, first: Any, second: Any) -> Any:
    """Whether two vectors are contiguous and of one type, as the loops here need. A constant."""
    answer = first.dtype == second.dtype and first.layout == second.layout == "C"

    def emit(context: Any, *_: Any) -> Any:
        return context.get_constant(types.boolean, answer)

    return types.boolean(first, second), emit


@intrinsic
def dot_and_copy(
    _: Any, w: Any, first: Any, second: Any, count: Any, out: Any, first_to: Any, second_to: Any
) -> Any:
    """The dot product and the sum of squares of two runs of `w`, which it copies into `out`."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        source, target = (context.make_array(w)(context, builder, given[k]).data for k in (0, 4))
        scalar, size = context.get_value_type(w.dtype), w.dtype.bitwidth // 8
        vector = ir.VectorType(scalar, _LANES)
        dots, squares = (
            {kind: cgutils.alloca_once_value(builder, kind(None)) for kind in (scalar, vector)}
            for _ in range(2)
        )

        def add_product(total: Any, a: Any, b: Any) -> None:
            product = builder.fmul(a, b, flags=_FAST)
            builder.store(builder.fadd(builder.load(total), product, flags=_FAST), total)

        def reduced(sums: dict[Any, Any]) -> Any:
            name = f"llvm.vector.reduce.fadd.v{_LANES}f{w.dtype.bitwidth}"
            total = call_c(builder, name, scalar, *map(builder.load, sums.values()))
            total.fastmath.add("reassoc")
            return total

        def body(offset: Any, kind: Any) -> None:
            a, b = (
                builder.load(_at(builder, source, given[k], offset, kind), align=size)
                for k in (1, 2)
            )
            for value, k in (a, 5), (b, 6):
                builder.store(value, _at(builder, target, given[k], offset, kind), align=size)
                add_product(squares[kind], value, value)
            add_product(dots[kind], a, b)

        _each(builder, given[3], scalar, body)
        return context.make_tuple(builder, signature.return_type, [reduced(dots), reduced(squares)])

    index = types.uint64
    return types.UniTuple(w.dtype, 2)(w, index, index, index, w, index, index), emit


@intrinsic
def shrink_and_add(
    _: Any, w: Any, first: Any, count: Any, keep: Any, factor: Any, source: Any, start: Any
) -> Any:
    """`w[first + k] = keep * (w[first + k] + factor * source[start + k])` for k below `count`."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        target = context.make_array(w)(context, builder, given[0]).data
        values = context.make_array(source)(context, builder, given[5]).data
        size = w.dtype.bitwidth // 8

        def body(offset: Any, kind: Any) -> None:
            at = _at(builder, target, given[1], offset, kind)
            value = builder.load(_at(builder, values, given[6], offset, kind), align=size)
            change = builder.fmul(_spread(builder, given[4], kind), value, flags=_FAST)
            moved = builder.fadd(builder.load(at, align=size), change, flags=_FAST)
            builder.store(builder.fmul(_spread(builder, given[3], kind), moved), at, align=size)

        _each(builder, given[2], context.get_value_type(w.dtype), body)
        return context.get_dummy_value()

    index, real = types.uint64, w.dtype
    return types.void(w, index, index, real, real, source, index), emit
