"""No writer replaces a file of the user's, or a better model or study, and none loses its work."""

import dataclasses
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import arrays, problem, write_libsvm
from matplotlib.figure import Figure

import parsgd
from parsgd import Result, Results, cli
from parsgd.lab.running import runner

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
STORED = Path(__file__).parents[1] / "stored"
RUN = "run ../train --dtype float64 --epochs 2 --out ."
COMPARE = RUN.replace("run", "compare") + " --strategy sequential --step 0.1 --seeds 1"
COMPARE += " --min-seconds 0"
OF_A_STUDY = "study.json runs table.csv runs.csv history.csv summary.md report.html".split()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `parsgd` in an empty folder, and returns its status and messages."""
    write_libsvm(tmp_path / "train", *arrays())
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")

    def call(line):
        monkeypatch.setattr(sys, "argv", ["parsgd", *line.split()])
        with pytest.raises(SystemExit) as caught:
            cli.main()
        return caught.value.code, capsys.readouterr().err

    return call


@pytest.fixture(scope="module")
def result():
    return parsgd.run(problem(), epochs=2)


def study(out=None, step=0.1, **options):
    given = problem(loss="squared", l2=0)
    return parsgd.compare(given, ["sequential"], 1, 2, step=step, min_seconds=0, out=out, **options)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def ended(result, status, samples):
    points = [*result.points[:-1], result.points[-1] | {"samples": samples}]
    return dataclasses.replace(result, status=status, points=points)


@pytest.mark.parametrize("is_link", [False, True])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        *((RUN, name) for name in ("result.npz", "history.csv")),
        *((COMPARE, name) for name in (*OF_A_STUDY, "convergence-time.png")),
    ],
)
def test_a_command_refuses_before_it_reads_the_data(command, monkeypatch, line, name, is_link):
    monkeypatch.setattr(parsgd, "load", lambda *_, **__: pytest.fail("too late"))
    if is_link:
        Path(name).symlink_to("absent")
    else:
        Path(name).write_text('{"format": 2}')
    before = contents(".")
    status, messages = command(line)
    assert status == 2 and name in messages and contents(".") == before
    assert Path(name).is_symlink() == is_link


def test_an_input_is_kept_even_if_parsgd_wrote_it(command):
    command(RUN)
    status, messages = command("run history.csv --out .")
    assert status == 2 and "is read by this command" in messages


def test_a_file_that_appears_during_training_costs_neither_it_nor_the_model(command, monkeypatch):
    def run(*arguments, real=parsgd.run, **options):
        Path("history.csv").write_text("mine")
        return real(*arguments, **options)

    monkeypatch.setattr(parsgd, "run", run)
    assert command(RUN)[0] == 0 and Path("history.csv").read_text() == "mine"
    assert Result.load(next(Path().glob("saved-*"))).samples == 120


@pytest.mark.slow
def test_own_output_is_replaced_and_a_users_file_among_it_is_not(command):
    curves = [f"plot . --format {form}" for form in ("png", "svg", "pdf")]
    for line in (RUN, *curves):
        assert command(line)[0] == 0
    for line in (RUN + " --seed 1", *curves, COMPARE, *curves[1:]):
        assert command(line)[0] == 0
    for line in (COMPARE + " --seed 1", *curves[1:]):
        assert command(line)[0] == 0
    for name in (*OF_A_STUDY[2:], "convergence-time.png"):
        own = Path(name).read_bytes()
        Path(name).write_text("strategy,workers\nmine,1\n")
        before = contents(".")
        assert command(COMPARE)[0] == 2 and contents(".") == before
        Path(name).write_bytes(own)


@pytest.mark.parametrize("form", ["png", "svg", "pdf"])
def test_plot_keeps_a_users_figure_of_the_same_size(command, form):
    shutil.copytree(STORED / "format-2/models/libsvm", "model")
    figure = Figure(figsize=(6, 4))
    figure.subplots(subplot_kw={"ylabel": "objective"}).plot([1, 2])
    figure.savefig(f"model/convergence.{form}", dpi=150)
    before = contents("model")
    assert command(f"plot model --format {form}")[0] == 2 and contents("model") == before


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_reports_without_a_list_of_checksums_count_as_the_users(tmp_path, result, version):
    stored = shutil.copytree(STORED / version, tmp_path / "copy")
    folder, before = stored / "models/table", contents(stored)
    with pytest.raises(parsgd.OptionError, match=r"history\.csv was not written by parsgd"):
        result.save(folder)
    assert contents(stored) == before
    (folder / "history.csv").unlink()
    assert result.save(folder) == folder


def test_the_writers_in_python_change_nothing_if_one_file_is_in_the_way(tmp_path, result):
    results = study()
    writers = {"result.npz": result.save, "summary.md": results.save, "study.json": study}
    for name, write in (writers | {"report.html": results.report}).items():
        write(folder := tmp_path / name)
        if name == "result.npz":
            np.savez(folder / name, description=np.arange(3))
        else:
            (folder / name).write_text((folder / name).read_text() + "my note")
        before = contents(folder)
        with pytest.raises(parsgd.OptionError, match=name):
            write(folder)
        assert contents(folder) == before


def test_an_unfinished_run_is_saved_beside_a_better_model(tmp_path, result):
    def saved(status, samples):
        place = ended(result, status, samples).save(tmp_path)
        assert (Result.load(place).status, Result.load(place).samples) == (status, samples)
        return str(place.relative_to(tmp_path))

    assert saved("diverged", 9) == saved("interrupted", 5) == saved("interrupted", 7) == "."
    assert saved("diverged", 9) == "diverged" and saved("finished", 2) == "."
    assert saved("interrupted", 8) == "interrupted" and saved("interrupted", 3) == "interrupted-2"
    assert Result.load(tmp_path).status == "finished"
    with pytest.warns(parsgd.ParsgdWarning, match="keeps its earlier model"):
        saved("interrupted", 9)


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["interrupted", "diverged", "crashed"])
def test_an_unfinished_study_leaves_a_complete_one_whole(tmp_path, monkeypatch, failure):
    done = []

    def run(*arguments, **options):
        if failure == "crashed" or (failure == "interrupted" and done):
            raise RuntimeError if failure == "crashed" else KeyboardInterrupt
        done.append(options["seed"])
        return parsgd.run(*arguments, **options)

    (good := study(tmp_path)).report(good.save(tmp_path))
    before = contents(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(runner, "run", run)
        bad = study(tmp_path, 1e9 if failure == "diverged" else 0.05)
    assert bad.save(tmp_path) == bad.report(tmp_path)[-1].parent == tmp_path / "unfinished"
    assert before.items() <= contents(tmp_path).items()
    assert len(Results.load(tmp_path / "unfinished")) == len(bad) > 0
    assert study(tmp_path, 0.05).table().equals(Results.load(tmp_path).table())
