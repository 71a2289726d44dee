"""A run that is stopped and continued equals one that was not."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import resuming
from helpers import mpiexec, problem, python, relative_gap
from resuming import CASES, COSTLY, Case, after, outcome
from test_stages import missing_value_codes

import parsgd
from parsgd import OptionError, Processes, Simulator, Synchronous, run
from parsgd.storage import state_format
from parsgd.training import keeper

SCRIPT = Path(resuming.__file__)
QUICK = "Sequential()", "Synchronous()", "Hogwild()", "ParameterServer()"


def in_pieces(case, folder, every=2, **more):
    """The results of all calls, until one has gone to the end."""
    results = [case.run(resume=folder, callback=after(every), **more)]
    while len(results) < 2 or results[-1].samples > results[-2].samples:
        results.append(case.run(resume=folder, callback=after(every), **more))
    return results


def _marked(case):
    is_quick = repr(case.strategy) in QUICK and case.options == {"diagnose": True}
    return pytest.param(case, marks=[pytest.mark.slow] * (not is_quick), id=str(case))


@pytest.mark.parametrize("case", list(map(_marked, CASES)))
def test_many_stops_change_nothing(case, tmp_path):
    results, whole = in_pieces(case, tmp_path), case.run()
    assert len(results) > 2 and results[0].samples < whole.samples
    assert outcome(results[-1]) == outcome(results[-2]) == outcome(whole)


@pytest.mark.slow
def test_every_case_goes_on_in_a_new_process(tmp_path):
    for k, case in enumerate(CASES):
        case.run(resume=tmp_path / str(k), callback=after(2))
    done = python(SCRIPT, tmp_path, timeout=800)
    assert not done.returncode, done.stderr
    for k, case in enumerate(CASES):
        assert (tmp_path / str(k) / "outcome").read_text() == outcome(case.run()), case


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES[: len(resuming.STRATEGIES)], ids=str)
def test_saving_at_every_chance_changes_nothing(case, tmp_path, monkeypatch):
    monkeypatch.setattr(keeper.FolderKeeper, "is_due", lambda self: True)
    assert outcome(case.run(resume=tmp_path)) == outcome(case.run())


@pytest.mark.slow
@pytest.mark.parametrize(
    "strategy", [s for s in resuming.STRATEGIES if not resuming.repeats_on_processes(s)], ids=repr
)
def test_a_race_goes_on_with_its_state_and_its_schedule(strategy, tmp_path):
    case = Case(strategy, Processes(), {"epochs": 40, "checkpoints": 8})
    first, *_, last = in_pieces(case, tmp_path, 3)
    assert last.points[:3] == first.points[:3] and last.samples == 40 * 301
    assert last.history["seconds"].is_monotonic_increasing
    best = parsgd.optimum(problem(301, l2=0.01)).objective
    assert relative_gap(last, best) < 0.01 + 3 * relative_gap(case.run(), best)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [None, parsgd.Sequential()], ids=repr)
def test_a_run_of_several_stages(strategy, tmp_path):
    given = missing_value_codes(np.random.default_rng(0))
    options = {"workers": None if strategy else 2, "backend": COSTLY}
    whole = run(given, strategy, **options)
    for _ in range(len(whole.points) // 7 + 1):
        last = run(given, strategy, resume=tmp_path, callback=after(7), **options)
    assert len(whole.settings["stages"]) > 1 and outcome(last) == outcome(whole)


def test_with_epochs_max_seconds_limits_each_call(tmp_path):
    case = Case(Synchronous(7))
    whole = case.run()
    results = [case.run(resume=tmp_path, max_seconds=whole.seconds / 3.5) for _ in range(4)]
    assert np.diff([0] + [result.seconds for result in results[:3]]) == pytest.approx(
        [whole.seconds / 3.5] * 3, rel=0.1
    )
    assert outcome(results[-1]).replace(repr(whole.seconds / 3.5), "null") == outcome(whole)


@pytest.mark.parametrize("strategy", [Synchronous(7), parsgd.Hogwild()], ids=repr)
def test_without_epochs_max_seconds_is_the_whole_budget(strategy, tmp_path):
    case = Case(strategy, options={"epochs": None, "max_seconds": 1e-4})
    assert outcome(in_pieces(case, tmp_path, 4)[-1]) == outcome(case.run())


def test_a_signal_saves(tmp_path, request):
    # A shell starts a background job with this signal ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))

    def send(checkpoint):
        if checkpoint.epochs > 2:
            os.kill(os.getpid(), signal.SIGINT)

    case = Case(Synchronous(7))
    assert case.run(resume=tmp_path, callback=send).status == "interrupted"
    seen = []
    assert outcome(case.run(resume=tmp_path, callback=seen.append)) == outcome(case.run())
    assert 2.4 < seen[0].epochs < 3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"loss": "hinge"}, "its problem.*seed"),
        ({"seed": 1}, r"its seed \(0 there, and 1 here\)"),
        ({"epochs": 7}, "its epochs"),
        ({"step": lambda t: 0.1 / (2 + t)}, "its step"),
        ({"initial": np.ones(7)}, "its loss or first weights"),
        ({"backend": Simulator()}, "its back end"),
        ({"shards": "label"}, "its shards"),
        ({"faults": parsgd.faults.Mimic(1)}, "its faults"),
    ],
)
def test_another_call_is_refused_and_loses_nothing(change, words, tmp_path):
    case = Case(Synchronous(7), options={"step": lambda t: 0.1 / (1 + t)})
    case.run(resume=tmp_path, callback=after(3))
    with pytest.raises(OptionError, match=words):
        case.run(resume=tmp_path, **change)
    with pytest.raises(OptionError, match="its strategy"):
        Case(Synchronous(8), options=case.options).run(resume=tmp_path)
    assert outcome(case.run(resume=tmp_path)) == outcome(case.run())


def test_a_file_that_is_not_a_state_stays(tmp_path):
    case, path = Case(Synchronous(7)), tmp_path / "state.npz"
    case.run(resume=tmp_path, callback=after(3))
    assert [each.name for each in tmp_path.iterdir()] == ["state.npz"]
    assert len(dict(np.load(path, allow_pickle=False))) > 5
    np.savez(tmp_path / "mine.npz", x=np.ones(3))
    for content in path.read_bytes()[:-100], (tmp_path / "mine.npz").read_bytes(), b"":
        path.write_bytes(content)
        with pytest.raises(parsgd.DataError, match="left as it is"):
            case.run(resume=tmp_path)
        assert path.read_bytes() == content
    with pytest.raises(OptionError, match="not a writable folder"):
        case.run(resume=path)
    with pytest.raises(OptionError, match="path of a folder"):
        case.run(resume=True)


@pytest.mark.slow
def test_on_mpi(tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import sys
sys.path.insert(0, {str(SCRIPT.parent)!r})
from resuming import *
for k, strategy in enumerate(STRATEGIES):
    if strategy.in_rounds:
        case, folder = Case(strategy, parsgd.MPI()), f"{tmp_path}/{{k}}"
        if sys.argv[1] == "start":
            assert case.run(resume=folder, callback=after(2)).samples < 6 * 301, case
            continue
        continued, whole = case.run(resume=folder), case.run()
        assert continued.samples == whole.samples, case
        assert outcome(continued) == outcome(whole) or not repeats_on_processes(strategy), case
try:
    Case(parsgd.Gossip(), parsgd.MPI()).run(resume=folder)
except parsgd.OptionError as error:
    print("refused")
""")
    for part in "start", "continue":
        done = mpiexec(4, script, part)
        assert not done.returncode and done.stdout.count("refused") == 4, done.stderr


STORED = {
    "streaming": Case(parsgd.DiLoCo(14, fragments=2, delay=5, compress=parsgd.Quantize(4))),
    "server": Case(parsgd.FedBuff(2, 7, compress=parsgd.TopK(0.5))),
    "fibers": Case(parsgd.Master(2)),
    "processes": Case(parsgd.Cyclades(16), Processes()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED)
def test_the_examples_of_the_format_go_on(name, tmp_path):
    """Each was saved at the fifth checkpoint. Another processor may round differently."""
    folder = shutil.copytree(SCRIPT.parents[1] / "stored" / "state-1" / name, tmp_path / name)
    seen, case = [], STORED[name]
    continued, whole = case.run(resume=folder, callback=seen.append), case.run()
    assert len(seen) == len(whole.points) - 5
    np.testing.assert_allclose(continued.history["objective"], whole.history["objective"], 1e-9)


KILLED = """
import os, signal, sys
sys.path.insert(0, {tests!r})
from resuming import *
from parsgd.training import keeper
from parsgd.storage import state_format, writing

keeper.FolderKeeper.is_due = lambda self: True
folder, where, count = sys.argv[1], sys.argv[2], [int(sys.argv[3])]

def deadly(name, function, spoil=lambda *arguments: None):
    def call(*arguments, **keywords):
        count[0] -= name == where
        if not count[0]:
            spoil(*arguments)
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments, **keywords)
    return call

def write_half(stream):
    stream.write(b"PK" * 999)
    stream.flush()

state_format.np.savez = deadly("write", state_format.np.savez, write_half)
writing.os.fsync = deadly("flush", os.fsync)
strategy = parsgd.DiLoCo(14, fragments=2, delay=5, compress=parsgd.Quantize(4))
case = Case(strategy, {backend}, dict(epochs=40, checkpoints=120))
result = case.run(resume=folder, callback=deadly("checkpoint", lambda checkpoint: None))
print(outcome(result) == outcome(case.run()))
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["COSTLY", "Processes()"])
def test_sigkill_at_twenty_seeded_moments(backend, tmp_path):
    (script := tmp_path / "script.py").write_text(
        KILLED.format(tests=str(SCRIPT.parent), backend=backend)
    )
    folder, rng = tmp_path / "state", np.random.default_rng(0)
    for _ in range(20):
        where = rng.choice(["write", "flush", "checkpoint"])
        done = python(script, folder, where, rng.integers(2, 7))
        assert done.returncode == -signal.SIGKILL, done.stderr
    assert 10 * 301 < state_format.read(folder)["under way"]["session"]["totals"]["dict"][0][1]
    done = python(script, folder, "nowhere", 1)
    assert done.stdout == "True\n", done.stderr
    assert [path.name for path in folder.iterdir()] == ["state.npz"]
