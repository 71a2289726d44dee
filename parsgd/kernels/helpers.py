"""Functions that compiled code calls. Each is compiled once for each list of argument types.

A helper is either inlined into its caller or, if it is long and seldom called, compiled
separately and called by its symbol. Both kinds are cached on disk.
"""

import functools
import inspect
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import config, njit, typeof, types
from numba.core import typing
from numba.core.errors import NumbaError

from parsgd.errors import CompileError
from parsgd.kernels import cache, digest, faults, pipeline
from parsgd.kernels.pipeline import Declaration, InlinedLibrary, Library
from parsgd.support.values import is_built_in

OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},  # "nnan" would remove divergence checks
    "error_model": "numpy",
    "_nrt": False,  # no allocation, and so no reference counting around every array
    "no_cfunc_wrapper": True,
}

_separate: dict[str, tuple[Any, Any]] = {}  # the library and pickled result type of each symbol


class _Compiled(NamedTuple):
    declaration: Any
    library: Any


def needs_of(library: Library) -> set[str]:
    """The separately compiled functions that it calls."""
    return library.undefined_symbols() & _separate.keys()


def load_separate(name: str) -> bool:
    """Make the symbol of a separately compiled function known. False if it is not cached."""

    def rebuild(result: bytes, needs: set[str], code: Any) -> tuple[Any, bytes] | None:
        if not all(map(load_separate, needs)):
            return None
        return pipeline.TARGET.target_context.codegen().unserialize_library(code), result

    if name not in _separate and (found := cache.load(name, rebuild)):
        _separate[name] = found
    return name in _separate


class Helper:
    def __init__(self, function: Callable[..., Any], options: dict[str, Any], inlined: bool):
        self.function, self._options, self._inlined = function, options, inlined
        self._compiled: dict[tuple[Any, ...], _Compiled | NumbaError] = {}

    def call_signature(
        self, given: Any, keywords: Any, origin: type | None = None, implicit: int = 0
    ) -> Any:
        """The types of a call. In a method of `origin`, `implicit` counts `self` or `cls`."""
        parameters = inspect.signature(self.function)
        try:
            bound = parameters.bind(*given, **keywords)
        except TypeError as error:
            raise faults.wrong_arguments(self.function, origin, implicit, error) from None
        bound.apply_defaults()
        arguments = tuple(
            types.unliteral(value) if isinstance(value, types.Type) else typeof(value)
            for value in bound.arguments.values()
        )
        result = self._get(arguments).declaration.restype
        faults.check_result(origin, self.function, result)
        return typing.signature(result, *arguments).replace(pysig=parameters)

    def emit_call(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        declaration, library = self._get(tuple(signature.args))
        if self._inlined:
            context.add_linking_libs([library])
        context = pipeline.for_helpers(context) if is_built_in(self.function) else context
        return context.call_internal(builder, declaration, signature, values)

    def _get(self, arguments: tuple[Any, ...]) -> _Compiled:
        if arguments not in self._compiled:
            try:
                with digest.compiling(), faults.explaining(self.function):
                    self._compiled[arguments] = self._obtain(arguments)
            except NumbaError as error:  # Numba asks again, twice for each level of calls
                self._compiled[arguments] = error
        if isinstance(found := self._compiled[arguments], NumbaError):
            raise found
        return found

    def _obtain(self, arguments: tuple[Any, ...]) -> _Compiled:
        if not is_built_in(self.function):
            self._dispatcher.compile(arguments)
            result = self._dispatcher.overloads[arguments]
            return _Compiled(result.fndesc, result.library)
        key = cache.key_of(self.function, arguments, "inlined" if self._inlined else "called")
        symbol = key.name if key else f"{self.function.__qualname__}-{uuid.uuid4().hex}"
        library, result = (key and self._load(key)) or self._compile(symbol, arguments, key)
        return _Compiled(Declaration(symbol, result, arguments, inline=self._inlined), library)

    @functools.cached_property
    def _dispatcher(self) -> Any:
        """The user's methods go through Numba's usual pipeline, in which all of Numba works.

        They are stored only as part of the helpers and kernels that call them.
        """
        if config.DISABLE_JIT:
            raise CompileError(
                f"{self.function.__qualname__} must be compiled; unset NUMBA_DISABLE_JIT"
            )
        return njit(**self._options, forceinline=True, no_cpython_wrapper=True)(self.function)

    def _load(self, key: cache.Key) -> tuple[Any, Any] | None:
        def rebuild(result: bytes, needs: set[str], bitcode: bytes) -> tuple[Any, Any] | None:
            if not all(map(load_separate, needs)):
                return None
            return InlinedLibrary.from_bitcode(key.name, bitcode), key.loads(result)

        if self._inlined:
            return cache.load(key.name, rebuild)
        if not load_separate(key.name):
            return None
        library, result = _separate[key.name]
        return (library, key.loads(result)) if result else None

    def _compile(self, symbol: str, arguments: Any, key: cache.Key | None) -> tuple[Any, Any]:
        library = (InlinedLibrary if self._inlined else Library)(symbol)
        result = pipeline.compile_helper(self.function, arguments, self._options, library)
        pickled = key.dumps(result) if key else None
        if self._inlined:
            code = library.serialize_using_bitcode()[2]
        else:
            code, _separate[symbol] = library.serialize_using_object_code(), (library, pickled)
        if pickled and library.is_portable():
            cache.save(symbol, (pickled, needs_of(library), code))
        return library, result
