"""Notes where the weights of one process of a round strategy go, if there are only two."""

import numpy as np

from parsgd.engine.job import Job
from parsgd.engine.rounds.local_steps import LocalSteps
from parsgd.kernels.compiler import Records
from parsgd.tracing.spans import MOST_WEIGHTS, POINT, STEPS_NOTED

_POINTS_OF_ALL, _LEAST_OF_EACH, _MOST_OF_EACH = 1 << 14, 16, 1 << 11


class NoPath:
    def __init__(self, local: LocalSteps) -> None:
        self._local = local
        self.room = 0  # for further points
        self.latest: list[float] = []

    def train(self, rows: int) -> float:
        return self._local.train(rows)

    def note(self, is_merge: bool) -> None:
        """The weights may have moved, by the process's own step or by an exchange."""

    def take_points(self) -> Records:
        return np.zeros(0, POINT)


class Path(NoPath):
    def __init__(self, local: LocalSteps, job: Job, rank: int) -> None:
        super().__init__(local)
        self._job, self._rank = job, rank
        self.room = min(max(_POINTS_OF_ALL // job.processes, _LEAST_OF_EACH), _MOST_OF_EACH)
        self._points: list[tuple[float, ...]] = []
        self.latest = local.w.tolist()

    def train(self, rows: int) -> float:
        """In parts that end where a batch does anyway."""
        local, batch, counted = self._local, self._job.plan.batch_size, 0.0
        end, per_epoch = local.rows + rows, self._job.shards.visits(self._rank)
        while self.room and local.rows < end:
            part = batch * (1 + local.rows // batch // STEPS_NOTED)
            counted += local.train(min(part, end - local.rows, per_epoch - local.rows % per_epoch))
            self.note(is_merge=False)
        return counted + local.train(end - local.rows)

    def note(self, is_merge: bool) -> None:
        w = self._local.w.astype(float)
        w[self._job.penalty.unpenalised :] /= self._local.divisor
        if self.room and (latest := w.tolist()) != self.latest:
            self.room, self.latest = self.room - 1, latest
            is_merge &= self._job.processes > 1
            self._points.append((self._rank, is_merge, *latest, *[0.0] * (MOST_WEIGHTS - w.size)))

    def take_points(self) -> Records:
        self.note(is_merge=True)
        points, self._points = np.array(self._points, POINT), []
        return points


def path_for(local: LocalSteps, job: Job, rank: int) -> NoPath:
    return Path(local, job, rank) if job.traces_paths else NoPath(local)
