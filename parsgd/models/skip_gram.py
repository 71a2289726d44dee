"""Word vectors: skip-gram with negative sampling."""

import numbers
from typing import Any, ClassVar, NamedTuple

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.draws import Distribution, Random
from parsgd.kernels.static import Static
from parsgd.models.axes import Axes
from parsgd.models.base import Data, Model, Sink, Sizes
from parsgd.models.losses import Loss
from parsgd.vectors import (
    Array,
    Index,
    Real,
    dot,
    fetch,
    like,
    load,
    padded,
    sigmoid,
    softplus,
    store,
    zeros,
)

_NO_PAIR = 60.0  # a margin that has no loss and no slope
_FIRST_STEP = 0.05


class NegativeSampling(Loss):
    """The logistic losses of all a row's margins, added up."""

    targets: ClassVar[str] = "none"
    curvature: ClassVar[float] = 0.25
    bounded_slope: ClassVar[bool] = True

    def row_value(self, scores: Array, y: Real) -> Real:
        total = 0.0
        for k in range(np.uint64(scores.size)):
            total += softplus(-scores[k])
        return total

    def row_slopes(self, scores: Array, y: Real, weight: Real) -> None:
        for k in range(np.uint64(scores.size)):
            scores[k] = -weight * sigmoid(-scores[k])


class Tables(NamedTuple):
    kept: Array  # each word's chance to survive the subsampling
    noise: Distribution


class SkipGram(Model):
    """Each word near a place in the text learns to tell the word at that place from noise words.

    A row is one place, so an epoch is one pass over the text. A visit first leaves out frequent
    words at random. It then takes up to `window` neighbours to each side, within the sentence. The
    *targets* are the word itself and `negatives` noise words, and all neighbours share them. The
    row's loss is the sum over neighbours and targets of log(1 + exp(∓ vector · context)).

    `result.parameters` has the "weights", which are the word vectors, and the "contexts".

    Mikolov, Sutskever, Chen, Corrado and Dean (2013). The shared negatives are from Ji, Satish, Li
    and Dubey (2016).

    Args:
        dimensions: The numbers in a word's vector.
        window: Each visit draws its reach from 1 to this.
        negatives: Noise words, which are drawn by count to the power 0.75.
        subsample: A word that is a share q of the text is kept with chance √(s/q) + s/q, where s is
            this number. With 0, all are kept.

    The objective is the loss on a fixed sample of the rows, with fixed negatives, so it is the same
    function in every run.

    Example:
        >>> sentences = [["the", "cat", "sat"], ["the", "dog", "ran"]] * 50
        >>> problem = parsgd.Problem.from_text(sentences, parsgd.SkipGram(dimensions=16))
        >>> parsgd.run(problem, epochs=5).parameters["weights"].shape
        (5, 16)
    """

    dimensions: Static = 100
    window: Static = 5
    negatives: Static = 5
    subsample: float = 1e-3

    inputs: ClassVar[str] = "text"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in ("dimensions", 4096), ("window", 100), ("negatives", 100):
            if (given := getattr(self, name)) > most:
                raise OptionError(f"{name} must be at most {most:,}, not {given:,}")
        if not isinstance(self.subsample, numbers.Real) or not 0 <= self.subsample <= 1:
            raise OptionError(f"subsample must be a share from 0 to 1, not {self.subsample!r}")

    # Each word has its vector in w, and then its context vector.

    def vector_at(self, word: Real) -> Index:
        return np.uint64(2 * padded(self.dimensions) * np.int64(word))

    def context_at(self, word: Real) -> Index:
        return self.vector_at(word) + np.uint64(padded(self.dimensions))

    # The scratch has a margin for each neighbour and target, then the number of neighbours, then
    # the slots' words and the slots' gradients. The targets have the first slots.

    def targets(self) -> Index:
        return 1 + self.negatives

    def slots(self) -> Index:
        return self.targets() + 2 * self.window

    def score_count(self) -> Index:
        return padded(2 * self.window * self.targets())

    def margin_at(self, neighbour: Index, target: Index) -> Index:
        return np.uint64(neighbour * self.targets() + target)

    def word_at(self, slot: Index) -> Index:
        return np.uint64(self.score_count() + 1 + slot)

    def gradient_at(self, slot: Index) -> Index:
        return self.score_count() + padded(2 + self.slots()) + slot * padded(self.dimensions)

    def neighbours(self, scratch: Array) -> Index:
        return np.int64(scratch[self.score_count()])

    # One visit. Its random numbers are for the word, the reach, each negative, and each neighbour.

    def is_kept(self, data: Data, random: Random, k: Index, place: Index) -> bool:
        return random.uniform(k) < data.tables.kept[data.X.word(place)]

    def draw(self, data: Data, random: Random, i: Index, scratch: Array) -> None:
        text, slot, k = data.X, self.targets(), 1 + self.targets()
        if self.is_kept(data, random, 0, i):
            scratch[self.word_at(0)] = text.word(i)
            for target in range(1, self.targets()):
                scratch[self.word_at(target)] = data.tables.noise.draw(random, 1 + target)
            reach = 1 + random.below(1, self.window)
            # A neighbour that is left out is overwritten, which is quicker than a branch.
            place, full = np.int64(i), slot + reach
            while slot < full and not text.starts_sentence(place):
                place, k = place - 1, k + 1
                scratch[self.word_at(slot)] = text.word(place)
                slot += self.is_kept(data, random, k, place)
            place, full = np.int64(i), slot + reach
            while slot < full and not text.ends_sentence(place):
                place, k = place + 1, k + 1
                scratch[self.word_at(slot)] = text.word(place)
                slot += self.is_kept(data, random, k, place)
        scratch[self.score_count()] = slot - self.targets()

    def vector(self, w: Array, scratch: Array, neighbour: Index) -> Any:
        word = scratch[self.word_at(self.targets() + neighbour)]
        return load(w, self.vector_at(word), self.dimensions)

    def context(self, w: Array, scratch: Array, target: Index) -> Any:
        return load(w, self.context_at(scratch[self.word_at(target)]), self.dimensions)

    def signed(self, x: Real, target: Index) -> Real:
        """The true word should score high, and the noise low."""
        return x if target == 0 else -x

    def forward(self, data: Data, w: Array, i: Index, scratch: Array) -> None:
        for k in range(np.uint64(self.score_count())):
            scratch[k] = like(w, _NO_PAIR)
        for m in range(self.neighbours(scratch)):
            vector = self.vector(w, scratch, m)
            for t in range(self.targets()):
                product = dot(vector, self.context(w, scratch, t))
                scratch[self.margin_at(m, t)] = self.signed(product, t)

    def backward(self, data: Data, w: Array, i: Index, scratch: Array) -> None:
        neighbours = self.neighbours(scratch)
        for m in range(neighbours):
            gradient = zeros(w, self.dimensions)
            for t in range(self.targets()):
                slope = self.signed(scratch[self.margin_at(m, t)], t)
                gradient += slope * self.context(w, scratch, t)
            store(scratch, self.gradient_at(self.targets() + m), gradient)
        for t in range(self.targets() if neighbours else 0):
            gradient = zeros(w, self.dimensions)
            for m in range(neighbours):
                slope = self.signed(scratch[self.margin_at(m, t)], t)
                gradient += slope * self.vector(w, scratch, m)
            store(scratch, self.gradient_at(t), gradient)

    def write(self, data: Data, rule: Sink, w: Array, i: Index, scratch: Array) -> None:
        neighbours = self.neighbours(scratch)
        for slot in range(self.targets() + neighbours if neighbours else 0):
            word = scratch[self.word_at(slot)]
            first = self.context_at(word) if slot < self.targets() else self.vector_at(word)
            rule.update_run(w, first, self.dimensions, 1, scratch, self.gradient_at(slot))

    def fetch(self, data: Data, cache: Any, w: Array, i: Index) -> None:
        # A word is first used as a neighbour, some places earlier. A frequent one is mostly left
        # out, and fetching it would only take it from another worker.
        ahead = min(np.int64(i) + 3, data.X.columns.size - 1)
        if self.is_kept(data, cache.random, 1, ahead):
            fetch(cache, w, self.vector_at(data.X.word(ahead)), self.dimensions)
        if self.is_kept(data, cache.random, 0, i):
            fetch(cache, w, self.context_at(data.X.word(i)), self.dimensions)
            for target in range(1, self.targets()):
                noise = data.tables.noise.draw(cache.random, 1 + target)
                fetch(cache, w, self.context_at(noise), self.dimensions)

    # In Python.

    def own_loss(self) -> Loss:
        return NegativeSampling()

    def tables(self, data: Data, feature_counts: Array) -> Tables:
        ratio = self.subsample * feature_counts.sum() / feature_counts
        kept = np.minimum(1, np.sqrt(ratio) + ratio) if self.subsample else np.ones(ratio.size)
        return Tables(kept.astype(np.float32), Distribution.of(feature_counts**0.75))

    def size(self, data: Data) -> int:
        return data.features * 2 * padded(self.dimensions)

    def scratch_size(self, data: Data) -> int:
        return self.gradient_at(self.slots())

    def most_writes(self, data: Data) -> int:
        return self.slots() * self.dimensions

    def counts(self, data: Data, rows: int, feature_counts: Array) -> Array:
        kept, noise = feature_counts * data.tables.kept, feature_counts**0.75
        as_neighbour = kept * (1 + self.window)  # a little less near the ends of sentences
        as_target = kept + self.negatives * kept.sum() * noise / noise.sum()
        counts = np.ceil(np.column_stack([as_neighbour, as_target])).clip(max=2**32 - 1)
        return np.repeat(counts.astype(np.uint32), padded(self.dimensions))

    def initial(self, data: Data, sizes: Sizes, rng: np.random.Generator) -> Array:
        w = np.zeros((data.features, 2, padded(self.dimensions)), np.float32)
        noise = rng.random((data.features, self.dimensions), np.float32)
        w[:, 0, : self.dimensions] = (2 * noise - 1) / self.dimensions
        return w.reshape(-1)

    def sensitivity(self, data: Data, sizes: Sizes) -> float:
        # The automatic step is half the inverse curvature. It falls like a square, so its mean is
        # a little above that of word2vec's, which falls in a line from 0.025.
        return 0.5 / (NegativeSampling.curvature * _FIRST_STEP)

    def default_l2(self, sizes: Sizes) -> float:
        return 0.0

    def split(self, data: Data, w: Array, place: Array) -> dict[str, Array]:
        both = w.reshape(data.features, 2, -1)[:, :, : self.dimensions]
        return {"weights": both[:, 0], "contexts": both[:, 1]}

    def axes_of_parts(self) -> Axes:
        names = dict.fromkeys(("weights", "contexts"), ("features", "dimensions"))
        return Axes(names, {"dimensions": self.dimensions}, random=("weights",))
