"""One column of a study's table over two factors."""

import collections
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from parsgd.errors import OptionError
from parsgd.lab.analysis.study import HasStudy, Study
from parsgd.lab.plots.axis import Axis
from parsgd.lab.plots.labels import LOGARITHMIC, axis_title, default_metric, legend_from
from parsgd.lab.plots.sweeps import UNMET, lacks_figure, marker_for, number_column
from parsgd.support.drawing import plain

_MOST_PANELS, _PANELS_IN_A_ROW = 12, 3


def heatmap(
    results: HasStudy,
    ax: Axes | None = None,
    x: str | None = None,
    y: str | None = None,
    value: str | None = None,
    **fixed: Any,
) -> Axes:
    """Colour the table's column `value` over the factors `x` and `y`.

    By default that is the gap, or else the objective. Keywords fix other factors, as in
    `workers=8`. If some still vary, each of their combinations gets a panel on one colour scale,
    and the first is returned. Configurations that lack `x` or `y` are left out.
    """
    study = results.study
    if x is None or y is None or x == y:
        factors = ", ".join(["strategy", "workers", *study.factors.varied])
        raise OptionError(f"a heat map needs two factors, as x= and y=; this study has {factors}")
    value = number_column(study, value or default_metric(study))
    numbers = _chosen(study, [x, y], fixed)
    across, up = Axis(study, x, numbers), Axis(study, y, numbers)
    panels = collections.defaultdict[tuple[str, ...], list[int]](list)
    words = {k: study.factors.words(k, [x, y]) for k in numbers}
    for k in numbers:
        panels[tuple(words[k].values())].append(k)
    names = legend_from(words)
    if len(panels) > (_MOST_PANELS if ax is None else 1):
        differing = "; ".join(list(dict.fromkeys(names.labels.values()))[:3])
        raise OptionError(
            f"each cell would hold {len(panels)} configurations ({differing}); fix the other "
            "factors with keywords, as in workers=8"
        )

    rows = study.table.loc[numbers]
    figures = rows[value].mask(rows.apply(lacks_figure, axis="columns", y=value))
    axes, norm = _new_axes(len(panels)) if ax is None else [ax], _norm(figures.dropna(), value)
    for own, members in zip(axes, panels.values(), strict=True):
        grid = np.full((len(up.levels), len(across.levels)), np.nan)
        for k in members:
            grid[up.level(k), across.level(k)] = figures[k]
        image = own.imshow(grid, "viridis", norm, aspect="auto", origin="lower")
        for k in members:
            is_dark = np.isfinite(figures[k]) and norm(figures[k]) < 0.55
            look: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8}
            text = _cell(rows.loc[k], figures[k], value)
            own.text(across.level(k), up.level(k), text, c="white" if is_dark else "black", **look)
        own.set_xticks(range(len(across.levels)), across.labels(), **across.slant())
        own.set_yticks(range(len(up.levels)), up.labels())
        own.set(xlabel=axis_title(study, x), ylabel=axis_title(study, y), facecolor="#e8e8e8")
        own.set_title(plain(", ".join(words[members[0]].values())), fontsize=9, loc="left")
    axes[0].figure.colorbar(image, ax=axes, label=axis_title(study, value))
    return axes[0]


def _chosen(study: Study, axes: list[str], fixed: dict[str, Any]) -> list[int]:
    """The configurations that have both factors, and the fixed values."""
    numbers = [k for k in study.table.index if not ("workers" in axes and study.is_serial(k))]
    for name in axes:
        values = Axis(study, name).values
        numbers = [k for k in numbers if k in values]
    for name, wanted in fixed.items():
        axis = Axis(study, name)
        numbers = [
            k for k in numbers if k in axis.values and axis.values[k] in (wanted, repr(wanted))
        ]
        if not numbers:
            raise OptionError(f"no configuration has {name}={wanted!r}; there are {axis.levels}")
    if not numbers:
        raise OptionError(f"no configuration has both {axes[0]} and {axes[1]}")
    # A baseline has options such as the epochs too, and would get a panel to itself.
    return [k for k in numbers if not study.is_serial(k) or "strategy" in axes] or numbers


def _new_axes(count: int) -> list[Axes]:
    import matplotlib.pyplot as plt

    columns = 2 if count == 4 else min(count, _PANELS_IN_A_ROW)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(1.5 + 4 * columns, 3.6 * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def _norm(figures: pd.Series, value: str) -> Normalize:
    low, high = (figures.min(), figures.max()) if len(figures) else (0.0, 1.0)
    is_wide = value in LOGARITHMIC or high > 30 * low
    return LogNorm(low, high) if 0 < low < high and is_wide else Normalize(low, high)


def _cell(row: pd.Series, figure: float, value: str) -> str:
    trouble = UNMET.get(marker_for(row, value), "")
    if 0 < row["failed"] < row["runs"]:
        trouble = f"{row['failed']} of {row['runs']} {row['status']}"
    lines = (
        [f"{figure:.2g}" if abs(figure) < 0.01 else f"{figure:.3g}"] if np.isfinite(figure) else []
    )
    return "\n".join(lines + textwrap.wrap(trouble, 14)) or "–"
