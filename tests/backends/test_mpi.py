"""Real mpiexec jobs."""

import gzip
import json
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import MPIEXEC, arrays, mpiexec, python, vector, write_libsvm
from numpy.testing import assert_allclose

import parsgd

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec: pip install mpi4py mpich"),
]


@pytest.fixture
def train(tmp_path):
    X, y = arrays(101)
    order = np.argsort(y)  # real files come sorted by label
    return write_libsvm(tmp_path / "train", X[order], y[order])


CASES = """
import parsgd
class Gossip(parsgd.RoundStrategy):
    async def work(self, worker):
        while not worker.finished:
            await worker.train(7)
            await worker.send((worker.rank + 1) % worker.workers, worker.weights)
            worker.weights += await worker.receive((worker.rank - 1) % worker.workers)
            worker.weights /= 2

class Gathers(parsgd.RoundStrategy):
    async def work(self, worker):
        while not worker.finished:
            await worker.train(7)
            last = await worker.broadcast(worker.weights, worker.workers - 1)
            worker.weights[:] = (last + sum(await worker.all_gather(worker.weights))) / 5

def results(path, backend, ranks):
    streamed = parsgd.load(path, "squared", dtype="float64", standardize=True, backend=backend)
    whole = parsgd.load(path.replace("{rank}", ""), "squared", dtype="float64")
    cases = [
        (streamed, parsgd.Synchronous(5), ranks, 0),
        (streamed, parsgd.Synchronous(1, 4), ranks, 7),
        (streamed, parsgd.CurvatureMerge(5, rule=parsgd.SAGA()), ranks, 0),
        (streamed, parsgd.Synchronous(3, merge="sum"), ranks - 1, 0),
        (streamed, parsgd.Sequential(), 1, 0),
        (streamed, parsgd.ParameterServer(8), 1, 0),
        (streamed, Gossip(), ranks, 0),
        (streamed, parsgd.DualAscent(9), ranks, 0),
        (whole, parsgd.DualAscent(9), ranks, 0),
        (whole, parsgd.OuterMomentum(5), ranks, 0),
        (streamed, parsgd.Newton(), ranks, 0),
        (whole, parsgd.Newton(), ranks, 0),
        (streamed, Gathers(), ranks, 0),
        (streamed, parsgd.Synchronous(5, compress=parsgd.TopK(0.5)), ranks, 0),
        (streamed, parsgd.Scaffold(1, 5), ranks - 1, 0),
    ]
    options = {"backend": backend, "checkpoints": 7}
    return [parsgd.run(p, s, w, 3, seed=seed, **options) for p, s, w, seed in cases]
"""
REPORT = """
import json, sys
from mpi4py import MPI
found = results(sys.argv[1], parsgd.MPI(), MPI.COMM_WORLD.size)
if MPI.COMM_WORLD.rank == 0:
    curves = [r.history.filter(regex="objective|duality").values.flat for r in found]
    print(json.dumps([[*r.weights, r.intercept, *c] for r, c in zip(found, curves)]))
"""


@pytest.mark.parametrize(("ranks", "form"), [(2, "gz"), (3, "file per rank"), (4, "one file")])
def test_weights_are_those_of_the_process_back_end(train, ranks, form):
    path, lines = str(train), train.read_text().splitlines(keepends=True)
    if form == "gz":
        Path(path := f"{train}.gz").write_bytes(gzip.compress(train.read_bytes()))
    elif form == "file per rank":
        for rank, part in enumerate((lines[:70], [], lines[70:])):
            Path(f"{train}{rank}").write_text("".join(part))
        path += "{rank}"
    exec(CASES, scope := {"__name__": "__main__"})
    wanted = scope["results"](str(train), parsgd.Processes(), ranks)
    done = mpiexec(ranks, "-c", CASES + REPORT, path)
    assert done.returncode == 0, done.stderr
    for found, result in zip(json.loads(done.stdout), wanted, strict=True):
        curves = result.history.filter(regex="objective|duality").values.flat
        assert_allclose(found, [*vector(result), *curves], rtol=0, atol=1e-10)


# Stands in for a library whose counts overflow at 40 bytes, and has parsgd keep within that.
SMALL_COUNTS = """
import numpy as np
from mpi4py import MPI
from parsgd.backends.mpi import pieces
from parsgd.backends.mpi.group import duplicate

pieces.MOST_BYTES = 40

def limited(name):
    def call(self, *arguments):
        for argument in arguments:
            buffer = argument[0] if isinstance(argument, tuple) else argument
            if isinstance(buffer, np.ndarray | bytes | bytearray):
                assert memoryview(buffer).nbytes <= 40, name
        return getattr(MPI.Intracomm, name)(self, *arguments)
    return call

class Limited(MPI.Intracomm):
    for name in "Isend Irecv Iallreduce Iallgatherv Ialltoall Ialltoallv Ibcast".split():
        locals()[name] = limited(name)

    def Split(self, *arguments):
        return Limited(super().Split(*arguments))

MPI.COMM_WORLD = Limited(MPI.COMM_WORLD)
assert type(duplicate(MPI.COMM_WORLD)) is Limited
"""


def test_what_is_too_long_for_one_call_is_split(train):
    exec(CASES, scope := {"__name__": "__main__"})
    wanted = scope["results"](str(train), parsgd.Simulator(), 3)
    done = mpiexec(3, "-c", SMALL_COUNTS + CASES + REPORT, train)
    assert done.returncode == 0, done.stderr
    for found, result in zip(json.loads(done.stdout), wanted, strict=True):
        assert_allclose(found[: vector(result).size], vector(result), rtol=0, atol=1e-10)


FINALIZED = """
import sys, parsgd, pytest
from mpi4py import MPI
backend = parsgd.MPI()
streamed = parsgd.load(sys.argv[1], "squared", dtype="float64", backend=backend)
result = parsgd.run(streamed, parsgd.Synchronous(5), epochs=1, backend=backend)
MPI.Finalize()
local = parsgd.load(sys.argv[1], dtype="float64")
parsgd.run(local, epochs=1)
for needs_ranks in (lambda: parsgd.run(local, backend=backend), lambda: parsgd.optimum(streamed)):
    with pytest.raises(parsgd.OptionError, match="MPI.Finalize"):
        needs_ranks()
if backend.is_reporter():
    result.save(sys.argv[2])
    raise LookupError("the script's own")
"""


def test_all_but_the_back_end_works_after_finalize(train, tmp_path):
    done = mpiexec(2, "-c", FINALIZED, train, tmp_path / "model")
    assert done.stderr.strip().endswith("LookupError: the script's own"), done.stderr
    assert done.stderr.count("using logistic loss") == 1
    assert parsgd.Result.load(tmp_path / "model").workers == 2


@pytest.mark.parametrize(
    "strategy", ["synchronous", "parameter-server", "elastic-averaging", "backup-workers"]
)
def test_a9a_from_the_command_line(data, strategy, tmp_path):
    flags = [
        "--backend",
        "mpi",
        "--no-intercept",
        "--strategy",
        strategy,
        "--json",
        "--out",
        tmp_path,
    ]
    done = mpiexec(3, "-m", "parsgd", "run", data / "a9a", "--test", data / "a9a.t", *flags)
    answer = json.loads(done.stdout)
    assert (answer["objective"] - 0.32450692) / (np.log(2) - 0.32450692) < 2e-2
    assert answer["samples"] == 40 * 32_561 and answer["resources"]["bytes_sent"] > 0
    assert done.stderr.count("using logistic loss") == 1
    assert parsgd.Result.load(tmp_path).test_accuracy == answer["test_accuracy"] > 0.84


def test_a_study(train, tmp_path):
    line = [
        "-m",
        "parsgd",
        "compare",
        train,
        "--backend",
        "mpi",
        "--seeds",
        1,
        "--epochs",
        2,
        "--checkpoints",
        2,
    ]
    done = mpiexec(3, *line, "--out", tmp_path / "study")
    assert done.returncode == 0, done.stderr
    results = parsgd.Results.load(tmp_path / "study")
    assert results.table()["workers"].tolist() == [1, 3, 2, 3]
    assert results.optimum == pytest.approx(parsgd.optimum(parsgd.load(train)).objective)


def test_racy_strategies_are_refused_once(train):
    done = mpiexec(2, "-m", "parsgd", "run", train, "--backend", "mpi", "--strategy", "hogwild")
    assert done.returncode == 2 and done.stderr.count("use ParameterServer") == 1


def test_a_bad_line_on_one_rank_ends_the_job(train):
    train.write_text(train.read_text() + "1 3:oops\n")
    done = mpiexec(3, "-m", "parsgd", "run", train, "--backend", "mpi", "--strategy", "synchronous")
    assert done.returncode == 2 and done.stderr.count("line 102") == 1
    assert "Traceback" not in done.stderr


FAULT = """
import os, sys, time, parsgd
class Faulty(parsgd.Synchronous):
    async def work(self, worker):
        if worker.rank == 1:
            open(sys.argv[2] + "/moment", "w").write(str(time.time()))
            os.kill(os.getpid(), 9) if sys.argv[3] == "kill" else 1 / 0
        await super().work(worker)
backend = parsgd.MPI()
problem = parsgd.load(sys.argv[1], "squared", dtype="float64", backend=backend)
for strategy in (parsgd.Synchronous(), Faulty()):
    parsgd.compare(problem, [strategy], seeds=2, step=0.01, backend=backend, out=sys.argv[2])
"""


@pytest.mark.parametrize("fault", ["raise", "kill"])
def test_a_failing_rank_ends_the_job_and_finished_runs_stay(train, tmp_path, fault):
    done = mpiexec(3, "-c", FAULT, train, tmp_path, fault)
    assert done.returncode != 0 and time.time() - float((tmp_path / "moment").read_text()) < 10
    assert fault == "kill" or done.stderr.count("rank 1: ZeroDivisionError") == 1
    assert len(list(tmp_path.glob("runs/*.json"))) == 2


def test_without_mpi4py_the_message_says_how_to_get_it(train):
    script = "import sys; sys.modules['mpi4py'] = None; from parsgd.cli import main; main()"
    done = python("-c", script, "run", train, "--backend", "mpi")
    assert done.returncode == 2 and "pip install mpi4py" in done.stderr


COMMUNICATION = """
import parsgd
problem = parsgd.Problem(*parsgd.make_dense(60, 7), "squared", dtype="float64")
columns = ["samples", "bytes", "rounds"]
for strategy in parsgd.Synchronous(5), parsgd.Synchronous("all"), parsgd.ParameterServer(5):
    real, simulated = (
        parsgd.run(problem, strategy, 2, 3, backend=backend).history
        for backend in (parsgd.MPI(), parsgd.Simulator())
    )
    assert real[columns].equals(simulated[columns]), (real, simulated)
    if not strategy.has_server:
        assert (abs(real.disagreement - simulated.disagreement) < 1e-12).all()
    if parsgd.MPI().is_reporter():
        print(real.bytes.iloc[-1], real.disagreement.any())
"""


def test_communication_is_counted_as_on_the_other_back_ends():
    done = mpiexec(3, "-c", COMMUNICATION)
    wanted = f"{18 * 2 * 64} False\n{2 * 64} True\n{36 * (2 * 64 + 8)} True\n"
    assert done.stdout == wanted, done.stderr


def test_a_network_on_uneven_shards_is_that_of_the_simulator(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "network.py").write_text(NETWORK)
    done = mpiexec(2, tmp_path / "network.py")
    assert done.returncode == 0, done.stderr


NETWORK = """
import numpy as np, parsgd, torch
from torch import nn
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(0.2), nn.Linear(5, 1))
X, y = parsgd.make_dense(200, 4)
problem = parsgd.Problem(X, y, "squared", model=parsgd.Torch(net), dtype="float64")
options = {"workers": 2, "epochs": 2, "shards": parsgd.Dirichlet(1)}
for steps in (1, 3):
    real, simulated = (
        parsgd.run(problem, parsgd.Synchronous(steps, 8), backend=b, **options)
        for b in (parsgd.MPI(), parsgd.Simulator())
    )
    np.testing.assert_allclose(real.weights, simulated.weights, atol=1e-12)
    assert real.objective < real.history["objective"][0] / 2
"""


DEFAULT_FIT = """
import sys, parsgd
backend = parsgd.MPI()
problem = parsgd.load(sys.argv[1], "logistic", l1=0.02, backend=backend)
for strategy in (None, parsgd.Synchronous()):
    result = parsgd.run(problem, strategy, 3, backend=backend)
    if backend.is_reporter():
        print(result.objective)
"""


def test_a_fit_of_streamed_rows_is_measured_by_all_the_ranks_together(train):
    done = mpiexec(3, "-c", DEFAULT_FIT, train)
    assert done.returncode == 0, done.stderr
    best = parsgd.optimum(parsgd.load(train, "logistic", l1=0.02)).objective
    default, named = map(float, done.stdout.split())
    assert default == pytest.approx(best, rel=1e-5) and named == pytest.approx(best, rel=1e-2)
