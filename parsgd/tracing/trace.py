"""The trace of a whole run, and the short part of it that a picture shows."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, Records
from parsgd.tracing.spans import (
    DETAILS,
    NO_UPDATE,
    PAUSE,
    POINT,
    READ,
    ROWS,
    SHARE_OF,
    SHARES,
    SPAN,
    SUMMED,
    WAITING,
    WRITE,
)

if TYPE_CHECKING:
    import pandas as pd

_MOST_LANES = 24
_READS_SHOWN, _ROUNDS_SHOWN = 8, 6  # of the busiest lane, and of the one with the fewest
_FEW_ROUNDS = 12  # a run with no more is shown whole
_VIEWS_TRIED = 15


class Landscape(NamedTuple):
    """The objective on a grid over two weights."""

    names: Array  # of the two
    x: Array
    y: Array
    values: Array  # y × x


@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    """A server has the number after the workers'."""

    spans: Records
    workers: int
    simulated: bool
    points: Records = dataclasses.field(default_factory=lambda: np.zeros(0, POINT))
    landscape: Landscape | None = None  # the points' w0 and w1 are then along its axes

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        spans = self.spans
        names, activities, _ = (
            np.array(each)[spans["detail"]] for each in zip(*DETAILS, strict=True)
        )
        updates = pd.Series(spans["update"], dtype="Int64").mask(spans["update"] == NO_UPDATE)
        columns = {"worker": spans["worker"].astype(int), "activity": activities}
        columns |= {"start": spans["start"], "end": spans["end"], "detail": names}
        return pd.DataFrame(columns | {"update": updates})

    def lane_name(self, worker: int) -> str:
        return "server" if worker == self.workers else f"worker {worker}"

    def usual_lanes(self) -> list[int]:
        """Of many, the first and the last, since stragglers, faults and the server come last."""
        lanes = np.unique(self.spans["worker"]).tolist()
        half = _MOST_LANES // 2
        return lanes if len(lanes) <= _MOST_LANES else lanes[:half] + lanes[-half:]

    def usual_view(self) -> tuple[float, float]:
        """A few rounds or updates, of a typical length, in which as many lanes as can be work."""
        spans = self.spans[np.isin(self.spans["worker"], self.usual_lanes())]
        work = spans[np.isin(spans["detail"], (READ, ROWS))]
        counts = np.bincount(work["worker"], minlength=1)
        if (work["detail"] == READ).any():
            lane, count = counts.argmax(), _READS_SHOWN
        elif counts.max() > _FEW_ROUNDS:
            lane, count = np.where(counts, counts, counts.max()).argmin(), _ROUNDS_SHOWN
        else:
            return 0.0, float(spans["end"].max(initial=0))
        starts = work["start"][work["worker"] == lane]
        if starts.size <= count:
            return float(work["start"].min()), float(work["end"].max())
        firsts = np.unique(np.linspace(0, starts.size - count - 1, _VIEWS_TRIED).astype(int))
        views = [(float(starts[k]), float(starts[k + count])) for k in firsts]
        scores = [_clarity(within(spans, *view)) for view in views]
        clearest = [view for view, score in zip(views, scores, strict=True) if score == max(scores)]
        length, waiting = np.median(np.diff(clearest)), _waiting(spans, -np.inf, np.inf)

        def oddness(view: tuple[float, float]) -> float:
            return abs(np.log((view[1] - view[0]) / length)) + 4 * abs(
                _waiting(spans, *view) - waiting
            )

        return min(clearest, key=oddness)

    def excerpt(self) -> dict[str, list[float]]:
        """What the usual timeline shows, as plain lists."""
        start, end = self.usual_view()
        spans = within(self.spans, start, end)
        spans = spans[np.isin(spans["worker"], self.usual_lanes()) | (spans["detail"] == WRITE)]
        columns = {name: spans[name].tolist() for name in SPAN.names or ()}
        return columns | {"view": [start, end]}

    @classmethod
    def from_excerpt(
        cls, excerpt: dict[str, list[float]], workers: int, simulated: bool
    ) -> "Trace":
        spans = np.zeros(len(excerpt["start"]), SPAN)
        for name in SPAN.names or ():
            spans[name] = excerpt[name]
        return cls(spans, workers, simulated)

    def arrays(self) -> dict[str, Array]:
        landscape = self.landscape._asdict() if self.landscape else {}
        return {"spans": self.spans, "points": self.points, **landscape}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], workers: int, simulated: bool) -> "Trace":
        has_landscape = "values" in arrays
        landscape = (
            Landscape(*map(arrays.__getitem__, Landscape._fields)) if has_landscape else None
        )
        return cls(arrays["spans"], workers, simulated, arrays["points"], landscape)


def within(spans: Records, start: float, end: float) -> Records:
    """Those that overlap this time."""
    return spans[(spans["end"] > start) & (spans["start"] < end)]


def _waiting(spans: Records, start: float, end: float) -> float:
    """Its share of this time, in the spans that are not summed."""
    spans = spans[~np.isin(spans["detail"], SUMMED)]
    seconds = spans["end"].clip(start, end) - spans["start"].clip(start, end)
    is_waiting = SHARE_OF[spans["detail"]] == SHARES.index(WAITING)
    return float(seconds[is_waiting].sum() / (seconds.sum() or 1))


def _clarity(spans: Records) -> tuple[int, int, int]:
    details, lanes = spans["detail"], spans["worker"]
    summed, working = np.isin(details, SUMMED), np.isin(details, (READ, WRITE, ROWS))
    return np.unique(lanes[working]).size, -np.unique(lanes[summed]).size, -int(PAUSE in details)
