"""Whole copies of a module, in this process and in others.

`deepcopy` and `pickle` both lose parts of ordinary modules. They drop the hooks of parameters, and
refuse tensors that were computed from parameters. A deep copy's lambdas also go on calling the
original.
"""

import copy
import io
import types
from collections.abc import Iterator
from typing import Any

from parsgd.errors import OptionError
from parsgd.models.pytorch.library import load_torch

REGISTRIES = "_modules", "_parameters", "_buffers"


def attributes(module: Any) -> Iterator[tuple[str, Any]]:
    """Each attribute and buffer of each part, with its full name."""
    for prefix, part in module.named_modules():
        own = {name: x for name, x in vars(part).items() if name not in REGISTRIES}
        for name, value in (own | dict(part._buffers.items())).items():
            yield f"{prefix}.{name}" if prefix else name, value


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, load_torch().Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def copy_of(module: Any) -> Any:
    """A copy that shares nothing with the module but its code."""
    # Pruning and weight norm keep such tensors, and compute them afresh in each call.
    derived = (x for _, value in attributes(module) for x in tensors_in(value) if not x.is_leaf)
    copies: dict[int, Any] = {id(tensor): tensor.detach().clone() for tensor in derived}
    try:
        twin = copy.deepcopy(module, copies)
    except Exception as error:
        raise OptionError(f"{_uncopyable(module)} cannot be copied: {error}") from error
    redirection = _Redirection(copies)
    for part in twin.modules():
        for name, value in list(vars(part).items()):
            vars(part)[name] = redirection.of(value)
    for given, own in zip(module.parameters(), twin.parameters(), strict=True):
        if not own.is_leaf:  # a scripted module clones its parameters
            own.detach_().requires_grad_()
        own.grad = None
        _add_hooks(own, redirection.of(_hooks(given)))
    return twin


def _uncopyable(module: Any) -> str:
    for name, value in attributes(module):
        try:
            copy.deepcopy(value)
        except Exception:
            return f"the module's attribute {name}"
    return "the module"


class _Redirection:
    """Makes functions that refer to the parts of a module refer to their copies."""

    def __init__(self, copies: dict[int, Any]) -> None:
        self._copies, self._functions = copies, dict[int, Any]()

    def of(self, value: Any) -> Any:
        """The value itself if nothing in it belongs to the module."""
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, types.FunctionType):
            return self._of_function(value)
        if isinstance(value, types.MethodType):
            parts = value.__func__, value.__self__
            return value if (new := self.of(parts)) is parts else types.MethodType(*new)
        if isinstance(value, dict):
            changed = {key: new for key, x in value.items() if (new := self.of(x)) is not x}
            if changed:
                value = copy.copy(value)
                value.update(changed)
        elif type(value) in (list, tuple):
            items = [self.of(item) for item in value]
            if any(new is not old for new, old in zip(items, value, strict=True)):
                return type(value)(items)
        return value

    def _of_function(self, function: types.FunctionType) -> Any:
        if id(function) in self._functions:
            return self._functions[id(function)]
        self._functions[id(function)] = function  # in case it refers to itself
        cells = tuple(map(self._of_cell, function.__closure__ or ()))
        given = function.__defaults__, function.__kwdefaults__
        defaults = self.of(given)
        if defaults is given and list(map(id, cells)) == list(map(id, function.__closure__ or ())):
            return function
        twin = types.FunctionType(
            function.__code__, function.__globals__, function.__name__, defaults[0], cells
        )
        twin.__kwdefaults__ = defaults[1]
        vars(twin).update(vars(function))
        self._functions[id(function)] = twin
        return twin

    def _of_cell(self, cell: types.CellType) -> types.CellType:
        try:
            content = cell.cell_contents
        except ValueError:  # the variable has no value yet
            return cell
        return cell if (new := self.of(content)) is content else types.CellType(new)


def _hooks(parameter: Any) -> list[list[Any]]:
    kinds = parameter._backward_hooks, parameter._post_accumulate_grad_hooks
    return [list((hooks or {}).values()) for hooks in kinds]


def _add_hooks(parameter: Any, hooks: list[list[Any]]) -> None:
    for hook in hooks[0] if parameter.requires_grad else ():
        parameter.register_hook(hook)
    for hook in hooks[1] if parameter.requires_grad else ():
        parameter.register_post_accumulate_grad_hook(hook)


def identity_of(module: Any) -> Any:
    """All that can change the module's output, for a digest. The numbers of hooks cannot."""
    found: list[Any] = [[type(part) for part in module.modules()]]
    for name, value in attributes(module):
        is_hooks = "_hooks" in name and isinstance(value, dict)
        found.append((name, list(value.values()) if is_hooks else value))
    for name, parameter in module.named_parameters(remove_duplicate=False):
        found.append((name, parameter, parameter.requires_grad, _hooks(parameter)))
    scripted = (p for p in module.modules() if isinstance(p, load_torch().jit.ScriptModule))
    return found, [str(getattr(part, "code", "")) for part in scripted]


def pickled(module: Any) -> bytes:
    pickler_class()(stream := io.BytesIO()).dump(module)
    return stream.getvalue()


def pickler_class() -> Any:
    """One that keeps all of a module, for another process."""
    import cloudpickle

    torch = load_torch()

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, torch.jit.ScriptModule):
                torch.jit.save(value, stream := io.BytesIO())
                return torch.jit.load, (io.BytesIO(stream.getvalue()),)
            if isinstance(value, torch.nn.Parameter) and any(hooks := _hooks(value)):
                arguments = value.data, value.requires_grad
                return torch.nn.Parameter, arguments, hooks, None, None, _add_hooks
            if isinstance(value, torch.nn.Module) and "parametrizations" in value._modules:
                return object.__new__, (type(value),), vars(value)
            return super().reducer_override(value)

    return Pickler
