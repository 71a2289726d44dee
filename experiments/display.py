"""The studies' wording, tables and figures."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import parsgd

LINES = "o-", "s--", "^:", "D-.", "v-", "P--"  # formats that can be told apart also in grey


def describe(problem: parsgd.Problem) -> str:
    return f"{problem.name}, {problem.rows:,} × {problem.features:,}"


def ratio(row: Any, column: str = "throughput_speedup") -> str:
    """A ratio to Sequential with its interval, or the reason that there is none."""
    doubt = "" if column == "throughput_speedup" else row["speedup_doubt"]
    if doubt or math.isnan(row[column]):
        return doubt or "not reached"
    return f"{row[column]:.2f}× [{row[column + '_low']:.2f}, {row[column + '_high']:.2f}]"


def gap(row: Any) -> str:
    return f"{row['gap']:.1e} [{row['gap_low']:.1e}, {row['gap_high']:.1e}]"


def listing(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "no strategy"


def table(headings: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def pick(results: Any, strategy: Any, **columns: Any) -> Any:
    """One row of the table; of several, that with the most workers."""
    found = results.table()
    for name, value in {"strategy": repr(strategy), **columns}.items():
        found = found[found[name] == value]
    return found.sort_values("workers").iloc[-1]


def draw_ratios(ax: Any, rows: Mapping[str, Any], column: str) -> None:
    """A bar with its interval for each labelled row of a table."""
    low, middle, high = (
        np.array([row[column + side] for row in rows.values()]) for side in ("_low", "", "_high")
    )
    colours = [parsgd.plots.colour(row["family"]) for row in rows.values()]
    ax.barh(list(rows), middle, xerr=[middle - low, high - middle], color=colours)
    for place in np.flatnonzero(np.isnan(middle)):
        ax.text(0, place, " " + ratio(list(rows.values())[place], column), va="center")
    ax.axvline(1, color="black", linewidth=1, label="Sequential")
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlim=(0, None), axisbelow=True)


@contextmanager
def figure(
    path: Path, title: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (3.7, 3.1)
) -> Iterator[Any]:
    """Axes whose figure is saved afterwards, with a title above and their legends joined below."""
    canvas = Figure(figsize=(size[0] * columns, size[1] * rows + 1), layout="constrained")
    canvas.suptitle(textwrap.fill(title, int(13 * size[0] * columns)), fontsize=10)
    yield canvas.subplots(rows, columns)
    entries, headings = dict[str, Any](), dict[str, None]()
    for ax in canvas.axes:
        handles, labels = ax.get_legend_handles_labels()
        if legend := ax.get_legend():
            headings[legend.get_title().get_text()] = None
            handles = list(filter(None, legend.legend_handles))
            labels = [text.get_text() for text in legend.get_texts()]
            legend.remove()
        for label, handle in zip(labels, handles, strict=True):
            entries.setdefault(label, handle)
        ax.spines[["top", "right"]].set_visible(False)
        if ax.lines and ax.spines["left"].get_visible():
            ax.grid(color="#e6e6e6", linewidth=0.6)
    if entries:
        across = max(1, int(size[0] * columns / (0.8 + 0.07 * max(map(len, entries)))))
        style: dict[str, Any] = {
            "frameon": False,
            "fontsize": 9,
            "handlelength": 3,
            "ncols": across,
        }
        style |= {"title": "; ".join(filter(None, headings)) or None, "title_fontsize": 9}
        canvas.legend(entries.values(), entries.keys(), loc="outside lower center", **style)
    path.parent.mkdir(parents=True, exist_ok=True)
    canvas.savefig(path, dpi=130)
