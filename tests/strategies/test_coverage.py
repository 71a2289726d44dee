"""Every row counts equally, however slow a worker is."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import problem

import parsgd
from parsgd import Problem, Simulator, run
from parsgd.kernels.sampling import Sampler, draw_rows


class OwnServer(parsgd.RoundStrategy):
    async def work(self, worker):
        while rows := await worker.receive(worker.server):
            await worker.send(worker.server, await worker.gradient(rows))

    async def serve(self, server):
        """Only worker 0 is ever asked."""
        while rows := server.grant(4):
            await server.send(0, rows)
            await server.apply(await server.receive(0))
        for rank in range(server.workers):
            await server.send(rank, 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
@pytest.mark.parametrize("sampling", ["reshuffle", "cyclic", "replacement"])
@pytest.mark.parametrize(
    "strategy",
    [
        parsgd.ParameterServer(4),
        parsgd.BackupWorkers(1, 4),
        parsgd.ElasticAveraging(4),
        OwnServer(),
    ],
    ids=repr,
)
def test_no_row_is_tied_to_a_slow_worker(strategy, sampling):
    """Each row has a weight of its own, which a tiny step makes a count of its visits."""
    given = Problem(sp.eye_array(48).tocsr(), np.ones(48), "squared", 0, False, dtype="float64")
    backend = Simulator(stragglers=1, slowdown=1000)
    visits = run(given, strategy, 3, 150, 1e-7, sampling=sampling, backend=backend).weights
    assert abs(visits / visits.mean() - 1).max() < 0.3


@pytest.mark.parametrize("sampling", ["reshuffle", "cyclic", "blocks"])
def test_the_shards_of_one_epoch_hold_each_row_once(sampling):
    drawn = []
    for size, first in (8, 0), (8, 8), (7, 16):
        sampler = Sampler.create(size, 0, 0, sampling, None, 4)._replace(
            deck=23, first=first, turn=7
        )
        draw_rows(sampler, 0, rows := np.empty(5 * size, np.uint32))
        drawn.append(rows.reshape(5, size))
    assert (np.sort(np.hstack(drawn)) == np.arange(23)).all()


@pytest.mark.parametrize(
    ("strategy", "words"),
    [
        (parsgd.BackupWorkers(), "quicker workers count for more"),
        (parsgd.Federated(rule=parsgd.Adam()), "adapts to that worker's own rows"),
        (parsgd.Synchronous(compress=parsgd.TopK(0.3, error_feedback=False)), "never sends"),
    ],
    ids=repr,
)
def test_a_method_that_is_known_not_to_converge_says_so(strategy, words):
    with pytest.warns(parsgd.ParsgdWarning, match=words):
        run(problem(300), strategy, 3, 30, shards="label", backend=Simulator())


@pytest.mark.slow
def test_a_bound_keeps_uneven_shards_in_step():
    given, backend = problem(300), Simulator(stragglers=1)
    result = run(given, parsgd.ParameterServer(4, 1), 3, 100, shards="label", backend=backend)
    assert result.objective - parsgd.optimum(given).objective < 1e-3 and not result.message
