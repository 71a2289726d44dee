"""Worker processes, started as clean interpreters and kept between runs."""

import atexit
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

from parsgd.backends.processes.channel import send_segments, serialize
from parsgd.errors import WorkerError
from parsgd.support.interrupts import STOP_SIGNALS

# The thread ends the worker when standard input closes, which happens however the parent ends.
# Kernels release the GIL, so this works even while the worker is in a spin loop.
# A scheduler signals every process of a job, and the parent needs its workers to keep the work.
# So they do nothing on those signals. With SIG_IGN, neither would the programs that they start.
_BOOT = """
import json, os, signal, sys, threading
for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
sys.path[:] = json.loads(sys.argv[2])
from parsgd.backends.processes.worker import serve
serve(int(sys.argv[1]))
"""
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # it has been deleted
        return None


def _import_path() -> list[str]:
    folder = _working_folder()
    entries = (os.fsdecode(entry) for entry in sys.path if isinstance(entry, str | os.PathLike))
    return [os.path.abspath(entry) for entry in entries if folder or os.path.isabs(entry)]


def _environment() -> dict[str, str]:
    return os.environ | dict.fromkeys(_ONE_THREAD, "1")


@contextlib.contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """A child inherits the mask, which protects it until it has set its handlers."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _Process:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with _stop_signals_blocked(), ours, theirs:
            boot = [_BOOT, str(theirs.fileno()), json.dumps(_import_path())]
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-c", *boot],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=_environment(),
                cwd=None if _working_folder() else os.sep,
                process_group=0,  # so that the terminal's signals reach only the parent
            )
            self.connection = Connection(ours.detach())
        self.segments: set[str] = set()
        _all_processes.add(self)

    def drop_dead_segments(self) -> None:
        self.segments = {name for name in self.segments if name in _segments}
        with contextlib.suppress(OSError):
            self.connection.send(("close", self.segments))

    def disconnect(self) -> None:
        _all_processes.discard(self)
        self.connection.close()
        if self.child.stdin:
            self.child.stdin.close()

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()
        self.disconnect()


_all_processes: set[_Process] = set()
_idle: list[_Process] = []
_idle_lock = threading.RLock()
_segments: dict[str, Any] = {}  # live shared-memory segments that were sent to a worker
_hooked = False


def _segment_died(identity: str) -> None:
    """Tell idle workers to unmap a segment that the parent dropped, so its memory is freed."""
    del _segments[identity]
    with _idle_lock:
        for process in [process for process in _idle if identity in process.segments]:
            process.drop_dead_segments()


def shutdown() -> None:
    """End the idle workers. The next parallel run starts new ones."""
    with _idle_lock:
        while _idle:
            _idle.pop().kill()


def _disown() -> None:
    """In a forked child, drop the connections to the workers, which belong to the parent."""
    global _idle_lock
    _idle_lock = threading.RLock()
    _idle.clear()
    for process in list(_all_processes):
        process.disconnect()
        process.child.returncode = 0


class WorkerGroup:
    """The processes of one run. If one fails, all are killed, since it may have held a lock."""

    def __init__(self, size: int) -> None:
        global _hooked
        self._members: list[_Process] = []
        self._busy = False
        with _idle_lock:
            if not _hooked:
                _hooked = True
                atexit.register(shutdown)
                os.register_at_fork(after_in_child=_disown)
            while _idle and len(self._members) < size:
                process = _idle.pop(0)
                if process.child.poll() is None:
                    self._members.append(process)
                else:
                    process.disconnect()
        try:
            while len(self._members) < size:
                self._members.append(_Process())
        except OSError as error:
            self._busy = True
            self.close()
            raise WorkerError(f"cannot start {size} worker processes: {error}") from None

    @property
    def pids(self) -> list[int]:
        return [process.child.pid for process in self._members]

    def open(self, build: Any, arguments: tuple[Any, ...]) -> None:
        """Have each process construct `build(rank, *arguments)`."""
        shipment, segments = serialize((build, arguments))
        setting = _import_path(), _working_folder(), _environment()
        for identity, segment in segments.items():
            if identity not in _segments:
                _segments[identity] = weakref.finalize(segment, _segment_died, identity)
                _segments[identity].atexit = False
        self._busy = True
        for rank, process in enumerate(self._members):
            new = [identity for identity in segments if identity not in process.segments]
            process.segments.update(new)
            with contextlib.suppress(OSError):  # `_replies` detects a dead worker
                process.connection.send(("open", setting, new, shipment, rank))
                send_segments(process.connection, [segments[identity] for identity in new])
        self._replies()

    def call(self, method: str, *arguments: Any) -> list[Any]:
        return self.call_each(method, [arguments] * len(self._members))

    def call_each(self, method: str, each: list[tuple[Any, ...]]) -> list[Any]:
        """Each process gets arguments of its own."""
        self._busy = True
        for process, arguments in zip(self._members, each, strict=True):
            with contextlib.suppress(OSError):
                process.connection.send(("call", method, *arguments))
        return self._replies()

    def _replies(self) -> list[Any]:
        ranks = {process.connection: rank for rank, process in enumerate(self._members)}
        replies: dict[int, Any] = {}
        while len(replies) < len(ranks):
            ready: Any = wait(list(ranks))
            for connection in ready:
                rank = ranks[connection]
                try:
                    failure, replies[rank] = connection.recv()
                except (EOFError, OSError):
                    raise WorkerError(self._describe_exit(rank)) from None
                if failure:
                    error = WorkerError(f"worker process {rank} failed with {failure[0]}")
                    error.add_note(failure[1])
                    raise error
        self._busy = False
        return [replies[rank] for rank in range(len(ranks))]

    def _describe_exit(self, rank: int) -> str:
        code = self._members[rank].child.wait()
        if code >= 0:
            return f"worker process {rank} exited with status {code}"
        causes = {
            -signal.SIGKILL: "; the system may have run out of memory",
            -signal.SIGSEGV: "; look for an index out of bounds with NUMBA_BOUNDSCHECK=1",
        }
        name = signal.Signals(-code).name
        return f"worker process {rank} was killed by {name}{causes.get(code, '')}"

    def close(self) -> None:
        members, self._members = self._members, []
        if self._busy:
            for process in members:
                process.child.kill()
            for process in members:
                process.kill()
            return
        with _idle_lock:
            for process in members:
                process.drop_dead_segments()
            _idle[:0] = members
