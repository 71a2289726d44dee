"""Has a kernel call the current version of each of the user's `numba.njit` functions.

Numba compiles such a function once, with the globals of that moment, or takes it from a cache that
watches only its own file. A kernel that linked that code would not be what its digest says. So each
version of the function gets a copy, which only kernels call.
"""

from typing import Any

from numba import types
from numba.core import compiler, registry, targetconfig
from numba.extending import typeof_impl

from parsgd.kernels import digest, extensions
from parsgd.kernels.summaries import packages_of

_copies: dict[str, Any] = {}


@typeof_impl.register(registry.CPUDispatcher)
def type_of_current_version(function: Any, context: Any = None) -> Any:
    is_numbas = all(map(extensions.is_toolchain, packages_of(function.py_func)))
    if is_numbas or not digest.is_compiling():
        return types.Dispatcher(function)
    version = digest.Digest(function).text_in_process
    if version not in _copies or _has_changed(_copies[version], function, version):
        _copy(function, version)
    return types.Dispatcher(_copies[version])


def is_any_given_a_module() -> bool:
    """The version of a function does not cover a module that it gets as an argument."""
    signatures = (signature for copy in _copies.values() for signature in copy.signatures)
    return any(isinstance(kind, types.Module) for signature in signatures for kind in signature)


def _has_changed(copy: Any, function: Any, version: str) -> bool:
    """A copy of an equal function, such as an earlier definition, reads that one's globals."""
    return copy.py_func is not function.py_func and digest.Digest(copy).text_in_process != version


def _copy(function: Any, version: str) -> None:
    pipeline = function._compiler.pipeline_class
    copy = type(function)(function.py_func, function.locals, function.targetoptions, pipeline)
    _copies[version] = copy  # at once, since it may call itself
    if function._can_compile:
        return
    # It was given signatures, and so was compiled with no caller to inherit options from.
    alone = compiler.Flags()
    alone.nrt = True
    try:
        with targetconfig.ConfigStack().enter(alone):
            for signature in function.nopython_signatures:
                copy.compile(signature)
    except BaseException:
        del _copies[version]
        raise
    copy.disable_compile()
