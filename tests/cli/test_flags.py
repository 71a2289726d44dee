"""Every declared option has a flag and a study key, and each of them reaches the run."""

import inspect
import json
import shlex
from pathlib import Path

import pytest

import parsgd
from parsgd.cli import flags
from parsgd.training.options import DECLARATIONS

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
each_option = pytest.mark.parametrize("option", DECLARATIONS.values(), ids=DECLARATIONS)
COMMON = "train --dtype float64 --strategy synchronous --workers 2 --backend simulator --epochs 4"
STUDY = {
    "data": "train",
    "dtype": "float64",
    "strategies": ["synchronous"],
    "workers": 2,
    "backend": "simulator",
    "epochs": 4,
    "step": 0.1,
    "seeds": 1,
}


def example(option):
    """A valid value that is not the default."""
    special = {"step": 0.25, "spacing": "log", "sampling": "cyclic", "shards": "label"}
    special |= {"penalty_form": "per weight", "epochs": 2.5, "faults": "SignFlip(workers=1)"}
    return special.get(option.name) or {bool: True, int: 3, float: 0.5}[option.kind]


def as_flag(option):
    return (
        option.flag if option.kind is bool else f"{option.flag} {shlex.quote(str(example(option)))}"
    )


def write_study(**keys):
    lines = (f"{key} = {json.dumps(value)}" for key, value in (STUDY | keys).items())
    Path("study.toml").write_text("\n".join(lines))


@pytest.fixture
def runs(monkeypatch):
    """The results of the runs that the commands carry out."""
    seen, run = [], parsgd.run

    def noting(*arguments, **options):
        seen.append(run(*arguments, **options))
        return seen[-1]

    monkeypatch.setitem(vars(parsgd), "run", noting)
    monkeypatch.setattr("parsgd.lab.running.runner.run", noting)
    return seen


def had(result, option):
    wanted = repr(example(option)) if option.name == "step" else example(option)
    return result.settings[option.name] == wanted


@each_option
def test_a_flag_of_run_changes_the_run(option, command, runs):
    assert command(f"run {COMMON}")[0] == command(f"run {COMMON} {as_flag(option)}")[0] == 0
    plain, changed = runs
    assert had(changed, option) and not had(plain, option)
    assert not changed.history.equals(plain.history) or changed.diagnosis != plain.diagnosis


@each_option
def test_a_flag_of_compare_reaches_the_run(option, command, runs):
    # A study's own default must not pass for the flag's effect.
    write_study(spacing="linear")
    assert command(f"compare study.toml {as_flag(option)}")[0] == 0
    assert had(runs[-1], option)


@pytest.mark.slow
@each_option
def test_a_study_key_reaches_the_run_and_its_cache_key(option, command, runs, monkeypatch):
    monkeypatch.setattr(parsgd.Results, "report", lambda *_: ["no figures are needed"])
    write_study(spacing="linear", out="s")
    command("compare study.toml")
    command("compare study.toml")
    assert len(runs) == 1 and not had(runs[0], option)
    value = [example(option)] if option.name == "seed" else example(option)
    write_study(**{"spacing": "linear", "out": "s", option.study_key: value})
    assert command("compare study.toml")[0] == 0
    assert len(runs) == 2 and had(runs[1], option)


def test_the_names_that_differ_from_the_keywords():
    target, seed = DECLARATIONS["target"], DECLARATIONS["seed"]
    assert (target.flag, target.study_key) == ("--target-objective", "target_objective")
    assert (seed.flag, seed.study_key) == ("--seed", "seeds")


def test_no_option_takes_the_name_of_a_keyword_of_the_data():
    keywords = {*inspect.signature(parsgd.load).parameters}
    keywords |= {*inspect.signature(parsgd.Problem).parameters}
    assert flags.DATA.keys() <= keywords
    assert keywords.isdisjoint(option.study_key for option in DECLARATIONS.values())
    assert flags.DATA.keys().isdisjoint(flags.RUN_OPTIONS)


def test_compare_sweeps_the_values_between_commas(command):
    write_study()
    answer = command("compare study.toml --epochs 1,2 --sampling cyclic,replacement --json")[1]
    assert [(row["epochs"], row["sampling"]) for row in json.loads(answer)["table"]] == [
        (epochs, sampling) for epochs in (1, 2) for sampling in ("cyclic", "replacement")
    ]
    status, _, messages = command("compare study.toml --epochs 1,two")
    assert status == 2 and "'1,two' is not a valid float" in messages


@pytest.mark.parametrize("line", [f"run {COMMON}", "compare study.toml"])
def test_the_progress_flags(line, command, monkeypatch):
    monkeypatch.setattr("parsgd.support.progress._QUIET_SECONDS", 0)
    write_study()
    assert "%" in command(f"{line} --progress")[2] and "%" not in command(line)[2]
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "%" in command(line)[2] and "%" not in command(f"{line} --no-progress")[2]
