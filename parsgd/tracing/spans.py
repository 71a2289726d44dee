"""The records of a trace. Stored results hold these numbers, so new details go at the end."""

from typing import NamedTuple

import numpy as np

from parsgd.kernels.compiler import Records, record

COMPUTING, WAITING, MERGING, SENDING = ACTIVITIES = "computing", "waiting", "merging", "sending"


class Detail(NamedTuple):
    name: str
    activity: str
    caption: str


DETAILS = (
    # The first five are the reasons for a wait in `kernels/locks.py`.
    Detail("lock", WAITING, "waiting for the lock"),
    Detail("queue", WAITING, "waiting for room in the queue"),
    Detail("spin", WAITING, "spinning until something changes"),
    Detail("message", WAITING, "waiting for a message"),
    Detail("barrier", WAITING, "waiting for the slowest worker"),
    Detail("counter", WAITING, "waiting for a shared counter"),
    Detail("pause", WAITING, "waiting for all to pause"),
    Detail("read", COMPUTING, "reading weights, computing the gradient"),
    Detail("write", COMPUTING, "writing the update"),
    Detail("cache lines", COMPUTING, "fetching weights from other cores"),
    Detail("memory", COMPUTING, "fetching the row from memory"),
    Detail("rows", COMPUTING, "computing on its rows"),
    Detail("preparation", COMPUTING, "preparing"),
    Detail("other", COMPUTING, "other computing"),
    Detail("merge", MERGING, "merging"),
    Detail("strategy", MERGING, "the strategy's own code"),
    Detail("send", SENDING, "sending"),
    *(
        Detail("summed", each, f"{each}, known only as a total")
        for each in (COMPUTING, WAITING, MERGING)
    ),
)
LOCK, QUEUE, SPIN, MESSAGE, BARRIER, COUNTER, PAUSE = range(7)
READ, WRITE, CACHE_LINES, MEMORY, ROWS, PREPARATION, OTHER, MERGE, STRATEGY, SEND = range(7, 17)
SUMMED = range(17, 20)
# What each detail counts for in a diagnosis, where sending is part of merging.
SHARES = COMPUTING, WAITING, MERGING
SHARE_OF = np.array([min(ACTIVITIES.index(each.activity), 2) for each in DETAILS])

NO_UPDATE = -1
# `update` is the place in the run of the row or batch that is read or written.
SPAN = record(
    [("worker", "i4"), ("detail", "i4"), ("start", "f8"), ("end", "f8"), ("update", "i8")]
)
MOST_WEIGHTS = 3  # of a problem whose paths are kept: two, and an intercept
POINT = record(
    [("worker", "i4"), ("is_merge", "i4"), *((f"w{j}", "f8") for j in range(MOST_WEIGHTS))]
)
# A worker notes its weights after each of its first so many steps, and then ever less often.
STEPS_NOTED = 64


class Notes(NamedTuple):
    """What some processes have recorded since they were last asked."""

    spans: Records = np.zeros(0, SPAN)
    points: Records = np.zeros(0, POINT)

    def later_by(self, seconds: float) -> "Notes":
        spans = self.spans.copy()
        spans["start"] += seconds
        spans["end"] += seconds
        return self._replace(spans=spans)


def joined(notes: list[Notes]) -> Notes:
    return Notes(*map(np.concatenate, zip(Notes(), *notes, strict=True)))
