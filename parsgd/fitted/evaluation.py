"""Works out the metrics of a model on a problem's test rows."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from parsgd.data.matrix import as_matrix
from parsgd.fitted.metrics import Metric, Scored
from parsgd.fitted.predictor import Predictor
from parsgd.fitted.scoring import Blocks
from parsgd.kernels.compiler import Array
from parsgd.problem.held_out import NAME, HeldOut
from parsgd.problem.problem import Problem
from parsgd.support.values import is_built_in

# Each metric whose module is imported above is registered. The first that suits a problem is the
# one that is plotted, and that tuning validates on.
METRICS = [kind() for kind in Metric.__subclasses__() if is_built_in(kind)]


def is_better_higher(name: str) -> bool:
    if name == "test_recall":  # see `problem/ranking.py`
        return True
    return any(f"test_{metric.name}" == name and metric.higher_is_better for metric in METRICS)


def metrics_at(problem: Problem, w: Array) -> dict[str, float]:
    """The figures at a flat vector."""
    if (test := problem.held_out) is None:
        return problem.risk.own_metrics(w)
    return _figures(
        test, Predictor.of(problem), problem.on_rows().scores(w, test.data, test.y.size)
    )


def metrics_of(problem: Problem, fitted: Predictor) -> dict[str, float]:
    """The figures of a model that knows more features or classes than the problem does."""
    if (test := problem.held_out) is None:
        return {}
    if (X := test.given) is None:
        matrix = test.data.X.values.reshape(test.y.size, -1)
    else:
        if problem.encoder.first_index > fitted.encoder.first_index:
            X = sp.hstack([sp.csr_array((test.y.size, 1)), sp.csr_array(as_matrix(X))], "csr")
        matrix = fitted.features_of(X, NAME)
    return _figures(test, fitted, fitted.scores_in_blocks(matrix))


def _figures(test: HeldOut, predictor: Predictor, blocks: Blocks) -> dict[str, float]:
    weights = test.sample_weight if test.sample_weight.size else np.ones(test.y.size)
    counts = weights > 0  # the other rows are left out, so that even a NaN of theirs does no harm
    y, weights = test.y[counts], weights[counts]
    values: dict[Metric, list[Any]] = {m: [] for m in METRICS if m.suits(predictor, y)}
    constant = Scored(np.zeros(0), np.asarray(test.constant), y, predictor.classes)
    figures = {}
    with np.errstate(all="ignore"):
        for block, scores in blocks:
            own, labels = scores[counts[block]], test.y[block][counts[block]]
            rows = Scored(own, predictor.decide(own), labels, predictor.classes)
            for metric, found in values.items():
                found.append(metric.of_rows(rows))
        for metric, found in values.items():
            judged = weights[metric.judges(predictor, y)]
            figures[f"test_{metric.name}"] = metric.of_all(np.concatenate(found), judged)
            if metric.has_baseline:
                figures[f"baseline_{metric.name}"] = metric.of_all(metric.of_rows(constant), judged)
    return figures
