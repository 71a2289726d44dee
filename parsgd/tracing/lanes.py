"""Makes each process's spans cover the whole run, with no gap and no overlap."""

from collections.abc import Sequence

import numpy as np

from parsgd.kernels.compiler import Array, Records
from parsgd.tracing.spans import NO_UPDATE, PAUSE, SHARE_OF, SPAN, SUMMED

_ROUNDING = 1e-12  # of the run's length; a shorter gap is none


def spans_of(worker: object, detail: object, start: Array, end: Array) -> Records:
    spans = np.zeros(np.size(start), SPAN)
    spans["worker"], spans["detail"], spans["update"] = worker, detail, NO_UPDATE
    spans["start"], spans["end"] = start, end
    return spans


def by_worker(records: Records, workers: int) -> list[Records]:
    records = records[np.argsort(records["worker"], kind="stable")]
    return np.split(records, np.searchsorted(records["worker"], np.arange(1, workers)))


def whole_lane(
    worker: int, spans: Records, between: int, totals: Sequence[float], seconds: float
) -> Records:
    """One process's lane, from 0 to `seconds`.

    Args:
        spans: Those that it has noted, which may cover only a window of the run.
        between: The detail of what it does between two of them.
        totals: Its seconds of computing, waiting and merging. What the window lacks of them is
            laid out in summed spans before and after it.
    """
    spans = _in_order(spans, seconds)
    is_gap = spans["start"][1:] - spans["end"][:-1] > _ROUNDING * seconds
    gaps = spans_of(worker, between, spans["end"][:-1][is_gap], spans["start"][1:][is_gap])
    window = np.concatenate([spans, gaps])
    window = _run_together(window[np.argsort(window["start"], kind="stable")])
    seen = np.bincount(SHARE_OF[window["detail"]], window["end"] - window["start"], len(totals))
    left = np.maximum(np.array(totals) - seen, 0)
    first, last = (window["start"][0], window["end"][-1]) if window.size else (0.0, 0.0)
    before, after = _summed(worker, left, 0.0, first), _summed(worker, left, last, seconds)
    summed = [each[each["end"] - each["start"] > _ROUNDING * seconds] for each in (before, after)]
    return np.concatenate([summed[0], window, summed[1]])


def _in_order(spans: Records, seconds: float) -> Records:
    """The pauses are known for the whole run, and count only within the window."""
    is_own = spans["detail"] != PAUSE
    if not is_own.any():
        return spans[:0]
    first, last = spans["start"][is_own].min(), spans["end"][is_own].max()
    spans = spans[(spans["end"] >= first) & (spans["start"] <= last)]
    spans = spans[np.argsort(spans["start"], kind="stable")]
    spans["end"] = np.maximum.accumulate(spans["end"].clip(0, seconds))
    spans["start"] = np.maximum(spans["start"], np.append(0, spans["end"][:-1]))
    return spans[spans["end"] > spans["start"]]


def _run_together(spans: Records) -> Records:
    """Neighbours that differ only in their times become one."""
    if not spans.size:
        return spans
    labels = spans[["detail", "update"]]
    is_new = np.append(True, labels[1:] != labels[:-1])
    firsts = spans[is_new]
    firsts["end"] = spans["end"][np.append(is_new[1:], True)]
    return firsts


def _summed(worker: int, totals: Array, start: float, end: float) -> Records:
    shares = np.cumsum(totals) / totals.sum() if totals.any() else np.ones(totals.size)
    edges = np.append(start, np.minimum(start + (end - start) * shares, end))
    return spans_of(worker, list(SUMMED), edges[:-1], edges[1:])
