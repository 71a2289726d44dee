"""Gives compiled code the methods and properties of the class that a tuple stands for.

A class itself, as in `cls.name` or `Base.name`, enters compiled code as a tuple too.
"""

import collections
import contextlib
import functools
import inspect
from types import CellType, FunctionType
from typing import Any, cast

import numpy as np
from numba import typeof, types
from numba.core.typing import templates
from numba.extending import lower_builtin, lower_getattr

from parsgd.kernels import faults, pipeline
from parsgd.kernels.helpers import OPTIONS, Helper
from parsgd.kernels.summaries import function_in
from parsgd.kernels.supers import without_super
from parsgd.support.values import Value, is_built_in

_CONSTANTS = int, float, np.number, np.bool_, np.ndarray, tuple
_RECEIVER = inspect.Parameter("_receiver", inspect.Parameter.POSITIONAL_ONLY)


class _Method:
    """A method of any kind, as it is called on a receiver of one type."""

    def __init__(self, receiver: Any, member: Any) -> None:
        kind = receiver.instance_class
        self._receiver, self._helper = receiver, _helper(_owner(kind), function_in(member))
        self._leading: tuple[Any, ...]  # what the function gets in place of the receiver
        if isinstance(member, classmethod):
            self._leading = (typeof(_class_tuple(_owner(kind), kind._origin)),)
        elif isinstance(member, staticmethod) or _is_class(kind):
            self._leading = ()
        else:
            self._leading = (receiver,)
        lower_builtin(self, types.VarArg(types.Any))(self.emit_call)

    def signature(self, given: Any, keywords: Any) -> Any:
        """It starts with the receiver, whether or not the function takes that."""
        origin, skipped = self._receiver.instance_class._origin, len(self._leading)
        own = self._helper.call_signature((*self._leading, *given), keywords, origin, skipped)
        if skipped:
            parameters = own.pysig
        else:
            parameters = own.pysig.replace(parameters=[_RECEIVER, *own.pysig.parameters.values()])
        return own.replace(args=(self._receiver, *own.args[skipped:]), pysig=parameters)

    def emit_call(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if self._leading != (self._receiver,):
            signature = signature.replace(args=(*self._leading, *signature.args[1:]))
            values = [*map(context.get_constant_null, self._leading), *values[1:]]
        return self._helper.emit_call(context, builder, signature, values)


class _Inherited:
    """Stands for `super().name` in a method of `after`. It is called with `self` first."""

    def __init__(self, after: type, name: str) -> None:
        self._after, self._name, self._methods = after, name, dict[Any, _Method]()
        lower_builtin(self, types.VarArg(types.Any))(self._emit_call)

        class Template(templates.AbstractTemplate):
            key = self

            def generic(_, given: Any, keywords: Any) -> Any:
                return self._method(given[0]).signature(given[1:], keywords)

        self._numba_type_ = types.Function(Template)

    def _method(self, receiver: Any) -> _Method:
        if receiver not in self._methods:
            origin = receiver.instance_class._origin
            bases = origin.__mro__[origin.__mro__.index(self._after) + 1 :]
            member = _find(bases, self._name)
            if isinstance(member, property) or not function_in(member):
                raise faults.not_inherited(self._after, self._name)
            faults.check_defined(bases[0], function_in(member))
            self._methods[receiver] = _Method(receiver, member)
        return self._methods[receiver]

    def _emit_call(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return self._method(signature.args[0]).emit_call(context, builder, signature, values)


def _find(classes: tuple[type, ...], name: str) -> Any:
    return next((vars(kind)[name] for kind in classes if name in vars(kind)), None)


def _is_class(kind: Any) -> bool:
    return hasattr(kind, "_owner")


def _owner(kind: Any) -> Any:
    """The tuple class of the loss, model or rule whose code is being compiled."""
    return kind._owner if _is_class(kind) else kind


@functools.cache
def _class_tuple(owner: Any, origin: type) -> Any:
    """The tuple that stands for the class `origin` in the methods of `owner`."""
    kind = cast(Any, collections.namedtuple)("Class", ["unused"], module=owner.__module__)
    kind.__name__ = kind.__qualname__ = f"{origin.__name__}_{id(kind):016x}"
    kind._origin, kind._owner = origin, owner
    return kind(0)


@functools.cache
def _helper(owner: Any, function: Any) -> Helper:
    """Each edit of a user's class has a new `owner`, so it is compiled with today's globals."""
    return Helper(_compilable(owner, function), OPTIONS, inlined=True)


def _compilable(owner: Any, function: Any) -> Any:
    """A copy of the method in which `super()` and the classes that it names have stand-ins."""

    def stand_in(value: Any) -> Any:
        is_part = inspect.isclass(value) and (issubclass(value, Value) or value in bases)
        return _class_tuple(owner, value) if is_part else value

    def with_stand_in(cell: CellType) -> CellType:
        with contextlib.suppress(ValueError):  # a cell may be empty
            return CellType(stand_in(cell.cell_contents))
        return cell

    if is_built_in(function) and "super" not in function.__code__.co_names:
        return function
    bases, scope = owner._origin.__mro__, function.__globals__
    code, inherited = without_super(function.__code__)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    scope = scope | {name: stand_in(scope[name]) for name in code.co_names if name in scope}
    for name, method in inherited.items():
        scope[name] = _Inherited(cells["__class__"].cell_contents, method)
    closure = tuple(map(with_stand_in, cells.values()))
    copy = FunctionType(code, scope, function.__name__, function.__defaults__, closure)
    copy.__qualname__, copy.__module__ = function.__qualname__, function.__module__
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@templates.infer_getattr
class _Members(templates.AttributeTemplate):
    key = types.BaseNamedTuple

    def generic_resolve(self, receiver: Any, name: str) -> Any:
        return _member_type(receiver, name)


@functools.cache
def _member_type(receiver: Any, name: str) -> Any:
    kind = receiver.instance_class
    if not hasattr(kind, "_origin") or name in kind._fields:
        return None
    member = _find(kind._origin.__mro__, name)
    if isinstance(member, property):
        if not _is_class(kind) and function_in(member):
            return _property_type(receiver, name, _Method(receiver, member))
    elif function := function_in(member):
        faults.check_defined(kind._origin, function)
        return _method_type(receiver, _Method(receiver, member))
    elif _is_class(kind) and isinstance(member, _CONSTANTS):
        return _constant_type(receiver, name, member)
    if hasattr(kind, name):
        return None
    raise faults.unknown_attribute(kind, name, member)


def _method_type(receiver: Any, method: _Method) -> Any:
    class Template(templates.AbstractTemplate):
        key = method

        def generic(self, given: Any, keywords: Any) -> Any:
            return method.signature(given, keywords).as_method()

    return types.BoundFunction(Template, receiver)


def _property_type(receiver: Any, name: str, getter: _Method) -> Any:
    signature = getter.signature((), {})

    def emit(context: Any, builder: Any, _: Any, value: Any) -> Any:
        return getter.emit_call(context, builder, signature, [value])

    _define_attribute(receiver, name, emit)
    return signature.return_type


def _constant_type(receiver: Any, name: str, constant: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        return context.get_constant_generic(builder, typeof(constant), constant)

    _define_attribute(receiver, name, emit)
    return typeof(constant)


def _define_attribute(receiver: Any, name: str, emit: Any) -> None:
    lower_getattr(receiver, name)(emit)
    pipeline.TARGET.target_context.refresh()  # Numba looks for new functions, but not attributes
