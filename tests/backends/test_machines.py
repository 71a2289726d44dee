"""Named machines, and the costs that follow from what a user gives."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
from helpers import problem, two_cores

import parsgd
from parsgd import Hogwild, Locked, Machine, Sequential, Simulator, Synchronous, run
from parsgd.lab.design import specs
from parsgd.machines import NAMED

SMALL = Machine(
    "small",
    8,
    latency=50e-9,
    core_bandwidth=4e6,
    memory_bandwidth=10e6,
    socket_cores=4,
    remote_latency=200e-9,
    chiplet_cores=2,
    chiplet_latency=10e-9,
    message_latency=0,
)
DENSE = problem(4000, 15, sparse=False)  # a row and its label take 128 bytes


def seconds(strategy, workers, given=DENSE, **settings):
    return run(given, strategy, workers, 1, 1e-3, backend=Simulator(**settings)).seconds


@pytest.mark.parametrize("workers", [2, 3, 5, 8, 11])
def test_the_mean_latency_is_that_of_all_pairs(workers):
    def latency(a, b):
        return 10e-9 if a // 2 == b // 2 else 50e-9 if a // 4 == b // 4 else 200e-9

    pairs = itertools.combinations(np.arange(workers) % 8, 2)
    assert SMALL.mean_latency(workers) == pytest.approx(np.mean([latency(*p) for p in pairs]))


@pytest.mark.parametrize(
    ("workers", "rate"), [(1, 4e6), (2, 8e6), (4, 10e6), (8, 20e6), (32, 20e6)]
)
@pytest.mark.parametrize("strategy", [Hogwild(), Synchronous("all")], ids=repr)
def test_a_slow_memory_sets_the_pace(strategy, workers, rate):
    assert 4000 * 128 / seconds(strategy, workers, machine=SMALL) == pytest.approx(rate, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("kind", parsgd.strategies.BUILT_IN, ids=lambda kind: kind.__name__)
@pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
def test_no_run_streams_faster_than_the_memory(kind):
    workers, rate = (8, 20e6) if kind.parallel else (1, 4e6)
    costs = {"read_seconds": 1e-12, "miss_seconds": 0, "line_seconds": 0, "handoff": 0}
    backend = Simulator("heavy-tailed", machine=SMALL, speeds=[1, 50] * 4, **costs)
    history = run(DENSE, kind(), workers, 2, backend=backend).history[1:]
    assert (128 * history["samples"] / history["seconds"]).max() <= rate * (1 + 1e-9)


def test_workers_beyond_the_cores_share_them():
    roomy = dataclasses.replace(SMALL, core_bandwidth=1e15, memory_bandwidth=1e15)
    costs = {"machine": roomy, "read_seconds": 1.0, "write_seconds": 0.0}
    eight, sixteen = (seconds(Synchronous("all"), k, **costs) for k in (8, 16))
    assert eight == pytest.approx(500) and sixteen == pytest.approx(500)
    assert seconds(Synchronous("all"), 16, **costs, node_workers=8, bandwidth=1e15) < 251
    assert run(DENSE, Synchronous(), 9, 1, backend=Simulator(machine=roomy)).oversubscribed


def test_a_lock_is_dearer_across_chiplets_and_sockets():
    times = [seconds(Locked(), k, machine="epyc-7r13") for k in (8, 48, 96)]
    assert 2 * times[0] < times[1] < times[2] / 1.2


def test_a_cost_that_is_given_takes_the_place_of_the_machines():
    free = {"miss_seconds": 0, "line_seconds": 0, "read_seconds": 1.0, "write_seconds": 0}
    assert seconds(Hogwild(), 8, machine="graviton3", **free) == pytest.approx(500)


def test_a_network_that_is_given_slows_a_shared_vector_on_a_machine_too():
    assert seconds(parsgd.Master(), 4, machine="graviton3", latency=1e-3) > 4000 * 1e-3 / 8


def test_slow_workers_are_slow_in_their_merges_and_their_preparation_too():
    slow, usual = (seconds(parsgd.CurvatureMerge(), 4, speeds=[x] * 4) for x in (0.1, 1))
    assert slow == pytest.approx(10 * usual)


def test_a_named_machine_is_named_in_results_and_studies():
    backend = specs.parse("backend", "simulator:machine=EPYC_7R13")
    assert repr(backend) == "Simulator(machine='epyc-7r13')"
    assert "on epyc-7r13" in repr(run(DENSE, Hogwild(), 4, 1, backend=backend))
    results = parsgd.compare(DENSE, [Synchronous()], 4, 1, step=0.01, epochs=1, backend=backend)
    assert "epyc-7r13" in results.findings()[0]


def test_a_machine_is_saved_and_replaces_no_other_file(tmp_path):
    path = SMALL.save(tmp_path / "in" / "small.json")
    assert Simulator(machine=path) == specs.parse("backend", f"simulator:machine={path}")
    assert Simulator(machine=path).machine == SMALL
    assert Machine.load(NAMED["graviton3"].save(path)) == NAMED["graviton3"]
    path.write_text('{"name": "my notes"}')
    with pytest.raises(parsgd.OptionError, match="will not be replaced"):
        SMALL.save(path)
    path.write_text(json.dumps(dataclasses.asdict(SMALL) | {"latencies": 1}))
    with pytest.raises(parsgd.DataError, match="did you mean 'latency'"):
        Machine.load(path)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Simulator(machine="epyc-7r31"), "did you mean 'epyc-7r13'"),
        (lambda: Simulator("epyc-7742"), "machine='epyc-7742'"),
        (lambda: Machine("swapped", 8, 4e-8, 4e10, 1e10), "cannot be larger"),
        (lambda: Simulator(machine="absent.json"), "absent.json"),
        (lambda: Machine("in nanoseconds", 8, 40, 1e10, 4e10), "latency"),
        (lambda: Machine("in gigabytes", 8, 4e-8, 10, 40), "core_bandwidth"),
        (lambda: dataclasses.replace(SMALL, remote_latency=None), "both"),
        (lambda: dataclasses.replace(SMALL, cores=6), "whole sockets"),
        (lambda: Simulator(machine=SMALL, socket_cores=2), "own sockets"),
        (lambda: Simulator(node_bandwidth=1e9), "node_workers"),
        (lambda: Simulator(model_bytes=1e9), "needs a bandwidth"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(ValueError, match=words):
        make()


@pytest.mark.parametrize("cost", ["read_seconds", "write_seconds"])
def test_one_cost_of_a_row_scales_the_whole_processor(cost):
    for strategy in Hogwild(), parsgd.CurvatureMerge():
        slow, quick = (seconds(strategy, 4, **{cost: x}) for x in (1e-3, 1e-15))
        assert slow / quick == pytest.approx(1e12)


@pytest.mark.slow
def test_a_quick_gradient_is_not_joined_by_a_slow_processors_write():
    nn = pytest.importorskip("torch").nn
    net = nn.Sequential(nn.Linear(15, 2000), nn.ReLU(), nn.Linear(2000, 1))
    given = problem(640, 15, sparse=False, model=parsgd.Torch(net), dtype="float32")
    assert 1 < seconds(Sequential(64), 1, given, read_seconds=1e-9) / 640e-9 < 1.5


@pytest.mark.slow
@two_cores
@pytest.mark.filterwarnings("ignore:the machine was busy")
def test_a_calibrated_machine_that_is_shared_gives_the_same_times(tmp_path):
    calibrated = dataclasses.replace(parsgd.calibrate(DENSE), was_busy=False)
    shared = Simulator(machine=calibrated.machine.save(tmp_path / "mine.json"))
    for strategy in Hogwild(), Locked():
        own, other = (run(DENSE, strategy, 4, 1, backend=b).seconds for b in (calibrated, shared))
        assert other == pytest.approx(own, rel=0.05)  # its costs are rounded

    options = {"seeds": 1, "step": 0.01, "epochs": 1, "out": tmp_path / "study"}
    first = parsgd.compare(DENSE, [Hogwild()], 4, backend=calibrated, **options)
    slower = dataclasses.replace(calibrated.machine, core_bandwidth=1e6)
    again = parsgd.compare(
        DENSE, [Hogwild()], 4, backend=dataclasses.replace(calibrated, machine=slower), **options
    )
    assert again.runs().equals(first.runs())  # the study keeps the calibration that it began with
