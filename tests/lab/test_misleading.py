"""Studies whose figures would flatter, if they were shown as they are."""

import math

import pytest
from helpers import problem

import parsgd
from parsgd import Hogwild, Sequential, Simulator, Synchronous

QUICK = {"backend": Simulator(), "seeds": 2, "epochs": 4}


def test_a_run_that_is_timed_whole_claims_no_progress():
    results = parsgd.compare(
        problem(2000), [Sequential(), Synchronous()], 4, step="auto", target_gap=0.1, **QUICK
    )
    said = " ".join(results.findings())
    assert "only throughput" in said and "progress per sample" not in said
    assert f"{results.table()['gap'][1]:.3g} against" in said
    assert "‡ the whole run's time" in str(results) and r"\ddag" in results.to_latex()
    assert "medians of 2 seeds, judged by their 50% intervals" in str(results)


def test_an_optimum_that_the_runs_refute_gives_no_gaps():
    given = problem(2000)
    best, start = parsgd.optimum(given).objective, given.objective()
    with pytest.warns(parsgd.ParsgdWarning, match="below the given optimum"):
        wrong = parsgd.compare(given, [Sequential()], optimum=(best + start) / 2, **QUICK)
    assert wrong.table()[["gap", "seconds_to_target"]].isna().all().all()
    rounded = parsgd.compare(given, [Sequential()], optimum=best + 1e-6, **QUICK)
    assert rounded.table()["gap"].notna().all()


def test_a_loss_below_the_optimum_is_refused():
    given = problem()
    with pytest.raises(parsgd.OptionError, match="above the optimum"):
        parsgd.compare(given, target_loss=parsgd.optimum(given).objective - 0.01, **QUICK)


def test_a_busy_calibration_is_named_and_not_kept(tmp_path):
    def study(seconds, was_busy):
        backend = Simulator.from_measurements({"read_seconds": [seconds]}, was_busy=was_busy)
        options = QUICK | {"backend": backend, "step": 0.01, "out": tmp_path}
        return parsgd.compare(problem(), [Sequential()], **options)

    with pytest.warns(parsgd.ParsgdWarning, match="calibrated on a busy machine"):
        busy = study(1.0, True)
    idle = study(0.01, False)
    assert "busy" in " ".join(busy.findings()) and "busy" not in " ".join(idle.findings())
    assert idle.table()["seconds"][0] < busy.table()["seconds"][0] / 10


@pytest.mark.slow
@pytest.mark.parametrize("y", ["speedup", "seconds_to_target"])
def test_the_mark_of_a_missed_target_is_outside_the_scale(y):
    strategies = [Sequential(), Hogwild(), Synchronous("all")]
    results = parsgd.compare(
        problem(2000), strategies, [2, 500], step=0.01, target_gap=0.05, **QUICK
    )
    assert math.inf in results.table()["seconds_to_target"].tolist()
    ax = results.plot("sweep", y=y)
    crosses = [line for line in ax.lines if line.get_transform() is ax.get_xaxis_transform()]
    to_axes = (ax.transData + ax.transAxes.inverted()).transform
    values = [x for x in [*results.table()[y], *ax.get_yticks()] if math.isfinite(x)]
    heights = [to_axes((2, x))[1] for x in values]
    assert crosses
    assert not any(min(heights) <= line.get_ydata()[0] <= max(heights) for line in crosses)
