"""Losses as a user would write them."""

import numpy as np

import parsgd


class Huber(parsgd.Loss):
    width: float = 1.0

    def value(self, score, y):
        miss = abs(score - y)
        return miss**2 / 2 if miss < self.width else self.width * (miss - self.width / 2)

    def slope(self, score, y):
        return max(-self.width, min(self.width, score - y))


class Quantile(parsgd.Loss):
    share: float = 0.8
    smooth = False

    def value(self, score, y):
        return max(self.share * (y - score), (1 - self.share) * (score - y))

    def slope(self, score, y):
        return -self.share if score < y else 1 - self.share


class Poisson(parsgd.Loss):
    def value(self, score, y):
        return np.exp(score) - y * score

    def slope(self, score, y):
        return np.exp(score) - y
