"""A trace shows what happened, agrees with the diagnosis, and changes nothing."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import MPIEXEC, Oracle, arrays, mpiexec, problem, two_cores, vector
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Hogwild, Locked, Master, Processes, Sequential, Simulator, Synchronous, run

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
COSTLY = Simulator("exponential", stragglers=1, slowdown=3, machine="xeon-gold-6242")
UNIT = {"read_seconds": 3.0, "write_seconds": 1.0}
EVERY = pytest.mark.parametrize("kind", parsgd.strategies.BUILT_IN, ids=lambda kind: kind.__name__)


def axes():
    return Figure().subplots()


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def check_lanes(result, tolerance):
    """Each lane is whole, and has the seconds that the diagnosis gives."""
    trace, found = result.trace, result.diagnosis
    assert set(trace["activity"]) <= {"computing", "waiting", "merging", "sending"}
    assert trace["worker"].nunique() == len(found.computing)
    for worker, lane in trace.groupby("worker"):
        assert (lane["end"] > lane["start"]).all() and lane[
            "end"
        ].max() <= result.seconds * 1.000001
        edges = [*lane["start"], result.seconds], [0, *lane["end"]]
        assert_allclose(*edges, atol=1e-9 * result.seconds)
        for activity in "computing", "waiting":
            own = lane[lane["activity"] == activity]
            error = (own["end"] - own["start"]).sum() - getattr(found, activity)[worker]
            assert abs(error) <= tolerance * result.seconds, (worker, activity)


def test_a_barrier_with_a_straggler_looks_as_it_must():
    backend = Simulator(stragglers=1, slowdown=2, latency=5.0, **UNIT)
    trace = run(problem(), Synchronous(15), 2, 1, backend=backend, trace=True).trace
    assert trace[["worker", "activity", "start", "end"]].values.tolist() == [
        *([0, "computing", 0, 60], [0, "waiting", 60, 120], [0, "merging", 120, 125]),
        *([0, "computing", 125, 185], [0, "waiting", 185, 245], [0, "merging", 245, 250]),
        *([1, "computing", 0, 120], [1, "merging", 120, 125]),
        *([1, "computing", 125, 245], [1, "merging", 245, 250]),
    ]


def test_a_client_sends_before_it_waits():
    backend = Simulator(read_seconds=1.0, write_seconds=0, latency=2.0, bandwidth=1.0)
    trace = run(problem(), parsgd.Federated(1, 10), 1, 1, backend=backend, trace=True).trace
    own = trace[trace["worker"] == 0]["activity"].tolist()
    assert own[:5] == ["waiting", "computing", "sending", "waiting", "computing"]


@pytest.mark.slow
@EVERY
@pytest.mark.parametrize("features", [2, 7])
def test_in_the_simulator_it_is_whole_and_changes_nothing(kind, features):
    given, workers = problem(3000, features), 3 if kind.parallel else 1
    plain, traced = (run(given, kind(), workers, 3, backend=COSTLY, trace=t) for t in (False, True))
    assert plain.trace is None and traced.history.equals(plain.history)
    assert_array_equal(vector(traced), vector(plain))
    check_lanes(traced, 0.002)  # a worker may be in the middle of something when its server ends
    assert traced.diagnosis.lost_writes is None
    assert labels(traced.plot("timeline", axes()))
    if features == 2:
        assert ("server" if kind is Master else "worker 0") in labels(traced.plot("path", axes()))


@pytest.mark.slow
@EVERY
def test_on_real_processes_it_is_whole(kind):
    result = run(problem(20_000), kind(), 2 if kind.parallel else 1, 2, trace=True)
    check_lanes(result, 0.05)
    assert labels(result.plot("timeline", axes()))


@pytest.mark.parametrize(
    ("strategy", "workers"),
    [(Sequential(), 1), (Sequential(7, rule=parsgd.Adam()), 1), (Synchronous(9, 4), 2)],
    ids=repr,
)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.slow
def test_following_a_path_changes_no_bit_on_real_processes(strategy, workers, sparse):
    given = problem(1001, 2, sparse)
    runs = (run(given, strategy, workers, 3, trace=trace) for trace in (False, True))
    assert_array_equal(*map(vector, runs))


@pytest.mark.slow
@pytest.mark.parametrize("backend", [COSTLY, pytest.param(Processes(), marks=two_cores)], ids=repr)
def test_no_two_writes_overlap_under_a_lock(backend):
    trace = run(problem(200_000), Locked(), 2, 1, backend=backend, trace=True).trace
    writes = trace[trace["detail"] == "write"].sort_values("start")
    assert len(writes) > 2000
    assert (writes["start"].values[1:] >= writes["end"].values[:-1] - 1e-9).all()


@pytest.mark.parametrize("strategy", [Hogwild(), Master()], ids=repr)
@pytest.mark.slow
def test_the_writes_between_a_read_and_its_write_are_its_staleness(strategy):
    result = run(problem(500), strategy, 4, 2, backend=COSTLY, trace=True)
    reads, writes = (
        result.trace[result.trace["detail"] == each].set_index("update").sort_index()
        for each in ("read", "write")
    )
    ends = np.sort(writes["end"])
    between = np.searchsorted(ends, writes["end"]) - np.searchsorted(ends, reads["start"] + 1e-15)
    assert_array_equal(np.bincount(between), result.staleness)


def test_the_timeline_marks_the_writes_that_overtook_a_read():
    backend = Simulator(speeds=[1, 1.001, 1.002, 1.003], **UNIT)
    ax = run(problem(), Hogwild(), 4, 2, backend=backend, trace=True).plot("timeline", axes())
    assert "the 3 writes that overtook its read" in labels(ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == [f"worker {k}" for k in range(4)]
    some = run(problem(), Hogwild(), 4, 2, backend=backend, trace=True).plot(ax=axes(), workers=[0])
    assert "the 3 writes that overtook its read,\n3 of them in other lanes" in labels(some)


@pytest.mark.parametrize("strategy", [Hogwild(), Synchronous(500)], ids=repr)
def test_a_run_that_is_cut_short_has_a_whole_trace(strategy):
    backend = Simulator(latency=0.5, **UNIT)
    result = run(problem(20_000), strategy, 4, 9, max_seconds=900, backend=backend, trace=True)
    check_lanes(result, 0.01)
    assert result.samples < 2000 and {"read", "rows"} & set(result.trace["detail"])


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [Hogwild(), Synchronous(1, 2)], ids=repr)
def test_its_size_is_bounded(strategy):
    short, long = (run(problem(2000), strategy, 2, e, backend=COSTLY, trace=True) for e in (10, 30))
    assert len(long.trace) <= len(short.trace) + 20 < 12_000
    check_lanes(long, 1e-6)


@pytest.mark.parametrize("strategy", [Sequential(), Hogwild()], ids=repr)
def test_a_path_is_that_of_plain_sgd(strategy):
    X, y = arrays(60, 2, sparse=False)
    oracle, past = Oracle(X, y), [np.zeros(3)]
    for rows in oracle.batches(1):
        past.append(oracle.shrunk(past[-1], rows, 0.1))
    result = run(problem(60, 2, False), strategy, 1, 1, 0.1, backend=Simulator(), trace=True)
    ax = result.plot("path", axes())
    (line,) = (each for each in ax.collections if each.get_label() == "worker 0")
    assert_allclose([segment[1] for segment in line.get_segments()], np.array(past)[1:, :2])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("weight of column 0", "weight of column 1")


@pytest.mark.slow
def test_a_path_is_in_the_users_units_and_its_merges_meet():
    X, y = arrays(600, 2, sparse=False)
    given = parsgd.Problem(X * [1000, 0.01] + [5000, 0], y, "squared", l2=0, dtype="float64")
    result = run(given, Synchronous(50), 3, 2, backend=Simulator(), trace=True)
    assert result.settings["preconditioned"]
    ax = result.plot("path", axes())
    (meetings,) = (line for line in ax.lines if line.get_label() == "after a merge")
    assert len(meetings.get_xydata()) == 8
    assert np.isclose(meetings.get_xydata(), result.weights).all(1).any()


def test_what_cannot_be_drawn_says_why():
    with pytest.raises(parsgd.OptionError, match="trace=True"):
        run(problem(), epochs=1).plot("timeline")
    with pytest.raises(parsgd.OptionError, match="two weights"):
        run(problem(), epochs=1, trace=True).plot("path", axes())


def test_the_stages_of_a_run_follow_one_another():
    result = run(problem(), backend=Simulator(), trace=True)
    assert len(result.settings["stages"]) == 2
    check_lanes(result, 1e-9)


def test_it_is_saved_with_the_result_and_for_perfetto(tmp_path):
    result = run(problem(60, 2), Master(), 2, 1, backend=COSTLY, trace=True)
    again = parsgd.Result.load(result.save(tmp_path))
    assert again.trace.equals(result.trace) and "server" in labels(again.plot("path", axes()))
    for _ in range(2):
        events = pd.DataFrame(
            json.loads(again.save_trace(tmp_path / "t").read_text())["traceEvents"]
        )
    spans = events[events["ph"] == "X"]
    assert spans["name"].tolist() == result.trace["activity"].tolist()
    assert_allclose(spans["ts"] + spans["dur"], 1e6 * result.trace["end"], atol=1e-3)
    with pytest.raises(parsgd.OptionError, match="will not be replaced"):
        result.save_trace(tmp_path / "history.csv")


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [Locked(), Synchronous(9), parsgd.FedBuff(2, 7)], ids=repr)
def test_a_resumed_run_has_the_whole_trace(strategy, tmp_path):
    def traced(**more):
        return run(problem(301, 2), strategy, 3, 6, backend=COSTLY, trace=True, **more)

    assert traced(resume=tmp_path, callback=lambda point: point.epochs >= 2).samples < 6 * 301
    resumed, whole = traced(resume=tmp_path), traced()
    pd.testing.assert_frame_equal(resumed.trace, whole.trace)
    assert_array_equal(*(np.sort(each.traced.points) for each in (resumed, whole)))


@pytest.mark.slow
def test_a_diagnosed_study_has_a_timeline_for_each_contender(tmp_path):
    options = {"seeds": 1, "step": 0.1, "epochs": 2, "diagnose": True, "backend": COSTLY}
    parsgd.compare(
        problem(500), [Sequential(), Synchronous(), Locked()], 3, out=tmp_path, **options
    )
    results = parsgd.Results.load(tmp_path)
    assert sum(path.name.startswith("timeline") for path in results.report(tmp_path)) == 3
    assert "waiting for the lock" in labels(results.plot("timeline", axes(), row=2))
    assert "lost" not in results.to_markdown() and "lost_writes" not in results.table()


ON_RANKS = """
import sys, parsgd
problem = parsgd.Problem(*parsgd.make_sparse(4000, 50, 5), "logistic")
options = {"backend": parsgd.MPI(), "straggler": 2e-5, "trace": True}
for name, strategy in ("merged", parsgd.Synchronous(200)), ("served", parsgd.Federated()):
    result = parsgd.run(problem, strategy, epochs=2, **options)
    if parsgd.MPI().is_reporter():
        result.save(f"{sys.argv[1]}/{name}")
"""


@pytest.mark.slow
@pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec: pip install mpi4py mpich")
def test_on_mpi_it_is_whole(tmp_path):
    done = mpiexec(2, "-c", ON_RANKS, tmp_path)
    assert done.returncode == 0, done.stderr
    merged, served = (parsgd.Result.load(tmp_path / name) for name in ("merged", "served"))
    for result in merged, served:
        check_lanes(result, 0.05)
    assert "barrier" in set(merged.trace["detail"]) and "sending" in set(served.trace["activity"])
