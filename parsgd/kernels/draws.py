"""The random numbers of a visit to a row, and weighted choices that are made with them."""

from typing import NamedTuple

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, Index, Real, i64, inline, kernel, methods, u64
from parsgd.kernels.sampling import scramble

_STRIDE = 0xD1342543DE82EF95  # between two visits; an odd number whose bits have no pattern
_FIXED = 0x2545F4914F6CDD1D
_LOW_HALF = 2**32 - 1


@methods
class Random(NamedTuple):
    """A visit's random numbers, numbered by k = 0, 1, 2, … Asking for one twice gives it twice.

    They depend only on the run's seed and the visit's position, and so need no state.

    A model's `draw` gets it, and leaves its choices in the scratch. The objective of such a model
    is its mean loss on a fixed sample of the rows, each with fixed choices. The example learns
    vectors of words that follow one another, against one word that is drawn uniformly.

    Example:
        >>> from parsgd import vectors
        >>> class Margin(parsgd.Loss):
        ...     targets = "none"
        ...
        ...     def value(self, score, y):
        ...         return vectors.softplus(-score)
        ...
        ...     def slope(self, score, y):
        ...         return -vectors.sigmoid(-score)
        >>> class NextWord(parsgd.Model):
        ...     inputs = "text"
        ...
        ...     def own_loss(self):
        ...         return Margin()
        ...
        ...     def size(self, data):
        ...         return 16 * data.features  # a word's vector, and its vector as a follower
        ...
        ...     def scratch_size(self, data):
        ...         return 19  # the margin, two words, and two gradients of 8 numbers
        ...
        ...     def most_writes(self, data):
        ...         return 24
        ...
        ...     def initial(self, data, sizes, rng):
        ...         return rng.normal(0, 0.3, self.size(data))
        ...
        ...     def draw(self, data, random, i, scratch):
        ...         scratch[1] = scratch[2] = random.below(0, data.features)
        ...         if not data.X.ends_sentence(i):
        ...             scratch[1] = data.X.word(i + 1)
        ...
        ...     def forward(self, data, w, i, scratch):
        ...         true, noise = 16 * int(scratch[1]) + 8, 16 * int(scratch[2]) + 8
        ...         word = vectors.load(w, 16 * np.int64(data.X.word(i)), 8)
        ...         lead = vectors.load(w, true, 8) - vectors.load(w, noise, 8)
        ...         scratch[0] = vectors.dot(word, lead)
        ...         vectors.store(scratch, 3, lead)
        ...         vectors.store(scratch, 11, word)
        ...
        ...     def write(self, data, rule, w, i, scratch):
        ...         rule.update_run(w, 16 * np.int64(data.X.word(i)), 8, scratch[0], scratch, 3)
        ...         rule.update_run(w, 16 * int(scratch[1]) + 8, 8, scratch[0], scratch, 11)
        ...         rule.update_run(w, 16 * int(scratch[2]) + 8, 8, -scratch[0], scratch, 11)
        >>> alphabet = parsgd.Problem.from_text([list("abcdefghijklmnopqrst")] * 50, NextWord())
        >>> parsgd.run(alphabet).objective < 0.15
        True
    """

    key: np.uint64

    def bits(self, k: Index) -> Index:
        """64 random bits."""
        return scramble(self.key + u64(k))

    def uniform(self, k: Index) -> Real:
        """A number from 0 to just below 1."""
        return np.float32(i64(self.bits(k) >> u64(40))) * np.float32(2.0**-24)

    def below(self, k: Index, count: Index) -> Index:
        """One of 0 to count - 1, for a count of up to 2**32."""
        return i64((self.bits(k) >> u64(32)) * u64(count) >> u64(32))


@inline
def random_at(key: Index, position: Index) -> Random:
    return Random(u64(key) + u64(position) * u64(_STRIDE))


@inline
def fixed_random(row: Index) -> Random:
    """The numbers that a row gets outside training, whatever the seed."""
    return random_at(u64(_FIXED), row)


def key_of_draws(seed: int, stream: int) -> np.uint64:
    """Workers that count their positions apart need a stream each."""
    return np.random.SeedSequence([seed, stream, 1]).generate_state(1, np.uint64)[0]


@methods
class Distribution(NamedTuple):
    """Draws 0, 1, 2, … in proportion to their weights, with one look-up for each draw.

    This is Walker's alias method. Each of the equally likely slots has a threshold, the outcome
    below it, and the outcome from it on.

    A model makes one in `tables`, and its `draw` calls `data.tables.noise.draw(random, k)`.

    Example:
        >>> from typing import NamedTuple
        >>> class Tables(NamedTuple):
        ...     noise: parsgd.Distribution
        >>> def tables(self, data, feature_counts):  # a method of your model
        ...     return Tables(parsgd.Distribution.of(feature_counts**0.75))
        >>> type(tables(None, None, np.array([3, 1])).noise).__name__
        'Distribution'
    """

    slots: Array

    @classmethod
    def of(cls, weights: Array) -> "Distribution":
        weights = np.asarray(weights, float)
        if weights.ndim != 1 or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
            raise OptionError("a distribution needs finite weights, none negative and not all 0")
        outcomes = np.flatnonzero(weights)
        shares = weights[outcomes] / weights.sum() * outcomes.size
        others = np.arange(outcomes.size)
        _fill_slots(shares, others, np.argsort(shares >= 1, kind="stable"))
        thresholds = np.minimum(shares * 2**32, _LOW_HALF)
        slots = np.column_stack([thresholds, outcomes, outcomes[others]])
        return cls(slots.astype(np.uint32).reshape(-1))

    def draw(self, random: Random, k: Index) -> Index:
        """Compiled. It uses the visit's k-th random number."""
        bits, count = random.bits(k), u64(self.slots.size) // u64(3)
        at = u64(3) * ((bits >> u64(32)) * count >> u64(32))
        return i64(self.slots[at + u64(1) + u64(bits & u64(_LOW_HALF) >= self.slots[at])])


@kernel
def _fill_slots(shares: Array, others: Array, order: Array) -> None:
    """Fill each slot whose share is below 1 from a larger one. `order` has the former first."""
    large = 0
    while large < order.size and shares[order[large]] < 1:
        large += 1
    for small in range(order.size):
        if small == large or large == order.size:  # the rest are full, but for rounding
            return
        others[order[small]] = order[large]
        shares[order[large]] -= 1 - shares[order[small]]
        if shares[order[large]] < 1:
            large += 1
