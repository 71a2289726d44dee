"""Where the time of one process of a round strategy goes, for a diagnosis and a trace."""

import numpy as np

from parsgd.engine.job import Job
from parsgd.kernels.compiler import Records
from parsgd.tracing.spans import DETAILS, NO_UPDATE, SHARE_OF, SHARES, SPAN

# The spans that a trace keeps: the first so many of all workers, of each one, and of the server.
_OF_ALL, _LEAST_OF_EACH, _MOST_OF_EACH, _OF_SERVER = 1 << 16, 32, 1 << 12, 1 << 14


class Timesheet:
    def __init__(self) -> None:
        self.seconds = [0.0] * len(DETAILS)
        self.room = 0  # for further spans
        self._spans: list[tuple[int, int, float, float, int]] = []
        self._rank = 0

    def keep_spans(self, job: Job, rank: int) -> None:
        of_each = min(max(_OF_ALL // job.workers, _LEAST_OF_EACH), _MOST_OF_EACH)
        self._rank, self.room = rank, _OF_SERVER if rank == job.workers else of_each

    def book(self, detail: int, start: float, end: float) -> None:
        self.seconds[detail] += end - start
        if self.room and end > start:
            self.room -= 1
            self._spans.append((self._rank, detail, start, end, NO_UPDATE))

    def total(self, activity: str) -> float:
        """That of computing, waiting or merging."""
        return float(np.array(self.seconds)[SHARES.index(activity) == SHARE_OF].sum())

    def take_spans(self) -> Records:
        spans, self._spans = np.array(self._spans, SPAN), []
        return spans
