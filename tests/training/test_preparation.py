"""What only one strategy needs before its workers start is on its clock."""

import time

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import problem
from numpy.testing import assert_allclose

import parsgd
from parsgd import CurvatureMerge, Simulator, Synchronous, run


class Prepared(Synchronous):
    def plan(self, facts, curvature):
        with facts.preparation.timed(rows=120, summed_bytes=1000):
            time.sleep(0.05)
        return super().plan(facts, curvature)


def test_the_simulator_charges_for_it_and_shares_it():
    backend = Simulator(read_seconds=1.0, write_seconds=0, bandwidth=100)
    plain, prepared = (
        run(problem(), kind(5), 2, 2, backend=backend, diagnose=True)
        for kind in (Synchronous, Prepared)
    )
    later = prepared.history["seconds"] - plain.history["seconds"]
    assert later.tolist() == pytest.approx([0, 60 + 10, 60 + 10])
    assert prepared.resources == {"preparation_seconds": pytest.approx(70)}
    assert prepared.diagnosis.computing[0] - plain.diagnosis.computing[0] == pytest.approx(70)


def test_every_real_run_of_a_study_pays_for_it():
    results = parsgd.compare(problem(), [Prepared(5)], 1, 3, step=0.1, epochs=1, min_seconds=0)
    assert (results.runs()["seconds"] >= 0.05).all()


def test_directions_are_not_cheaper_the_second_time():
    given = problem(2000)
    first, again = (run(given, CurvatureMerge(), 4, 1, backend=Simulator()) for _ in range(2))
    assert first.seconds == again.seconds > first.resources["preparation_seconds"] > 0
    assert "directions" not in first.overheads
    dear = run(given, CurvatureMerge(), 4, 1, backend=Simulator(), gradient_cost=1.0)
    assert dear.resources == first.resources  # it computes no gradient


def spectrum_of(given, workers=1):
    found = []

    class Asks(Synchronous):
        def plan(self, facts, curvature):
            found.append(curvature.spectrum(5))
            return super().plan(facts, curvature)

    run(given, Asks(), workers, 0.01, 1e-6, backend=Simulator())
    return found[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
@pytest.mark.parametrize("form", ["dense", "sparse", "binary"])
@pytest.mark.parametrize("columns", [37, 700])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_spectrum_is_numpys(form, columns, dtype):
    rng = np.random.default_rng(0)
    strengths = rng.normal(size=(3000, 5)) * [9, 7, 5, 4, 3] @ rng.normal(size=(5, columns))
    X = np.where(abs(strengths) > 15, strengths, 0)
    X = 1.0 * (strengths > 10) if form == "binary" else X
    weights = None if form == "binary" else rng.uniform(0.5, 1.5, 3000)
    given = parsgd.Problem(
        X if form == "dense" else sp.csr_array(X),
        np.arange(3000) % 2,
        "logistic",
        l2=0,
        dtype=dtype,
        sample_weight=weights,
    )
    X = np.column_stack([np.ones(3000), X])
    shares = np.full(3000, 1 / 3000) if weights is None else weights / weights.sum()
    moments = X.T @ (shares[:, None] * X)
    spectrum = spectrum_of(given, 4)
    directions, sizes = spectrum.directions.astype(float), np.sort(spectrum.sizes)[::-1]
    assert_allclose(directions @ directions.T, np.eye(len(directions)), atol=1e-5)
    assert_allclose(sizes[:5], np.linalg.eigvalsh(moments)[::-1][:5], rtol=1e-2)
    if columns == 37:
        assert sizes.sum() == pytest.approx(np.trace(moments), rel=1e-4)
    else:  # the diagonal is what the directions leave, or a margin of 30%
        explained = directions.T**2 @ spectrum.sizes
        squares = np.minimum(spectrum.diagonal + explained, spectrum.diagonal / 0.3)
        assert_allclose(np.sort(squares), np.sort(np.diag(moments)), rtol=1e-4, atol=1e-9)


@pytest.mark.slow
def test_fewer_real_directions_than_were_asked_for_do_no_harm():
    X = np.repeat(np.random.default_rng(0).normal(size=(500, 2)), 300, axis=1)
    spectrum = spectrum_of(parsgd.Problem(X, X[:, 0], "squared", l2=0, intercept=False))
    assert np.isfinite(spectrum.directions).all() and np.count_nonzero(spectrum.sizes > 1e-3) == 2
