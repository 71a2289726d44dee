"""A simulated network whose links differ."""

import numpy as np
import pytest
from helpers import problem

import parsgd
from parsgd import Simulator
from parsgd.backends.simulator.collectives import Network
from parsgd.backends.simulator.links import Links, links_of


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


@pytest.mark.parametrize("seed", range(40))
def test_a_slower_link_never_makes_a_collective_quicker(seed):
    rng = np.random.default_rng(seed)
    workers, size = int(rng.integers(2, 10)), int(10 ** rng.uniform(0, 4))
    sizes = rng.integers(size + 1, size=workers) * (rng.random(workers) < rng.choice([0.3, 1]))
    spread = rng.choice([0, 0.1, 2])
    latency, byte = (scale * rng.lognormal(0, spread, (workers,) * 2) for scale in (50, 1))

    def costs():
        network = links_of(latency, byte, workers, workers)
        return np.array([network.all_reduce(workers, size), network.all_gather(sizes.tolist())])

    for _ in range(12):
        before = costs()
        (latency, byte)[rng.integers(2)][*rng.integers(workers, size=2)] *= rng.choice([1.01, 5])
        assert (costs() >= before * (1 - 1e-12)).all()


class Crosswise(parsgd.RoundStrategy):
    """Each of the first four workers sends its 64 bytes to its partner among the others."""

    apart: int = 4

    async def work(self, worker):
        await worker.train()
        worker.weights[:] = 0  # so that the result needs no merge
        if worker.rank // self.apart % 2 == 0:
            await worker.send(worker.rank + self.apart, worker.weights)
        else:
            await worker.receive(worker.rank - self.apart)


@pytest.mark.filterwarnings("ignore:the model fits worse")
def test_the_workers_of_a_node_share_its_card():
    assert seconds(Crosswise(), 8, bandwidth=64) == pytest.approx(1)
    assert seconds(Crosswise(), 8, bandwidth=64, node_workers=1) == pytest.approx(1)
    assert seconds(Crosswise(), 8, bandwidth=64, node_workers=4) == pytest.approx(4)
    assert seconds(Crosswise(), 8, node_bandwidth=32, node_workers=2) == pytest.approx(4)
    assert seconds(Crosswise(1), 8, node_bandwidth=32, node_workers=2) < 1e-9


def test_a_merge_takes_each_nodes_card_once():
    cards = {"node_workers": 4, "node_bandwidth": 64}
    assert seconds(parsgd.Synchronous(15), 4, **cards) < 1e-9
    assert seconds(parsgd.Synchronous(15), 16, **cards) == pytest.approx(2 * 3 / 4)
    median = parsgd.Synchronous(15, merge=parsgd.merges.Median())
    assert seconds(median, 16, **cards) == pytest.approx(12, rel=0.01)  # the other nodes' updates


@pytest.mark.filterwarnings("ignore:the model fits worse")
def test_a_card_is_taken_in_the_order_of_time():
    """Worker 0 runs first, but it is slow, so the others' messages have left by then."""
    backend = Simulator(
        "constant", 1.0, 0.0, speeds=[0.5] + [1] * 7, node_workers=4, node_bandwidth=64
    )
    assert parsgd.run(problem(80), Crosswise(), 8, 1, backend=backend).seconds == pytest.approx(21)


@pytest.mark.parametrize("strategy", [parsgd.Synchronous(5), parsgd.Gossip("ring", 5)], ids=repr)
def test_a_small_model_stands_for_a_large_one(strategy):
    large = seconds(strategy, latency=0.1, bandwidth=1e9, model_bytes=64e9)
    assert large == pytest.approx(seconds(strategy, latency=0.1, bandwidth=1))
    with pytest.raises(parsgd.OptionError, match="model_bytes does not apply"):
        seconds(parsgd.Hogwild(), bandwidth=1e9, model_bytes=64e9)
