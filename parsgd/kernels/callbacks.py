"""Calls a Python function from inside compiled code."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from parsgd.kernels.compiler import Array, Real, methods
from parsgd.kernels.intrinsics import address_of


def _caller(context: Any, module: Any, count: int) -> Any:
    """A function that makes the call with so many integers, and returns whether it failed.

    It is `nounwind`, so it has no unwind table, and a native backtrace ends here. PyTorch takes
    one for every error, and would crash on the stale frames at the base of a greenlet's stack.
    """
    kind = ir.FunctionType(ir.IntType(1), [ir.IntType(64)] * (1 + count))
    function = cgutils.get_or_insert_function(module, kind, f"parsgd.call_python.{count}")
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        function.attributes.add("nounwind")
        builder = ir.IRBuilder(function.append_basic_block())
        python, (address, *numbers) = context.get_python_api(builder), function.args
        gil = python.gil_ensure()
        given = list(map(python.long_from_longlong, numbers))
        answer = python.call_function_objargs(builder.inttoptr(address, python.pyobj), given)
        for finished in (*given, answer):
            python.decref(finished)
        python.gil_release(gil)
        builder.ret(cgutils.is_null(builder, answer))
    return function


@intrinsic
def call_python(_: Any, function: Any, numbers: Any) -> Any:
    """Call the object whose `id` is `function` with a tuple of integers, holding the GIL.

    If it raises, the kernel ends, and its caller gets that exception. The kernel must not be on
    one of the small stacks of `stacks.py`.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = [arguments[0], *cgutils.unpack_tuple(builder, arguments[1])]
        failed = builder.call(_caller(context, builder.module, len(numbers)), given)
        with builder.if_then(failed, likely=False):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.void(types.int64, types.UniTuple(types.int64, len(numbers))), emit


class _Receiver:
    """Turns the integers of a call back into its arguments."""

    def __init__(self, function: Callable[[Array, Array, float], None], dtype: Any) -> None:
        self._function = function
        self._array_at = functools.lru_cache(1024)(functools.partial(_array_at, np.dtype(dtype)))

    def __call__(
        self, first: int, first_size: int, second: int, second_size: int, bits: int
    ) -> None:
        arrays = self._array_at(first, first_size), self._array_at(second, second_size)
        self._function(*arrays, np.int64(bits).view(np.float64).item())


def _array_at(dtype: np.dtype[Any], address: int, size: int) -> Array:
    memory: Any = (ctypes.c_char * (size * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype)


@methods
class Callback(NamedTuple):
    """A Python function of two vectors and a number, as a value in compiled code."""

    reference: Array  # the function's address, in an array that keeps it alive

    @classmethod
    def create(cls, function: Callable[[Array, Array, float], None], dtype: Any) -> "Callback":
        """The function gets the vectors themselves, which must be contiguous and of this type."""
        pointer: Any = ctypes.py_object(_Receiver(function, dtype))
        return cls(np.frombuffer(pointer, np.int64))

    def call(self, first: Array, second: Array, number: Real) -> None:
        bits = np.float64(number).view(np.int64)
        given = address_of(first, 0), first.size, address_of(second, 0), second.size, bits
        call_python(self.reference[0], given)
