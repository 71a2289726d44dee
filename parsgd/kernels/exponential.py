"""Exponentials for the loops over rows.

A call to the C library would spill every vector register, and keep a loop from being vectorised.
"""

import math

import numpy as np

from parsgd.kernels.compiler import Real, inline
from parsgd.kernels.intrinsics import is_single, like

f32 = np.float32
_LOG2_E = f32(np.log2(np.e))
# A least-squares fit to 2**x for x from -1/2 to 1/2.
_C1, _C2, _C3, _C4, _C5 = map(
    f32, (0.693146856, 0.24022238, 0.0555089295, 0.00967169794, 0.00132186725)
)
# Taylor coefficients from the highest power down, of 2**x and of 2·atanh(s) / s in powers of s².
_POWER_OF_2 = tuple(math.log(2) ** k / math.factorial(k) for k in range(12, -1, -1))
_ATANH = tuple(2 / (2 * k + 1) for k in range(14, -1, -1))


@inline
def exp(x: Real) -> Real:
    """In float32, it is right to five digits for x from -80 to 80, and constant beyond."""
    if not is_single(x):
        return np.exp(x)
    power = max(min(f32(x), f32(80)), f32(-80)) * _LOG2_E
    whole = np.rint(power)
    r = power - whole
    fraction = (f32(1) + _C1 * r) + r * r * ((_C2 + _C3 * r) + r * r * (_C4 + _C5 * r))
    return like(x, fraction * np.int32((np.int32(whole) + 127) << 23).view(f32))


@inline
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for k in range(len(coefficients)):
        total = total * x + coefficients[k]
    return total


@inline
def softplus(x: Real) -> float:
    """log(1 + exp(x)) in float64. It is right to 13 digits, and constant below x = -690."""
    x = np.float64(x)
    power = -abs(x) / math.log(2) if abs(x) < 690 else -690 / math.log(2)
    whole = np.rint(power)
    small = _polynomial(_POWER_OF_2, power - whole)
    small *= np.int64((np.int64(np.int32(whole)) + 1023) << 52).view(np.float64)
    s = small / (2 + small)  # log(1 + small) is 2·atanh(s), and s is at most 1/3
    return s * _polynomial(_ATANH, s * s) + (0.0 if x < 0 else x)
