import numpy as np
import pytest
from helpers import Oracle, arrays, order, problem, relative_gap, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Dirichlet, Federated, Processes, Scaffold, Simulator, Synchronous, run

NAMES = np.repeat([0, 1, 2], [6, 14, 40])


@pytest.mark.parametrize(
    ("rows", "steps", "batch"), [(60, 7, 1), (61, 7, 1), (60, 4, 3), (60, 30, 3)]
)
def test_with_all_clients_it_is_synchronous(rows, steps, batch):
    ours, theirs = (
        run(problem(rows), strategy, 3, 5, parsgd.schedules.Quadratic(0.3), backend=Simulator())
        for strategy in (Federated("all", steps, batch), Synchronous(steps, batch))
    )
    assert_allclose(vector(ours), vector(theirs), atol=1e-13)
    assert ours.samples == 5 * rows


def numpy_rounds(oracle, clients, batch, proximal, scaffold, plain_sparse):
    """Rounds of 5 steps of 0.1, until 120 rows have been visited."""
    own = [np.flatnonzero(rank == NAMES) for rank in range(3)]
    streams = [iter(s[order(s.size, 30, stream=r).ravel()]) for r, s in enumerate(own)]
    sizes, rng = np.bincount(NAMES), np.random.default_rng([0, 3, 4])
    server, controls = oracle.zeros, np.zeros((3, 8))
    for _ in range(120 // (clients * 5 * batch)):
        chosen, ends, control = sorted(rng.choice(3, clients, False)), [], sizes @ controls / 60
        for rank in chosen:
            w = server
            for _ in range(5):
                rows = [next(streams[rank]) for _ in range(batch)]
                extra = proximal * (w - server) + control - controls[rank]
                direction = oracle.gradient(w, rows) + extra
                w = (oracle.shrunk if plain_sparse else oracle.step)(w, rows, 0.1, direction)
            controls[rank] += scaffold * ((server - w) / 0.5 - control)
            ends.append(w)
        total = max(sizes[chosen].sum(), 20 * clients * scaffold)
        server = server + sizes[chosen] @ (np.array(ends) - server) / total
    return server


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "sparse"),
    [
        (Federated(2, 5), True),
        (Federated(2, 5, proximal=0.7), True),
        (Federated(2, 5, proximal=12), True),  # each step overshoots the server's weights
        (Scaffold(2, 5), True),
        (Scaffold(3, 5, 2, 0.7), True),
        (Scaffold(2, 5, 1, 0.7), False),
    ],
    ids=repr,
)
def test_rounds_on_uneven_clients_follow_numpy(strategy, sparse):
    oracle, scaffold = Oracle(*arrays(sparse=sparse)), isinstance(strategy, Scaffold)
    settings = strategy.clients, strategy.batch_size, strategy.proximal, scaffold
    expected = numpy_rounds(oracle, *settings, not (scaffold or strategy.proximal))
    result = run(problem(sparse=sparse), strategy, None, 2, 0.1, shards=NAMES, backend=Simulator())
    assert_allclose(vector(result), expected, atol=1e-13)


@pytest.mark.slow
def test_processes_agree_with_the_simulator_and_scaffold_sends_twice_as_much():
    options = {"workers": 3, "epochs": 2, "shards": Dirichlet(0.5)}
    real, simulated, plain = (
        run(problem(features=200), kind(2, 5), backend=backend, **options)
        for kind, backend in (
            (Scaffold, Processes()),
            (Scaffold, Simulator()),
            (Federated, Simulator()),
        )
    )
    assert_array_equal(vector(real), vector(simulated))
    sent = [result.history["bytes"].iloc[-1] for result in (real, simulated, plain)]
    assert sent[0] == sent[1] == sent[2] + 12 * 2 * 2 * 201 * 8


@pytest.mark.slow
def test_a_thousand_clients():
    given = problem(4000)
    for kind in Federated, Scaffold:
        result = run(given, kind(50, 4), 1000, 5, backend=Simulator(), shards=Dirichlet(10))
        assert relative_gap(result, parsgd.optimum(given).objective) < 0.02
        assert result.history["rounds"].iloc[-1] == 100


@pytest.mark.slow
def test_scaffold_removes_the_bias_on_a9a(data):
    given = parsgd.load(data / "a9a", intercept=False)
    options = {"shards": Dirichlet(0.1), "backend": Simulator(), "checkpoints": 8}
    table = parsgd.compare(
        given, [Federated(), Scaffold()], 16, 1, local_steps=500, **options
    ).table()
    assert table["gap"][1] < table["gap"][0] / 3


@pytest.mark.slow
def test_a_tiny_client_does_not_throw_scaffold_off():
    X, y = parsgd.make_dense(4000, 10)
    given, names = parsgd.Problem(X, y, "squared"), np.repeat([0, 1, 2], [3, 1997, 2000])
    for seed in range(5):
        result = run(given, Scaffold(1), seed=seed, shards=names, backend=Simulator())
        assert result.history["objective"].idxmax() == 0
        assert relative_gap(result, parsgd.optimum(given).objective) < 0.01
