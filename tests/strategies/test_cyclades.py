import numpy as np
import pytest
import scipy.sparse as sp
from helpers import Oracle, order, problem, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Cyclades, Hogwild, Processes, Sequential, Simulator, run

X, Y = parsgd.make_sparse(900, 800, 3, skew=0)
RARE = parsgd.Problem(X, Y, "logistic", 0.01, False, dtype="float64")
UNEVEN = Simulator("exponential")


@pytest.mark.slow
@pytest.mark.parametrize("rule", [parsgd.SGD(), parsgd.SAGA()], ids=repr)
def test_any_number_of_workers_gives_the_serial_result(rule):
    serial = run(RARE, Sequential(rule=rule), 1, 3)
    for workers, backend in (1, Processes()), (3, Processes()), (5, UNEVEN), (40, UNEVEN):
        result = run(RARE, Cyclades(32, rule=rule), workers, 3, backend=backend, checkpoints=9)
        assert_allclose(result.weights, serial.weights, atol=1e-13)
        at_epochs = result.history[result.history["epochs"] % 1 == 0]
        assert_allclose(at_epochs["objective"], serial.history["objective"], rtol=1e-13)
    racing = run(RARE, Hogwild(rule=rule), 40, 3, serial.settings["first_step"], backend=UNEVEN)
    assert not np.allclose(racing.weights, serial.weights, atol=1e-6)


def test_it_is_numpy_sgd():
    oracle = Oracle(X.astype(float), Y, l2=0.01)
    oracle.X[:, -1], w = 0, oracle.zeros
    for rows in oracle.batches(2):
        w = oracle.shrunk(w, rows, 0.5)
    assert_allclose(vector(run(RARE, Cyclades(32), 4, 2, 0.5, backend=UNEVEN)), w, atol=1e-12)


def test_the_groups_are_the_connected_components_and_run_in_parallel():
    first = X[order(900, 1)[0, :64]]
    sizes = np.bincount(sp.csgraph.connected_components(first @ first.T)[1])
    one, four = (run(RARE, Cyclades(64), p, 1, backend=Simulator()) for p in (1, 4))
    assert (four.settings["largest_group"], four.settings["mean_group"]) == (
        sizes.max(),
        sizes.mean(),
    )
    assert one.seconds / 4 <= four.seconds < one.seconds / 2
    assert_array_equal(one.weights, four.weights)


def test_an_intercept_makes_one_group_and_a_warning():
    with pytest.warns(parsgd.ParsgdWarning, match="20 of the 20 rows .* the intercept"):
        result = run(problem(), Cyclades(20), 3, 2, backend=UNEVEN)
    assert_allclose(vector(result), vector(run(problem(), Sequential(), 1, 2)), atol=1e-13)
