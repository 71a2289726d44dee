import numpy as np
import pytest
from helpers import Oracle, arrays, problem, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Hogwild, Locked, Master, Simulator, Synchronous, run

PARALLEL = [kind() for kind in parsgd.strategies.BUILT_IN if kind.parallel]
UNIT = {"read_seconds": 1.0, "write_seconds": 0.0}


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [*PARALLEL, Locked(reads=True)], ids=repr)
def test_one_seed_gives_the_same_bits_whatever_the_checkpoints(strategy):
    backend = Simulator("heavy-tailed", stragglers=1, latency=1e-7, bandwidth=1e10, handoff=1e-8)
    first, again, paused = (
        run(problem(2000), strategy, 6, 3, backend=backend, checkpoints=k) for k in (2, 2, 23)
    )
    assert first.history.equals(again.history) and first.simulated and first.samples == 6000
    assert_array_equal(vector(first), vector(paused))
    if isinstance(strategy, parsgd.Gossip):
        # Neighbours pause at different times, so at each checkpoint two messages to one worker
        # may swap their places in its queue.
        assert abs(first.seconds - paused.seconds) <= 23 * vector(first).nbytes / 1e10
    else:
        assert first.seconds == pytest.approx(paused.seconds)


@pytest.mark.parametrize(
    "strategy", [Hogwild(), Locked(), Locked(True), Synchronous(), Master(1)], ids=repr
)
def test_one_simulated_worker_is_plain_sgd(strategy):
    oracle = Oracle(*arrays())
    w = oracle.zeros
    for rows in oracle.batches(2):
        w = oracle.shrunk(w, rows, 0.1)
    assert_allclose(vector(run(problem(), strategy, 1, 2, 0.1, backend=Simulator())), w)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [Hogwild(), Locked(), Locked(True), Master(4)], ids=repr)
def test_only_a_lock_around_the_read_makes_four_workers_serial(strategy):
    """With one worker, a simulator that ignored the strategy would pass as well."""
    four, one = (run(problem(), strategy, k, 2, 0.1, backend=Simulator()) for k in (4, 1))
    serial = run(problem(), epochs=2, step=0.1)
    assert np.allclose(vector(four), vector(serial)) == (strategy == Locked(True))
    assert one.samples == four.samples == 120


@pytest.mark.slow
def test_synchronous_gives_the_bits_of_real_processes():
    given = problem(1001, dtype="float32")
    assert_array_equal(
        *(
            vector(run(given, Synchronous(40), 3, backend=b))
            for b in (Simulator(), parsgd.Processes())
        )
    )


def test_a_fixed_delay_is_delayed_sgd():
    oracle = Oracle(*arrays())
    past = [oracle.zeros] * 4
    for rows in oracle.batches(2):
        past.append(oracle.shrunk(past[-1], rows, 0.1, oracle.gradient(past[-4], rows)))
    assert_allclose(
        vector(run(problem(), Hogwild(), 5, 2, 0.1, backend=Simulator(delay=3))), past[-1]
    )


@pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
@pytest.mark.parametrize("delay", [0, 1, 2, 4, 8, 16, 31])
def test_delayed_descent_is_stable_up_to_the_closed_form(delay):
    given = parsgd.Problem(np.full((2, 1), 2.0), [2.0, 2.0], "squared", 0, False, dtype="float64")
    limit, options = (
        2 * np.sin(np.pi / (4 * delay + 2)) / 4,
        {"checkpoints": 1, "backend": Simulator(delay=delay)},
    )
    below, above = (
        run(given, parsgd.GradientDescent(), 1, 600 * (delay + 1), f * limit, **options)
        for f in (0.98, 1.02)
    )
    assert below.objective < 1e-3 and above.status == "diverged"


@pytest.mark.parametrize("workers", [2, 16, 256])
@pytest.mark.parametrize("times", ["constant", "exponential"])
def test_mean_staleness_is_the_other_workers(workers, times):
    result = run(problem(2000), Hogwild(), workers, 20, backend=Simulator(times), diagnose=True)
    assert result.diagnosis.mean_staleness == pytest.approx(workers - 1, rel=0.02)


@pytest.mark.slow
def test_times_follow_from_queueing():
    def seconds(strategy, workers=8, **options):
        backend = Simulator(read_seconds=3.0, write_seconds=1.0, **options)
        return run(problem(4000), strategy, workers, 1, backend=backend).seconds / 4000

    assert seconds(Hogwild()) == pytest.approx(4 / 8)
    assert seconds(Hogwild(), stragglers=4, slowdown=3) == pytest.approx(4 / (4 + 4 / 3), rel=0.01)
    assert seconds(Locked(reads=True)) == pytest.approx(4)
    assert seconds(Locked(), 2) == pytest.approx(2, rel=0.01)
    assert seconds(Locked(), handoff=0.5) == pytest.approx(1.5, rel=0.01)
    assert seconds(Master()) == pytest.approx(1, rel=0.01)
    assert seconds(Master(1), handoff=2.0) == pytest.approx(6, rel=0.01)
    assert seconds(Synchronous(10), latency=8.0) == pytest.approx((40 + 3 * 8) / 80)
    assert seconds(Synchronous(10), stragglers=1) == pytest.approx(400 / 80)


@pytest.mark.slow
@pytest.mark.parametrize("backups", [0, 1, 4])
def test_backup_rounds_take_a_difference_of_harmonic_numbers(backups):
    strategy = parsgd.BackupWorkers(backups, 2)
    result = run(problem(1000), strategy, 5 + backups, 25, backend=Simulator("exponential", **UNIT))
    wanted = sum(1 / k for k in range(backups + 1, backups + 6))
    assert result.seconds / 2500 / 2 == pytest.approx(wanted, rel=0.03)
    assert (result.computed > result.samples) == (backups > 0)


def test_a_staleness_bound_holds_the_fast_workers_back():
    def outcome(bound):
        backend = Simulator(stragglers=1, **UNIT)
        return run(
            problem(800), parsgd.ParameterServer(4, bound), 4, 2, backend=backend, diagnose=True
        )

    free, loose, tight = map(outcome, (None, 20, 0))
    assert [r.diagnosis.reported["largest_lead"] for r in (loose, tight)] == [20, 0]
    assert free.staleness.size > 25 and tight.staleness.size <= 4
    assert free.seconds < loose.seconds < tight.seconds


def test_a_parameter_server_with_one_worker_is_mini_batch_sgd():
    served = run(problem(), parsgd.ParameterServer(6, rule=parsgd.Adagrad()), 1, 3, 0.1)
    assert_allclose(
        vector(served),
        vector(run(problem(), parsgd.Sequential(6, rule=parsgd.Adagrad()), 1, 3, 0.1)),
    )


def test_outer_momentum_and_elastic_averaging_follow_their_rules():
    oracle = Oracle(*arrays())
    w = velocity = centre = own = oracle.zeros
    for rows in oracle.batches(2, 10):
        local = w
        for i in rows:
            local, own = oracle.shrunk(local, [i], 0.1), oracle.shrunk(own, [i], 0.1)
        velocity = 0.6 * velocity + local - w
        w = w + 0.7 * (local - w + 0.6 * velocity)
        centre, own = centre + 0.3 * (own - centre), own - 0.3 * (own - centre)
    assert_allclose(vector(run(problem(), parsgd.OuterMomentum(10, 1, 0.6, 0.7), 1, 2, 0.1)), w)
    assert_allclose(vector(run(problem(), parsgd.ElasticAveraging(10, 0.3), 1, 2, 0.1)), centre)
    plain = (
        run(problem(), s, 3, 2, 0.1) for s in (parsgd.OuterMomentum(5, momentum=0), Synchronous(5))
    )
    assert_allclose(*map(vector, plain))


@pytest.mark.slow
def test_the_delay_adaptive_step_shrinks_late_updates():
    y = np.tile([1.0, -1.0], 500)
    given = parsgd.Problem(1e-4 * y[:, None], y, "hinge", 0, False, dtype="float64")
    result = run(given, Hogwild(rule=parsgd.DelayAdaptive()), 2, 1, 1.0, backend=Simulator(delay=8))
    assert result.weights[0] == pytest.approx(1e-4 * np.sum(2 / np.clip(np.arange(1000), 2, 8)))


def test_linear_scaling_counts_the_whole_batch():
    step = parsgd.schedules.LinearScaling(0.01, batch_size=2, warmup=3)
    scaled = run(problem(), Synchronous(1, 4), 3, step=step, backend=Simulator())
    by_hand = run(
        problem(),
        Synchronous(1, 4),
        3,
        step=parsgd.schedules.Warmup(0.06, 3, 1 / 6),
        backend=Simulator(),
    )
    assert_allclose(vector(scaled), vector(by_hand))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [8, 64])
def test_buffered_hogwild_is_stable_where_sums_are_not(workers):
    given = parsgd.Problem(*parsgd.make_dense(40_000, 10), "squared", dtype="float64")
    best = parsgd.optimum(given).objective
    result = run(given, parsgd.BufferedHogwild(100), workers, 10, 0.02, backend=Simulator())
    assert result.objective < 1.2 * best
    with pytest.warns(parsgd.ParsgdWarning, match="diverged"):
        run(given, Synchronous(100, merge="sum"), workers, 10, 0.02, backend=Simulator())


@pytest.mark.slow
@pytest.mark.parametrize("workers", [16, 64])
def test_buffered_hogwild_is_stable_where_frequent_features_occur_together(workers):
    given = parsgd.Problem(*parsgd.make_sparse(50_000, 5000, 20), "logistic", 2e-5, False)
    step = parsgd.schedules.Auto(0.25, horizon=False)  # small, so that little is held back
    result = run(given, parsgd.BufferedHogwild(), workers, 8, step, backend=Simulator())
    assert (np.diff(result.history["objective"]) < 0).all()


@pytest.mark.slow
def test_buffered_hogwild_without_hot_weights_is_as_stale_as_hogwild():
    runs = [
        run(problem(2000), strategy, 256, backend=Simulator())
        for strategy in (parsgd.BufferedHogwild(), Hogwild())
    ]
    assert runs[0].settings["hot_weights"] == 0 and runs[0].objective == runs[1].objective


def test_a_set_up_that_cannot_fit_is_refused(monkeypatch):
    given = parsgd.Problem(*parsgd.make_sparse(2000, 1_000_000, 5), "logistic")
    monkeypatch.setattr("parsgd.support.machine.available_memory", lambda: 4e9)
    with pytest.raises(ValueError, match=r"simulating 1024 workers .* GB"):
        run(given, Synchronous(), 1024, backend=Simulator())


@pytest.mark.slow
def test_contention_costs_what_its_cache_lines_cost():
    """32 float64 weights and the intercept's place lie on 5 lines, and every row writes them."""
    dense = problem(2000, 32, sparse=False, intercept=False)

    def seconds(given, strategy, workers=2, **costs):
        backend = Simulator(read_seconds=3.0, write_seconds=1.0, **costs)
        return run(given, strategy, workers, 1, 0.01, backend=backend).seconds / 2000

    costs, serial = {"miss_seconds": 10.0, "line_seconds": 2.0}, Locked(reads=True)
    # The lock's own line moves, then the weights for reading, and then for writing.
    assert seconds(dense, serial, **costs) == pytest.approx(4 + 10 + 2 * (10 + 5 * 2), rel=0.01)
    assert seconds(dense, serial, **costs, cache_bytes=64) == pytest.approx(4 + 10, rel=0.01)
    assert seconds(dense, Hogwild(), 1, **costs) == pytest.approx(4)
    assert seconds(dense, Hogwild(), 64, miss_seconds=10.0) == pytest.approx(10, rel=0.05)
    apart = parsgd.Problem(*parsgd.make_sparse(2000, 500_000, 3, skew=0), "logistic", 0, False)
    free = seconds(apart, Hogwild(), **costs, cache_bytes=64)
    assert free == pytest.approx(2, rel=0.05) and seconds(dense, Hogwild(), **costs) > 5 * free


@pytest.mark.slow
def test_calibration_recovers_the_costs_of_a_known_machine():
    class Known(Simulator):
        simulated = False  # it stands in for a real machine, whose times would be noisy

    known = Known(read_seconds=3e-6, write_seconds=1e-6, latency=2e-5, bandwidth=4e9)
    found = parsgd.calibrate(problem(2000), known, job_times="exponential")
    assert found.job_times == "exponential"
    measured = found.read_seconds + found.write_seconds, found.latency, found.bandwidth
    assert measured == pytest.approx((4e-6, 2e-5, 4e9), rel=0.01)
