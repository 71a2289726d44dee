"""DiLoCo, gossip, server optimisers, FedBuff and PowerSGD, against NumPy and closed forms."""

import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest
from helpers import Oracle, arrays, mpiexec, order, problem, shards, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import SGD, DiLoCo, FedBuff, Federated, Gossip, PowerSGD, Simulator, Synchronous

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
ORACLE = Oracle(*arrays(sparse=False))


def run(given, strategy, workers=4, epochs=3, step=0.2, **options):
    options = {"backend": Simulator(), "checkpoints": 1} | options
    return parsgd.run(given, strategy, workers, epochs, step, **options)


def batches(size, workers=4, epochs=3):
    """By step, and then by worker."""
    own = enumerate(shards(60, workers))
    return np.stack([s[order(s.size, epochs, stream=r).reshape(-1, size)] for r, s in own], 1)


def mean_change(w, rounds_batches):
    ends = []
    for own in rounds_batches.swapaxes(0, 1):
        ends.append(w)
        for rows in own:
            ends[-1] = ORACLE.step(ends[-1], rows, 0.2)
    return w - np.mean(ends, 0)


def parabola(curvature=1.0, rows=120):
    y = np.full(rows, math.sqrt(curvature))
    return parsgd.Problem(y[:, None], y, "squared", 0, False, dtype="float64")


@pytest.mark.parametrize(
    "strategy",
    [
        Gossip("complete", 3, 5),
        DiLoCo(3, 5, 0, 1, rule=SGD()),
        Federated("all", 3, 5, server_rule=SGD(), server_step=1),
    ],
    ids=repr,
)
def test_it_equals_synchronous(strategy):
    given = problem(sparse=False)
    assert_allclose(vector(run(given, strategy)), vector(run(given, Synchronous(3, 5))), 1e-12)


def test_diloco_follows_its_rule():
    w = m = ORACLE.zeros
    for own in batches(5).reshape(3, 3, 4, 5):
        m = 0.9 * m + (change := mean_change(w, own))
        w = w - 0.7 * (change + 0.9 * m)
    assert_allclose(vector(run(problem(sparse=False), DiLoCo(3, 5, rule=SGD()))), w)


@pytest.mark.parametrize("margin", [0.97, 1.03])
def test_diloco_is_stable_exactly_below_its_limit(margin):
    corrected, limit = 1 - (1 - 0.2) ** 5, 2 * (1 + 0.9) / (1 + 2 * 0.9)
    strategy = DiLoCo(5, outer_step=margin * limit / corrected, rule=SGD())
    assert (run(parabola(), strategy, epochs=40).objective < 1e-6) == (margin < 1)


LOPSIDED = [[0.5, 0.3, 0.2, 0], [0, 0.5, 0.3, 0.2], [0.5, 0.2, 0, 0.3], [0, 0, 0.5, 0.5]]


@pytest.mark.parametrize("tracking", [False, True])
def test_gossip_follows_its_rule(tracking):
    oracle = Oracle(*arrays(sparse=False), l2=0)
    x = y = before = np.zeros((4, 8))
    for own in batches(5):
        g = np.array([oracle.gradient(*pair) for pair in zip(x, own, strict=True)])
        y, before = LOPSIDED @ y + g - before if tracking else g, g
        assert_allclose(y.sum(0), g.sum(0), atol=1e-12)
        x = LOPSIDED @ (x - 0.2 * y)
    result = run(problem(sparse=False, l2=0), Gossip(LOPSIDED, 1, 5, tracking))
    assert_allclose(vector(result), x.mean(0))
    assert result.history.disagreement.iloc[-1] == pytest.approx(x.var(0).sum())


@pytest.mark.parametrize(
    ("graph", "workers", "gap"),
    [
        ("ring", 12, 2 / 3 * (1 - math.cos(2 * math.pi / 12))),
        ("torus", 25, 2 / 5 * (1 - math.cos(2 * math.pi / 5))),
        ("exponential", 16, 2 / (1 + 4)),
        ("one-peer", 8, 1),
        ("complete", 5, 1),
        ([[0.75, 0.25], [0.25, 0.75]], 2, 0.5),
    ],
)
def test_spectral_gaps(graph, workers, gap):
    result = run(problem(sparse=False), Gossip(graph), workers, 1)
    assert result.settings["spectral_gap"] == pytest.approx(gap)


def test_one_peer_gives_the_exact_mean_after_log_p_rounds():
    def only_at_first(epochs):
        return 0.2 if epochs == 0 else 0

    result = run(
        problem(64, sparse=False), Gossip("one-peer"), 8, 0.5, only_at_first, checkpoints=4
    )
    assert (result.history.disagreement > 1e-25).tolist() == [False, True, True, False, False]


@pytest.mark.slow
@pytest.mark.parametrize("sparse", [True, False])
def test_tracking_reaches_the_optimum_where_gossip_stalls(sparse):
    given = problem(sparse=sparse)
    start, best = given.objective(), parsgd.optimum(given).objective
    ends = [
        run(given, Gossip("ring", 1, 15, t), 4, 400, 0.5, shards="label") for t in (False, True)
    ]
    plain, tracked = ((end.objective - best) / (start - best) for end in ends)
    assert abs(tracked) < 1e-10 and plain > 1e-5


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ([[1, 0], [1, 0]], "column 0 sums to 2"),
        ([[1.0]], "1 rows, for 4"),
        ([1, 2], "square"),
        (np.eye(4), "never makes"),
    ],
)
def test_a_bad_matrix_is_refused(graph, words):
    with pytest.raises(parsgd.OptionError, match=words):
        run(problem(), Gossip(graph))


def test_fedadam_follows_its_rule():
    w = m = v = ORACLE.zeros
    for t, own in enumerate(batches(5).reshape(3, 3, 4, 5), 1):
        change = mean_change(w, own)
        m, v = 0.9 * m + 0.1 * change, 0.99 * v + 0.01 * change**2
        w = w - 0.05 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.99**t)) + 1e-3)
    strategy = Federated("all", 3, 5, server_rule=parsgd.Adam(0.9, 0.99, 1e-3), server_step=0.05)
    assert_allclose(vector(run(problem(sparse=False), strategy)), w)


def test_clients_that_drop_out_cost_rounds_and_downloads_but_no_rows():
    whole, thinned = (
        run(problem(sparse=False), Federated(dropout=p), epochs=200) for p in (0, 0.5)
    )
    assert thinned.samples == thinned.computed == whole.samples
    assert thinned.history.rounds.iloc[-1] == pytest.approx(400, rel=0.08)
    assert thinned.history.bytes.iloc[-1] > 1.25 * whole.history.bytes.iloc[-1]


def test_a_round_from_which_all_clients_drop_out_still_takes_its_time():
    result = run(problem(), Federated(1, dropout=0.5), backend=Simulator(latency=1))
    assert result.seconds == pytest.approx(2 * result.history.rounds.iloc[-1])


def test_a_compressor_whose_decode_keeps_state_is_refused():
    class Differences:
        total = 0

        def encode(self, update, rng):
            return update - self.total

        def decode(self, message, size):
            self.total = self.total + message
            return self.total

    class Stateful(parsgd.Compressor):
        def start(self, layout, rng):
            return Differences()

    with pytest.raises(parsgd.OptionError, match="must keep no state"):
        run(problem(), Synchronous(compress=Stateful()))


def test_fedbuff_follows_its_rule():
    """With equal job times the clients report in turn."""
    w, version, buffered = 0.0, 0, []
    jobs = [(w, version)] * 5
    for _ in range(120 // 4):
        start, read_at = jobs.pop(0)
        buffered.append((1 - 0.9**4) * (1 - start) / math.sqrt(1 + version - read_at))
        if len(buffered) == 3:
            w, version, buffered = w + 0.5 * sum(buffered) / 3, version + 1, []
        jobs.append((w, version))
    result = run(parabola(), FedBuff(3, 4, server_step=0.5), 5, 1, 0.1)
    assert result.weights[0] == pytest.approx(w, rel=1e-12)


def test_fedbuffs_mean_staleness():
    backend = Simulator("exponential")
    result = run(parabola(), FedBuff(5, 1), 21, 30, 0.01, backend=backend, diagnose=True)
    assert result.diagnosis.mean_staleness == pytest.approx((21 - 1) / 5, rel=0.03)


def softmax(rows=64):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(rows, 12)), np.arange(rows) % 8
    return parsgd.Problem(X, y, "softmax", 0.01, dtype="float64")


def test_powersgd_on_many_workers_is_one_worker_with_the_mean_gradient():
    results = [
        run(softmax(), Synchronous(1, 64 // p, compress=PowerSGD()), p, 5) for p in (2, 4, 8)
    ]
    for result, workers in zip(results, (2, 4, 8), strict=True):
        assert_allclose(result.weights, results[0].weights, atol=1e-12)
        assert result.history.bytes.iloc[-1] == 5 * workers * 8 * (2 * (12 + 8) + 8)
    assert not np.allclose(run(softmax(), Synchronous(1, 32), 2, 5).weights, results[0].weights)


def test_powersgd_tends_to_the_best_approximation_of_its_rank():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(9, 7))
    own = PowerSGD(2).start({"m": (slice(0, 63), (9, 7)), "v": (slice(63, 65), (2,))}, rng)
    update = np.append(matrix, [1, 2])
    own.encode(0 * update, rng)
    for _ in range(300):
        error = own.decode(own.encode(update, rng), 65) - update
    assert error @ error == pytest.approx(np.sum(np.linalg.svd(matrix).S[2:] ** 2))


def test_powersgds_time_does_not_grow_with_the_workers_as_top_ks_does():
    def seconds(compress, workers):
        slow = Simulator(bandwidth=1e3)
        return run(
            softmax(), Synchronous(1, 1, compress=compress), workers, 1, backend=slow
        ).seconds

    rounds = 64 / 32, 64 / 4
    for compress, growth in (PowerSGD(), (31 / 32) / (3 / 4)), (parsgd.TopK(0.1), 31 / 3):
        each = seconds(compress, 32) / rounds[0], seconds(compress, 4) / rounds[1]
        assert each[0] / each[1] == pytest.approx(growth, rel=0.01)


class OneFaulty(parsgd.RoundStrategy):
    honest: tuple = (1, 2)

    async def work(self, worker):
        while not worker.finished:
            await worker.train(5)
            if worker.rank == 0:
                worker.weights[:] = np.nan

    def plan(self, facts, curvature):
        return dataclasses.replace(super().plan(facts, curvature), evaluated=self.honest)


@pytest.mark.parametrize("honest", [(1, 2), (2,)])
@pytest.mark.parametrize("backend", [Simulator(), parsgd.Processes()], ids=repr)
def test_checkpoints_evaluate_the_workers_that_the_plan_names(backend, honest):
    result = run(problem(sparse=False), OneFaulty(honest), 3, backend=backend)
    assert_allclose(vector(result), -mean_change(ORACLE.zeros, batches(1, 3)[:, honest]))


def test_a_result_says_which_client_held_each_row(tmp_path):
    names = np.random.default_rng(0).choice(["c", "a", "b"], 60)
    run(problem(), Federated(), 3, shards=names).save(tmp_path)
    assert_array_equal(np.array(list("abc"))[parsgd.Result.load(tmp_path).shard_of_row], names)
    in_runs = run(problem(), Synchronous(), 3, shards=names, sampling="runs").shard_of_row
    assert_array_equal(np.array(list("abc"))[in_runs], names)
    assert_array_equal(np.flatnonzero(run(problem(), Gossip()).shard_of_row == 1), shards(60, 4)[1])
    assert run(problem(), parsgd.ParameterServer()).shard_of_row is None


NEW = [
    DiLoCo(3, 4),
    Gossip("exponential", 2, 4, True),
    Federated(2, 2, 4, server_rule=parsgd.Adam(), dropout=0.3),
    Synchronous(1, 4, compress=PowerSGD()),
    Federated(compress=PowerSGD()),
]


@pytest.mark.slow
@pytest.mark.parametrize("strategy", NEW, ids=repr)
def test_real_processes_give_what_the_simulator_does(strategy):
    real, simulated = (
        run(softmax(), strategy, 3, backend=b) for b in (parsgd.Processes(), Simulator())
    )
    assert_allclose(real.weights, simulated.weights, atol=1e-12)
    assert real.history.bytes.iloc[-1] == simulated.history.bytes.iloc[-1]


@pytest.mark.slow
def test_mpi_gives_what_the_simulator_does():
    pytest.importorskip("mpi4py")
    script = f"""
import sys
sys.path[:0] = {[str(Path(__file__).parent), str(Path(__file__).parents[1])]}
from test_slow_links import *
for strategy in [*NEW, OneFaulty((1,)), OneFaulty()]:
    workers = 3 - strategy.has_server
    real = run(softmax(), strategy, workers, backend=parsgd.MPI())
    simulated = run(softmax(), strategy, workers)
    assert_allclose(real.weights, simulated.weights, atol=1e-9)
result = run(softmax(), FedBuff(2), 2, 20, backend=parsgd.MPI())
assert result.objective < 0.8 * result.history.objective[0]
"""
    done = mpiexec(3, "-c", script)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("backend", [Simulator(), parsgd.Processes()], ids=repr)
def test_each_trains_a_network_with_default_steps(backend):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    X = np.random.default_rng(0).normal(size=(400, 12))
    net = torch.nn.Sequential(torch.nn.Linear(12, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))
    given = parsgd.Problem(X, X[:, :3].argmax(1), "softmax", model=parsgd.Torch(net))
    rule = parsgd.TorchOptimizer(lambda module: torch.optim.Adam(module.parameters(), 0.1))
    for strategy in [*NEW[:4], FedBuff(2, batch_size=8), Federated(batch_size=8, server_rule=rule)]:
        assert run(given, strategy, 2, 20, "auto", backend=backend).objective < 0.3, strategy
