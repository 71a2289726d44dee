"""Pickles a data set for other processes, without copies of what lies behind its views."""

import collections
import io
import mmap
import pickle
import random
from typing import Any, NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.models.pytorch.copying import pickler_class
from parsgd.models.pytorch.library import load_torch


def _held(number: int) -> Any:
    raise RuntimeError("only a parcel can load this")


class Parcel:
    """The thing as it is now. Its arrays are only referred to, until the parcel is pickled.

    What is unpickled is then the thing itself.
    """

    def __init__(self, thing: Any) -> None:
        torch, stream = load_torch(), io.BytesIO()
        kinds = np.random.Generator, np.random.RandomState, random.Random, torch.Generator
        arrays, generators = list[Any](), list[Any]()

        class Pickler(pickler_class()):  # type: ignore[misc]
            def reducer_override(self, value: Any) -> Any:
                if isinstance(value, kinds):
                    generators.append(value)
                if not _is_plain_array(value):
                    return super().reducer_override(value)
                arrays.append(value)
                return _held, (len(arrays) - 1,)

        self.generators, self._arrays = generators, arrays
        self._buffers: list[pickle.PickleBuffer] = []  # such as those of an Arrow table
        self.error: Exception | None = None
        try:
            Pickler(stream, 5, buffer_callback=self._buffers.append).dump(thing)
        except Exception as error:  # an object may raise anything; one process needs no pickle
            self.error = error.with_traceback(None)
        self._payload = stream.getvalue()

    def __reduce__(self) -> Any:
        buffers = [bytearray(buffer.raw()) for buffer in self._buffers]
        return _opened, (self._payload, _compact(self._arrays), buffers)


def _opened(payload: bytes, arrays: list[Any], buffers: list[bytearray]) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return arrays.__getitem__ if found is _held else found

    return Unpickler(io.BytesIO(payload), buffers=buffers).load()


def _is_plain_array(value: Any) -> bool:
    if type(value) in (np.ndarray, np.memmap):
        return not value.dtype.hasobject
    torch = load_torch()
    if type(value) is not torch.Tensor or value.layout != torch.strided or vars(value):
        return False
    is_special = value.is_nested or value.is_quantized or value.is_conj() or value.is_neg()
    return value.is_cpu and not (is_special or value.requires_grad)


class _Call(NamedTuple):
    """It is unpickled as the result of the call."""

    function: Any
    arguments: tuple[Any, ...]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.function, self.arguments


def _compact(arrays: list[Any]) -> list[Any]:
    """For each block of memory, whichever is smaller: that block once, or its views' contents."""
    views = [_ArrayView(x) if isinstance(x, np.ndarray) else _TensorView(x) for x in arrays]
    contents = collections.Counter[int]()
    for view, array in zip(views, arrays, strict=True):
        contents[view.address] += array.nbytes
    blocks: dict[int, Any] = {}
    sent = []
    for view in views:
        if contents[view.address] < view.block_bytes:
            sent.append(view.alone())
            continue
        if view.address not in blocks:
            blocks[view.address] = view.block()
        sent.append(view.within(blocks[view.address]))
    return sent


class _TensorView:
    def __init__(self, tensor: Any) -> None:
        self._tensor, self._storage = tensor, tensor.untyped_storage()
        self.address, self.block_bytes = self._storage._cdata, self._storage.nbytes()

    def alone(self) -> Any:
        tensor = self._tensor
        return _TensorView(copy := tensor.clone()).within(_bytes_of(copy.untyped_storage()))

    def block(self) -> Array:
        return _bytes_of(self._storage)

    def within(self, block: Array) -> _Call:
        tensor = self._tensor
        place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        return _Call(_tensor_in, (block, tensor.dtype, *place))


def _bytes_of(storage: Any) -> Array:
    torch = load_torch()
    return torch.empty(0, dtype=torch.uint8).set_(storage).numpy()


def _tensor_in(block: Array, dtype: Any, offset: int, shape: Any, strides: Any) -> Any:
    torch = load_torch()
    storage = torch.from_numpy(block).untyped_storage()
    return torch.empty(0, dtype=dtype).set_(storage, offset, shape, strides)


class _ArrayView:
    def __init__(self, array: Array) -> None:
        self._array = self._root = owner = array
        while (owner := getattr(owner, "base", None)) is not None:  # type: ignore[assignment]
            if isinstance(owner, np.ndarray) and owner.flags.forc:
                self._root = owner
        root = self._root
        # Another process maps the same file, which may not fit in memory.
        is_mapped = isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap)
        self._file = getattr(root, "filename", None) if is_mapped else None
        self.address = id(root)
        self.block_bytes = 0 if self._file else root.nbytes if root.flags.forc else np.inf

    def alone(self) -> Array:
        return np.asarray(self._array)

    def block(self) -> Any:
        root: Any = self._root
        if not self._file:
            return np.asarray(root)
        order = "F" if np.isfortran(root) else "C"
        return _Call(np.memmap, (self._file, root.dtype, "c", root.offset, root.shape, order))

    def within(self, block: Any) -> Any:
        array = self._array
        if array is self._root:
            return block
        offset = array.ctypes.data - self._root.ctypes.data
        return _Call(np.ndarray, (array.shape, array.dtype, block, offset, array.strides))
