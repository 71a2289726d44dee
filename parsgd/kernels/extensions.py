"""Finds what others have added to Numba, as with `@overload`.

Such code is found through Numba's registries, and no function names it. So a digest cannot cover
it, and a kernel that may use it is not stored.
"""

import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numba.core import imputils
from numba.core.typing import templates

_STANDARD = Path(os.__file__).parent
_TYPING, _LOWERING = templates.builtin_registry, imputils.builtin_registry


@functools.cache
def is_toolchain(package: str) -> bool:
    """Whether this is part of Python or the compiler, whose versions are in every kernel's key."""
    if package not in sys.stdlib_module_names:
        return package in ("numpy", "numba", "llvmlite")
    # A module of the user's may have taken the name of one of Python's, such as `code`.
    file = getattr(sys.modules.get(package), "__file__", None)
    if file is None:
        return True
    folder = Path(file).parent
    return folder.name == "lib-dynload" or folder in (_STANDARD, _STANDARD / package)


def has_overload(function: Any) -> bool:
    """Whether Numba has been told how to compile calls of this Python function or class."""
    return any(target is function for target, _ in _TYPING.globals)


def is_numba_extended() -> bool:
    """Whether others have defined what any code may use: an operator, a method or `np.name`."""
    return any(_is_foreign(code) and not _is_foreign(target) for code, target in _definitions())


def _definitions() -> Iterator[tuple[Any, Any]]:
    """The code of each definition, and the function or type that it is for."""
    for template in (*_TYPING.functions, *_TYPING.attributes):
        yield getattr(template, "_overload_func", template), getattr(template, "key", None)
    for code, target, _ in _LOWERING.functions:
        yield code, target
    for code, *_ in (*_LOWERING.getattrs, *_LOWERING.casts, *_LOWERING.constants):
        yield code, None


def _is_foreign(code: Any) -> bool:
    package = str(getattr(code, "__module__", None) or "builtins").partition(".")[0]
    return package != "parsgd" and not is_toolchain(package)
