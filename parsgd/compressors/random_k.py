from typing import Any

import numpy as np

from parsgd.compressors.top_k import entries_kept
from parsgd.engine.rounds.compression import Compressor
from parsgd.kernels.compiler import Array
from parsgd.support.arguments import argument, real


def _chosen(seed: int, size: int, k: int) -> Array:
    return np.random.default_rng(seed).choice(size, k, replace=False, shuffle=False)


class RandomK(Compressor):
    """Send a random `share` of the entries, and the seed from which their indices follow.

    Without error feedback the entries are divided by the share, which makes the update unbiased.

    For d weights in float32, a message has 4·share·d + 8 bytes. Even the largest entries are
    delayed, so the automatic step is cautious: tune it before you judge this method.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategy = parsgd.Synchronous(10, compress=parsgd.RandomK(0.25))
        >>> parsgd.run(problem, strategy, workers=2, epochs=5).objective
        0.40

    Stich, Cordonnier and Jaggi (2018).
    """

    share: float = argument(real(above=0, most=1))

    def encode(self, update: Array, rng: np.random.Generator) -> Any:
        seed, k = int(rng.integers(2**63)), entries_kept(self.share, update.size)
        values = update[_chosen(seed, update.size, k)]
        return seed, values if self.error_feedback else values * (update.size / k)

    def decode(self, message: Any, size: int) -> Array:
        seed, values = message
        update = np.zeros(size, values.dtype)
        update[_chosen(seed, size, values.size)] = values
        return update

    @property
    def lag(self) -> float:
        return 1 / self.share - 1

    @property
    def is_lossless(self) -> bool:
        return self.share == 1
