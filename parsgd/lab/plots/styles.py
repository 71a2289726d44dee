"""How a configuration looks in every plot."""

import itertools
import zlib
from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.typing import LineStyleType

from parsgd.lab.analysis.study import Study
from parsgd.support.drawing import LEGEND_BESIDE, make_room_for_legend
from parsgd.support.words import OVERSUBSCRIBED

Style = dict[str, Any]  # keywords for Matplotlib

# Okabe and Ito's palette for the main strategies, and Paul Tol's muted one for the rest.
COLOURS = {
    "Sequential": "#000000",
    "GradientDescent": "#999999",
    "Synchronous": "#0072B2",
    "CurvatureMerge": "#E6194B",
    "Master": "#CC79A7",
    "Locked": "#E69F00",
    "Hogwild": "#D55E00",
    "BufferedHogwild": "#009E73",
    "ParameterServer": "#56B4E9",
    "BackupWorkers": "#332288",
    "ElasticAveraging": "#999933",
    "OuterMomentum": "#882255",
    "DualAscent": "#661100",
    "Federated": "#AA4499",
    "Scaffold": "#44AA99",
    "Ringmaster": "#117733",
    "Cyclades": "#CC6677",
    "DiLoCo": "#EE7733",
    "Gossip": "#228833",
    "FedBuff": "#6699CC",
}
_SPARE = ("#DDCC77", "#8C564B", "#9467BD", "#17BECF", "#E377C2")
_DASHES: tuple[LineStyleType, ...] = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
_VARIANTS = (
    *("#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#999933", "#882255"),
    *("#0072B2", "#44AA99", "#661100", "#777777"),
)
_MARKERS = "os^Dv<>P*hd"  # their number has no factor in common with that of the dashes


def colour(family: str) -> str:
    """The colour of the strategy class with this name."""
    return COLOURS.get(family) or _SPARE[zlib.crc32(family.encode()) % len(_SPARE)]


def line_styles(study: Study, numbers: Iterable[int]) -> dict[int, Style]:
    """For these configurations. No two have the same dashes and marker, so they differ in grey too.

    The first line of a strategy has that strategy's colour, and its variants take unused ones.
    """
    own = {k: colour(study.entries[k]["family"]) for k in numbers}
    spare = itertools.cycle([shade for shade in _VARIANTS if shade not in own.values()] or _SPARE)
    used, found = set(), {}
    for place, (k, shade) in enumerate(own.items()):
        dashes, marker = _DASHES[place % len(_DASHES)], _MARKERS[place % len(_MARKERS)]
        found[k] = {"color": next(spare) if shade in used else shade, "markersize": 4.5}
        found[k] |= {"linestyle": dashes, "marker": marker}
        used.add(shade)
    return found


def _label_log_ticks(axis: Axis) -> None:
    """Relabel a short logarithmic axis, on which Matplotlib's own labels would overlap."""
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() != "log" or not isinstance(axis.get_major_locator(), LogLocator):
        return
    if 5 * low < high < 300 * low:
        axis.set_major_locator(LogLocator(subs=(1, 3) if high > 20 * low else (1, 2, 5)))
        axis.set_major_formatter(lambda value, _: f"{value:,.9g}")
        axis.set_minor_formatter(NullFormatter())


def finish(ax: Axes, x: str, y: str, legend: bool = True, title: str = "") -> Axes:
    """`title` is the legend's."""
    ax.set(xlabel=x, ylabel=y)
    ax.grid(color="#e6e6e6", linewidth=0.6)
    _label_log_ticks(ax.xaxis)
    _label_log_ticks(ax.yaxis)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    if any("†" in label for label in ax.get_legend_handles_labels()[1]):
        ax.plot([], [], " ", label=OVERSUBSCRIBED)
    count = len(ax.get_legend_handles_labels()[0])
    if legend and count:
        look: Style = {"title_fontsize": 8, "alignment": "left", "handlelength": 4}
        ax.legend(title=title or None, ncols=-(-count // 22), **look, **LEGEND_BESIDE)
        make_room_for_legend(ax)
    return ax
