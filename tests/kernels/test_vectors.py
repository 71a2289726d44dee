import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import parsgd
from parsgd.kernels.static import StaticInt
from parsgd.vectors import add_scaled, dot, load, padded, sigmoid, store, total, zeros


@parsgd.kernel
def arithmetic(w, out, width):
    a, b = load(w, 1, width), load(w, 1 + width, width)
    found = zeros(w, width)
    found += add_scaled(a, 3, b) * b - a / (2 + b * b)
    store(out, 1, 0.5 * found - 1)
    return dot(a, b), total(a)


@pytest.mark.parametrize(
    ("width", "dtype"),
    [(1, np.float32), (7, np.float64), (16, np.float32), (31, np.float32), (100, np.float64)],
)
def test_arithmetic_is_numpys_and_touches_nothing_else(width, dtype):
    w = np.random.default_rng(width).normal(size=2 * width + 1).astype(dtype)
    out, (a, b) = np.full(width + 2, 9, dtype), w[1:].reshape(2, -1).astype(float)
    close = {"rtol": 0, "atol": 100 * np.finfo(dtype).eps}
    assert_allclose(arithmetic(w, out, StaticInt(width)), [a @ b, a.sum()], **close)
    assert_allclose(out[1:-1], 0.5 * ((a + 3 * b) * b - a / (2 + b * b)) - 1, **close)
    assert out[0] == out[-1] == 9


@parsgd.kernel
def add_three(source, other, out):
    store(out, 0, load(source, 0, 3) + load(other, 0, 3))


def test_strides_and_precisions_may_differ():
    out = np.zeros(6, np.float32)
    add_three(np.arange(9.0)[::3], np.ones(3, np.float32), out[::2])
    assert_array_equal(out, [1, 0, 4, 0, 7, 0])


@parsgd.kernel
def sigmoids(x):
    for k in range(x.size):
        x[k] = sigmoid(x[k])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sigmoid_is_scipys(dtype):
    x = np.append(np.linspace(-40, 40, 161), [-1e4, 1e4]).astype(dtype)
    wanted = special.expit(x.astype(float))
    sigmoids(x)
    assert_allclose(x, wanted, rtol=50 * np.finfo(dtype).eps)


def test_padding_fills_whole_lines():
    assert [padded(width) for width in (1, 16, 17, 100)] == [16, 16, 32, 112]


class Ends(parsgd.Model):
    """The score is the sum of the first `width` weights."""

    width: parsgd.Static = 2
    label: str = "only Python reads this"

    def size(self, data):
        return 8

    def forward(self, data, w, i, scratch):
        scratch[0] = total(load(w, 0, self.width))

    def write(self, data, rule, w, i, scratch):
        for j in range(self.width):
            rule.update(w, j, scratch[0])


class UnknownWidth(Ends):
    width: int = 2


def _problem(model):
    return parsgd.Problem(np.ones((4, 1)), [0, 0, 0, 0.0], "squared", 0, model=model)


def test_each_static_value_has_its_own_kernel():
    found = [_problem(Ends(width)).objective(np.ones(8)) for width in (2, 5, 2)]
    assert found == [2, 12.5, 2]


def test_a_width_must_be_known_and_positive():
    with pytest.raises(parsgd.CompileError, match=r"parsgd\.Static"):
        _problem(UnknownWidth()).objective(np.ones(8))
    for width in 0, 2.5, "3":
        with pytest.raises(parsgd.OptionError, match="width"):
            Ends(width)
