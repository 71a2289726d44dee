"""What all figures have in common. Matplotlib is imported only when one is drawn."""

from typing import TYPE_CHECKING, Any

from parsgd.support.words import one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAY_GROW = "parsgd"  # marks axes that are alone in a figure that parsgd has made
_BESIDE_LEGEND, _NARROW = 5.5, 4.5  # inches; a column of a paper is narrow
LEGEND_BESIDE: dict[str, Any] = {
    "loc": "upper left",
    "bbox_to_anchor": (1.01, 1),
    "frameon": False,
    "fontsize": 8,
}


def plain(text: str) -> str:
    """Text on one line, that Matplotlib neither reads as mathematics nor hides from the legend."""
    text = one_line(text).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def axes_or_new(ax: "Axes | None", height: float = 4) -> "Axes":
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(8, height), layout="constrained")[1]
        ax.set_gid(MAY_GROW)
    return ax


def make_room_for_legend(ax: "Axes") -> None:
    """So that it does not squeeze the axes, a figure of parsgd's own grows.

    On narrow axes of the user's, the legend goes inside.
    """
    figure: Any = ax.figure
    if not (legend := ax.get_legend()):
        return
    if ax.get_gid() == MAY_GROW:
        width, height = legend.get_window_extent().size / figure.dpi
        least = _BESIDE_LEGEND + width, height + 0.7
        figure.set_size_inches(*map(max, figure.get_size_inches(), least))
    elif ax.get_window_extent().width / figure.dpi < _NARROW:
        look: Any = {"fontsize": 6, "title_fontsize": 6, "alignment": "left", "edgecolor": "none"}
        ax.legend(title=legend.get_title().get_text() or None, handlelength=3, **look)
