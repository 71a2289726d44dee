"""Small problems, and NumPy versions of the mathematics to hold the kernels against."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import parsgd
from parsgd.kernels.sampling import Sampler, draw_rows, owners

MPIEXEC = shutil.which(
    "mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
)
two_cores = pytest.mark.skipif(parsgd.usable_cores() < 2, reason="a race needs two cores")
# Those that take a model of any kind.
FOR_ANY_MODEL = [
    kind
    for kind in parsgd.strategies.BUILT_IN
    if kind not in (parsgd.DualAscent, parsgd.CurvatureMerge, parsgd.Newton)
]

SLOPES = {
    "squared": lambda score, y: score - y,
    "logistic": lambda score, y: -y / (1 + np.exp(y * score)),
    "hinge": lambda score, y: -y * (y * score < 1),
}


def arrays(rows=60, features=7, sparse=True, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    if sparse:
        X *= rng.random(X.shape) < np.linspace(0.15, 0.8, features)
    y = np.where(X @ rng.normal(size=features) + rng.normal(size=rows) > 0, 1.0, -1.0)
    y[:2] = 1, -1
    return (sp.csr_array(X) if sparse else X), y


def problem(rows=60, features=7, sparse=True, loss="logistic", l2=0.05, **options):
    X, y = arrays(rows, features, sparse)
    return parsgd.Problem(X, y, loss, l2, **{"dtype": "float64", **options})


def vector(result):
    return np.append(result.weights, result.intercept)


def order(size, epochs, seed=0, stream=0):
    rows = np.empty(size * epochs, np.uint32)
    draw_rows(Sampler.create(size, seed, stream, "reshuffle"), 0, rows)
    return rows.reshape(epochs, size)


def shards(rows, workers, seed=0):
    return [np.flatnonzero(owners(rows, workers, seed) == rank) for rank in range(workers)]


class Oracle:
    """Naive SGD. The last weight is the intercept."""

    def __init__(self, X, y, loss="logistic", l2=0.05, sample_weight=None):
        dense = X.toarray() if sp.issparse(X) else X
        ones = np.ones((len(y), 1))
        self.X, self.y, self.slope = np.hstack([dense, ones]), y, SLOPES[loss]
        self.held = self.X != 0 if sp.issparse(X) else np.ones_like(self.X, bool)
        self.penalty = l2 * len(y) / np.maximum(self.held.sum(0), 1)
        self.penalty[-1] = 0
        self.l2 = np.append(np.full(dense.shape[1], l2), 0)
        self.weight = ones[:, 0] if sample_weight is None else sample_weight / sample_weight.mean()
        self.zeros = np.zeros(self.X.shape[1])

    def gradient(self, w, rows):
        slopes = self.weight[rows] * self.slope(self.X[rows] @ w, self.y[rows])
        return slopes @ self.X[rows] / len(rows)

    def step(self, w, rows, step, direction=None):
        direction = self.gradient(w, rows) if direction is None else direction
        return (w - step * direction) / (1 + step * self.penalty * self.held[rows].mean(0))

    def shrunk(self, w, rows, step, direction=None):
        """A step of plain SGD on single sparse rows, where each step shrinks every weight."""
        direction = self.gradient(w, rows) if direction is None else direction
        return (w - step * direction) / (1 + step * self.l2)

    def batches(self, epochs, size=1):
        for epoch in order(len(self.y), epochs):
            yield from np.split(epoch, range(size, len(epoch), size))


def relative_gap(result, optimum):
    return (result.objective - optimum) / (result.history["objective"][0] - optimum)


def python(*arguments, timeout=180, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def mpiexec(ranks, *arguments):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=400, stdin=subprocess.DEVNULL
    )


def write_libsvm(path, X, y):
    X = sp.csr_array(X)
    with open(path, "w") as file:
        for label, first, last in zip(y, X.indptr, X.indptr[1:], strict=False):
            pairs = zip(X.indices[first:last] + 1, X.data[first:last], strict=True)
            print(f"{label:g}", *(f"{j}:{value:.9g}" for j, value in pairs), file=file)
    return path


def public_names():
    """Each full name, with what it stands for."""
    found = {f"parsgd.{name}": getattr(parsgd, name) for name in parsgd.__all__}
    for short in "estimators", "faults", "merges", "schedules":
        module = getattr(parsgd, short)
        found |= {f"parsgd.{short}.{name}": getattr(module, name) for name in module.__all__}
    return found
