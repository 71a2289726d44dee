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


def test_a_default_round_is_one_pass_over_each_clients_own_rows():
    oracle = Oracle(*arrays(sparse=False))
    own, server = [np.flatnonzero(rank == NAMES) for rank in range(3)], oracle.zeros
    for epoch in range(3):
        ends = []
        for rank, shard in enumerate(own):
            w, rows = server, shard[order(shard.size, 3, stream=rank)[epoch]]
            for batch in np.split(rows, range(4, rows.size, 4)):
                w = oracle.step(w, batch, 0.1)
            ends.append(w)
        server = np.average(ends, 0, np.bincount(NAMES))
    options = {"shards": NAMES, "backend": Simulator()}
    with pytest.warns(parsgd.ParsgdWarning, match="a larger client takes more steps"):
        result = run(problem(sparse=False), Federated(batch_size=4), 3, 3, 0.1, **options)
    assert_allclose(vector(result), server, atol=1e-13)
    assert result.history["rounds"].iloc[-1] == 3


@pytest.mark.parametrize("strategy", [Federated(2, 5), Federated("all", 5, dropout=0.3)], ids=repr)
def test_missing_clients_of_other_sizes_are_a_known_limit(strategy):
    with pytest.warns(parsgd.ParsgdWarning, match="a small client counts for more"):
        run(problem(), strategy, 3, 2, 0.1, shards=NAMES, backend=Simulator())
    assert not run(problem(), strategy, 3, 2, 0.1, backend=Simulator()).message


def test_a_given_server_step_is_constant_whatever_the_clients_schedule():
    given = parsgd.Problem(np.ones((8, 1)), np.full(8, 50.0), "squared", 0, False, dtype="float64")
    strategy = Federated("all", 1, 8, server_rule=parsgd.Adam(0.9, 0.99, 1e-3), server_step=0.1)
    result = run(given, strategy, 1, 40, parsgd.schedules.Quadratic(0.5), backend=Simulator())
    w = m = v = 0.0
    for t in range(1, 41):
        change = 0.5 * (1 - (t - 1) / 40) ** 2 * (w - 50)
        m, v = 0.9 * m + 0.1 * change, 0.99 * v + 0.01 * change**2
        w -= 0.1 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.99**t)) + 1e-3)
    assert_allclose(result.weights, [w], rtol=1e-9)


def test_the_automatic_server_step_does_not_keep_the_smallness_of_a_warm_up():
    def gap(step):
        strategy = Federated("all", 5, server_rule=parsgd.Adam())
        result = run(problem(), strategy, 3, 20, step, backend=Simulator())
        return relative_gap(result, parsgd.optimum(problem()).objective)

    assert gap(lambda t: 0.1 * min(1, 1e-3 + t**4 / 16) * (1 - t / 20)) < 0.05


class FirstStepOnly(parsgd.Rule):
    def direction(self, state, j, gradient):
        return gradient, 1 if state.updates() == 0 else 0


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("rule", [parsgd.Momentum(0.9), FirstStepOnly()], ids=repr)
@pytest.mark.parametrize("kind", [Federated, parsgd.FedBuff])
def test_a_client_starts_each_round_with_a_new_optimiser(kind, rule, batch):
    """The first step of either rule is plain SGD's."""
    plain, other = (
        run(
            problem(48, sparse=False, l2=0),
            kind(2, 1, batch, rule=own),
            3,
            3,
            0.02,
            backend=Simulator(),
        )
        for own in (parsgd.SGD(), rule)
    )
    assert_allclose(vector(other), vector(plain), atol=1e-14)
