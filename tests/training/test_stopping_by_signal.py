"""Ctrl-C and SIGTERM at each stage of real work. Each program signals itself or its own workers."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import MPIEXEC, arrays, mpiexec, python, write_libsvm

import parsgd

pytestmark = pytest.mark.slow
START = """
import os, signal, subprocess, sys, time
import psutil, parsgd
from parsgd import Result, Results, Sequential, Synchronous, cli
from parsgd.lab.running.cache import RunCache
from parsgd.training.recorder import Recorder

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
X, y = parsgd.make_dense(200, 3)
problem = parsgd.Problem(X, y, "squared", dtype="float64")

def signal_job():
    for process in [*psutil.Process().children(), psutil.Process()]:
        process.send_signal(number)

def before(owner, name, call=1, act=signal_job):
    "Act just before the given call of a method."
    method, calls = getattr(owner, name), []
    def wrapper(*arguments, **options):
        calls.append(name)
        if len(calls) == call:
            act()
        return method(*arguments, **options)
    setattr(owner, name, wrapper)
"""
both = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda n: n.name)
needs_mpi = pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec: pip install mpi4py mpich")


def program(text, number):
    return "-c", f"number = {int(number)}\n{START}\n{text}"


def output(text, number, status=0):
    done = python(*program(text, number))
    assert done.returncode == status, done.stderr
    return done.stdout.split()


@pytest.fixture
def command(tmp_path):
    """Gives the arguments of Python for a `parsgd` command that first runs `setup`."""
    train = write_libsvm(tmp_path / "train", *arrays(200))

    def arguments(setup, number, line):
        name, *flags = line.split()
        start = program(f"{setup}\ncli.main()", number)
        return *start, name, str(train), "--out", str(tmp_path / "out"), *flags

    return arguments


@both
def test_a_signal_to_the_workers_too_keeps_the_work_and_leaves_no_worker(number):
    text = """
before(Recorder, "record", 3)
result = parsgd.run(problem, Synchronous(), 2, epochs=50, step=0.01)
print(result.status, result.samples, *(worker.pid for worker in psutil.Process().children()))
"""
    status, samples, *workers = output(text, number)
    assert status == "interrupted" and int(samples) == 400  # at the checkpoint that it came in
    assert len(workers) == 2 and not any(psutil.pid_exists(int(pid)) for pid in workers)


@both
def test_a_worker_survives_a_signal_at_its_very_start(number):
    text = """
class Signalled(subprocess.Popen):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.send_signal(number)
        print("sent")
subprocess.Popen = Signalled
print(parsgd.run(problem, Synchronous(), 2, epochs=1, step=0.01).status)
"""
    assert output(text, number) == ["sent", "sent", "finished"]


def test_one_signal_waits_for_a_slow_evaluation():
    text = """
from parsgd.training.loop import TrainingLoop
before(TrainingLoop, "_advance")
before(Recorder, "record", 2, lambda: time.sleep(3))
result = parsgd.run(problem, epochs=50, step=0.01)
print(result.status, result.samples > 0)
"""
    assert output(text, signal.SIGINT) == ["interrupted", "True"]


@both
@pytest.mark.parametrize(
    ("moment", "strategy"),
    [
        ("Newton, 'plan'", None),
        ("Shard, 'compile'", None),
        ("Shard, 'aim'", None),
        ("Shard, 'expand'", "Sequential()"),
    ],
)
def test_a_signal_after_the_first_stage_keeps_its_work(moment, strategy, number):
    text = f"""
from parsgd import Newton
from parsgd.strategies.newton.shard import Shard
before({moment})
result = parsgd.run(problem, {strategy})
print(result.status, result.samples, result.objective / problem.objective())
"""
    status, samples, left = output(text, number)
    assert status == "interrupted" and int(samples) >= 20 * 200 and float(left) < 0.6


@both
def test_a_signal_while_the_result_is_assembled_keeps_it_and_is_reported(number):
    text = """
before(Result, "__init__")
result = parsgd.run(problem, epochs=2, step=0.01)
print(result.status, result.samples)
"""
    assert output(text, number) == ["interrupted", "400"]


def test_a_signal_does_not_wait_for_the_compiler():
    text = """
before(parsgd.Processes, "open", act=lambda: (signal_job(), print("waited", flush=True)))
result = parsgd.run(problem, epochs=2, step=0.01)
print(result.status, result.samples)
"""
    assert output(text, signal.SIGINT) == ["interrupted", "0"]
    assert output(text, signal.SIGTERM, -signal.SIGTERM) == []


def test_a_loop_over_runs_ends_after_sigterm_and_decides_for_itself_after_ctrl_c():
    text = """
before(Recorder, "record", 2)
for _ in range(2):
    print(parsgd.run(problem, epochs=5, step=0.01).status)
"""
    assert output(text, signal.SIGTERM, 143) == ["interrupted"]
    assert output(text, signal.SIGINT) == ["interrupted", "finished"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, -2), (signal.SIGTERM, 143)])
def test_a_signal_ends_a_grid_search(number, status):
    text = """
from sklearn.model_selection import GridSearchCV
from parsgd.estimators import ParallelSGDRegressor
before(Result, "__init__")
GridSearchCV(ParallelSGDRegressor(epochs=2), {"random_state": [0, 1]}, cv=2).fit(X, y)
"""
    output(text, number, status)


@both
def test_a_study_keeps_its_runs_when_a_signal_comes_between_two(number, tmp_path):
    text = f"""
before(RunCache, "write_run", 2)
before(parsgd.Processes, "open", 3, lambda: print("began another run"))
options = dict(step=0.01, epochs=2, min_seconds=0, out={str(tmp_path)!r})
results = parsgd.compare(problem, [Sequential()], seeds=4, **options)
print(results.interrupted, len(results))
"""
    assert output(text, number) == ["True", "2"]
    assert len(parsgd.Results.load(tmp_path)) == 2


@both
@pytest.mark.parametrize(
    ("moment", "status"), [("Recorder, 'record', 2", "interrupted"), ("Result, 'save'", "finished")]
)
def test_the_run_command_saves_and_names_the_signal(command, tmp_path, number, moment, status):
    done = python(*command(f"before({moment})", number, "run --epochs 5 --json"))
    assert done.returncode == 128 + number, done.stderr
    saved = parsgd.Result.load(tmp_path / "out")
    assert saved.status == json.loads(done.stdout)["status"] == status and saved.samples >= 200


STUDY = "compare --strategy sequential --step 0.1 --epochs 2 --seeds 3 --min-seconds 0"


@pytest.mark.parametrize(("moment", "runs"), [("Recorder, 'record', 2", 0), ("Results, 'save'", 3)])
def test_the_compare_command_writes_its_report(command, tmp_path, moment, runs):
    done = python(*command(f"before({moment})", signal.SIGTERM, STUDY))
    assert done.returncode == 143, done.stderr
    assert len(parsgd.Results.load(tmp_path / "out")) == runs
    assert (tmp_path / "out" / "report.html").exists()


def test_a_study_is_saved_although_the_signal_has_ended_the_reader_of_its_output(command, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = command("before(RunCache, 'write_run')", signal.SIGINT, STUDY)
    subprocess.run([sys.executable, "-u", *arguments], stdout=writer, stderr=writer, timeout=180)
    os.close(writer)
    assert (tmp_path / "out" / "report.html").exists()


ON_MPI = "run --backend mpi --strategy synchronous --epochs 5"


@needs_mpi
@pytest.mark.parametrize("ranks", ["0, 1", "1"])
def test_sigterm_to_any_mpi_ranks_saves_the_model(command, tmp_path, ranks):
    setup = f"if parsgd.MPI().ranks().rank in [{ranks}]: before(Recorder, 'record', 2)"
    done = mpiexec(2, *command(setup, signal.SIGTERM, ON_MPI))
    assert done.returncode == 143, done.stderr
    assert parsgd.Result.load(tmp_path / "out").status == "interrupted"


@needs_mpi
def test_a_signal_to_a_rank_that_is_done_lets_the_first_rank_save(command, tmp_path):
    setup = """
other = parsgd.MPI().ranks().gather(os.getpid())[1]
before(Result, "save", act=lambda: (time.sleep(1), os.kill(other, number), time.sleep(1)))
"""
    done = mpiexec(2, *command(setup, signal.SIGTERM, ON_MPI))
    assert done.returncode == 143, done.stderr
    assert parsgd.Result.load(tmp_path / "out").status == "finished"


@needs_mpi
def test_ctrl_c_on_one_rank_before_training_ends_the_job(command):
    setup = "if parsgd.MPI().ranks().rank == 1: before(parsgd.MPI, 'open')"
    assert mpiexec(2, *command(setup, signal.SIGINT, ON_MPI)).returncode == 130
