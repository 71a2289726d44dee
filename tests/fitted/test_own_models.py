"""A model of one's own gets what the built-in ones get, but no shortcut that is wrong for it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import parsgd
from parsgd import Problem, run
from parsgd.models.axes import FEATURES, Axes

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(200, 3)), columns=list("abc"))
Y = TABLE.a - 2 * TABLE.b


class Renamed(parsgd.Linear):
    pass


class Doubled(parsgd.Linear):
    def forward(self, data, w, i, scratch):
        super().forward(data, w, i, scratch)
        scratch[0] *= 2


class Doubling:
    def forward(self, data, w, i, scratch):
        parsgd.Linear.forward(self, data, w, i, scratch)
        scratch[0] *= 2


class Mixed(Doubling, parsgd.Linear):
    pass


class DoubleBiases(parsgd.Factorization):
    def bias_unit(self):
        return 2.0


class NoIntercept(parsgd.Model):
    def size(self, data):
        return data.features

    def forward(self, data, w, i, scratch):
        first, last = data.X.span(i)
        scratch[0] = 0
        for p in range(first, last):
            scratch[0] += data.X.value(p) * w[data.X.column(p, first)]

    def write(self, data, rule, w, i, scratch):
        first, last = data.X.span(i)
        for p in range(first, last):
            rule.update(w, data.X.column(p, first), scratch[0] * data.X.value(p))

    def axes_of_parts(self):
        return Axes({"weights": (FEATURES,)})


@pytest.mark.parametrize("model", [Doubled(), Mixed(), DoubleBiases()], ids=repr)
def test_other_scores_inherit_no_shortcut(model):
    assert model.scorer_of_parts({}, None) is None and model.axes_of_parts() is None


@pytest.mark.slow
def test_predictions_come_from_an_overridden_forward():
    result = run(Problem(TABLE, Y, model=Doubled()), epochs=2, step=0.01)
    assert_allclose(result.predict(TABLE), 2 * (TABLE @ result.weights + result.intercept), 0, 1e-5)
    with pytest.raises(parsgd.OptionError, match="other features"):
        Problem(TABLE[list("cab")], Y, model=Doubled()).objective(result)


@pytest.mark.slow
@pytest.mark.parametrize("model", [Renamed(), NoIntercept()], ids=repr)
def test_a_model_that_names_its_axes_is_matched_by_name(model, tmp_path):
    first = run(Problem(TABLE, Y, model=model), epochs=2, step=0.01)
    fewer = Problem(TABLE[list("ca")], Y, model=model)
    run(fewer, initial=first, epochs=1, step=1e-12).save(tmp_path)
    again = parsgd.Result.load(tmp_path, model=model)
    assert again.feature_names == list("cab")
    assert_allclose(again.predict(TABLE), first.predict(TABLE), atol=1e-5)


def test_a_result_that_has_predicted_can_be_pickled():
    result = run(Problem(TABLE, Y), epochs=1)
    wanted = result.predict(TABLE)
    assert_allclose(pickle.loads(pickle.dumps(result)).predict(TABLE), wanted)
