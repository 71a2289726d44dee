"""What about the data would hold one step size back. `steps/preconditioning.py` mends it."""

import numpy as np
import scipy.sparse as sp

from parsgd.data.statistics import ColumnStatistics, Moments
from parsgd.kernels.compiler import Array
from parsgd.kernels.rows import DenseRows
from parsgd.models import Loss, Model
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.problem.compiled.score_units import own_units
from parsgd.problem.risk import Risk, once_per_risk
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.problem.rows.training import TrainingRows

_ENTRIES_AT_ONCE = 1 << 22
_TOLERATED = 4.0  # standardising must promise to speed the slowest weight up by this factor
_FAR = 3.0  # a centre of so many spreads makes a column nearly a copy of the intercept
_LARGE = 3.0  # sparse values up to this size are left alone

COLUMNS, TARGETS, ROWS = "columns", "targets", "rows"
_REMEDIES = {
    COLUMNS: "rescales the columns (they differ in scale or centre)",
    TARGETS: "rescales the targets",
    ROWS: "caps the steps of rows that are far longer or heavier than the rest",
}


@once_per_risk
def needs(risk: Risk) -> tuple[str, ...]:
    """What about the data would hold the automatic step back."""
    if not isinstance(risk, CompiledRisk):
        return ()
    spread = risk.sizes.target
    is_far = risk.rows.data.intercept and abs(risk.rows.targets.mean - risk.offset) > 3 * spread
    is_unsuited = (
        not risk.model.suits_targets(risk.sizes)
        or tail_curvature(risk.model, risk.loss, risk.rows) > 1
    )
    # A stream's later targets may lie anywhere, and where they lie must not change its steps.
    is_far = is_far or risk.rows.stream.targets is not None
    found = {
        COLUMNS: risk.rows.bends is not None or are_uneven(risk),
        TARGETS: is_far or bool(own_units(risk)) or (risk.loss.is_quadratic and is_unsuited),
        ROWS: risk.rows.lengths.longest
        > (30 if risk.loss.bounded_slope else 12) * risk.rows.lengths.mean,
    }
    return tuple(name for name, is_needed in found.items() if is_needed)


def describe_needs(risk: Risk) -> list[str]:
    if not needs(risk) or not risk.model.target_exponents:
        return []
    remedies = " and ".join(_REMEDIES[need] for need in needs(risk))
    return [f"while it trains, the automatic step {remedies}; the objective is unchanged"]


def tail_curvature(model: Model, loss: Loss, rows: TrainingRows) -> float:
    """A model whose weights multiply each other bends the more, the larger the target is."""
    if model.linear or loss.targets != "real" or loss.bounded_slope:
        return 1.0
    farthest = rows.spread.largest(float(np.abs(rows.y - rows.targets.mean).max(initial=0)))
    return max(1.0, farthest / rows.targets.spread / 8)


def row_blocks(rows: TrainingRows, picked: Array) -> list[Array]:
    """Divides the work, so that no float64 copy of all the data is made."""
    entries = rows.data.X.values.size * picked.size // max(1, rows.y.size)
    return np.array_split(picked, 1 + entries // _ENTRIES_AT_ONCE)


def common_columns(rows: TrainingRows) -> Array:
    """The columns that most rows hold. Storing their zeros too at most doubles their size."""
    if not rows.has_values:
        return np.zeros(0, np.intp)
    return np.flatnonzero(rows.feature_counts >= rows.count / 2)


def is_like_text(rows: TrainingRows) -> bool:
    """Short sparse rows, most of whose values lie in rare columns, suit one step as they are."""
    if rows.lengths.longest > _LARGE**2 or rows.total(rows.sample_weight.size):
        return False
    counts = rows.feature_counts
    if isinstance(rows.data.X, DenseRows) or (rows.data.intercept and counts.max() == rows.count):
        return False
    return bool(2 * counts[common_columns(rows)].sum(dtype=float) < counts.sum(dtype=float))


def column_moments(rows: TrainingRows, centred: bool, picked: Array | None = None) -> Moments:
    """The moments over `picked`, by default all of them."""
    if rows.stream.moments is not None:
        return rows.stream.moments
    picked = np.arange(rows.y.size) if picked is None else picked
    weights, stored = (
        rows.curvature_weights,
        ColumnStatistics(*np.zeros((3, rows.data.features))),
    )
    for block in row_blocks(rows, picked):
        own = ColumnStatistics.of(rows.matrix(block), weights[block] if weights.size else None)
        stored = stored.joined(own)
    stored = stored.across(rows.total) if rows.spread.is_sharded else stored
    center, squares = np.zeros(rows.data.features), stored.mean_square
    if centred:
        whole = rows.total(float(weights[picked].sum(dtype=float) if weights.size else picked.size))
        dense = common_columns(rows)
        filled = ColumnStatistics(*(part[dense] for part in stored)).with_zeros(whole)
        center[dense], squares[dense] = filled.mean, filled.variance
    # What is left of a constant column is rounding.
    is_constant = squares <= (np.finfo(rows.y.dtype).eps * center) ** 2
    return Moments(center, np.sqrt(np.where(is_constant, 0, squares)))


def are_uneven(risk: RiskOnRows) -> bool:
    """Whether the columns, in a sample of the rows, are such that one step cannot suit them all."""
    if not risk.rows.has_values:
        return False
    is_dwarfed = risk.rows.data.intercept and risk.sizes.row_square < 1 / _TOLERATED**2
    if is_like_text(risk.rows) and risk.rows.stream.moments is None:
        return bool(is_dwarfed)  # as below, without a look at each of millions of columns
    center, spread = column_moments(risk.rows, risk.rows.data.intercept, risk.sampled_rows())
    intercept, sizes = [1.0] if risk.rows.data.intercept else [], spread[spread > 0]
    if not sizes.size:
        return bool(center.any())
    if (
        isinstance(risk.rows.data.X, DenseRows)
        or center[risk.rows.feature_counts == risk.count].any()
    ):
        # The step follows the mean curvature, and the flattest direction sets the pace.
        mean = np.append((spread**2 + center**2)[(spread > 0) | (center != 0)], intercept).mean()
        return bool(mean > _TOLERATED * min([sizes.min() ** 2, *intercept]))
    # The values of a rare sparse feature say little, so the smallest quarter is overlooked.
    small, large = min([np.quantile(sizes, 0.25), *intercept]), np.hypot(spread, center).max()
    is_far = (abs(center) > _FAR * spread).any()
    return bool((large > _LARGE and large > _TOLERATED * small) or is_far or is_dwarfed)


def feature_scales(risk: RiskOnRows) -> Array:
    """The root mean square of each feature's nonzero values, in a sample of the rows."""
    X = sp.csr_array(risk.rows.matrix(risk.sampled_rows()), copy=True)
    X.eliminate_zeros()
    held = ColumnStatistics.of(X)
    return np.sqrt(held.mean_square[held.weight > 0])


def scale_trouble(risk: RiskOnRows) -> str | None:
    """Return a warning if the features' scales differ widely, or else None.

    All features share one step size, so a large feature slows the learning of the small ones.
    """
    sizes = feature_scales(risk)
    if sizes.size == 0:
        return None
    small, large = float(np.quantile(sizes, 0.25)), float(sizes.max())
    small = min(small, 1.0) if risk.rows.data.intercept else small
    if large < 30 * small or large < 3:
        return None
    return (
        f"feature scales range from {small:.2g} to {large:.2g}, which makes SGD crawl unless the "
        "automatic step rescales them or you standardize them (--standardize, or standardize=True)"
    )
