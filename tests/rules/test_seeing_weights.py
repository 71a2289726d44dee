"""Adam, SVRG, delay compensation, and what a rule can see of the weights."""

import numpy as np
import pytest
from helpers import Oracle, arrays, order, owners, problem, relative_gap, shards, vector
from numpy.testing import assert_allclose

import parsgd
from parsgd import SVRG, Adam, DelayCompensated, Hogwild, Sequential, Simulator, run


@pytest.mark.parametrize("sparse", [False, True])
def test_adam_is_a_numpy_adam_on_the_touched_coordinates(sparse):
    oracle = Oracle(*arrays(sparse=sparse), l2=0)
    w, m, v, t = (oracle.zeros.copy() for _ in range(4))
    for rows in oracle.batches(3):
        at = oracle.held[rows[0]]
        g, t[at] = oracle.gradient(w, rows)[at], t[at] + 1
        m[at], v[at] = 0.9 * m[at] + 0.1 * g, 0.999 * v[at] + 0.001 * g**2
        w[at] -= 0.01 * m[at] / (1 - 0.9 ** t[at]) / (np.sqrt(v[at] / (1 - 0.999 ** t[at])) + 1e-8)
    result = run(problem(sparse=sparse, l2=0), Sequential(rule=Adam()), 1, 3, 0.01)
    assert_allclose(vector(result), w, atol=1e-12)


@pytest.mark.slow
def test_svrg_is_a_numpy_svrg_whose_snapshots_count():
    oracle = Oracle(*arrays())
    w, spread = oracle.zeros, 60 / oracle.held.sum(0)
    for epoch, visited in enumerate(order(60, 6)):
        if epoch % 3 == 0:
            snapshot, full = w, oracle.gradient(w, np.arange(60))
            continue
        for rows in visited[:, None]:
            change = oracle.gradient(w, rows) - oracle.gradient(snapshot, rows)
            w = oracle.step(w, rows, 0.1, change + oracle.held[rows[0]] * spread * full)
    result = run(problem(), Sequential(rule=SVRG()), 1, 6, 0.1)
    assert_allclose(vector(result), w, atol=1e-13)
    objectives = result.history["objective"]
    assert objectives[3] == objectives[4] and result.samples == 360
    racing = run(problem(), Hogwild(rule=SVRG()), 4, 150, backend=Simulator("exponential"))
    assert relative_gap(racing, parsgd.optimum(problem()).objective) < 1e-9


def compensated(oracle, batches, delay, step=0.2):
    versions = [oracle.zeros]
    for k, rows in enumerate(batches):
        read, w = versions[max(0, k - delay)], versions[-1]
        g = oracle.gradient(read, rows)
        versions.append(oracle.step(w, rows, step, g + 2 * g * g * (w - read)))
    return versions[-1]


@pytest.mark.parametrize(("kind", "batch"), [(Sequential, 1), (Sequential, 4), (Hogwild, 4)])
@pytest.mark.slow
def test_delay_compensation_sees_the_weights_as_they_were_read(kind, batch):
    oracle, strategy = Oracle(*arrays()), kind(batch_size=batch, rule=DelayCompensated(2))
    result = run(problem(), strategy, 1, 2, 0.2, backend=Simulator(delay=5))
    assert_allclose(vector(result), compensated(oracle, oracle.batches(2, batch), 5), atol=1e-13)


@pytest.mark.slow
def test_a_server_remembers_the_weights_that_it_sent():
    own = [shard[order(20, 2, stream=rank).ravel()] for rank, shard in enumerate(shards(60, 3))]
    batches = [own[k % 3][k // 3 * 4 :][:4] for k in range(30)]
    strategy = parsgd.ParameterServer(4, rule=DelayCompensated(2))
    with pytest.warns(parsgd.ParsgdWarning, match="rows of its own"):
        result = run(problem(), strategy, 3, 2, 0.2, shards=owners(60, 3, 0), backend=Simulator())
    assert_allclose(vector(result), compensated(Oracle(*arrays()), batches, 2), atol=1e-13)


def test_an_own_rule_sees_the_weight_and_must_declare_the_rest():
    class Decay(parsgd.Rule):
        def direction(self, state, j, gradient):
            return gradient + 0.3 * state.weight(j), 1

    class Forgetful(parsgd.Rule):
        def direction(self, state, j, gradient):
            return gradient + state.weight_as_read(j), 1

    oracle = Oracle(*arrays(sparse=False))
    w = oracle.zeros
    for rows in oracle.batches(2):
        w = oracle.step(w, rows, 0.1, oracle.gradient(w, rows) + 0.3 * w)
    assert_allclose(vector(run(problem(sparse=False), Sequential(rule=Decay()), 1, 2, 0.1)), w)
    with pytest.raises(parsgd.OptionError, match="remembers_weights = True"):
        run(problem(), Sequential(rule=Forgetful()))


@pytest.mark.parametrize(
    ("strategy", "epochs", "words"),
    [
        (Sequential(rule=SVRG()), 1, "first epoch"),
        (Hogwild(batch_size=4, rule=SVRG()), 5, "single rows"),
        (parsgd.Scaffold(rule=Adam()), 5, "plain SGD"),
        (parsgd.Cyclades(rule=parsgd.DelayAdaptive()), 5, "stale"),
    ],
)
def test_what_does_not_combine_is_refused(strategy, epochs, words):
    with pytest.raises(parsgd.OptionError, match=words):
        run(problem(), strategy, 1, epochs)
