"""`clip=` and `AdamW` on compiled models, against NumPy."""

import numpy as np
import pytest
from helpers import Oracle, arrays, problem, vector
from numpy.testing import assert_allclose

import parsgd
from parsgd import SGD, Sequential, run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "size", "sparse"),
    [
        (Sequential(1, rule=SGD(clip=0.3)), 1, True),
        (Sequential(8, rule=SGD(clip=0.3)), 8, False),
        (parsgd.Hogwild(batch_size=8, rule=SGD(clip=0.3)), 8, False),
        (parsgd.GradientDescent(rule=SGD(clip=0.3)), 60, True),
    ],
    ids=repr,
)
def test_a_long_gradient_is_shortened_to_the_limit(strategy, size, sparse):
    oracle = Oracle(*arrays(sparse=sparse), "squared")
    w, clipped = oracle.zeros, 0
    for rows in oracle.batches(2, size):
        gradient = oracle.gradient(w, rows)
        clipped += (norm := np.linalg.norm(gradient)) > 0.3
        w = oracle.step(w, rows, 0.1, gradient * min(1, 0.3 / norm))
    assert clipped
    assert_allclose(vector(run(problem(sparse=sparse, loss="squared"), strategy, 1, 2, 0.1)), w)


def test_adamw_decays_all_but_the_intercept():
    oracle = Oracle(*arrays(sparse=False), l2=0)
    w = m = v = oracle.zeros
    for t, rows in enumerate(oracle.batches(2, 6), 1):
        g = oracle.gradient(w, rows)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        decay = 0.5 * np.append(w[:-1], 0)
        w = w - 0.05 * (decay + m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8))
    strategy = Sequential(6, rule=parsgd.AdamW(weight_decay=0.5))
    assert_allclose(vector(run(problem(sparse=False, l2=0), strategy, 1, 2, 0.05)), w)


def test_what_cannot_clip_says_so():
    with pytest.raises(parsgd.OptionError, match="clip"):
        parsgd.Adam(clip=0)
    for strategy in Sequential(rule=parsgd.SAGA(clip=1)), parsgd.Cyclades(rule=SGD(clip=1)):
        with pytest.raises(parsgd.OptionError, match="clip"):
            run(problem(), strategy, 1)
