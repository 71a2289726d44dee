"""No communication is free, and every back end counts it alike."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import Oracle, arrays, problem, vector
from numpy.testing import assert_allclose

import parsgd
from parsgd import ParameterServer, Processes, Simulator, Synchronous, run
from parsgd.engine.rounds.messages import message_bytes

EVERYWHERE = pytest.mark.parametrize("backend", [Processes(), Simulator()], ids=repr)
UNIT = {"read_seconds": 1.0, "write_seconds": 0.0}
VECTOR = 8 * 8  # seven features and an intercept, in float64


@EVERYWHERE
@pytest.mark.parametrize("steps", [1, 5])
def test_synchronous_sends_one_vector_for_each_worker_and_round(backend, steps):
    history = run(problem(sparse=False), Synchronous(steps), 3, 2, backend=backend).history
    rounds = np.arange(3) * 20 // steps
    assert history["rounds"].tolist() == rounds.tolist()
    assert history["bytes"].tolist() == (rounds * 3 * VECTOR).tolist()
    assert not history["disagreement"].any()


@EVERYWHERE
def test_a_parameter_server_sends_weights_and_a_count_and_gets_a_gradient(backend):
    history = run(problem(sparse=False), ParameterServer(5), 3, 3, backend=backend).history
    assert history["rounds"].tolist() == [0, 12, 24, 36]
    # Before the end, the other two workers have been sent weights as well.
    wanted = [0, *(k * (2 * VECTOR + 8) + 2 * (VECTOR + 8) * (k < 36) for k in (12, 24, 36))]
    assert history["bytes"].tolist() == wanted


@pytest.mark.slow
def test_a_sparse_gradient_counts_as_its_indices_and_values():
    X = sp.csr_array((np.ones(20), (np.arange(20), 500 * np.arange(20))), (20, 10_000))
    given = parsgd.Problem(X, np.arange(20) % 2, intercept=False)
    for backend in Processes(), Simulator():
        result = run(given, ParameterServer(4), 1, 1, 0.5, backend=backend)
        assert result.history["bytes"].iloc[-1] == 5 * (4 * 10_001 + 8 + 4 * (4 + 4))
        assert_allclose(result.weights, run(given, parsgd.Sequential(4), 1, 1, 0.5).weights)


def test_arrays_count_at_their_own_size_wherever_they_are():
    @dataclasses.dataclass
    class Packet:
        indices: np.ndarray
        values: np.ndarray

    packet = Packet(np.zeros(10, np.uint16), np.zeros(10, np.float32)[::2])
    assert message_bytes({"to": [packet, None], "n": (1, np.int8(3))}, 4) == 2 + 20 + 20 + 1 + 9


class NeverTalks(parsgd.RoundStrategy):
    async def work(self, worker):
        await worker.train()


@pytest.mark.parametrize("strategy", [NeverTalks(), Synchronous("all")], ids=repr)
def test_each_mean_pays_for_one_merge_and_the_run_goes_on_undisturbed(strategy):
    backend = Simulator(latency=1000.0, bandwidth=1.0, **UNIT)
    history = run(problem(), strategy, 4, 3, backend=backend).history
    merge = 2 * (1000 + VECTOR)  # recursive doubling
    assert history["seconds"].tolist() == [0, 15 + merge, 30 + merge, 45 + merge]
    assert history["bytes"].tolist() == [0, *[4 * VECTOR] * 3]
    assert history["rounds"].tolist() == [0, 1, 1, 1]


def test_averaged_iterates_pay_for_a_merge_too():
    backend = Simulator(latency=1000.0, **UNIT)
    assert run(problem(), NeverTalks(), 4, 3, backend=backend, average_from=1).seconds == 2045


class Drifts(parsgd.RoundStrategy):
    async def work(self, worker):
        await worker.train()
        worker.weights[:] = 0.1 * worker.rank
        worker.reported["rank"] = worker.rank


@EVERYWHERE
def test_disagreement_and_each_ranks_report(backend):
    result = run(problem(), Drifts(), 3, 1, backend=backend, diagnose=True)
    last = result.history.iloc[-1]
    assert last["disagreement"] == pytest.approx(8 * np.var([0, 0.1, 0.2]))
    assert last["bytes"] == 3 * VECTOR
    assert_allclose(vector(result), 0.1)
    assert result.diagnosis.reported_by_rank == [{"rank": 0}, {"rank": 1}, {"rank": 2}]


def test_on_processes_the_merge_of_a_checkpoint_is_timed(monkeypatch):
    from parsgd.backends.processes.backend import ProcessSession

    merge = ProcessSession._merge_for_checkpoint
    monkeypatch.setattr(ProcessSession, "_merge_for_checkpoint", lambda self: merge(self) + 1e6)
    seconds = run(problem(), NeverTalks(), 2, 3).history["seconds"]
    assert (seconds[1:] // 1e6 == 1).all()
    assert run(problem(), Synchronous(10), 2, 3).seconds < 1e6


class Edits(parsgd.RoundStrategy):
    async def work(self, worker):
        while not worker.finished:
            gradient = await worker.gradient()
            assert gradient.rows == 1 and gradient.values.shape == worker.weights.shape
            gradient.values = 2 * gradient.values + 0.01
            worker.apply(gradient)


def test_apply_uses_every_entry_of_an_edited_gradient():
    oracle = Oracle(*arrays())
    w = oracle.zeros
    for rows in oracle.batches(1):
        w = oracle.step(w, rows, 0.1, 2 * oracle.gradient(w, rows) + 0.01)
    assert_allclose(vector(run(problem(), Edits(), 1, 1, 0.1)), w)


def test_apply_refuses_bare_values():
    class Bare(parsgd.RoundStrategy):
        async def work(self, worker):
            worker.apply((await worker.gradient()).values)

    with pytest.raises(parsgd.OptionError, match="write to its `values`"):
        run(problem(), Bare(), 1)


@pytest.mark.parametrize("x", ["bytes", "rounds"])
def test_plots_against_communication(x):
    options = {"step": 0.1, "epochs": 3, "checkpoints": 3, "spacing": "linear", "progress": False}
    strategies = [parsgd.Sequential(), Synchronous(5)]
    results = parsgd.compare(problem(), strategies, 3, 1, backend=Simulator(), **options)
    lines = {line.get_label(): line for line in parsgd.plots.convergence(results, x=x).lines}
    [curve] = [line for label, line in lines.items() if label.startswith("Synchronous")]
    assert list(curve.get_xdata()) == [
        k * (3 * VECTOR if x == "bytes" else 1) for k in (0, 4, 8, 12)
    ]
    assert "Sequential (sends nothing)" in lines
