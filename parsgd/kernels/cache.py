"""A disk cache for compiled code.

Numba's own cache watches one source file, and its index can be corrupted by two processes that
compile at once. Here each entry is one file, named after all the code that went into it.
"""

import contextlib
import functools
import hashlib
import inspect
import io
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from parsgd.kernels import dispatchers, eviction, extensions, pipeline
from parsgd.kernels.digest import Digest
from parsgd.kernels.parts import is_outdated

# The files that decide how any function is compiled and stored.
_COMPILER_FILES = """
    cache callbacks compiler digest dispatchers extensions helpers intrinsics members parts pipeline
    stacks static summaries supers vectors
""".split()
# Looking through the cache takes longer than a write, so this share of it is freed in advance.
_HEADROOM = 0.1

_room: dict[Path, float] = {}  # the bytes that this process may add before it trims a cache again


def cache_folder() -> Path:
    if chosen := os.environ.get("PARSGD_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "parsgd")


def is_writable() -> bool:
    """Whether kernels can be added to the cache, whose folder need not exist yet."""
    folder = cache_folder().absolute() / "kernels"
    nearest = next(filter(os.path.exists, (folder, *folder.parents)))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def fetch(path: Path) -> bytes:
    """Read a file of the cache, and mark it as recently used."""
    content = path.read_bytes()
    with contextlib.suppress(OSError):  # the cache may be read-only
        os.utime(path)
    return content


def keep(path: Path, content: bytes) -> None:
    """Add a file to the cache in one step, or go without if that cannot be done."""
    folder, limit = cache_folder(), eviction.size_limit()
    draft = path.with_name(f".parsgd-{uuid.uuid4().hex}.part")
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    _room[folder] = _room.get(folder, 0) - eviction.size_on_disk(len(content))
    if _room[folder] < 0:
        eviction.trim(folder, int(limit * (1 - _HEADROOM)))
        _room[folder] = limit * _HEADROOM


@functools.cache
def _toolchain() -> str:
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    processor = pipeline.TARGET.target_context.codegen().magic_tuple()
    settings = numba.config.BOUNDSCHECK, numba.config.OPT
    digest = hashlib.sha256(repr((versions, processor, settings)).encode())
    for name in _COMPILER_FILES:
        digest.update(Path(__file__).with_stem(name).read_bytes())
    return digest.hexdigest()


class Key:
    """Names the entry of a function, and pickles what holds the classes that the function uses.

    A class from a script or a function's body cannot be pickled by name. But whoever has the same
    key has reached the same classes in the same order, so a class is stored as its number.
    """

    def __init__(self, name: str, reached: list[Any]) -> None:
        self.name, self._reached = name, reached

    def dumps(self, thing: Any) -> bytes | None:
        """None if it holds something that another process could not find."""
        numbers = {id(code): k for k, code in enumerate(self._reached) if inspect.isclass(code)}
        buffer = io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, part: Any) -> int | None:
                return numbers.get(id(part))

        with contextlib.suppress(Exception):  # an object may raise anything when it is pickled
            Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(thing)
            return buffer.getvalue()
        return None

    def loads(self, content: bytes) -> Any:
        reached = self._reached

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return reached[number]

        return Unpickler(io.BytesIO(content)).load()


def key_of(function: Callable[..., Any], arguments: tuple[Any, ...], form: str) -> Key | None:
    """None if the function can reach something that no digest covers. It is then not stored."""
    classes = {kind for argument in arguments for kind in pipeline.tuple_classes(argument)}
    if [kind for kind in classes if is_outdated(kind)]:  # each must be asked, to take note
        return None
    digest = Digest(function, *arguments)
    if not digest.is_portable:
        return None
    if not digest.is_ours and (
        extensions.is_numba_extended() or dispatchers.is_any_given_a_module()
    ):
        return None
    text = hashlib.sha256(f"{_toolchain()} {form} {digest.text}".encode()).hexdigest()
    label = re.sub(r"[^\w.]", "", function.__qualname__, flags=re.ASCII)[-100:]
    return Key(f"{label or 'kernel'}-{text[:32]}", digest.reached)


def load(name: str, rebuild: Callable[..., Any]) -> Any:
    """Call `rebuild` with the tuple that was saved under this name. None if anything fails."""
    # An entry may be absent or damaged, or name a class that has since moved, and unpickling it
    # may then raise anything. Compiling again is always right.
    with contextlib.suppress(Exception):
        if payload := eviction.checked_payload(fetch(cache_folder() / "kernels" / name)):
            return rebuild(*pickle.loads(payload))
    return None


def save(name: str, entry: tuple[Any, ...]) -> None:
    keep(cache_folder() / "kernels" / name, eviction.with_checksum(pickle.dumps(entry)))
