"""A study's table and findings say what a reader needs in order to interpret them."""

import numpy as np
import pytest
from helpers import problem
from lab_helpers import EXACT

import parsgd
from parsgd import Newton, Sequential, Synchronous, compare

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
BRIEF = {"seeds": 1, "epochs": 2, "backend": EXACT}


@pytest.mark.parametrize(("step", "is_noted"), [("auto", True), ("tune", False), (0.01, False)])
def test_automatic_steps_are_noted_even_without_their_column(step, is_noted):
    results = compare(problem(), [Sequential(), Newton()], 1, step=step, **BRIEF)
    assert ("not tuned" in results.to_latex(columns=["strategy", "gap"])) == is_noted


@pytest.mark.parametrize("unit", [1, 1000])
def test_a_tuned_run_is_repeated_from_its_scale(unit):
    X, y = parsgd.make_dense(400, 3)
    given = parsgd.Problem(X * [1, 1, unit], y, "squared")
    results = compare(given, [Sequential()], **BRIEF)
    row = results.table().iloc[0]
    step = parsgd.schedules.Auto(row["step_scale"], horizon=False)
    again = parsgd.run(given, Sequential(), 1, 2, step, backend=EXACT)
    assert again.objective == pytest.approx(row["objective"], rel=1e-9)
    assert ("rescaled columns" in repr(results)) == (unit > 1)


def test_a_period_that_takes_the_whole_run_is_named():
    periods = [39, 40, 1000]  # each worker takes 40 steps
    results = compare(problem(60), [Synchronous()], 3, local_steps=periods, step=0.01, **BRIEF)
    [line] = (line for line in results.findings() if "only one round" in line)
    assert [f"local_steps={period})" in line for period in periods] == [False, True, True]


def test_a_target_that_all_miss_gets_a_remedy():
    results = compare(problem(), [Sequential()], step=1e-6, **BRIEF)
    assert "Use more epochs, or a larger target_gap." in " ".join(results.findings())


def test_a_tiny_ratio_keeps_its_digits():
    slow = parsgd.Simulator(read_seconds=1e-6, write_seconds=0, latency=1e-3)
    options = BRIEF | {"backend": slow, "step": 0.01}
    results = compare(problem(), [Sequential(), Synchronous(1)], 2, **options)
    ratio = results.table()["throughput_speedup"][1]
    printed = results.to_markdown(columns=["throughput_speedup"]).splitlines()[3]
    assert ratio < 0.005
    assert np.isclose(float(printed.strip("| ×≈")), ratio, rtol=0.05, atol=0)
