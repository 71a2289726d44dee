"""The strength of the proximal term with which dual ascent copes with a weak penalty."""

from parsgd.engine.facts import Curvature, Facts

# An epoch closes about 1 / (1 + ratio) of the duality gap, where the ratio is a row's curvature
# over l2 · rows. With P workers it may be P times as large. Where it is too large, a proximal term
# brings it down.
_SLOW_RATIO, _SLOW_RATIO_OF_ALL, _PROXIMAL_RATIO = 8.0, 24.0, 0.5


def proximal_settings(facts: Facts, curvature: Curvature) -> dict[str, float]:
    weakest = facts.penalty.l2
    if not facts.has_even_penalty:
        in_use = facts.penalty_curvature()[1:][facts.counts[1:] > 0]
        weakest = max(1e-30, float(in_use.min())) if in_use.size else weakest
    strength, ratio = weakest, curvature.of_row / (weakest * facts.rows)
    if ratio > _SLOW_RATIO or ratio * facts.workers > _SLOW_RATIO_OF_ALL:
        strength *= max(1.0, ratio / _PROXIMAL_RATIO)
    # The intercept counts as a feature with this squared value. A larger one moves it sooner, and
    # slows the other weights. Merges slow down by the curvature of the mean, so with several
    # workers it must not add to that.
    square = curvature.of_row / 4
    if facts.workers > 1:
        square = min(square, curvature.of_mean)
    square = max(square, strength * facts.rows / 8) / facts.loss.curvature
    return {"least_strength": strength, "intercept_square": square}
