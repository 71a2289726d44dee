import numpy as np
from numpy.testing import assert_allclose

import parsgd
from parsgd.kernels.exponential import exp, softplus


@parsgd.kernel
def exponentials(values, out):
    for k in range(values.size):
        out[k] = exp(values[k])


def test_it_is_right_to_five_digits_and_never_overflows():
    values = np.append(np.linspace(-80, 80, 100_001), [-1e30, 1e30]).astype(np.float32)
    exponentials(values, out := np.empty_like(values))
    assert_allclose(out, np.exp(values.clip(-80, 80).astype(float)), rtol=1e-5)


@parsgd.kernel
def softpluses(values, out):
    for k in range(values.size):
        out[k] = softplus(values[k])


def test_softplus_is_right_to_13_digits_even_where_it_is_tiny():
    values = np.append(np.linspace(-689, 689, 100_001), np.linspace(-3, 3, 100_001))
    values = np.append(values, [1e300, np.inf, np.nan])
    softpluses(values, out := np.empty_like(values))
    with np.errstate(invalid="ignore"):
        assert_allclose(out, np.logaddexp(0, values), rtol=2e-13)
    softpluses(np.array([-700, -1e300, -np.inf]), out)
    assert_allclose(out[:3], 0, atol=1e-299)
