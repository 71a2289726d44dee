"""Texts and pairs with a known structure, and a visit's random numbers in plain Python."""

import numpy as np
import pandas as pd

TOPICS = 8


def sentences(count=2000, seed=0):
    """Each has words of one topic only, and "the" between them."""
    rng = np.random.default_rng(seed)
    return [
        ["the" if rng.random() < 0.2 else f"t{topic}w{rng.integers(8)}" for _ in range(length)]
        for topic, length in rng.integers((0, 1), (TOPICS, 14), (count, 2))
    ]


def share_of_neighbours_in_topic(result):
    """Chance gives 0.11."""
    names = np.array(result.feature_names)
    vectors, topics = result.weights[names != "the"], names[names != "the"].astype("U2")
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = (vectors @ vectors.T - 2 * np.eye(len(vectors))).argmax(1)
    return np.mean(topics[nearest] == topics)


def pairs(users=240, seed=0):
    """User k has 6 of the 10 items of the kind k % 8, so popularity says nothing."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"u{user}", 10 * (user % TOPICS) + item)
        for user in range(users)
        for item in rng.permutation(10)[:6]
    ]
    return pd.DataFrame(rows, columns=["user", "item"])


class Visit:
    """SplitMix64 at a counter that the seed, the position and the number's own index make."""

    def __init__(self, position, seed=0):
        key = np.random.SeedSequence([seed, 0, 1]).generate_state(1, np.uint64)[0]
        self.counter = int(key) + position * 0xD1342543DE82EF95

    def bits(self, k):
        x = (self.counter + k + 1) * 0x9E3779B97F4A7C15 % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    def uniform(self, k):
        return (self.bits(k) >> 40) / 2**24

    def below(self, k, count):
        return (self.bits(k) >> 32) * count >> 32

    def choice(self, k, distribution):
        slots = distribution.slots.reshape(-1, 3)
        threshold, below, above = slots[self.below(k, len(slots))]
        return int(below if self.bits(k) % 2**32 < threshold else above)
