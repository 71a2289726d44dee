import time

import pytest
from helpers import problem
from lab_helpers import EXACT

import parsgd
from parsgd import Hogwild, Results, Sequential, Synchronous, compare
from parsgd.support import load

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")


def test_the_sweep_is_the_product_of_what_applies(calls):
    results = compare(
        problem(),
        [Sequential(), Hogwild(), "synchronous:local_steps=2/5"],
        [2, 3],
        2,
        step=[0.1, 0.2],
        batch_size=[1, 4],
        backend=EXACT,
    )
    assert len(results.table()) == 2 * (2 + 4 + 8) and len(results) == len(calls) == 56
    assert [call["seed"] for call in calls] == [0] * 28 + [1] * 28  # interleaved
    assert set(results.history()) >= {"strategy", "workers", "step", "seed", "samples", "gap"}


def test_the_baseline_shares_the_cost_but_not_the_straggler():
    options = {"step": 0.1, "gradient_cost": [0, 9e-6], "straggler": 1e-3, "backend": EXACT}
    table = compare(problem(), [Sequential(), Hogwild()], 2, 1, **options).table()
    assert table["throughput"][:2].tolist() == pytest.approx([1e6, 1e5])
    assert (table["throughput_speedup"][2:] < 1.02).all()
    baselines = table["throughput"][2:] / table["throughput_speedup"][2:]
    assert baselines.tolist() == pytest.approx([1e6, 1e5])


def test_only_strategies_with_shards_are_given_them(calls):
    strategies = [Sequential(), Hogwild(), Synchronous()]
    compare(problem(), strategies, 2, 1, step=0.1, shards="label", backend=EXACT)
    assert [call["strategy"] for call in calls if "shards" in call] == [Synchronous()]


class Crashing(parsgd.RoundStrategy):
    async def work(self, worker):
        raise ZeroDivisionError("on purpose")


@pytest.mark.slow
def test_failures_are_rows_and_the_sweep_goes_on(tmp_path):
    strategies = [Crashing(), Synchronous(rule=parsgd.SAGA()), Hogwild()]
    results = compare(problem(), strategies, 2, 1, step=[0.01, 1e6])
    assert results.table()["status"].tolist() == ["crashed"] * 2 + ["refused"] * 2 + [
        "finished",
        "diverged",
    ]
    assert "on purpose" in results.runs()["message"][0]
    results.save(tmp_path)
    assert Results.load(tmp_path).report(tmp_path)[-1].exists()


class Clocked(parsgd.Simulator):
    simulated = False  # it stands in for a real machine, whose times would be noisy


@pytest.mark.parametrize(("row_seconds", "repeats"), [(1e-2, 1), (1e-4, 17), (1e-8, 100)])
def test_a_short_run_is_repeated_until_it_has_been_timed_for_long_enough(row_seconds, repeats):
    backend = Clocked(read_seconds=row_seconds, write_seconds=0)
    results = compare(problem(), [Sequential()], seeds=1, step=0.1, epochs=1, backend=backend)
    assert results.table()["repeats"][0] == repeats
    assert results.table()["throughput"][0] == pytest.approx(1 / row_seconds)
    assert any("so short" in warning for warning in results.warnings) == (repeats == 100)


@pytest.mark.parametrize(
    ("others", "needed", "is_busy"), [(0, 4, False), (1, 4, True), (1, 2, False)]
)
def test_a_busy_machine_is_noticed(monkeypatch, others, needed, is_busy):
    monkeypatch.setattr(load, "_SHORTEST_SECONDS", 0)
    monkeypatch.setattr(load, "_others_seconds", lambda: others * time.perf_counter())
    monkeypatch.setattr(load.machine, "allowed_cores", lambda: [0, 1, 2, 3])
    meter = load.LoadMeter()
    time.sleep(0.2)
    assert (meter.cores_taken(needed) > 0) == is_busy
