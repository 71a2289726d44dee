"""A model must set every score of every row."""

import numpy as np
import pytest
import scipy.sparse as sp

import parsgd

X = np.random.default_rng(0).normal(size=(90, 3))


class Derived(parsgd.Linear):
    pass


class Diagonal(parsgd.Model):
    """Class k has the score w[k]·x[k], except for the classes that are `skipped`."""

    skipped: int = -1

    def size(self, data):
        return data.outputs

    def forward(self, data, w, i, scratch):
        for k in range(data.outputs):
            if k != self.skipped:
                scratch[k] = w[k] * data.X.value(int(data.X.span(i)[0]) + k)

    def write(self, data, rule, w, i, scratch):
        for k in range(data.outputs):
            rule.update(w, k, scratch[k] * data.X.value(int(data.X.span(i)[0]) + k))


class ForgetsEmptyRows(parsgd.Linear):
    def forward(self, data, w, i, scratch):
        first, last = data.X.span(i)
        if first < last:
            scratch[0] = w[1] * data.X.value(first)


class AddsToTheScratch(parsgd.Linear):
    def forward(self, data, w, i, scratch):
        scratch[0] += w[0]


class Normalised(parsgd.Linear):
    def forward(self, data, w, i, scratch):
        scratch[0] = w[1] / np.sqrt(w[1] ** 2 + w[2] ** 2)


@pytest.mark.parametrize(("model", "score"), [(Derived(), 2), (Diagonal(1), 1)], ids=repr)
def test_a_missing_class_is_refused_with_a_remedy(model, score):
    with pytest.raises(parsgd.OptionError, match=rf'scratch\[{score}\].*model="linear"'):
        parsgd.Problem(X, X.argmax(1), "softmax", model=model)


@pytest.mark.parametrize("model", [ForgetsEmptyRows(), AddsToTheScratch()], ids=repr)
def test_a_single_score_must_be_assigned_for_every_row(model):
    rows = sp.csr_array(X * (np.arange(90) != 77)[:, None])
    with pytest.raises(parsgd.OptionError, match="assign the score"):
        parsgd.Problem(rows, X[:, 0], "squared", model=model)


@pytest.mark.slow
def test_a_model_that_sets_all_scores_is_trained():
    problem = parsgd.Problem(X, X.argmax(1), "softmax", model=Diagonal())
    assert np.mean(parsgd.run(problem, epochs=5, step=0.1).predict(X) == X.argmax(1)) > 0.9


def test_a_score_that_is_undefined_at_zero_weights_counts_as_set():
    problem = parsgd.Problem(X, np.zeros(90), "squared", l2=0, model=Normalised())
    assert problem.objective(np.array([3.0, 4, 0]), 0.0) == pytest.approx(0.6**2 / 2)
