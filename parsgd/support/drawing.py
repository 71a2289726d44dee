"""What all figures have in common. Matplotlib is imported only when one is drawn."""

from typing import TYPE_CHECKING, Any

from parsgd.support.words import one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
    return ax
