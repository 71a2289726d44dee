"""One linear problem, written as each kind of model and objective, so that all have one optimum."""

import functools

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import special

import parsgd

# Few rows for each weight, so that leaving one worker's rows out misses by several tolerances.
ROWS, FEATURES, L2, L1 = 600, 40, 3e-3, 5e-3


@functools.cache
def data(loss, columns):
    rng = np.random.default_rng(0)
    chances = 0.8 / np.arange(1, FEATURES + 1) ** 0.8
    X = rng.uniform(0.3, 1.3, (ROWS, FEATURES)) * (rng.random((ROWS, FEATURES)) < chances)
    X *= rng.choice([-1, 1], X.shape)
    scores = X @ rng.normal(size=(FEATURES, 3)) + 0.5 + rng.logistic(size=(ROWS, 3))
    y = {"squared": scores[:, 0], "softmax": scores.argmax(1)}.get(loss, np.sign(scores[:, 0]))
    if columns == "raw":
        X[:, 0] = 40 * X[:, 0] + 30
        X[:, 1:4] *= [8, 0.05, 300]
    return X, y, rng.lognormal(0, 0.7, ROWS)


class OwnLinear(parsgd.Model):
    """The intercepts, and then each feature's weight for each output."""

    linear = True

    def size(self, data):
        return (1 + data.features) * data.outputs

    def unpenalised(self, data):
        return data.outputs

    def split(self, data, w, place):
        weights, intercept = w[data.outputs :].reshape(-1, data.outputs).T, w[: data.outputs]
        if data.outputs == 1:
            weights, intercept = weights[0], intercept.reshape(())
        return {"weights": weights, "intercept": intercept}

    def forward(self, data, w, i, scratch):
        first, last = data.X.span(i)
        for k in range(data.outputs):
            scratch[k] = w[k] if data.intercept else 0
            for p in range(first, last):
                j = 1 + np.int64(data.X.column(p, first))
                scratch[k] += data.X.value(p) * w[j * data.outputs + k]

    def write(self, data, rule, w, i, scratch):
        first, last = data.X.span(i)
        for p in range(first, last):
            j = 1 + np.int64(data.X.column(p, first))
            rule.update_run(w, j * data.outputs, data.outputs, data.X.value(p), scratch, 0)
        if data.intercept:
            rule.update_run(w, 0, data.outputs, 1, scratch, 0)


class InNumPy(parsgd.BatchModel):
    intercept: bool

    size, unpenalised, split = OwnLinear.size, OwnLinear.unpenalised, OwnLinear.split

    def loss_and_gradient(self, w, batch):
        matrix = w.reshape(1 + FEATURES, -1)
        loss, slopes = batch.loss(batch.X @ matrix[1:] + self.intercept * matrix[0])
        return loss, np.append(self.intercept * slopes.sum(0), batch.X.T @ slopes)


def _module(c):
    torch = pytest.importorskip("torch")
    net = torch.nn.Linear(FEATURES, 3 if c.loss == "softmax" else 1, c.intercept)
    for parameter in net.parameters():
        torch.nn.init.zeros_(parameter)
    return net


def _from_torch(c):
    torch = pytest.importorskip("torch")
    X, y, weights = data(c.loss, c.columns)
    weights = weights if c.weights == "weighted" else np.ones(ROWS)

    def loss(net, batch):
        scores, y, weights = net(batch[:, 2:]), batch[:, 0], batch[:, 1]
        functions, margins = torch.nn.functional, y * scores[:, 0]
        if c.loss == "softmax":
            losses = functions.cross_entropy(scores, y.long(), reduction="none")
        elif c.loss == "squared":
            losses = (scores[:, 0] - y) ** 2 / 2
        else:
            losses = (1 - margins).relu() if c.loss == "hinge" else functions.softplus(-margins)
        return weights @ losses / weights.sum(), weights.sum()

    items = np.column_stack([y, weights, X]).astype(np.float32)
    return parsgd.Problem.from_torch(_module(c), items, loss, l2=L2, labels=y, evaluate="all")


def problem_of(c):
    l1 = L1 if c.penalty == "l1" else 0
    if c.objective == "dataset":
        return _from_torch(c).replace(l1=l1)
    if c.objective == "python":
        model = InNumPy(c.intercept) if c.model == "own" else parsgd.Torch(_module(c))
    else:
        model = OwnLinear() if c.model == "own" else "linear"
    X, y, weights = data(c.loss, c.columns)
    X = sp.csr_array(X) if c.rows == "sparse" else X
    weights = weights if c.weights == "weighted" else None
    return parsgd.Problem(X, y, c.loss, L2, c.intercept, l1=l1, sample_weight=weights, model=model)


def _is_module(c):
    return c.objective != "compiled" and c.model == "built-in"


def warm_start(c):
    shape = (3, FEATURES) if c.loss == "softmax" else FEATURES
    largest = abs(data(c.loss, c.columns)[0]).max(0)
    weights = np.random.default_rng(1).normal(size=shape) / largest
    if _is_module(c):
        return np.append(weights, np.zeros(c.intercept * weights.size // FEATURES))
    return weights


def objective(c, result):
    """From the user's own arrays and the reported weights, with none of parsgd's code."""
    X, y, weights = data(c.loss, c.columns)
    if _is_module(c):
        w, intercept = np.split(result.weights, [FEATURES * (3 if c.loss == "softmax" else 1)])
        w, intercept = w.reshape(-1, FEATURES).squeeze(), intercept if c.intercept else 0
    else:
        w, intercept = result.weights, result.intercept
    scores, w = X @ w.T + intercept, w.astype(float)
    if c.loss == "softmax":
        losses = -special.log_softmax(scores, 1)[np.arange(ROWS), y]
    elif c.loss == "squared":
        losses = (scores - y) ** 2 / 2
    elif c.loss == "hinge":
        losses = np.maximum(1 - y * scores, 0)
    else:
        losses = np.logaddexp(0, -y * scores)
    mean = np.average(losses, weights=weights if c.weights == "weighted" else None)
    return mean + L2 / 2 * np.sum(w**2) + (L1 * np.abs(w).sum() if c.penalty == "l1" else 0)
