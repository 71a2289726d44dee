"""Studies whose figures would flatter, if they were shown as they are."""

import math

import pytest
from helpers import problem
from matplotlib.figure import Figure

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


@pytest.fixture(scope="module")
def periods():
    strategies = [parsgd.Sequential(), parsgd.Synchronous()]
    options = {"local_steps": [5, 500], "backend": parsgd.Simulator(), "seeds": 2, "epochs": 6}
    given = parsgd.Problem(*parsgd.make_sparse(4_000, 200), "logistic")
    return parsgd.compare(given, strategies, 4, target_gap=0.05, shards="label", **options)


def test_the_plot_of_the_speed_up_shows_the_tables_speed_up(periods):
    assert "time to target" in periods.plot("speedup", Figure().subplots()).get_ylabel()


def test_rows_keep_their_fields_if_those_columns_are_left_out(periods):
    assert "Synchronous(local_steps=500)" in periods.to_markdown(columns=["strategy", "gap"])
    assert "=500" not in periods.to_markdown(columns=["strategy", "local_steps", "gap"])


def test_a_legend_leaves_room_in_a_column_of_a_paper(periods):
    figure = Figure(figsize=(3.4, 2.6), layout="constrained")
    ax = periods.plot(ax=figure.subplots())
    figure.draw_without_rendering()
    assert ax.get_position().width > 0.7
    assert figure.bbox.contains(*ax.get_legend().get_window_extent().max)


def test_a_table_says_that_its_study_gave_warnings(periods, monkeypatch):
    monkeypatch.setitem(periods.study.record, "warnings", [])
    assert "warnings" not in periods.to_latex()
    monkeypatch.setitem(periods.study.record, "warnings", ["the machine was busy"])
    assert "gave warnings" in periods.to_latex()
