"""Draws one lane for each worker, with what it does along the time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from parsgd.errors import OptionError, real_number, whole_number
from parsgd.kernels.compiler import Array, Records
from parsgd.support.drawing import LEGEND_BESIDE, axes_or_new
from parsgd.tracing.spans import (
    ACTIVITIES,
    CACHE_LINES,
    DETAILS,
    READ,
    SHARE_OF,
    SHARES,
    SUMMED,
    WRITE,
)
from parsgd.tracing.trace import Trace, within

# Computing is blue, merging and sending are green, and waiting is warm and hatched, so that the
# three also differ in grey.
_COLOURS = {
    "read": "#8FBFE0",
    "rows": "#4C8FC4",
    "write": "#0B3C6B",
    "cache lines": "#B9A6DC",
    "memory": "#7A66B3",
    "preparation": "#7A66B3",
    "other": "#DCE9F3",
    "merge": "#1B7F5A",
    "strategy": "#5FB08D",
    "send": "#B5E3A1",
    "lock": "#F2A65A",
    "queue": "#F4D35E",
    "barrier": "#F2A65A",
    "message": "#F6C9B8",
    "counter": "#E08E8E",
    "spin": "#E08E8E",
    "pause": "#D9D9D9",
}
_SUMMED_COLOURS = dict(zip(ACTIVITIES, ("#DCE9F3", "#FBE9D5", "#D8EEE4"), strict=False))
_HATCHES = {"queue": "xxxx", "message": "\\\\\\\\", "summed": "..."}
_UNITS = (1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")
_BAR, _STALE = 0.62, "#C1121F"
_VISIBLE = 5e-4  # a share of all lanes
_MOST_OUTLINED = 1500  # with more spans, their outlines would hide them


def timeline(
    trace: Trace,
    ax: Axes | None = None,
    start: float | None = None,
    end: float | None = None,
    workers: Sequence[int] | None = None,
    legend: bool = True,
) -> Axes:
    """Draw what each worker does from `start` to `end`, which are by default a few rounds apart.

    Under a per-sample strategy, one update is outlined from its read to its write, and a triangle
    marks each write that overtook it. Their number is its staleness.
    """
    lanes = trace.usual_lanes() if workers is None else _chosen_lanes(trace, workers)
    start, end = _view(trace, start, end)
    spans = within(trace.spans[np.isin(trace.spans["worker"], lanes)], start, end)
    ax = axes_or_new(ax, max(2.4, 1.2 + 0.3 * len(lanes)))
    # A short view late in the run is timed from its own start.
    origin = start if start > 10 * (end - start) else 0.0
    unit, unit_name = next((each for each in _UNITS if end - origin >= 2 * each[0]), _UNITS[-1])
    shown = spans.copy()
    for side in "start", "end":
        shown[side] = (spans[side].clip(start, end) - origin) / unit
    shown["worker"] = np.searchsorted(lanes, spans["worker"])

    handles = [_draw_bars(ax, shown, detail) for detail in _in_legend_order(shown)]
    is_whole = (spans["start"] >= start) & (spans["end"] <= end)
    hidden = trace.spans[(trace.spans["detail"] == WRITE) & ~np.isin(trace.spans["worker"], lanes)]
    handles += _mark_stale_update(ax, shown, is_whole, (hidden["end"] - origin) / unit)
    for place in np.flatnonzero(np.diff(lanes) > 1):  # some lanes are left out here
        ax.axhline(place + 0.5, color="#555555", linewidth=0.8, linestyle=":")
    clock = f"simulated {unit_name}" if trace.simulated else unit_name
    ax.set_xlabel(f"{clock} after {origin:.4g} s" if origin else clock)
    ax.set(xlim=((start - origin) / unit, (end - origin) / unit), ylim=(len(lanes) - 0.4, -0.7))
    ax.set_yticks(range(len(lanes)), map(trace.lane_name, lanes), fontsize=8)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    if legend:
        ax.legend(handles=handles, **LEGEND_BESIDE)
    return ax


def shares_in_words(trace: Trace) -> str:
    """Of the workers' time in the whole run."""
    spans = trace.spans[trace.spans["worker"] < trace.workers]
    seconds = np.bincount(SHARE_OF[spans["detail"]], spans["end"] - spans["start"], len(SHARES))
    shares = zip(SHARES, seconds / (seconds.sum() or 1), strict=True)
    words = ", ".join(f"{share:.0%} {name}" for name, share in shares if share >= 0.005)
    single = spans[(SHARE_OF[spans["detail"]] == 0) & ~np.isin(spans["detail"], SUMMED)]
    computing = np.bincount(single["detail"], single["end"] - single["start"], len(DETAILS))
    if computing[CACHE_LINES]:
        share = computing[CACHE_LINES] / computing.sum()
        words += f"; about {share:.0%} of the computing is fetching"
    return words


def _chosen_lanes(trace: Trace, workers: Sequence[int]) -> list[int]:
    last = int(trace.spans["worker"].max(initial=0))
    if np.ndim(workers) != 1 or not len(workers):
        raise OptionError(f"workers must be a list of workers' numbers, not {workers!r}")
    return sorted({whole_number("each of workers", each, 0, last) for each in workers})


def _view(trace: Trace, start: float | None, end: float | None) -> tuple[float, float]:
    last = float(trace.spans["end"].max(initial=0))
    if not last:
        raise OptionError("this run took no time, so it has no timeline")
    if start is None and end is None:
        return trace.usual_view()
    start = real_number("start", start or 0, least=0, below=last)
    return start, last if end is None else real_number("end", end, above=start)


def _in_legend_order(spans: Records) -> list[int]:
    """Those that can be seen."""
    seconds = np.bincount(spans["detail"], spans["end"] - spans["start"], minlength=1)
    details = np.flatnonzero(seconds > _VISIBLE * seconds.sum()).tolist()
    return sorted(details, key=lambda k: (k in SUMMED, ACTIVITIES.index(DETAILS[k].activity)))


def _draw_bars(ax: Axes, spans: Records, detail: int) -> Patch:
    name, activity, caption = DETAILS[detail]
    look: dict[str, Any] = {
        "facecolor": _COLOURS.get(name) or _SUMMED_COLOURS[activity],
        "hatch": _HATCHES.get(name, "////" if activity == "waiting" else None),
        "edgecolor": "white",
        "linewidth": 0.3 if spans.size <= _MOST_OUTLINED else 0,
    }
    own = spans[spans["detail"] == detail]
    for lane in np.unique(own["worker"]).tolist():
        bars = own[own["worker"] == lane]
        extents = np.column_stack([bars["start"], bars["end"] - bars["start"]])
        ax.broken_barh(extents.tolist(), (lane - _BAR / 2, _BAR), **look)
    return Patch(label=caption, **look)


def _mark_stale_update(ax: Axes, spans: Records, is_whole: Array, hidden: Array) -> list[Any]:
    """An update in view of about the mean staleness. Other lanes' writes end at `hidden`."""
    reads, writes = (spans[is_whole & (spans["detail"] == each)] for each in (READ, WRITE))
    _, at_read, at_write = np.intersect1d(reads["update"], writes["update"], return_indices=True)
    if not at_read.size:
        return []
    reads, own_writes = reads[at_read], writes[at_write]
    ends = np.sort(spans[spans["detail"] == WRITE], order="end")
    firsts = np.searchsorted(ends["end"], reads["start"], "right")
    lasts = np.searchsorted(ends["end"], own_writes["end"], "left")
    from_mean = abs(lasts - firsts - (lasts - firsts).mean())
    typical = np.flatnonzero(from_mean == from_mean.min())
    k = typical[np.argsort(reads["start"][typical])[typical.size // 2]]
    read, write, others = reads[k], own_writes[k], ends[firsts[k] : lasts[k]]
    ax.axvspan(read["start"], write["end"], color=_STALE, alpha=0.07, linewidth=0, zorder=0)
    look: dict[str, Any] = {"facecolor": "none", "edgecolor": _STALE, "linewidth": 1.4}
    for span in read, write:
        extent = span["start"], span["end"] - span["start"]
        ax.broken_barh([extent], (span["worker"] - _BAR / 2, _BAR), zorder=3, **look)
    unseen = np.count_nonzero((hidden > read["start"]) & (hidden < write["end"]))
    if not (count := others.size + unseen):
        return [Patch(label="one update; no write overtook its read", **look)]
    words = "the write that overtook" if count == 1 else f"the {count} writes that overtook"
    words += f" its read,\n{unseen} of them in other lanes" if unseen else " its read"
    marks = ax.plot(
        others["end"],
        others["worker"] - _BAR / 2 - 0.08,
        "v",
        color=_STALE,
        markersize=5,
        label=words,
    )
    return [Patch(label="one update's read and write", **look), *marks]
