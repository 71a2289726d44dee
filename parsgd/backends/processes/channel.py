"""Messages between the parent and a worker. Arrays in shared memory travel as references."""

import io
import pickle
import socket
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from parsgd.kernels.memory import Segment, attach, content, offset_in, segment_of
from parsgd.kernels.shipping import Shipment, forget_edited, ship

_DESCRIPTORS_AT_ONCE = 200  # Linux accepts at most 253 in one message


def serialize(message: Any) -> tuple[Shipment, dict[str, Segment]]:
    """Pickle a message, and return it with the shared-memory segments that it refers to."""
    segments: dict[str, Segment] = {}

    def reference(thing: Any) -> Any:
        if type(thing) is not np.ndarray or (segment := segment_of(thing)) is None:
            return None
        segments[segment.identity] = segment
        offset = offset_in(segment, thing)
        return segment.identity, thing.shape, thing.dtype.str, offset, thing.strides

    try:
        return ship(message, reference), dict(segments)
    finally:  # the pickler's class sits in a reference cycle, which must not keep the memory alive
        segments.clear()


class _Unpickler(pickle.Unpickler):
    segments: dict[str, Segment]

    def persistent_load(self, reference: Any) -> Any:
        identity, shape, dtype, offset, strides = reference
        return np.ndarray(shape, dtype, content(self.segments[identity]), offset, strides)


def deserialize(shipment: Shipment, segments: dict[str, Segment]) -> Any:
    forget_edited(shipment.versions)
    unpickler = _Unpickler(io.BytesIO(shipment.payload))
    unpickler.segments = segments
    return unpickler.load()


def send_segments(connection: Connection, segments: list[Segment]) -> None:
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as sock:
        for first in range(0, len(segments), _DESCRIPTORS_AT_ONCE):
            some = segments[first : first + _DESCRIPTORS_AT_ONCE]
            reduction.sendfds(sock, [segment.descriptor for segment in some])


def receive_segments(connection: Connection, identities: list[str]) -> dict[str, Segment]:
    descriptors: list[int] = []
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as sock:
        while left := len(identities) - len(descriptors):
            descriptors += reduction.recvfds(sock, min(left, _DESCRIPTORS_AT_ONCE))
    return {
        name: attach(number, name) for name, number in zip(identities, descriptors, strict=True)
    }
