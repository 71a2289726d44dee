"""The step size as a function of progress. One formula covers every schedule."""

from typing import NamedTuple

import numpy as np

from parsgd.kernels.compiler import Array, exact_kernel, u64


class Curve(NamedTuple):
    """The parameters of a schedule. Times are in epochs, and the defaults have no effect."""

    step: float  # no step is larger
    slowing: float = 0.0  # divide by (1 + slowing * t) ** power
    power: float = 1.0
    factor: float = 1.0  # multiply by factor ** whole epochs
    ending: float = 0.0  # multiply by (1 - ending * t) ** 2
    warming: float = 0.0  # rise from `cold` times the step until warming * t = 1
    cold: float = 1.0
    is_straight: bool = False  # the factor of `ending` is not squared
    waning: float = 0.0  # multiply by floor + (1 - floor) * (1 + cos(π * waning * t)) / 2
    floor: float = 0.0
    # Factors for each epoch in turn, at every `grain` samples and at its end. Between those the
    # factor is interpolated.
    table: Array = np.zeros(0)
    grain: int = 1

    def has_horizon(self) -> bool:
        """Whether the step depends on when the run ends. One that goes on changing may."""
        later = self.table[self.table.size // 2 :]
        return bool(self.ending or self.waning or (later != later[:1]).any())


# Compiled with exact arithmetic, so that a step does not depend on its position within a block.
@exact_kernel
def fill_steps(curve: Curve, rows: int, sample: int, stride: int, out: Array) -> None:
    """The steps at `sample`, `sample + stride`, … within one epoch of `rows` samples."""
    step, per_sample = curve.step, 1 / rows
    if curve.factor != 1:
        step *= curve.factor ** np.float64(sample // rows)
    slowing = curve.slowing if curve.power == 1 else 0.0
    for k in range(u64(out.size)):
        t = (sample + np.int64(k) * stride) * per_sample
        left = max(0.0, 1 - curve.ending * t)
        warmth = min(1.0, curve.cold + (1 - curve.cold) * curve.warming * t)
        out[k] = step * left * (1.0 if curve.is_straight else left) * warmth / (1 + slowing * t)
    if curve.power != 1:
        for k in range(out.size):
            out[k] /= (1 + curve.slowing * (sample + k * stride) * per_sample) ** curve.power
    if curve.waning:
        for k in range(out.size):
            angle = np.pi * min(1.0, curve.waning * (sample + k * stride) * per_sample)
            out[k] *= curve.floor + (1 - curve.floor) * (1 + np.cos(angle)) / 2
    if curve.table.size:
        per_epoch = -(-rows // curve.grain) + 1
        for k in range(out.size):
            epoch, within = divmod(sample + k * stride, rows)
            point, past = divmod(within, curve.grain)
            at = min(epoch * per_epoch + point, curve.table.size - 2)
            part = past / min(curve.grain, rows - point * curve.grain)
            out[k] *= curve.table[at] + part * (curve.table[at + 1] - curve.table[at])
