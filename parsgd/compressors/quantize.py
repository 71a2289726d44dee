from typing import Any

import numpy as np

from parsgd.engine.rounds.compression import Compressor
from parsgd.kernels.compiler import Array
from parsgd.support.arguments import argument, whole

BUCKET = 512


class Quantize(Compressor):
    """Round each entry at random to one of a few levels, and send `bits` for it, sign included.

    Each bucket of 512 entries has its own norm, the largest size of an entry. The 2ᵇⁱᵗˢ − 1 levels
    lie evenly between minus and plus that norm; one bit has just those two. The rounding is
    unbiased. With error feedback a bucket is then shrunk by its noise, or the memory could grow.

    For d weights, a message has bits·d / 8 bytes, and 4 for each bucket. With one bit the automatic
    step is cautious, so tune it.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategy = parsgd.Synchronous(50, compress=parsgd.Quantize(bits=4))
        >>> parsgd.run(problem, strategy, workers=2, epochs=5).objective
        0.41

    Alistarh et al. (2017).
    """

    bits: int = argument(whole(most=16))

    @property
    def lag(self) -> float:
        return 16 / self._gaps**3  # about the ratio of noise to signal, if a few entries are large

    @property
    def _gaps(self) -> int:
        return max(1, 2**self.bits - 2)

    def encode(self, update: Array, rng: np.random.Generator) -> Any:
        starts = np.arange(0, update.size, BUCKET)
        norms = np.maximum.reduceat(np.abs(update), starts)
        scaled = update / np.repeat(np.where(norms > 0, norms, 1), BUCKET)[: update.size]
        below, chance = np.divmod((scaled.astype(float) + 1) / 2 * self._gaps, 1)
        levels = (below + (rng.random(update.size) < chance)).astype(np.uint16)
        if self.error_feedback:
            signal = np.add.reduceat(scaled**2, starts)
            noise = np.add.reduceat(chance * (1 - chance), starts) * (2 / self._gaps) ** 2
            norms *= signal / np.maximum(signal + noise, 1e-30)
        planes = [(levels >> bit).astype(np.uint8) & 1 for bit in range(self.bits)]
        return norms, np.packbits(planes)

    def decode(self, message: Any, size: int) -> Array:
        norms, packed = message
        planes = np.unpackbits(packed, count=self.bits * size).reshape(self.bits, size)
        levels = sum(plane.astype(np.uint16) << bit for bit, plane in enumerate(planes))
        scaled = np.asarray(2.0 * levels / self._gaps - 1, norms.dtype)
        return scaled * np.repeat(norms, BUCKET)[:size]
