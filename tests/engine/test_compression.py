import dataclasses

import numpy as np
import pytest
from helpers import Oracle, arrays, order, problem, relative_gap, shards, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Processes, Quantize, RandomK, Simulator, Synchronous, TopK, run
from parsgd.engine.rounds.messages import message_bytes

SENDERS = [kind for kind in parsgd.strategies.BUILT_IN if "compress" in kind.__dataclass_fields__]
UPDATE = np.random.default_rng(0).normal(size=700).astype(np.float32)


def round_trips(compressor, count):
    rng = np.random.default_rng(1)
    return np.array([compressor.decode(compressor.encode(UPDATE, rng), 700) for _ in range(count)])


@pytest.mark.parametrize(
    ("compressor", "size"),
    [(TopK(0.01), 7 * 8), (TopK(0.9), 2800), (RandomK(0.01), 8 + 7 * 4), (Quantize(3), 8 + 263)],
)
def test_the_size_of_a_message(compressor, size):
    assert message_bytes(compressor.encode(UPDATE, np.random.default_rng(0)), 4) == size


@pytest.mark.parametrize(("kind", "setting"), [(RandomK, 0.2), (Quantize, 1), (Quantize, 3)])
def test_random_compressors_are_unbiased_or_with_feedback_contract(kind, setting):
    plain = round_trips(kind(setting, error_feedback=False), 1000)
    assert np.sum((plain.mean(0) - UPDATE) ** 2) < 1.3 * plain.var(0).sum() / 1000
    errors = np.sum((round_trips(kind(setting), 100) - UPDATE) ** 2, 1)
    assert errors.mean() < 0.95 * UPDATE @ UPDATE


@pytest.mark.parametrize("bits", [2, 5, 16])
def test_quantising_rounds_to_a_neighbouring_level(bits):
    found = round_trips(Quantize(bits, error_feedback=False), 1)[0]
    for part in slice(512), slice(512, None):
        gap = abs(UPDATE[part]).max() / (2 ** (bits - 1) - 1)
        assert_allclose(found[part] / gap, np.round(found[part] / gap), atol=0.01)
        assert abs(found - UPDATE)[part].max() <= 1.01 * gap


@pytest.mark.parametrize("feedback", [True, False])
@pytest.mark.parametrize("steps", [1, 5])
def test_top_k_follows_numpy(steps, feedback):
    oracle = Oracle(*arrays())
    own = [s[order(20, 2, stream=rank).ravel()] for rank, s in enumerate(shards(60, 3))]
    w, memories = oracle.zeros, np.zeros((3, 8))
    for first in range(0, 40, steps):
        sent = np.zeros((3, 8))
        for rank in range(3):
            local = w
            for row in own[rank][first : first + steps]:
                local = oracle.shrunk(local, [row], 0.2)
            whole = memories[rank] + (local - w if steps > 1 else oracle.gradient(w, [row]))
            largest = np.argsort(abs(whole))[-2:]
            sent[rank, largest] = whole[largest]
            memories[rank] = feedback * (whole - sent[rank])
        w = w + sent.mean(0) if steps > 1 else oracle.shrunk(w, None, 0.2, sent.mean(0))
    strategy = Synchronous(steps, compress=TopK(0.25, error_feedback=feedback))
    for backend in Simulator(), Processes():
        result = run(problem(), strategy, 3, 2, 0.2, backend=backend, checkpoints=7)
        assert_allclose(vector(result), w, atol=1e-13)
        history = result.history  # no checkpoint needs a merge of its own
        assert (history["bytes"] <= history["rounds"] * 3 * 2 * 12).all()
        assert history["rounds"].iloc[-1] == 40 / steps


@pytest.mark.parametrize("kind", SENDERS)
@pytest.mark.slow
def test_keeping_everything_changes_nothing_and_less_still_converges(kind):
    given = problem(600)
    plain, whole, less = (
        run(given, kind(compress=compress), 3, backend=Simulator("exponential"))
        for compress in (None, TopK(1.0), TopK(0.25))
    )
    assert_allclose(vector(whole), vector(plain), atol=1e-12)
    assert relative_gap(less, parsgd.optimum(given).objective) < 0.01
    assert (less.history["bytes"] / less.history["rounds"]).iloc[-1] < (
        plain.history["bytes"] / plain.history["rounds"]
    ).iloc[-1]


def test_an_own_compressor_is_charged_for_what_it_sends():
    class Signs(parsgd.Compressor):
        def encode(self, update, rng):
            return np.float32(abs(update).mean()), np.packbits(update > 0)

        def decode(self, message, size):
            return message[0] * (2.0 * np.unpackbits(message[1], count=size) - 1)

    link = Simulator(read_seconds=1e-12, write_seconds=0.0, latency=3.0, bandwidth=0.5)
    real, simulated = (
        run(problem(), Synchronous(5, compress=Signs()), 4, 2, backend=backend)
        for backend in (Processes(), link)
    )
    assert_array_equal(vector(real), vector(simulated))
    assert real.history["bytes"].iloc[-1] == simulated.history["bytes"].iloc[-1] == 6 * 4 * 5
    assert simulated.seconds == pytest.approx(6 * (2 * 3 + 3 * 5 / 0.5))


def test_it_is_a_knob_of_compare_and_bad_ones_are_refused(tmp_path):
    strategies, options = [Synchronous(5), parsgd.Hogwild()], {"step": 0.1, "backend": Simulator()}
    results = parsgd.compare(problem(), strategies, 2, 1, compress=[None, "top-k:0.5"], **options)
    names = [repr(Synchronous(5)), repr(Synchronous(5, compress=TopK(0.5))), "Hogwild()"]
    assert results.table()["strategy"].tolist() == names
    assert results.table()["bytes"].tolist() == [120 * 2 * 64, 120 * 2 * 48, 0]
    assert "MB to 0.01" in str(results) and "local steps" in str(results)
    assert tmp_path / "convergence-bytes.png" in results.report(tmp_path)
    for bad in (
        lambda: TopK(0),
        lambda: Quantize(17),
        lambda: Synchronous(compress=0.1),
        lambda: run(problem(), parsgd.DualAscent(compress=TopK(0.5, error_feedback=False)), 2),
    ):
        with pytest.raises(parsgd.OptionError):
            bad()


class Gathers(parsgd.RoundStrategy):
    async def work(self, worker):
        rank, neighbour = worker.rank, (worker.rank + 1) % worker.workers
        await worker.train()
        await worker.send(neighbour, "apart")
        worker.reported["gathered"] = await worker.all_gather([rank] * rank)
        worker.reported["told"] = await worker.broadcast(10 * rank, root=2)
        worker.reported["mail"] = (await worker.receive_any())[1]


@pytest.mark.parametrize("backend", [Processes(), Simulator()], ids=repr)
def test_all_gather_and_broadcast(backend):
    result = run(problem(), Gathers(), 3, 1, backend=backend, diagnose=True)
    expected = {"gathered": [[], [1], [2, 2]], "told": 20, "mail": "apart"}
    assert result.diagnosis.reported_by_rank == [expected] * 3
    assert result.history["bytes"].iloc[-1] == 3 * 5 + 3 * 8 + 8 + 3 * 64  # and the last merge


@pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
@pytest.mark.parametrize("kind", [parsgd.ParameterServer, Synchronous])
def test_what_a_gradient_leaves_out_keeps_the_step_that_it_was_due(kind):
    """Every row is the same, so each of the workers has the same memory."""
    x, schedule = np.array([0.9, -0.7, 0.5, 0.2]), parsgd.schedules.EpochDecay(0.3, 0.6)
    w, memory = np.zeros(4), np.zeros(4)
    for epoch in range(8):
        memory += schedule.at(epoch) * (x @ w - 1) * x
        largest = abs(memory).argmax()
        w[largest], memory[largest] = w[largest] - memory[largest], 0
    given = parsgd.Problem(np.tile(x, (4, 1)), np.ones(4), "squared", 0, False, dtype="float64")
    strategy, workers = (kind(4), 1) if kind is parsgd.ParameterServer else (kind(1, 2), 2)
    strategy = dataclasses.replace(strategy, compress=TopK(0.25))
    assert_allclose(run(given, strategy, workers, 8, schedule, backend=Simulator()).weights, w)
