"""How Python becomes machine code here: kernels, and the helpers that they inline."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numba import types
from numba.core import caching, compiler, registry, sigutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import templates
from numba.extending import lower_builtin, typeof_impl
from numpy.typing import NDArray

from parsgd.kernels import cache, digest, faults, members, pipeline  # noqa: F401  (it registers itself)
from parsgd.kernels.dispatchers import type_of_current_version
from parsgd.kernels.helpers import OPTIONS, Helper, load_separate, needs_of
from parsgd.support.collector import without_garbage_collection
from parsgd.support.status import status_line
from parsgd.support.values import is_built_in

Array: TypeAlias = NDArray[Any]
Index: TypeAlias = Any  # an integer inside compiled code
Records: TypeAlias = Any  # an array of a `record` type; compiled code sees fields as attributes
Real: TypeAlias = Any  # float32 or float64 inside compiled code

u64: Any = np.uint64  # unsigned indices skip Numba's test for negative ones
i64: Any = np.int64

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls. It releases the GIL and cannot allocate.

    The methods of your own losses, models and rules are compiled in the same way. Compiled methods
    may use numbers, arrays, `math` and NumPy's scalar functions, `@numba.njit` functions, and the
    class's methods, static methods, class methods and properties. They cannot make new arrays, and
    do not check bounds unless `NUMBA_BOUNDSCHECK=1` is set. They cannot build strings either, so
    write `print("y is", y)` in place of an f-string. A method that you override is called as
    `super().value(score, y)` or `Base.value(self, score, y)`. `super` takes no arguments and
    reaches only methods, and a `cached_property` must be a `property`. Through `self`, compiled
    code sees the annotated attributes. It reads any other constant of the class through `cls` or
    the class's name.

    A kernel that uses your code is stored like parsgd's own, so later programs, workers and MPI
    ranks load it. Its key covers your bytecode and all that it can reach: defaults, closures,
    globals, attributes of modules and classes, base classes, and `@numba.njit` functions with their
    options. Comments and line numbers do not count. Kernels call their own copy of a `@numba.njit`
    function, which sees the globals of the present run even if Python has called the function
    before.

    Each process compiles a kernel for itself if your code in it:

    - names an object other than a number, string, array, function, class, module, enum or
      dataclass, or a plain container of those; for example a `ctypes` pointer, or a function under
      `@numba.vectorize`;
    - uses an `@overload` or `@intrinsic`. An overload of an operator, a method or one of NumPy's
      functions keeps all of your kernels out of the cache;
    - reads a global array that is larger than 1 MB or not contiguous. Make it an annotated
      attribute;
    - prints a value, uses `objmode`, raises an exception of your own class, or returns a tuple of
      your own class to Python;
    - passes a module as an argument, or recurses through a second function or with other types.

    Methods are matched by name. So a method that only Python calls, such as a model's `size`,
    counts too if compiled code uses that name for anything.

    Example:
        >>> @parsgd.kernel
        ... def total(values):
        ...     found = 0.0
        ...     for value in values:
        ...         found += value
        ...     return found
        >>> total(np.arange(4.0))
        6.0
    """
    return Kernel.create(function, OPTIONS)


def exact_kernel(function: Function) -> Function:
    """Compile a kernel whose arithmetic is done in the order written, vectorised or not."""
    return Kernel.create(function, {**OPTIONS, "fastmath": False})


def bound(kernel: Any, *arguments: Any, later: tuple[Any, ...] = ()) -> Callable[..., Any]:
    """The kernel with its first arguments fixed. The rest must have the types of those in `later`.

    An ordinary call works out the types of its nested tuples, which takes as long as 100 rows.

    Example:
        >>> @parsgd.kernel
        ... def item(values, k):
        ...     return values[k]
        >>> parsgd.bound(item, np.arange(4.0), later=(0,))(3)
        3.0
    """
    entry = kernel.compile(tuple(map(kernel.typeof_pyval, (*arguments, *later))))
    return functools.partial(entry, *arguments)


def inline(function: Function) -> Function:
    """Let compiled code call a function, which is then inlined."""
    _note_form(function, "inlined", OPTIONS)
    templates.infer_global(function, _function_type(Helper(function, OPTIONS, inlined=True)))
    return function


def methods(kind: Class) -> Class:
    """Let compiled code call the methods of a NamedTuple, which are then inlined."""
    kind._origin = kind  # type: ignore[attr-defined]
    return kind


def record(fields: list[tuple[str, str]]) -> np.dtype[Any]:
    return np.dtype(fields, align=True)


def _note_form(function: Any, form: str, options: dict[str, Any]) -> None:
    """The cache's keys include this, because a decorator leaves no trace in a function's code."""
    function.compiled_as = form, bool(options["fastmath"])


def forget_edited_kernels() -> None:
    """Have each of the user's kernels see the globals of this moment. A run starts with this."""
    with global_compiler_lock, digest.compiling():
        for each in list(_users_kernels):
            each.forget_if_edited()


_users_kernels: "weakref.WeakSet[Kernel]" = weakref.WeakSet()  # those that have been compiled


class Kernel(registry.CPUDispatcher):
    def __init__(
        self, function: Any, locals: Any, options: Any, compiler: type = pipeline.KernelCompiler
    ) -> None:
        super().__init__(function, locals, options, compiler)
        self._cache = _KernelCache(function)
        self._compiler.compile = self._cache.announcing(self._compiler.compile)
        self._version: str | None = None

    @classmethod
    def create(cls, function: Any, options: dict[str, Any]) -> Any:
        _note_form(function, "kernel", options)
        return cls(function, {}, {**options, "nopython": True, "nogil": True})

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, without_garbage_collection(), digest.compiling():
            if not is_built_in(self.py_func):
                _users_kernels.add(self)
                self.forget_if_edited()
            with faults.explaining(self.py_func):
                return super().compile(signature)

    def forget_if_edited(self) -> None:
        version = digest.Digest(self).text_in_process
        if version != self._version:
            self._reset_overloads()
            self._version = version

    @functools.cached_property
    def separate_type(self) -> Any:
        """One of parsgd's kernels is compiled once, however many other kernels call it."""
        return _function_type(Helper(self.py_func, self.targetoptions, inlined=False))


@typeof_impl.register(Kernel)
def _type_of_kernel(value: Kernel, context: Any) -> Any:
    return value.separate_type if is_built_in(value.py_func) else type_of_current_version(value)


class _KernelCache(caching.NullCache):
    """Numba calls `load_overload`, and after a miss it compiles and calls `save_overload`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _key(self, signature: Any) -> cache.Key | None:
        arguments, result = sigutils.normalize_signature(signature)
        return cache.key_of(self._function, tuple(arguments), f"kernel {result}")

    def load_overload(self, signature: Any, context: Any) -> Any:
        if not (key := self._key(signature)):
            return None

        def rebuild(needs: set[str], reduced: bytes) -> Any:
            if not all(map(load_separate, needs)):
                return None
            return compiler.CompileResult._rebuild(context, *key.loads(reduced), ())

        return cache.load(key.name, rebuild)

    def announcing(self, compile: Callable[..., Any]) -> Callable[..., Any]:
        def announced(arguments: Any, result: Any) -> Any:
            is_kept = cache.is_writable() and self._key(arguments)
            promise = ", which are kept for later runs" if is_kept else ""
            with status_line(f"compiling kernels{promise}"):
                return compile(arguments, result)

        return announced

    def save_overload(self, signature: Any, result: Any) -> None:
        key, library = self._key(signature), result.library
        if not key or not library.is_portable(result.fndesc.env_name):
            return
        # The class of a result is pickled into the machine code, and would come back as another.
        returned = digest.Digest(result.signature.return_type)
        if not (returned.is_ours and returned.is_portable):
            return
        # The last item has the environments of the functions that it calls, which it does not use.
        if reduced := key.dumps(result._replace(type_annotation=None)._reduce()[:-1]):
            cache.save(key.name, (needs_of(library), reduced))


def _function_type(helper: Helper) -> Any:
    class Template(templates.AbstractTemplate):
        key = helper

        def generic(self, given: Any, keywords: Any) -> Any:
            return helper.call_signature(given, keywords)

    lower_builtin(helper, types.VarArg(types.Any))(helper.emit_call)
    return types.Function(Template)
