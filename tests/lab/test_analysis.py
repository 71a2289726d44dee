import time

import numpy as np
import pytest
from helpers import problem
from lab_helpers import EXACT, NASTY

import parsgd
from parsgd import Hogwild, Sequential, compare
from parsgd.lab.analysis import intervals, reference


def curve(objectives, has_horizon=False, status="finished"):
    steps = list(range(len(objectives)))
    history = {"objective": objectives, "seconds": steps, "samples": [10 * k for k in steps]}
    return {"status": status, "history": history, "settings": {"has_horizon": has_horizon}}


def test_time_to_target_follows_the_measuring_rules():
    cost = reference.ReferenceOptimum(1.0, 0.0, 1e-9, 0.01).cost_to_target
    assert cost(curve([1, 0.1, 0.001])) == pytest.approx((1.5, 15))
    assert cost(curve([1, 0.001, 0.1, 0.001]))[0] == pytest.approx(2.5)  # a lucky dip is no arrival
    assert cost(curve([1, 0.001, 0.001, 0.0001], has_horizon=True))[0] == 3
    assert (
        cost(curve([1, 0.001, 0.02]))[0] == cost(curve([1, 0.001], status="diverged"))[0] == np.inf
    )
    assert np.isnan(
        reference.ReferenceOptimum(1.0, 0.0, 0.1, 0.01).cost_to_target(curve([1, 0]))[0]
    )
    assert intervals.median_and_interval([3, np.inf, 1]) == (3, 1, np.inf)
    assert intervals.median_and_interval(range(1, 21)) == (10.5, 6, 15)  # the sign test's interval


@pytest.mark.slow
def test_speed_up_splits_into_throughput_and_progress(study):
    table = study.table().set_index(["strategy", "workers"])
    assert table.loc[(NASTY, 4), "throughput_speedup"] == pytest.approx(4)
    assert table.loc[(NASTY, 4), "mean_staleness"] == pytest.approx(3, rel=0.01)
    product = table["throughput_speedup"] * table["progress_per_sample"]
    assert table["speedup"].notna().all() and np.allclose(table["speedup"], product, rtol=0.02)
    assert "simulated" in repr(study) and "simulated" in study.plot().get_xlabel()


def test_a_crossing_that_measures_nothing_is_named():
    crossing = reference.ReferenceOptimum(1.0, 0.0, 1e-9, 0.01).crossing
    assert crossing(curve([1, 0.1, 0.001])) == crossing(curve([1, 0.1, 0.1])) == ""
    assert crossing(curve([1, 0.001, 0.001])) == reference.EARLY
    assert crossing(curve([1, 0.009, 0.02, 0.02, 0.009])) == reference.NOISY


def test_a_target_that_is_met_at_once_gives_no_speed_up():
    options = {"checkpoints": 2, "spacing": "linear", "target_gap": 0.5, "step": 0.05}
    results = compare(problem(500), [Sequential(), Hogwild()], 4, backend=EXACT, **options)
    assert results.table()["speedup"].isna().all() and reference.EARLY in repr(results)
    said = " ".join(results.findings())
    assert reference.EARLY in said and "×" not in said


def noisy(rng, seeds, noise, slow):
    return np.exp(rng.normal(0, noise, seeds)) * np.where(rng.random(seeds) < slow, 2, 1)


@pytest.mark.parametrize("seeds", [3, 5, 9, 30])
@pytest.mark.parametrize(
    "kinds",
    [
        [(0.1, 0), (0.1, 0)],
        [(0.05, 0.2), (0.05, 0.2)],
        [(0.05, 0.2), (0.05, 0)],
        [(0.3, 0.2), (0.001, 0)],
    ],
)
def test_every_interval_covers_as_its_label_says(seeds, kinds):
    rng, label = np.random.default_rng(0), intervals.coverage(seeds) / 100
    top, bottom = (np.median(noisy(rng, 400_000, *kind)) for kind in kinds)
    pairs = [
        [intervals.median_and_interval(noisy(rng, seeds, *k)) for k in kinds] for _ in range(1500)
    ]
    found = [intervals.ratio_of(*pair, seeds) for pair in pairs]
    assert np.mean([own.low <= top <= own.high for own, _ in pairs]) > label - 0.04
    assert np.mean([ratio.low <= top / bottom <= ratio.high for ratio in found]) > label - 0.04


def test_intervals_seldom_cry_wolf_and_still_find_a_real_lead():
    def settled(lead):
        rng = np.random.default_rng(0)
        draws = (
            [intervals.median_and_interval(x * noisy(rng, 5, 0.1, 0)) for x in (lead, 1)]
            for _ in range(500)
        )
        return np.mean([intervals.ratio_of(*pair, 5).is_settled for pair in draws])

    assert settled(1) < 0.02 and settled(1.5) > 0.9
    assert [intervals.coverage(seeds) for seeds in (2, 3, 4, 5, 30)] == [50, 75, 87, 90, 90]


def test_a_seed_that_misses_the_target_leaves_the_interval_open():
    missed, steady = map(intervals.median_and_interval, ([1, 2, 2, 3, np.inf], [4] * 5))
    assert intervals.ratio_of(steady, missed, 5)[:3] == pytest.approx((2, 0, 4))


def test_findings_tell_a_tie_from_a_lead():
    def said(strategies):
        step = parsgd.schedules.InverseTime(0.02)
        results = compare(problem(2000), strategies, 4, step=step, backend=EXACT, target_gap=0.05)
        return " ".join(results.findings()), results

    tie, results = said({"one": Sequential(), "other": Sequential()})
    assert "cannot tell it apart from other" in tie and "first" not in tie
    assert len(results.study.runs) == 10  # each name is timed for itself
    lead, results = said([Sequential(), Hogwild()])
    assert "first" in lead and "90% interval" in lead and "cannot tell" not in lead
    assert results.table()["speedup_low"][1] < 4 < results.table()["speedup_high"][1]


def test_pythons_time_in_a_round_counts_as_merging():
    class Dawdles(parsgd.RoundStrategy):
        async def work(self, worker):
            while not worker.finished:
                await worker.train(30)
                time.sleep(0.05)

    found = parsgd.run(problem(), Dawdles(), 1, 2, diagnose=True).diagnosis
    assert found.merging[0] >= 0.2 and found.staleness == [120]


def test_a_target_that_is_missed_by_luck_is_no_difference():
    def said(target_gap):
        strategies = {"one": Sequential(), "other": Sequential(2)}
        options = {"step": 0.05, "epochs": 3, "checkpoints": 3, "backend": EXACT}
        results = compare(problem(500), strategies, 1, 7, target_gap=target_gap, **options)
        return results.table(), " ".join(results.findings())

    table = said(0.5)[0]
    assert table["gap_low"].max() < table["gap"].max() != table["gap"].min()
    between = np.nextafter(table["gap"].max(), 0)
    assert "depends on the seed" in said(float(between))[1]
