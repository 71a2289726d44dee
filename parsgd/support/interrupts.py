"""Turns Ctrl-C and SIGTERM into a request to stop, so that trained work can be kept."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from parsgd.support.notices import tell

INTERRUPTED, TERMINATED = 128 + signal.SIGINT, 128 + signal.SIGTERM  # exit statuses, as in a shell
# The signals that ask a job to stop, with their handlers in a program that has set none.
STOP_SIGNALS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}
# A launcher such as mpiexec or timeout passes on a signal that its children also got directly.
# So signals that come this close together are one request.
_ECHO_SECONDS = 0.5
# The time that a program has to save its result. Slurm and Kubernetes allow half as much.
_GRACE_SECONDS = 60.0


class Interrupt:
    """Whether a signal has asked the work to stop. See `deferred_interrupt`."""

    def __init__(self) -> None:
        self._received: set[int] = set()
        self._echoes_end = 0.0
        self._undo: contextlib.ExitStack | None = None

    def defer(self) -> None:
        """There is work to keep from now on. A handler of the program's own stays in place."""
        if self is not _current or self._undo is not None:
            return
        self._undo = contextlib.ExitStack()
        self._undo.callback(self._restore_handlers)
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            self._undo.enter_context(_exit_at_second_sigterm())
        for number, usual in STOP_SIGNALS.items():
            if signal.getsignal(number) is usual:
                signal.signal(number, self._receive)

    def is_set(self) -> bool:
        return bool(self._received)

    @property
    def exit_status(self) -> int:
        """The status with which a command reports the signal, or 0 if none has come."""
        return 128 + max(self._received) if self._received else 0

    def _receive(self, number: int, _: Any) -> None:
        if not self._received:
            self._echoes_end = time.monotonic() + _ECHO_SECONDS
        self._received.add(number)
        if number == signal.SIGINT and time.monotonic() > self._echoes_end:
            raise KeyboardInterrupt

    def _restore_handlers(self) -> None:
        for number, usual in STOP_SIGNALS.items():
            if signal.getsignal(number) == self._receive:
                signal.signal(number, usual)

    def _release(self) -> None:
        if self._undo is not None:
            with self._undo:  # an echo must not end the program before it has saved
                if (left := self._echoes_end - time.monotonic()) > 0:
                    time.sleep(left)


_current: Interrupt | None = None  # that of the main thread's outermost block
_is_terminated = False  # a deferred SIGTERM has yet to end the program


@contextlib.contextmanager
def deferred_interrupt() -> Iterator[Interrupt]:
    """Yield an `Interrupt`, which a signal sets once its `defer` has been called.

    Until then, and outside the main thread, signals act as usual. So does a second signal. Nested
    blocks share one `Interrupt`, so a caller's block protects what it does with a run's result.

    SIGTERM is only put off: it ends the program at the next block, or after `_GRACE_SECONDS`.
    """
    global _current
    if threading.current_thread() is not threading.main_thread():
        yield Interrupt()
    elif _current is not None:
        yield _current
    elif _is_terminated:
        raise SystemExit(TERMINATED)
    else:
        _current = interrupt = Interrupt()
        try:
            yield interrupt
        finally:
            _current = None
            interrupt._release()
            if interrupt.exit_status == TERMINATED:
                _terminate_later()


def raise_interruption() -> NoReturn:
    """Pass on the signal that stopped a run, for a caller that has no use for unfinished work."""
    raise SystemExit(TERMINATED) if _is_terminated else KeyboardInterrupt


def _terminate_later() -> None:
    global _is_terminated
    _is_terminated = True
    timer = threading.Timer(_GRACE_SECONDS, os.kill, (os.getpid(), signal.SIGTERM))
    timer.daemon = True
    timer.start()
    tell([f"stopped by SIGTERM; this program ends within {_GRACE_SECONDS:g} s"])


@contextlib.contextmanager
def _exit_at_second_sigterm() -> Iterator[None]:
    """Count SIGTERMs in a thread, since no handler runs while a kernel hangs in the main one."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    earlier = signal.set_wakeup_fd(writer)

    def watch() -> None:
        first = None
        while (byte := os.read(reader, 1)) != b"\0":
            if earlier != -1:  # an event loop learns of its own signals in the same way
                with contextlib.suppress(OSError):
                    os.write(earlier, byte)
            if byte[0] == signal.SIGTERM:
                first = first or time.monotonic()
                if time.monotonic() > first + _ECHO_SECONDS:
                    os._exit(TERMINATED)

    watcher = threading.Thread(target=watch, daemon=True)
    try:
        watcher.start()
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        os.write(writer, b"\0")
        if watcher.is_alive():
            watcher.join()
        os.close(reader)
        os.close(writer)


def _forget_parent() -> None:
    """A child that is forked during a run has no work to keep, so `terminate` must end it."""
    global _current, _is_terminated
    if _current is not None and _current._undo is not None:
        _current._restore_handlers()
        signal.set_wakeup_fd(-1)
    _current, _is_terminated = None, False


os.register_at_fork(after_in_child=_forget_parent)
