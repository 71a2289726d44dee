"""Turns one function, class or value into a hash that differs whenever its behaviour can.

Other code that it refers to is only listed, and `digest.py` follows those lists. Comments,
docstrings and line numbers are left out.
"""

import builtins
import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core.compiler import Compiler
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

from parsgd.kernels import extensions
from parsgd.kernels.vectors import Vector
from parsgd.support.bytecode import code_objects

_PLAIN = {bool, int, float, complex, bytes, range, slice, type(None), type(...)}
# The name of such a type of Numba's says all about it.
_PLAIN_TYPES = (
    types.Number,
    types.Boolean,
    types.NoneType,
    types.Array,
    types.Record,
    types.NumberClass,
    types.DType,
    types.RangeType,
    types.SliceType,
    types.UnicodeType,
    types.StringLiteral,
    types.CPointer,
    types.RawPointer,
    Vector,
)
_WRITTEN_IN_C = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_LOAD_GLOBAL, _LOAD_NAME = dis.opmap["LOAD_GLOBAL"], dis.opmap["LOAD_NAME"]


def function_in(value: Any) -> FunctionType | None:
    """The Python function that a method, property, kernel or intrinsic was made from, if any."""
    if isinstance(value, staticmethod | classmethod):
        value = value.__func__
    elif isinstance(value, property):
        value = value.fget
    inner = getattr(value, "py_func", None) or getattr(value, "_defn", value)
    return inner if inspect.isfunction(inner) else None


def packages_of(code: Any) -> set[str]:
    """Where a function, class or module is from. `functools.wraps` gives a function two homes."""
    modules = [code.__name__ if inspect.ismodule(code) else code.__module__]
    if inspect.isfunction(code):
        modules.append(code.__globals__.get("__name__"))
    elif inspect.isclass(code) and _only_claims_to_be_pythons(code):
        modules = ["__main__"]
    return {str(module).partition(".")[0] for module in modules}


def fields_of(code: Any) -> tuple[str, ...]:
    """Those of a named tuple's class, or none."""
    is_tuple = inspect.isclass(code) and issubclass(code, tuple)
    return getattr(code, "_fields", ()) if is_tuple else ()


def stands_for_another(code: Any) -> bool:
    """Whether this is a tuple class whose members are those of its `_origin`, as in `parts.py`."""
    return bool(fields_of(code)) and vars(code).get("_origin", code) is not code


def _only_claims_to_be_pythons(kind: type) -> bool:
    """A class from `exec` says that it is in `builtins`, and one from `new_class` in `types`."""
    if kind.__flags__ & _WRITTEN_IN_C or kind.__module__ not in sys.stdlib_module_names:
        return False
    return _in_module(kind.__module__, kind.__name__) is not kind


def _global_names(code: CodeType) -> Iterator[str]:
    """`co_names` would add attributes, so that `data.y` drew in a script's `y`. `dis` is slow."""
    high, content = 0, code.co_code
    for operation, low in zip(content[::2], content[1::2], strict=True):
        if not operation:  # most are room for the interpreter's caches
            continue
        if operation == _LOAD_GLOBAL:
            yield code.co_names[(high + low) >> 1]
        elif operation == _LOAD_NAME:
            yield code.co_names[high + low]
        high = (high + low) << 8 if operation == dis.EXTENDED_ARG else 0


class Summary:
    """Of a function, class or module without its members, or of any other value.

    This class reads code as the compiler does. A subclass may read it as Python does.
    """

    def __init__(self, thing: Any, is_ours: bool = False) -> None:
        self.reached: list[Any] = []  # functions, classes and modules, in the order of mention
        self.names: set[str] = set()  # that it may look up in any class or module
        self.is_portable = True  # whether an equal hash means equal machine code in any process
        self.opaque: list[Any] = []  # objects that only their identity tells apart
        self._is_ours, self._numbers = is_ours, dict[int, tuple[int, Any]]()
        if inspect.isfunction(thing):
            text = self._of_function(thing)
        elif inspect.isclass(thing):
            text = self._of_class(thing)
        elif inspect.ismodule(thing):
            text = self._of_module(thing)
        else:
            text = self.describe(thing)
        self.hash = hashlib.sha256(text.encode()).hexdigest()

    def is_library(self, package: str) -> bool:
        """Whether a version stands for the code of this package."""
        return extensions.is_toolchain(package)

    def describe(self, value: Any) -> str:
        """Text for a value, in which "@" stands for the next item of `reached`."""
        if type(value) in _PLAIN or isinstance(value, np.dtype):
            return repr(value)
        if type(value) is str:
            if not self._is_ours:
                self.names.add(value)  # it may be given to `getattr`
            return repr(value)
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return _of_array(value)
        if isinstance(value, types.Type):
            return self._of_type(value)
        if inspect.isfunction(value) or inspect.isclass(value) or inspect.ismodule(value):
            return self._refer_to(value)
        if type(value) is tuple:
            return self._all(*value)
        if isinstance(value, tuple):
            return self._all(type(value), *value)
        if id(value) in self._numbers:  # it may contain itself
            return f"#{self._numbers[id(value)][0]}"
        self._numbers[id(value)] = len(self._numbers), value  # kept, or its id could be used again
        return self._all(type(value), *self.parts(value))

    def _all(self, *values: Any) -> str:
        return f"({', '.join(map(self.describe, values))})"

    def _refer_to(self, code: Any) -> str:
        packages = packages_of(code)
        if not all(map(self.is_library, packages)):
            self.reached.append(code)
            return "@"
        versions = [_in_module(name, "__version__") for name in sorted(packages)]
        name = code.__name__ if inspect.ismodule(code) else _full_name(code)
        wrapped = getattr(code, "__wrapped__", None) if inspect.isfunction(code) else None
        return f"{name}{versions}{self.describe(wrapped)}"

    def parts(self, value: Any) -> list[Any]:
        if type(value) is list:
            return value
        if type(value) is dict:
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, enum.Enum):
            return [value.name, value.value]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, Dispatcher):
            return self._parts_of_dispatcher(value)
        if isinstance(value, _Intrinsic):
            self.is_portable &= packages_of(value._defn) == {"parsgd"}
            return [value._defn]
        if dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
            self.is_portable &= not hasattr(value, "_numba_type_")
            return [vars(value)]
        if name := _name_in_toolchain(value):
            return [name]
        self.is_portable = False
        return self._parts_of_unknown(value)

    def _parts_of_dispatcher(self, function: Any) -> list[Any]:
        pipeline = function._compiler.pipeline_class
        self.is_portable &= pipeline is Compiler or packages_of(pipeline) == {"parsgd"}
        fixed = [] if function._can_compile else function.nopython_signatures
        signatures = [(signature.return_type, *signature.args) for signature in fixed]
        options = sorted(function.targetoptions.items()), sorted(function.locals.items())
        return [function.py_func, options, signatures]

    def _parts_of_unknown(self, value: Any) -> list[Any]:
        if inspect.ismethod(value):
            return [value.__func__, value.__self__]
        if inspect.isbuiltin(value):
            return [value.__qualname__, value.__self__]
        if inspect.isfunction(wrapped := inspect.getattr_static(value, "__wrapped__", None)):
            return [wrapped]
        if packages_of(type(value)) == {"llvmlite"}:
            return [str(value)]
        if self._is_ours:  # Python's own state, which compiled code does not read
            return []
        # The user's own object may leave out of its pickle what its methods read.
        is_users = not all(map(self.is_library, packages_of(type(value))))
        parts = [getattr(value, "__dict__", None)] if is_users else []
        try:
            recipe = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL - 1)
            parts += [list(part) if isinstance(part, Iterator) else part for part in recipe]
        except Exception:  # an object may raise anything when it is pickled
            self.opaque.append(value)
        return parts

    def _of_type(self, kind: Any) -> str:
        if isinstance(kind, types.BaseTuple):  # not by name, which a packed class has at random
            return self._all(type(kind), getattr(kind, "instance_class", None), *kind.types)
        if isinstance(kind, types.Optional):
            return self._all(type(kind), kind.type)
        if isinstance(kind, types.Omitted):
            return self._all(type(kind), kind.value)
        self.is_portable &= isinstance(kind, _PLAIN_TYPES)
        return repr(kind)

    def _of_function(self, function: FunctionType) -> str:
        if not self._is_ours and extensions.has_overload(function):
            self.is_portable = False
            self.opaque.append(function)
        codes, texts = list(code_objects(function.__code__)), [_full_name(function)]
        for code in codes:
            constants = [None if inspect.iscode(c) else c for c in code.co_consts]
            if constants and isinstance(constants[0], str) and constants[0] == function.__doc__:
                constants[0] = None
            counts = code.co_argcount, code.co_kwonlyargcount, code.co_flags
            variables = code.co_names, code.co_varnames, code.co_freevars
            texts.append(repr((code.co_code.hex(), code.co_exceptiontable, counts, variables)))
            texts.append(self._all(*constants))
            self.names.update(code.co_names)
        defaults = function.__defaults__, function.__kwdefaults__
        form = getattr(function, "compiled_as", None)
        return " ".join(texts) + self._all(defaults, form, *self.named_values(function, codes))

    def named_values(self, function: FunctionType, codes: list[CodeType]) -> list[Any]:
        """The globals and free variables that it mentions, also those in parsgd's modules."""
        scope, built_in = function.__globals__, vars(builtins)
        names = sorted({name for code in codes for name in _global_names(code)})
        values = [scope.get(name, built_in.get(name, ...)) for name in names]
        for cell in function.__closure__ or ():
            try:
                values.append(cell.cell_contents)
            except ValueError:  # the cell is empty
                values.append(...)
        # parsgd's modules load their names lazily, so they are asked only for what is named here.
        attributes, opened = sorted({name for code in codes for name in code.co_names}), set()
        for value in values:  # the list grows, so that `package.module.NAME` is found too
            if inspect.ismodule(value) and packages_of(value) == {"parsgd"} and value not in opened:
                opened.add(value)
                values += [getattr(value, name, None) for name in attributes if name[:2] != "__"]
        return values

    def _of_class(self, kind: Any) -> str:
        fields = fields_of(kind), getattr(kind, "_field_defaults", None)
        if stands_for_another(kind):
            return self._all(kind._origin, vars(kind).get("_owner"), fields)
        # An exception's class is pickled into the machine code, and would come back as another.
        # A metaclass can give a class any attribute, or compile it, as that of `jitclass` does.
        is_plain = packages_of(type(kind)) <= sys.stdlib_module_names
        self.is_portable &= is_plain and not issubclass(kind, BaseException)
        self.is_portable &= self._is_ours or not extensions.has_overload(kind)
        cases = list(kind.__members__.items()) if issubclass(kind, enum.Enum) else None
        return _full_name(kind) + self._all(kind.__mro__[1:], fields, cases)

    def _of_module(self, module: ModuleType) -> str:
        self.is_portable = "__getattr__" not in vars(module) and type(module) is ModuleType
        return module.__name__


def _in_module(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def _full_name(code: Any) -> str:
    return f"{code.__module__}.{code.__qualname__}"


def _of_array(array: Any) -> str:
    """`repr` would round the numbers, and abridge them."""
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)  # a mapped file stays so
    layout = type(array).__name__, array.dtype, array.shape, np.isfortran(np.asarray(array))
    return f"{layout}{hashlib.sha256(content.data).hexdigest()}"


def _name_in_toolchain(value: Any) -> str | None:
    """The name of a function that is written in C, such as `math.exp` or `np.exp`."""
    if not callable(value):
        return None
    module = "numpy" if isinstance(value, np.ufunc) else str(getattr(value, "__module__", None))
    name = str(getattr(value, "__name__", None))
    is_there = _in_module(module, name) is value
    is_known = is_there and extensions.is_toolchain(module.partition(".")[0])
    return f"{module}.{name}" if is_known else None
