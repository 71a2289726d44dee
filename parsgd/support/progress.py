"""A progress bar on standard error, for work that turns out to be long."""

import sys
import threading
from typing import Any

_QUIET_SECONDS = 1.0


def _new_bar(label: str) -> Any:
    """One of plain text, which a notebook can show with no widgets installed."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # no background thread may compete with a timed run

    Bar.set_lock(threading.RLock())  # tqdm's own is a semaphore, which a killed process leaks
    return Bar(
        desc=label,
        total=1,
        bar_format="{desc} {percentage:3.0f}% |{bar}| {remaining} left",
        delay=_QUIET_SECONDS,
        miniters=0,
        smoothing=0,
        leave=False,
    )


class ProgressBar:
    """A bar that appears once the work has lasted a second, and is drawn only by `show`."""

    def __init__(self, label: str, wanted: bool | None) -> None:
        if wanted is None:
            wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._label, self._wanted = label, wanted
        self._bar: Any = None

    def show(self, share: float, label: str | None = None) -> None:
        if self._bar is not None:
            self._bar.set_description_str(label or self._label, refresh=False)
            self._bar.update(min(share, 1) - self._bar.n)

    def __enter__(self) -> "ProgressBar":
        if self._wanted and sys.stderr is not None:
            self._bar = _new_bar(self._label)
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
