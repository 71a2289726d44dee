"""A digest of the user's own code, so that a study repeats the runs that an edit affects."""

import contextlib
import dis
import functools
import hashlib
import importlib
import inspect
import pickle
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from parsgd.kernels.shipping import users_packages
from parsgd.models import Model
from parsgd.models.pytorch.state import as_array

_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__dataclass_fields__"}


def code_identity(*things: Any) -> str:
    """A digest of these strategies, rules, models or losses.

    It covers their arguments, the code of any class that the user wrote, and all that this code can
    reach, including the whole of each module of the user's that it uses or imports. The code of
    parsgd and of installed libraries is covered by their versions instead.
    """
    walk = _Walk()
    walk.add(things)
    return walk.digest.hexdigest()[:16]


class _Walk:
    def __init__(self) -> None:
        self.digest, self._seen, self._users = hashlib.sha256(), dict[int, Any](), users_packages()

    def _note(self, *facts: Any) -> None:
        self.digest.update(repr(facts).encode())

    def _is_users(self, module: str | None) -> bool:
        package = str(module).partition(".")[0]
        if package in self._users or package == "__main__":
            return True
        return package not in sys.modules and package not in sys.stdlib_module_names

    def add(self, thing: Any) -> None:
        if thing is None or isinstance(thing, int | float | complex | str | bytes | np.generic):
            return self._note(thing)
        if isinstance(thing, tuple | frozenset | set):
            self._note(type(thing).__name__, len(thing))
            for part in thing if isinstance(thing, tuple) else sorted(thing, key=repr):
                self.add(part)
        elif id(thing) not in self._seen:
            self._seen[id(thing)] = thing  # this keeps its id from being used again
            self.add(self._parts(thing))

    def _parts(self, thing: Any) -> Any:
        if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            flat = np.ascontiguousarray(thing).reshape(-1).view(np.uint8)  # a mapped file stays so
            return thing.shape, str(thing.dtype), hashlib.sha256(flat.data).digest()
        if "torch" in sys.modules and isinstance(thing, sys.modules["torch"].Tensor):
            return str(thing.dtype), as_array(thing)  # its pickle holds an address
        if isinstance(thing, Model):
            return type(thing), thing.study_identity()
        if isinstance(thing, list | dict):
            return tuple(thing.items() if isinstance(thing, dict) else thing)
        if isinstance(thing, functools.partial):
            return thing.func, thing.args, thing.keywords
        if inspect.ismodule(thing):
            return self._of_module(thing)
        if inspect.isbuiltin(thing):
            return thing.__qualname__, thing.__self__
        if inspect.ismethod(thing):
            return thing.__func__, thing.__self__
        if inspect.isfunction(thing) or inspect.isclass(thing):
            if not self._is_users(thing.__module__):
                package = sys.modules.get(str(thing.__module__).partition(".")[0])
                return thing.__qualname__, package, getattr(thing, "__wrapped__", None)
            return self._of_class(thing) if inspect.isclass(thing) else self._of_function(thing)
        for wrapped in ("py_func", "fget", "__wrapped__", "func"):  # as decorators leave them
            if inspect.isfunction(inner := getattr(thing, wrapped, None)):
                return inner
        if hasattr(thing, "__dict__") and (
            self._is_users(type(thing).__module__) or hasattr(thing, "__dataclass_fields__")
        ):
            return type(thing), vars(thing)
        with contextlib.suppress(Exception):  # an object may raise anything when it is pickled
            # The parts that pickle would store, since any of them may be the user's code.
            recipe = thing.__reduce_ex__(pickle.HIGHEST_PROTOCOL - 1)
            return tuple(list(x) if isinstance(x, Iterator) else x for x in recipe)
        return type(thing)

    def _of_module(self, module: Any) -> Any:
        if not self._is_users(module.__name__):
            return module.__name__, str(vars(module).get("__version__"))
        return tuple(item for item in vars(module).items() if not item[0].startswith("__"))

    def _of_class(self, kind: type) -> Any:
        members = (item for item in vars(kind).items() if item[0] not in _BOOKKEEPING)
        own = (
            (name, member)
            for name, member in members
            if inspect.isfunction(member) or not name.startswith(("__", "_abc"))
        )
        return kind.__bases__, tuple(own)

    def _of_function(self, function: Any) -> Any:
        cells = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # a cell may be empty
                cells.append(cell.cell_contents)
        defaults = function.__defaults__, function.__kwdefaults__
        return self._of_code(function.__code__, function.__globals__), tuple(cells), defaults

    def _of_code(self, code: Any, scope: dict[str, Any]) -> Any:
        constants = (self._of_code(c, scope) if inspect.iscode(c) else c for c in code.co_consts)
        used = [scope.get(name) for name in code.co_names if not name.startswith("__")]
        steps = list(dis.get_instructions(code))
        for k, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":  # the level and the names come just before it
                level, names = steps[k - 2].argval, steps[k - 1].argval
                with contextlib.suppress(Exception):  # the run itself will report a failure
                    used.append(importlib.__import__(step.argval, scope, None, names or (), level))
                    self._users = users_packages()
        return code.co_code, code.co_names, tuple(constants), tuple(used)
