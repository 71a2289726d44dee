"""A simulated network whose links differ."""

import numpy as np
import pytest
from helpers import problem

import parsgd
from parsgd import Simulator
from parsgd.backends.simulator.collectives import Network
from parsgd.backends.simulator.links import Links


@pytest.mark.parametrize("workers", [2, 3, 4, 6, 7, 16])
@pytest.mark.parametrize("size", [1, 100, 10**5])
def test_equal_links_cost_what_the_formulas_say(workers, size):
    links, network = Links(np.full((workers,) * 2, 50.0), np.ones((workers,) * 2)), Network(50, 1)
    # The formulas let nothing overlap with the messages of workers beyond a power of two.
    least = 1 if workers.bit_count() == 1 else 0.9
    assert (
        least - 1e-9
        < links.all_reduce(workers, size) / network.all_reduce(workers, size)
        < 1 + 1e-9
    )
    assert links.all_gather([size] * workers) == pytest.approx(network.all_gather([size] * workers))


def seconds(strategy, workers=4, **network):
    backend = Simulator(read_seconds=1e-12, write_seconds=0, **network)
    return parsgd.run(problem(), strategy, workers, 1, 0.1, backend=backend, checkpoints=1).seconds


@pytest.mark.parametrize("sites", [[0, 0, 0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 1, 0, 0, 1]])
def test_a_merge_crosses_between_two_sites_once(sites):
    latency = np.where(np.equal.outer(sites, sites), 0.001, 1.0)
    assert seconds(parsgd.Synchronous(8), 8, latency=latency) == pytest.approx(1.002)


def test_a_link_that_is_not_used_costs_nothing():
    bandwidth = np.full((4, 4), 64.0)  # the weights take 64 bytes
    bandwidth[0, 2] = bandwidth[2, 0] = 0.01
    assert seconds(parsgd.Synchronous(15), bandwidth=bandwidth) == pytest.approx(2 * 3 / 4)
    assert seconds(parsgd.Gossip("complete", 15), bandwidth=bandwidth) > 6400
    assert seconds(parsgd.Gossip("ring", 15), bandwidth=bandwidth) < 10


class Race(parsgd.RoundStrategy):
    """Worker 1 sends first, but over the longer link."""

    async def work(self, worker):
        if worker.rank:
            await worker.train(worker.rank)
            await worker.send(0, None)
        else:
            assert [(await worker.receive_any())[0] for _ in range(2)] == [2, 1]
        await worker.train()


def test_a_message_on_its_way_does_not_hold_up_a_nearer_one():
    assert seconds(Race(), 3, latency=[[0, 9, 9], [5, 0, 9], [1, 9, 0]]) >= 5


def test_a_server_has_its_own_row_or_stands_beside_the_first_worker():
    assert seconds(parsgd.Federated(), 2, latency=[[0, 3], [3, 0]]) == pytest.approx(6)
    own_row = [[0, 9, 1], [9, 0, 2], [1, 2, 0]]
    assert seconds(parsgd.Federated(), 2, latency=own_row) == pytest.approx(4)


def test_matrices_that_do_not_fit_are_refused():
    with pytest.raises(parsgd.OptionError, match="2 rows, for 4 workers"):
        seconds(parsgd.Synchronous(), latency=np.ones((2, 2)))
    with pytest.raises(parsgd.OptionError, match="shares one vector"):
        seconds(parsgd.Hogwild(), latency=np.ones((4, 4)))
    with pytest.raises(parsgd.OptionError, match="each bandwidth"):
        Simulator(bandwidth=np.eye(3))
    assert seconds(parsgd.Sequential(), 1, latency=np.ones((4, 4))) < 1e-9
