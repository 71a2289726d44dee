"""Any field can be a factor, and figures and tables tell all configurations apart."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import problem
from lab_helpers import EXACT
from matplotlib.figure import Figure

import parsgd
from parsgd import Dirichlet, Hogwild, OuterMomentum, Sequential, Simulator, Synchronous, run
from parsgd.plots import heatmap, sweep

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
GIVEN = problem(240, loss="squared")


def compare(strategies, workers=4, **more):
    options = {"seeds": 1, "step": 0.05, "epochs": 2, "checkpoints": 2, "backend": EXACT}
    return parsgd.compare(GIVEN, strategies, workers, **options | more)


def axes():
    return Figure().subplots()


def legend(ax):
    return ax.get_legend().get_title().get_text(), ax.get_legend_handles_labels()[1]


def ticks(labels):
    return [label.get_text() for label in labels]


@pytest.fixture(scope="module")
def grid():
    shards = [Dirichlet(alpha) for alpha in (0.1, 10)]
    return compare([Sequential(), Synchronous()], [2, 4], local_steps=[3, 9, 27], shards=shards)


def test_each_factor_is_a_plain_column(grid, tmp_path):
    for results in grid, parsgd.Results.load(grid.save(tmp_path)):
        for frame in results.table(), results.runs(), results.history():
            own = frame.query("local_steps == 9 and workers == 4 and shards__alpha == 0.1")
            assert set(own["family"]) == {"Synchronous"}
            alone = run(GIVEN, Synchronous(9), 4, 2, 0.05, shards=Dirichlet(0.1), backend=EXACT)
            assert own["objective"].iloc[-1] == alone.objective


def test_any_field_of_a_strategy_or_of_its_rule_is_a_factor():
    strategies = [
        OuterMomentum(5, 2, rule=parsgd.Momentum()),
        Synchronous(5, 2, rule=parsgd.Momentum()),
    ]
    table = compare(strategies, momentum=[0.1, 0.6], rule__beta=[0.2, 0.9]).table()
    assert len(table) == 6 and table["momentum"].isna().sum() == 2
    (found,) = table.query("momentum == 0.6 and rule__beta == 0.2")["objective"]
    strategy = OuterMomentum(5, 2, momentum=0.6, rule=parsgd.Momentum(0.2))
    assert found == run(GIVEN, strategy, 4, 2, 0.05, backend=EXACT).objective
    with pytest.raises(parsgd.OptionError, match="did you mean 'momentum'"):
        compare(strategies, momentun=[0.1])
    with pytest.raises(parsgd.OptionError, match="none of these strategies has local_steps"):
        compare([Hogwild()], local_steps=[1, 2])


def test_a_field_that_is_named_like_a_column_gets_its_own():
    class Patient(Synchronous):
        gap: float = 0.0
        epochs: int = 1

    table = compare([Patient(5)], gap=[1.0, 2.0], strategy__epochs=[3, 4]).table()
    assert table["strategy__gap"].tolist() == [1, 1, 2, 2] and (table["gap"] < 1).all()
    assert table["strategy__epochs"].tolist() == [3, 4, 3, 4]


def test_the_back_end_is_a_factor_with_a_baseline_of_its_own(tmp_path):
    backends = [Simulator(read_seconds=x, write_seconds=0) for x in (1e-6, 1e-3)]
    results = compare([Sequential(), Synchronous(5)], backend=backends, out=tmp_path)
    table = results.table()
    assert (table["seconds"] / table["backend__read_seconds"]).tolist() == pytest.approx(
        [480, 480, 120, 120]
    )
    assert table["throughput_speedup"].tolist() == pytest.approx([1, 1, 4, 4])
    assert "Sequential, backend.read_seconds=0.001" in legend(results.plot(ax=axes()))[1]
    with pytest.raises(parsgd.OptionError, match="clocks cannot be compared"):
        compare([Sequential()], backend=[EXACT, parsgd.Processes()])


def test_a_legend_names_only_what_differs():
    one_kind = compare([Synchronous(merge="sum")], local_steps=[2, 4])
    title = "Synchronous(merge='sum'), 4 workers"
    assert legend(one_kind.plot(ax=axes())) == (title, ["local_steps=2", "local_steps=4"])
    named = compare({"often": Synchronous(2), "seldom": Synchronous(20), "one": Sequential()})
    assert legend(named.plot(ax=axes())) == ("4 workers", ["often", "seldom", "one"])
    assert legend(sweep(named, axes(), "local_steps", "gap"))[1] == ["Synchronous", "one"]


def test_every_line_differs_from_the_others_also_in_grey(grid):
    lines = [line for line in grid.plot(ax=axes()).lines if not line.get_label().startswith("_")]
    assert len(lines) == len({line.get_label() for line in lines}) == 13
    assert len({(line.get_linestyle(), line.get_marker()) for line in lines}) == 13
    assert len({line.get_color() for line in lines[:10]}) == 10


def test_a_sweep_over_words_draws_each_of_them():
    results = compare([Synchronous(25)], shards=["random", "label", Dirichlet(1)])
    ax = sweep(results, axes(), "shards", "gap")
    assert ticks(ax.get_xticklabels()) == ["random", "label", "Dirichlet(alpha=1)"]
    assert ax.lines[0].get_ydata().tolist() == results.table()["gap"].tolist()
    with pytest.raises(parsgd.OptionError, match="did you mean 'shards'"):
        sweep(results, axes(), "shard")


@pytest.mark.parametrize("y", ["gap", "objective", "throughput", "seconds_to_target"])
def test_a_run_that_diverged_is_marked_and_is_no_data(y):
    results = compare([Synchronous(25)], [2, 4], step=[0.01, 50.0])
    ax = sweep(results, axes(), "step", y)
    assert "diverged" in legend(ax)[1] and ax.lines[0].get_ydata()[1] is np.ma.masked
    assert ticks(heatmap(results, axes(), "step", "workers", y).texts).count("diverged") == 2


def test_a_heat_map_has_each_figure_in_its_cell(grid):
    ax = grid.plot("heatmap", axes(), x="local_steps", y="shards__alpha", value="gap", workers=4)
    wanted = grid.table().query("workers == 4").pivot(index="shards__alpha", columns="local_steps")
    np.testing.assert_allclose(ax.images[0].get_array(), wanted["gap"])
    assert ticks(ax.get_xticklabels()) == ["3", "9", "27"]


def test_a_heat_map_never_hides_a_third_factor(grid):
    with pytest.raises(parsgd.OptionError, match="2 configurations"):
        heatmap(grid, axes(), "local_steps", "shards")
    figure = heatmap(grid, x="local_steps", y="shards").figure
    titles = [ax.get_title("left") for ax in figure.axes if ax.images]
    plt.close(figure)
    assert titles == ["Synchronous, 2 workers", "Synchronous, 4 workers"]


def test_latex_has_rules_and_the_chosen_columns(grid):
    lines = grid.to_latex(columns=["local_steps", "shards__alpha", "gap", "samples"]).splitlines()
    assert lines[:4] == [
        r"\begin{tabular}{rrrr}",
        r"\toprule",
        r"local steps & shards alpha & final gap & samples \\",
        r"\midrule",
    ]
    assert lines[5] == rf"3 & 0.1 & {grid.table()['gap'][1]:.1e} & 480 \\"
    assert lines[-3] == r"\bottomrule" and "simulated" in lines[-2]


def test_a_callback_sees_each_timed_run_and_cannot_stop_it():
    seen = []
    results = compare([Hogwild()], [2, 3], step="tune", callback=lambda c: seen.append(c) or True)
    assert [
        c.epochs for c in seen if c.name == "Hogwild, 3 workers, seed 0"
    ] == results.history().query("workers == 3")["epochs"].tolist()
    assert len(seen) == len(results.history()) and seen[0].factors["seed"] == 0
    assert set(results.table()["samples"]) == {480}
    with pytest.raises(ZeroDivisionError):
        compare([Sequential()], callback=lambda checkpoint: 1 / 0)


def test_the_default_target_is_beyond_a_constant_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    y = rng.random(4000) < 0.02 * np.exp(0.3 * X[:, 0])
    given, share = parsgd.Problem(X, y, "logistic", dtype="float64"), y.mean()
    results = parsgd.compare(given, [Sequential()], seeds=1, step=0.01, epochs=1, backend=EXACT)
    of_constant = -share * np.log(share) - (1 - share) * np.log(1 - share)
    reference = results.study.reference
    assert reference.gap(of_constant) < 0.01
    assert 10 <= reference.gap(of_constant) / reference.target_gap < 100


def test_a_study_that_goes_on_keeps_its_doubts(tmp_path, monkeypatch):
    options = {"workers": 1, "backend": parsgd.Processes(), "min_seconds": 1e3, "out": tmp_path}
    with monkeypatch.context() as busy:
        busy.setattr("parsgd.support.load.LoadMeter.cores_taken", lambda *_: 1.5)
        first = compare([Sequential()], **options)
    monkeypatch.setattr("parsgd.support.load.LoadMeter.cores_taken", lambda *_: 0)
    assert compare([Sequential()], **options).warnings == first.warnings
    assert ["busy" in each or "so short" in each for each in first.warnings] == [True, True]


def test_a_large_legend_does_not_squeeze_the_axes():
    backends = [Simulator(latency=x, bandwidth=y) for x in (1e-7, 2e-7) for y in (1e9, 2e9, 3e9)]
    ax = compare([Synchronous()], [2, 3], local_steps=[10, 20], backend=backends).plot()
    ax.figure.draw_without_rendering()
    plt.close(ax.figure)
    assert ax.get_window_extent().width / ax.figure.dpi > 4
