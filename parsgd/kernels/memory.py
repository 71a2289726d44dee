"""Anonymous shared memory, which is freed when its last user exits, even after a crash."""

import contextlib
import ctypes
import math
import mmap
import os
import sys
import tempfile
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.errors import DataError
from parsgd.kernels.compiler import Array
from parsgd.support.threads import in_parts

_LINE, _BLOCK, _HUGE_PAGE = 64, 4 << 10, 2 << 20
_MADV_COLLAPSE = 25  # Linux 6.1: huge pages even where shared memory gets none by default
_MFD_CLOEXEC = 1
_MAP_FIXED, _MAP_POPULATE = 0x10, getattr(mmap, "MAP_POPULATE", 0)


_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Segment(mmap.mmap):
    """A mapping of shared memory, with the file descriptor that lets other processes map it."""

    descriptor: int
    identity: str

    def __del__(self, close: Any = os.close) -> None:
        if hasattr(self, "descriptor"):
            close(self.descriptor)


def _reserve_addresses(size: int, kind: type[mmap.mmap] = mmap.mmap) -> Any:
    return kind(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)


def content(addresses: mmap.mmap) -> Array:
    """The usable bytes of a mapping, aligned to a huge page, which Python's mmap cannot request."""
    everything = np.frombuffer(addresses, np.uint8)
    return everything[-everything.ctypes.data % _HUGE_PAGE :][: everything.size - _HUGE_PAGE]


def _map_over(target: Array, descriptor: int, offset: int, options: int) -> None:
    flags = mmap.MAP_SHARED | _MAP_FIXED | options
    access, address = mmap.PROT_READ | mmap.PROT_WRITE, target.ctypes.data
    if _libc.mmap(address, target.nbytes, access, flags, descriptor, offset) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def attach(descriptor: int, identity: str) -> Segment:
    """Map a segment, and take over its descriptor."""
    segment = _reserve_addresses(os.fstat(descriptor).st_size, Segment)
    # Populate the pages now, or the first epoch would pay for the page faults.
    _map_over(content(segment), descriptor, 0, _MAP_POPULATE)
    segment.descriptor, segment.identity = descriptor, identity
    return segment


def _ask_for_huge_pages(descriptor: int, size: int) -> None:
    """Touch one small page in each huge page, and ask the kernel to collapse them.

    This is much faster than collapsing 512 populated small pages later.
    """
    addresses = _reserve_addresses(size)
    for offset in range(0, size, _HUGE_PAGE):
        os.pwrite(descriptor, b"\0", offset)
    _map_over(content(addresses), descriptor, 0, 0)
    start, pages = content(addresses).ctypes.data, size // _HUGE_PAGE

    def collapse(first: int, last: int) -> None:  # if this fails, the pages simply stay small
        _libc.madvise(start + first * _HUGE_PAGE, (last - first) * _HUGE_PAGE, _MADV_COLLAPSE)

    in_parts(collapse, pages, min(8, pages // 4))


def offset_in(segment: Segment, array: Array) -> int:
    return array.ctypes.data - content(segment).ctypes.data


def _nameless_file() -> int:
    """The descriptor of a new, empty file that is in no folder, and in memory if possible."""
    # The C library is asked directly, because conda-forge's Python lacks `os.memfd_create`.
    create = getattr(_libc, "memfd_create", None)
    if create and (descriptor := create(b"parsgd", _MFD_CLOEXEC)) >= 0:
        return descriptor
    # That leaves macOS, glibc before 2.27, and sandboxes that forbid the call.
    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.dup(file.fileno())


def _reserve(size: int) -> Segment:
    unit = _HUGE_PAGE if size >= _HUGE_PAGE else mmap.PAGESIZE
    size = -(-max(size, 1) // unit) * unit
    descriptor = None
    try:
        descriptor = _nameless_file()
        os.fchmod(descriptor, 0o600)
        os.ftruncate(descriptor, size)
        if sys.platform == "linux":
            if size >= _HUGE_PAGE:
                _ask_for_huge_pages(descriptor, size)
            os.posix_fallocate(descriptor, 0, size)  # fail here, and not later with SIGBUS
        return attach(descriptor, uuid.uuid4().hex)
    except OSError as error:
        if descriptor is not None:
            os.close(descriptor)
        raise DataError(f"cannot reserve {size / 1e6:,.0f} MB of shared memory: {error}") from None


def shared_zeros(shape: int | tuple[int, ...], dtype: Any) -> Array:
    return np.ndarray(
        shape, dtype, content(_reserve(int(np.prod(shape)) * np.dtype(dtype).itemsize))
    )


def large_zeros(size: int, dtype: Any) -> Array:
    """Data that is large starts out in shared memory, so that workers need no second copy."""
    if size * np.dtype(dtype).itemsize >= 8 * _HUGE_PAGE:
        with contextlib.suppress(DataError):  # one process can do without shared memory
            return shared_zeros(size, dtype)
    return np.zeros(size, dtype)


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any = float) -> Array:
    """Private zeros that begin on a cache line, so that no vector straddles more than it must."""
    room = np.zeros(int(np.prod(shape)) * np.dtype(dtype).itemsize + _LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % _LINE)


def repeated(one: Array, count: int) -> Array:
    """An array of one number, seen as `count` copies that take no memory."""
    return np.ndarray(count, one.dtype, one[:1], strides=(0,))


def segment_of(array: Array) -> Segment | None:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    owner = owner.obj if isinstance(owner, memoryview) else owner
    return owner if isinstance(owner, Segment) else None


def share(tree: Any) -> Any:
    """A copy of nested named tuples with all their arrays in one shared segment."""

    def rebuilt(node: Any, change: Any) -> Any:
        if isinstance(node, tuple):
            return type(node)(*(rebuilt(child, change) for child in node))
        private = isinstance(node, np.ndarray) and node.size and segment_of(node) is None
        if private and node.strides == (0,):  # one number that stands for all
            return repeated(change(node[:1]), node.size)
        return change(node) if private else node

    def padded(array: Array) -> int:
        return -(-array.nbytes // 128) * 128

    arrays: list[Array] = []

    def note(array: Array) -> Array:
        arrays.append(array)
        return array

    rebuilt(tree, note)
    if not arrays:
        return tree
    free = shared_zeros(sum(map(padded, arrays)), np.uint8)

    def move(array: Array) -> Array:
        nonlocal free
        copy = free[: array.nbytes].view(array.dtype).reshape(array.shape)
        copy[...] = array
        free = free[padded(array) :]
        return copy

    return rebuilt(tree, move)


def whole_blocks(count: int, dtype: Any) -> int:
    """`count` items rounded up to fill 4 KiB, which divides the size of a page on every system."""
    per_block = _BLOCK // np.dtype(dtype).itemsize
    return -(-count // per_block) * per_block


def _lead(head: int, dtype: Any) -> int:
    """The items to leave unused before `head` items, so that their last block ends a page."""
    return -whole_blocks(head, dtype) % (mmap.PAGESIZE // np.dtype(dtype).itemsize)


def zeros_to_overlay(shape: int | tuple[int, ...], dtype: Any, head: int) -> Array:
    """Shared zeros, placed so that `overlay` can cover just their first `head` items.

    Rounding `head` up to whole pages instead would make results depend on the size of a page.
    """
    lead = _lead(head, dtype)
    return shared_zeros(lead + int(np.prod(shape)), dtype)[lead:].reshape(shape)


def zero_heads(shape: tuple[int, ...], head: int, dtype: Any, zeros: Callable[..., Array]) -> Array:
    """An array of this shape of rows, each of which starts with `head` items for `overlay`."""
    lead = _lead(head, dtype)
    width = lead + whole_blocks(head, dtype)
    return zeros(lead + math.prod(shape) * width, dtype)[lead:].reshape(*shape, width)


def overlay(head: Array, rest: Array) -> Array:
    """Return an array that maps the memory of `head` over the start of that of `rest`.

    They come from `zero_heads` and `zeros_to_overlay`. The page table selects between them, so a
    kernel needs no test for each coordinate.
    """
    if head.size == rest.size:
        return head
    lead = _lead(head.size, head.dtype) * head.itemsize
    size = lead + rest.nbytes
    if size >= _HUGE_PAGE:
        addresses = content(_reserve_addresses(size))
    else:  # the room for aligning it would be one more mapping, and their number is limited
        addresses = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    for source in (rest, head):
        segment = segment_of(source)
        assert segment is not None
        offset = offset_in(segment, source) - lead
        _map_over(addresses[: lead + source.nbytes], segment.descriptor, offset, _MAP_POPULATE)
    return addresses[lead:].view(rest.dtype)


def mappings_of_overlay(head: int, size: int, dtype: Any) -> int:
    """How many memory mappings it takes to overlay `head` items on a vector of this size."""
    if head in (0, size):
        return 0
    is_aligned = (_lead(head, dtype) + size) * np.dtype(dtype).itemsize >= _HUGE_PAGE
    return 3 if is_aligned else 2
