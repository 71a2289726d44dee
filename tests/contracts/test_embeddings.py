"""The models that draw, under every strategy, on every back end and through every front."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
from embeddings import pairs, sentences, share_of_neighbours_in_topic
from helpers import FOR_ANY_MODEL, MPIEXEC, mpiexec, python
from numpy.testing import assert_allclose, assert_array_equal

import parsgd

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("model", ["skip-gram", "bpr"])]


@functools.cache
def problem(model):
    if model == "bpr":
        return parsgd.Problem(pairs(480), model=parsgd.BPR(12), holdout=0.1)
    return parsgd.Problem.from_text(sentences(), parsgd.SkipGram(20, 3, 2, 0.01))


def quality(model, result):
    return result.test_recall if model == "bpr" else share_of_neighbours_in_topic(result)


@pytest.mark.filterwarnings("ignore:.*little runs in parallel")
@pytest.mark.parametrize("kind", FOR_ANY_MODEL, ids=lambda kind: kind.__name__)
def test_every_strategy_finds_the_structure(model, kind):
    """Chance gives 0.14 or less."""
    # These two make few updates in an epoch. GradientDescent makes one, and needs about 300.
    longer = {parsgd.GradientDescent: 16, parsgd.FedBuff: 8}.get(kind, 1)
    epochs = (30 if model == "skip-gram" else 60) * longer
    strategy = parsgd.Gossip(local_steps=100) if kind is parsgd.Gossip else kind()  # for speed
    workers = 4 if kind.parallel else 1
    result = parsgd.run(problem(model), strategy, workers, epochs, backend=parsgd.Simulator())
    assert quality(model, result) > 0.9


@pytest.mark.parametrize("kind", [parsgd.Hogwild, parsgd.BufferedHogwild])
def test_real_processes_find_it_too(model, kind):
    assert quality(model, parsgd.run(problem(model), kind(), 2, 60)) > 0.9


@pytest.mark.parametrize("workers", [8, 32])
def test_buffers_keep_the_progress_of_hogwild(model, workers):
    plain, buffered = (
        parsgd.run(problem(model), strategy, workers, backend=parsgd.Simulator())
        for strategy in (parsgd.Hogwild(), parsgd.BufferedHogwild())
    )
    first = plain.history["objective"][0]
    assert first - buffered.objective > 0.9 * (first - plain.objective) > 0


@pytest.mark.parametrize("kind", [parsgd.DualAscent, parsgd.CurvatureMerge, parsgd.Newton])
def test_strategies_for_convex_models_refuse(model, kind):
    with pytest.raises(parsgd.OptionError, match=kind.__name__):
        parsgd.run(problem(model), kind(), 2, backend=parsgd.Simulator())


def test_synchronous_repeats_bit_for_bit_on_two_back_ends(model):
    first, *others = (
        parsgd.run(problem(model), parsgd.Synchronous(), 3, 2, seed=4, backend=backend)
        for backend in (parsgd.Processes(), parsgd.Processes(), parsgd.Simulator())
    )
    for other in others:
        assert_array_equal(other.weights, first.weights)


ON_RANKS = """
import json, sys
sys.path[:0] = sys.argv[2:]
import parsgd
from mpi4py import MPI
from test_embeddings import problem
result = parsgd.run(problem(sys.argv[1]), parsgd.Synchronous(), 2, 2, backend=parsgd.MPI())
if MPI.COMM_WORLD.rank == 0:
    print(json.dumps(result.weights.tolist()))
"""


@pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec: pip install mpi4py mpich")
def test_mpi_gives_the_weights_of_the_simulator(model):
    done = mpiexec(2, "-c", ON_RANKS, model, *Path(__file__).parents[:2])
    assert done.returncode == 0, done.stderr
    wanted = parsgd.run(problem(model), parsgd.Synchronous(), 2, 2, backend=parsgd.Simulator())
    assert_allclose(json.loads(done.stdout), wanted.weights, atol=1e-4)


@pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
def test_a_study_needs_no_options_and_opens_again(model, tmp_path):
    strategies = [parsgd.Sequential(), parsgd.Hogwild()]
    options = {"backend": parsgd.Simulator(), "out": tmp_path}
    table = parsgd.compare(problem(model), strategies, 4, **options).table()
    assert table["objective"].iloc[1] == pytest.approx(table["objective"].iloc[0], rel=0.1)
    again = parsgd.Results.load(tmp_path)
    assert_array_equal(again.table()["objective"], table["objective"])
    assert again.report(tmp_path)[-1].exists()


def test_inspect_counts_the_vectors_of_a_visit(model):
    found = parsgd.inspect(problem(model))
    assert found.omega == (3 if model == "bpr" else 3 + 2 * 3) and 0 < found.delta < 0.5


def test_the_command_line_goes_from_a_file_to_an_answer(model, tmp_path):
    def command(*words):
        done = python("-m", "parsgd", *words, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    lines = "\n".join(map(" ".join, sentences()))
    (tmp_path / "data").write_text(pairs().to_csv(index=False) if model == "bpr" else lines)
    command("run", "data", "--model", model, "--out", "model")
    assert "omega" in command("inspect", "data", "--model", model, "--json")
    if model == "bpr":
        user, *items = command("recommend", "model", "u2", "--count", 4).strip().split(",")
        assert user == "u2" and [int(item) // 10 for item in items] == [2] * 4
    else:
        command("vectors", "model", "vectors.txt")
        vectors = np.loadtxt(tmp_path / "vectors.txt", np.float32, skiprows=1, usecols=[1, 100])
        assert_array_equal(vectors, parsgd.Result.load(tmp_path / "model").weights[:, [0, 99]])
        assert python("-m", "parsgd", "vectors", "model", "data", cwd=tmp_path).returncode
        assert (tmp_path / "data").read_text() == lines
