import math
from typing import Any

import numpy as np

from parsgd.engine.rounds.compression import Compressor
from parsgd.kernels.compiler import Array
from parsgd.support.arguments import argument, real


def entries_kept(share: float, size: int) -> int:
    return max(1, math.ceil(round(share * size, 6)))


class TopK(Compressor):
    """Send the `share` of the entries that are largest in size, with their indices.

    Zeros are never sent, and a plain vector is sent if that is smaller.

    For d weights in float32, a message has 8·share·d bytes.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategy = parsgd.Synchronous(50, compress=parsgd.TopK(0.05))
        >>> parsgd.run(problem, strategy, workers=2, epochs=5).objective
        0.41

    Stich, Cordonnier and Jaggi (2018).
    """

    share: float = argument(real(above=0, most=1))

    def encode(self, update: Array, rng: np.random.Generator) -> Any:
        at, k = np.flatnonzero(update != 0), entries_kept(self.share, update.size)
        if at.size > k:
            at = at[np.argpartition(np.abs(update[at]), -k)[-k:]]
        message = at.astype(np.uint32), update[at]
        is_smaller = message[0].nbytes + message[1].nbytes < update.nbytes
        return message if is_smaller else self.decode(message, update.size)

    def decode(self, message: Any, size: int) -> Array:
        if isinstance(message, np.ndarray):
            return message
        at, values = message
        update = np.zeros(size, values.dtype)
        update[at] = values
        return update

    @property
    def turnover(self) -> float:
        return 1 / self.share

    @property
    def is_biased(self) -> bool:
        return self.share < 1

    @property
    def is_lossless(self) -> bool:
        return self.share == 1
