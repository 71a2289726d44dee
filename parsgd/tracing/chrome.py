"""Writes a trace in Chrome's JSON format, which Perfetto opens."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from parsgd.errors import OptionError
from parsgd.storage.writing import write_text
from parsgd.tracing.spans import DETAILS, NO_UPDATE
from parsgd.tracing.trace import Trace

_OPENING = '{"otherData": {"written by": "parsgd"}'


def save_trace(trace: Trace, title: str, path: Path) -> None:
    """The run is one process there, and each worker is a thread of it."""
    if os.path.lexists(path) and not _is_replaceable(path):
        raise OptionError(f"{path} is no trace of parsgd's, so it will not be replaced")
    events = [_name("process_name", 0, title + (", simulated" if trace.simulated else ""))]
    for worker in np.unique(trace.spans["worker"]).tolist():
        events.append(_name("thread_name", worker, trace.lane_name(worker)))
    for worker, detail, start, end, update in trace.spans.tolist():
        # Perfetto keeps whole nanoseconds, and would drop a span that rounding made overlap.
        first, last, kind = round(1e9 * start), round(1e9 * end), DETAILS[detail]
        facts: dict[str, Any] = {"detail": kind.name}
        if update != NO_UPDATE:
            facts["update"] = update
        event = {"name": kind.activity, "cat": kind.name, "ph": "X", "pid": 1, "tid": worker + 1}
        events.append(event | {"ts": first / 1e3, "dur": (last - first) / 1e3, "args": facts})
    write_text(
        path, f'{_OPENING}, "displayTimeUnit": "ns", "traceEvents": {json.dumps(events)}}}\n'
    )


def _name(kind: str, worker: int, name: str) -> dict[str, Any]:
    return {"name": kind, "ph": "M", "pid": 1, "tid": worker + 1, "args": {"name": name}}


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_OPENING)) in (b"", _OPENING.encode())
