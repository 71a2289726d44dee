"""Workers in nodes, each of which has one network card for all of them."""

from collections.abc import Sequence

import numpy as np

from parsgd.backends.simulator.collectives import Network
from parsgd.backends.simulator.links import Links
from parsgd.kernels.compiler import Array


class Nodes:
    """A collective sends each node's data through its card once, as hierarchical algorithms do.

    It takes at least the time of its links, and at least their latencies and the cards' time.
    """

    def __init__(self, links: Network | Links, node_of: Array, byte: float) -> None:
        """`byte` is the inverse of a card's bandwidth."""
        self._links, self._node_of, self._cards = links, node_of, Network(0.0, byte)

    def link(self, sender: int, receiver: int) -> tuple[float, float]:
        latency, byte = self._links.link(sender, receiver)
        return latency, max(byte, self.card_byte(sender, receiver))

    def card_byte(self, sender: int, receiver: int) -> float:
        return 0.0 if self._node_of[sender] == self._node_of[receiver] else self._cards.byte

    def among(self, ranks: Sequence[int]) -> "Nodes":
        return Nodes(self._links.among(ranks), self._node_of[list(ranks)], self._cards.byte)

    def all_reduce(self, workers: int, size: float) -> float:
        on_cards = self._cards.all_reduce(np.unique(self._node_of[:workers]).size, size)
        links = self._links.all_reduce
        return max(links(workers, size), links(workers, 0) + on_cards)

    def all_gather(self, sizes: Sequence[int]) -> float:
        nodes = np.unique(self._node_of[: len(sizes)], return_inverse=True)[1]
        on_cards = self._cards.all_gather(np.bincount(nodes, sizes).astype(int).tolist())
        links = self._links.all_gather
        return max(links(sizes), links([0] * len(sizes)) + on_cards)
