"""Pickles users' code by value, so that other processes run its current version.

If the code were pickled by name, a worker would keep using the version that it imported first.
Installed libraries go by name, and so does a package that holds what cannot be copied.
"""

import contextlib
import functools
import inspect
import io
import os
import pickle
import site
import sys
import sysconfig
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from numba.core.dispatcher import Dispatcher

from parsgd.errors import OptionError
from parsgd.kernels.digest import Digest, members
from parsgd.kernels.extensions import is_toolchain
from parsgd.kernels.summaries import packages_of

_registry_lock = threading.RLock()
_imported_versions: dict[str, int] = {}


class Shipment(NamedTuple):
    payload: bytes
    versions: dict[str, int]  # of the user's packages that go by name: the time of the last edit


@functools.cache
def _installed_in(folder: str) -> frozenset[str]:
    """The packages that an installer put in this folder, as `pip install --target` does."""
    names = set()
    for record in Path(folder).glob("*.dist-info/RECORD"):
        with contextlib.suppress(OSError):
            lines = record.read_text(errors="replace").splitlines()
            names |= {line.split(",")[0].split("/")[0].removesuffix(".py") for line in lines}
    return frozenset(names)


def users_packages() -> dict[str, list[ModuleType]]:
    """The imported modules that are not installed, under the name of their top package."""
    standard = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    found: dict[str, list[ModuleType]] = {}
    for name, module in list(sys.modules.items()):
        path, package = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
        if not isinstance(path, str) or not path.endswith(".py") or path.startswith(standard):
            continue
        folder = path.rsplit(os.sep, name.count(".") + 1 + path.endswith("__init__.py"))[0]
        if package != "parsgd" and name == module.__name__ and package not in _installed_in(folder):
            found.setdefault(package, []).append(module)
    return found


def _dump_copying(dump: Callable[[], bytes], modules: list[ModuleType]) -> bytes:
    import cloudpickle

    with _registry_lock:
        registered = cloudpickle.list_registry_pickle_by_value()
        modules = [module for module in modules if module.__name__ not in registered]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return dump()
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


def _last_edit(module: ModuleType) -> int:
    try:
        return os.stat(str(module.__file__)).st_mtime_ns
    except OSError:
        return 0


class _MayBeUsersError(Exception):
    pass


class _ByName(pickle.Pickler):
    """It spares a run of parsgd's own code the search for the user's modules."""

    def reducer_override(self, thing: Any) -> Any:
        is_code = inspect.isfunction(thing) or inspect.isclass(thing)
        packages = packages_of(thing if is_code else type(thing)) - {"parsgd"}
        if isinstance(thing, Dispatcher) or not all(map(is_toolchain, packages)):
            raise _MayBeUsersError
        return NotImplemented


@functools.cache
def _by_value() -> Any:
    import cloudpickle

    class ByValue(cloudpickle.Pickler):
        def reducer_override(self, thing: Any) -> Any:
            if isinstance(thing, Dispatcher):
                return _reduce_dispatcher(thing)
            recipe = super().reducer_override(thing)
            if inspect.isclass(thing) and recipe is not NotImplemented and len(recipe) > 2:
                # cloudpickle leaves out what equals a base's member, which would change the digest.
                attributes = recipe[2][0]
                for name in members(thing) - attributes.keys():
                    if any(
                        vars(thing)[name] is vars(base).get(name, ...) for base in thing.__bases__
                    ):
                        attributes[name] = vars(thing)[name]
            return recipe

    return ByValue


def _reduce_dispatcher(function: Any) -> Any:
    """Numba would use a pickler of its own, which knows nothing of the user's modules."""
    states = function._reduce_states()
    # A process keeps the first function that it gets under an id, so each version needs its own.
    states["uuid"] += Digest(function).text_in_process
    return _rebuild_dispatcher, (type(function), states)


def _rebuild_dispatcher(kind: Any, states: dict[str, Any]) -> Any:
    return kind._rebuild(**states)


def ship(message: Any, persistent_id: Callable[[Any], Any]) -> Shipment:
    """Pickle a message. `persistent_id` may give a reference for any part, as in `pickle`."""

    def dump(base: Any) -> bytes:
        buffer = io.BytesIO()
        kind = type("Pickler", (base,), {"persistent_id": staticmethod(persistent_id)})
        kind(buffer, pickle.HIGHEST_PROTOCOL).dump(message)
        return buffer.getvalue()

    with contextlib.suppress(Exception):  # an object may raise anything when it is pickled
        return Shipment(dump(_ByName), {})
    return _ship_by_value(lambda: dump(_by_value()))


def _ship_by_value(dump: Callable[[], bytes]) -> Shipment:
    """Call `dump`, which uses cloudpickle, with as much of the user's code by value as can be."""
    packages = users_packages()
    with contextlib.suppress(Exception):  # an object may raise anything when it is pickled
        return Shipment(_dump_copying(dump, [m for p in packages.values() for m in p]), {})
    try:
        payload = dump()
    except Exception as error:
        raise OptionError(
            f"your class uses something that cannot be copied to another process ({error}); "
            "create that inside the method, or keep it in a module that your script imports"
        ) from error
    copied, versions = list[ModuleType](), {}
    # A module is listed after those that it imports, so the user's own code gets the first chance.
    for name, modules in reversed(packages.items()):
        try:
            payload = _dump_copying(dump, copied + modules)
            copied += modules
        except Exception:
            versions[name] = max(map(_last_edit, modules))
    return Shipment(payload, versions)


def forget_edited(versions: dict[str, int]) -> None:
    """In a worker, have each package that was edited since the last shipment imported afresh."""
    for package, version in versions.items():
        if _imported_versions.get(package) != version:
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                del sys.modules[name]
            _imported_versions[package] = version
