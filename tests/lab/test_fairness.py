"""Contenders differ only in what a study varies, and its tables and figures hide nothing."""

import dataclasses

import numpy as np
import pytest
from helpers import problem
from matplotlib.figure import Figure

import parsgd
from parsgd import Hogwild, Sequential, Simulator, Synchronous, compare
from parsgd.lab.calibration import costs
from parsgd.lab.design.configurations import Configuration
from parsgd.lab.design.fairness import levelled

QUICK = {"seeds": 2, "epochs": 2, "checkpoints": 4, "step": "auto", "backend": Simulator()}


@parsgd.kernel
def bare_loop(task):
    while task.claim():
        for k in range(task.claimed()):
            task.write(task.read(k))


class Bare(parsgd.SampleStrategy):
    def work(self, task, shared):
        bare_loop(task)


@pytest.mark.slow
def test_a_users_copy_of_hogwild_is_treated_as_hogwild_is():
    given = problem(300, l2=1e-3)
    assert parsgd.run(given, Hogwild(), 4, backend=Simulator()).settings["penalty_form"] == "scale"
    results = compare(given, [Hogwild(), Bare()], 4, **QUICK)
    table = results.table()
    assert table.objective[0] == table.objective[1] and "penalty_form" not in table
    assert "weight by weight" in " ".join(results.findings())


@pytest.mark.parametrize("kind", parsgd.strategies.BUILT_IN)
def test_an_unchanged_subclass_changes_nothing_for_the_other_contenders(kind):
    class Own(kind):
        pass

    contenders = [
        Configuration(
            "",
            strategy,
            8 if strategy.parallel else 1,
            {"step": "auto", "epochs": 2},
            backend=Simulator(),
        )
        for strategy in (Hogwild(), Own())
    ]
    assert levelled(problem(300, l2=1e-3), contenders) == contenders


def test_every_form_of_the_table_shows_what_auto_chose():
    given = problem(300, l2=1e-3)
    results = compare(given, [Sequential(), Sequential(4), Synchronous()], [2, 16], **QUICK)
    periods = [
        parsgd.run(given, Synchronous(), p, backend=Simulator()).settings["local_steps"]
        for p in (2, 16)
    ]
    assert results.table().local_steps.dropna().tolist() == periods and periods[0] != periods[1]
    for text in repr(results), results.to_markdown(), results.to_latex():
        assert all(word in text for word in ("local steps", str(periods[0]), "per weight", "scale"))
    assert "50% intervals" in results.to_markdown()


def test_a_figure_marks_a_target_that_was_not_reached():
    options = QUICK | {"target_gap": 0.2, "step": 0.05}
    results = compare(problem(300), [Sequential(), Synchronous()], [2, 150], **options)
    assert np.isinf(results.table().seconds_to_target).tolist() == [False, False, True]
    ax = results.plot("speedup", Figure().subplots(), by="time")
    assert [list(line.get_xdata()) for line in ax.lines if line.get_marker() == "x"] == [[], [150]]
    assert "target not reached" in ax.get_legend_handles_labels()[1]


def measured(*seconds):
    return Simulator.from_measurements({"read_seconds": seconds}, write_seconds=0)


def test_a_calibrations_spread_is_in_the_intervals():
    options = QUICK | {"seeds": 5, "backend": measured(2, 1, 4, 2, 2)}
    row = compare(problem(), [Sequential()], **options).table().iloc[0]
    assert [row.throughput_low, row.throughput, row.throughput_high] == [0.25, 0.5, 1]


def test_a_study_goes_on_with_its_first_calibration(tmp_path):
    def throughput(backend):
        options = QUICK | {"backend": backend, "out": tmp_path}
        return compare(problem(), [Sequential()], **options).table().throughput[0]

    assert throughput(measured(2, 2)) == throughput(measured(4, 4)) == 0.5
    assert len(list((tmp_path / "runs").iterdir())) == 2
    assert throughput(dataclasses.replace(measured(4, 4), read_seconds=8)) == 0.125


def test_calibration_goes_on_while_its_medians_move():
    def rounds(values):
        return len(costs._until_steady({"x": iter(values).__next__}, Simulator())["x"])

    assert rounds([1.0] * 20) == 5
    assert rounds([4.0, 4, 1, 1, 1, 1, 1, 1]) == 7
    assert rounds([2.0**k for k in range(20)]) == 11


def test_lines_from_another_socket_cost_more():
    def seconds(**sockets):
        backend = Simulator("constant", 1e-12, 0, miss_seconds=1.0, **sockets)
        return parsgd.run(problem(), Hogwild(), 4, 2, backend=backend, checkpoints=1).seconds

    assert seconds(socket_cores=4) == seconds()
    assert seconds(socket_cores=2, remote=4) == pytest.approx(3 * seconds(), rel=0.05)
