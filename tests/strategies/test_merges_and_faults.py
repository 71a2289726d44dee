"""Robust merges and faulty workers, against NumPy."""

import dataclasses

import numpy as np
import pytest
from helpers import Oracle, arrays, order, problem, relative_gap, shards, vector
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import parsgd
from parsgd import (
    DiLoCo,
    FedBuff,
    Federated,
    OptionError,
    Simulator,
    Synchronous,
    faults,
    merges,
    run,
)

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
SIMULATOR = Simulator()
UPDATES = np.random.default_rng(0).normal(size=(9, 5))
ROBUST = [
    merges.Median(),
    merges.TrimmedMean(2),
    merges.Krum(2),
    merges.GeometricMedian(),
    merges.CenteredClip(),
    merges.Bucketed(merges.Median(), 2),
]
MERGING = [
    Synchronous(5),
    Synchronous(1, 4),
    parsgd.OuterMomentum(5),
    DiLoCo(6, rule=parsgd.SGD(), momentum=0.5, fragments=2, delay=1),
    Federated("all", 5),
    FedBuff(9, 5),
]


def combined(merge, updates, state=None):
    state = {"rng": np.random.default_rng(1)} if state is None else state
    return merge.combine(updates, np.ones(len(updates)), state)


def krum(updates, bad):
    def score(own):
        return sum(
            sorted(np.sum((own - other) ** 2) for other in updates)[1 : len(updates) - bad - 1]
        )

    return min(updates, key=score)


@pytest.mark.parametrize("count", [8, 9])
def test_the_arithmetic(count):
    U = UPDATES[:count]
    assert_allclose(combined(merges.Median(), U), np.median(U, 0))
    assert_allclose(combined(merges.TrimmedMean(2), U), stats.trim_mean(U, 2.1 / count))
    for bad in range(5):
        assert_array_equal(combined(merges.Krum(bad), U), krum(U, bad))
    nearest = optimize.minimize(lambda x: np.linalg.norm(U - x, axis=1).sum(), U.mean(0)).x
    assert_allclose(combined(merges.GeometricMedian(), U), nearest, atol=1e-4)


def test_centered_clipping_goes_on_from_its_last_output():
    state, centre = {}, np.zeros(5)
    for updates in UPDATES + 3, UPDATES[::-1] - 1:
        lengths = np.linalg.norm(updates - centre, axis=1, keepdims=True)
        centre = centre + np.mean(
            (updates - centre) * np.minimum(1, np.median(lengths) / lengths), 0
        )
        assert_allclose(combined(merges.CenteredClip(), updates, state), centre)


def test_full_buckets_keep_the_mean_and_one_liar_spoils_one():
    seen = []

    class Spy(merges.Merge):
        def combine(self, updates, weights, state):
            seen.append(updates)
            return updates.mean(0)

    assert_allclose(combined(merges.Bucketed(Spy(), 3), UPDATES), UPDATES.mean(0))
    combined(merges.Bucketed(Spy(), 3), np.vstack([UPDATES[:8], np.full(5, 1e9)]))
    assert seen[1].shape == (3, 5) and np.sum(seen[1][:, 0] > 1e6) == 1


@pytest.mark.parametrize("merge", ROBUST, ids=repr)
@pytest.mark.parametrize("wrong", [1e30, np.inf, np.nan])
def test_no_wrong_value_carries_a_robust_merge_away(merge, wrong):
    updates = UPDATES.astype(np.float32)
    updates[-2:] = wrong
    assert abs(combined(merge, updates)).max() < 3


@pytest.mark.parametrize("merge", ROBUST, ids=repr)
def test_a_merge_has_no_unit(merge):
    assert_allclose(combined(merge, 1e-9 * UPDATES), 1e-9 * combined(merge, UPDATES))
    assert not combined(merge, 0 * UPDATES).any()


def numpy_run(own, steps, merge, forge=None, is_away=lambda first, last: False):
    """Five workers make 2 epochs of 60 rows. The last two are faulty."""
    oracle = Oracle(*arrays(sparse=False))
    streams = [iter(s[order(s.size, 24, stream=rank).ravel()]) for rank, s in enumerate(own)]
    server = oracle.zeros
    for first in range(0, 24, steps):
        updates = []
        for stream in streams:
            w, rows = server, [[next(stream)] for _ in range(steps)]
            for row in rows:
                w = oracle.step(w, row, 0.1)
            updates.append(oracle.gradient(server, rows[0]) if steps == 1 else server - w)
        updates = np.array(updates)
        if forge:
            updates[3:] = forge(updates[:3])
        merged = merge(updates[:3] if is_away(first / 12, (first + steps) / 12) else updates)
        server = oracle.step(server, [0], 0.1, merged) if steps == 1 else server - merged
    return server


FORGED = {
    None: None,
    faults.SignFlip(2): lambda honest: -honest.mean(0),
    faults.LittleIsEnough(2): lambda honest: honest.mean(0) + 1.5 * honest.std(0, ddof=1),
    faults.Mimic(2): lambda honest: honest[0],
}
IN_NUMPY = {
    "average": lambda U: U.mean(0),
    merges.Median(): lambda U: np.median(U, 0),
    merges.Krum(0): lambda U: krum(U, 0),
}


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("merge", IN_NUMPY, ids=repr)
@pytest.mark.parametrize("fault", FORGED, ids=repr)
def test_a_run_follows_numpy(fault, merge, steps):
    strategy = Synchronous(steps, merge=merge)
    result = run(problem(sparse=False), strategy, 5, 2, 0.1, backend=SIMULATOR, faults=fault)
    expected = numpy_run(shards(60, 5), steps, IN_NUMPY[merge], FORGED[fault])
    assert_allclose(vector(result), expected, atol=1e-13)


@pytest.mark.parametrize(
    "strategy", [Synchronous(1), Synchronous(4), Federated("all", 4)], ids=repr
)
def test_on_uneven_shards_the_median_is_that_of_the_plain_updates(strategy):
    names = np.repeat(range(5), [2, 4, 6, 18, 30])
    strategy, fault = dataclasses.replace(strategy, merge=merges.Median()), faults.SignFlip(2)
    options = {"shards": names, "backend": SIMULATOR, "faults": fault}
    result = run(problem(sparse=False), strategy, 5, 2, 0.1, **options)
    own = [np.flatnonzero(names == rank) for rank in range(5)]
    expected = numpy_run(own, strategy.local_steps, IN_NUMPY[merges.Median()], FORGED[fault])
    assert_allclose(vector(result), expected, atol=1e-13)
    assert result.message


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("merge", ["average", merges.Median()], ids=repr)
@pytest.mark.parametrize("back", [None, 1.5])
def test_the_merge_is_over_those_who_are_there(back, merge, steps):
    fault, strategy = faults.Crash(2, 0.5, back), Synchronous(steps, merge=merge)
    result = run(problem(sparse=False), strategy, 5, 2, 0.1, backend=SIMULATOR, faults=fault)

    def is_away(first, last):
        return last > 0.5 and first < (back or 2)

    expected = numpy_run(shards(60, 5), steps, IN_NUMPY[merge], is_away=is_away)
    assert_allclose(vector(result), expected, atol=1e-13)
    missed = sum(2 * steps * is_away(k / 12, (k + steps) / 12) for k in range(0, 24, steps))
    assert result.samples == result.computed == 120 - missed


def timed(strategy, workers=9, **options):
    backend = Simulator("exponential", latency=1e-6, bandwidth=1e7)
    return run(problem(180), strategy, workers, 3, 0.05, backend=backend, checkpoints=7, **options)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", MERGING, ids=repr)
def test_identities(strategy):
    plain = timed(strategy, shards=parsgd.Dirichlet(1))
    for same in (
        timed(
            dataclasses.replace(strategy, merge=merges.TrimmedMean(0)), shards=parsgd.Dirichlet(1)
        ),
        timed(strategy, shards=parsgd.Dirichlet(1), faults=faults.Crash(4, at=3)),
    ):
        assert same.points == plain.points


@pytest.mark.slow
@pytest.mark.parametrize("merge", ROBUST, ids=repr)
@pytest.mark.parametrize("strategy", MERGING, ids=repr)
def test_robust_merges_survive_a_flipped_sign_that_the_mean_does_not(strategy, merge):
    given = problem(1800, sparse=False)
    options = {"backend": SIMULATOR, "faults": faults.SignFlip(1, scale=20), "checkpoints": 1}
    mean, robust = (
        relative_gap(run(given, own, 9, 20, **options), parsgd.optimum(given).objective)
        for own in (strategy, dataclasses.replace(strategy, merge=merge))
    )
    assert robust < 0.2 and not mean < 1


@pytest.mark.slow
@pytest.mark.parametrize("strategy", MERGING, ids=repr)
def test_workers_that_come_back_train_on(strategy):
    given = problem(1800, sparse=False)
    options = {"shards": "label", "backend": SIMULATOR, "checkpoints": 1}
    gone, back = (
        relative_gap(
            run(given, strategy, 10, 20, faults=fault, **options), parsgd.optimum(given).objective
        )
        for fault in (faults.Crash(4, 1), faults.Crash(4, 1, back=5))
    )
    assert back < 0.03 and gone > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("fault", [faults.LittleIsEnough(1), faults.Crash(1, 0.7, 1.4)], ids=repr)
@pytest.mark.parametrize("strategy", MERGING[:5], ids=repr)
def test_processes_agree_with_the_simulator(strategy, fault):
    strategy = dataclasses.replace(strategy, merge=merges.Bucketed(merges.CenteredClip(), 2))
    real, simulated = (
        run(problem(), strategy, 3, 2, 0.1, faults=fault, backend=backend, checkpoints=7).history
        for backend in (parsgd.Processes(), SIMULATOR)
    )
    assert real.drop(columns="seconds").equals(simulated.drop(columns="seconds"))


def test_checkpoints_evaluate_the_honest_workers():
    class Nothing(faults.Fault):
        def forge(self, honest, own, rng):
            return own

    def halfway(**options):
        options |= {"backend": SIMULATOR, "checkpoints": 2, "shards": "label"}
        return run(problem(), Synchronous("all"), 2, 2, 0.1, **options).history.iloc[1]

    assert halfway()["disagreement"] > 0
    assert halfway(faults=Nothing(1))["disagreement"] == 0
    assert halfway(faults=faults.Crash(1, 0.2))["disagreement"] == 0


def test_the_clock_charges_for_the_gather_and_the_arithmetic():
    def seconds(merge, fault=None, **costs):
        backend = Simulator(read_seconds=1e-6, write_seconds=0, **costs)
        strategy = Synchronous(10, merge=merge)
        return run(problem(80), strategy, 8, 1, 0.1, backend=backend, faults=fault).seconds

    assert seconds("average") == pytest.approx(1e-5) and seconds(merges.Median()) > 1.5e-5
    # Each update takes a second on a link.
    assert seconds(merges.Median(), bandwidth=64) == pytest.approx(7, abs=1e-3)
    for fault in None, faults.SignFlip(2):
        assert seconds("average", fault, bandwidth=64) == pytest.approx(2 * 7 / 8, abs=1e-3)
    assert seconds("average", faults.Crash(4, 0), bandwidth=64) == pytest.approx(1.5, abs=1e-3)


class Wrong(merges.Merge):
    def combine(self, updates, weights, state):
        return updates


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: timed(Synchronous(merge="median")), "such as parsgd.merges.Median"),
        (lambda: timed(Synchronous(merge=merges.Median)), "such as parsgd.merges.Median"),
        (lambda: timed(DiLoCo(merge="sum")), "is for Synchronous"),
        (lambda: timed(Synchronous(merge=merges.Krum(7))), "needs at least 10 updates"),
        (lambda: timed(Federated(4, merge=merges.TrimmedMean(2))), "at least 5 .* gets 4"),
        (lambda: timed(Synchronous(5, merge=Wrong())), "Wrong.combine must return 8 numbers"),
        (lambda: timed(parsgd.Gossip(), faults=faults.Mimic(1)), "Gossip.. has none"),
        (lambda: timed(Synchronous(), faults=faults.Mimic(9)), "leaves no sound worker"),
        (lambda: timed(Synchronous(), faults="mimic"), "such as parsgd.faults"),
        (lambda: faults.Crash(1, at=2, back=1), "back"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(OptionError, match=words):
        make()


@pytest.mark.slow
def test_both_are_factors_of_a_study(tmp_path):
    options = {"step": "auto", "epochs": 3, "backend": SIMULATOR, "out": tmp_path}
    factors = {"merge": ["average", "median"], "faults": [None, "sign-flip:workers=1,scale=9"]}
    results = parsgd.compare(problem(600), [Synchronous(10)], 5, 1, **factors, **options)
    table = parsgd.Results.load(results.save(tmp_path)).table()
    assert table["faults"].isna().tolist() == [True, False] * 2
    assert table["strategy"].str.contains("Median").tolist() == [False, False, True, True]
    assert (table["gap"] > 0.5).tolist() == [False, True, False, False]


@pytest.mark.slow
def test_missed_rows_do_not_pass_for_speed():
    options = {"step": "auto", "epochs": 20, "backend": SIMULATOR, "target_gap": 0.3}
    contenders = [parsgd.Sequential(), Synchronous(10)]
    table = parsgd.compare(
        problem(3000), contenders, 5, 1, faults=[None, faults.Crash(4, 0)], **options
    ).table()
    assert table["gap"].max() < 0.3 and table["speedup"].isna().tolist() == [False, False, True]
