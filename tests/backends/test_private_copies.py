"""BufferedHogwild's private copies are memory mappings, which the system sizes and limits."""

import mmap
import sys

import pytest
from numpy.testing import assert_array_equal

import parsgd
from parsgd import BufferedHogwild, Simulator, run
from parsgd.kernels import memory
from parsgd.support import machine

LARGE_PAGE = 1 << 16
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits mappings")


def wide(features=30_000):
    return parsgd.Problem(*parsgd.make_sparse(3000, features, 8), "logistic")


@pytest.fixture
def use_large_pages(monkeypatch):
    """After the call, a mapping fails unless a system with large pages would accept it."""
    map_over = memory._map_over

    def strictly(target, descriptor, offset, options):
        assert offset % LARGE_PAGE == 0
        whole = -(-target.nbytes // LARGE_PAGE) * LARGE_PAGE
        assert target.nbytes == whole or target.nbytes > 30_000 * 4  # only a head must end a page
        map_over(target, descriptor, offset, options)

    def use():
        monkeypatch.setattr(mmap, "PAGESIZE", LARGE_PAGE)
        monkeypatch.setattr(memory, "_map_over", strictly)

    return use


@pytest.mark.parametrize("rule", [parsgd.SGD(), parsgd.SAGA(), parsgd.Adam()], ids=repr)
@pytest.mark.slow
def test_the_size_of_a_page_changes_no_bit(rule, use_large_pages):
    given, strategy = wide(), BufferedHogwild(rule=rule)
    small = run(given, strategy, 5, 2, backend=Simulator())
    use_large_pages()
    large = run(given, strategy, 5, 2, backend=Simulator())
    assert 0 < large.settings["hot_weights"] * 4 < LARGE_PAGE
    assert_array_equal(large.weights, small.weights)
    assert large.history.equals(small.history)


@pytest.mark.slow
def test_real_workers_keep_the_same_weights_private_on_large_pages():
    given = wide()
    plain = run(given, BufferedHogwild(), 2, 5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mmap, "PAGESIZE", LARGE_PAGE)
        large = run(given, BufferedHogwild(), 2, 5)
    assert large.settings == plain.settings
    assert large.objective == pytest.approx(plain.objective, rel=0.02)


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize(
    ("features", "rule"), [(30_000, parsgd.Adam()), (600_000, parsgd.SGD())], ids=["small", "huge"]
)
def test_a_run_is_refused_where_its_mappings_would_not_fit(features, rule, monkeypatch):
    given, strategy = wide(features), BufferedHogwild(64, rule=rule)

    def simulate(workers):
        left = []

        def note(checkpoint):
            left.append(machine.available_mappings())

        run(given, strategy, workers, 1, checkpoints=2, backend=Simulator(), callback=note)
        return min(left)

    used = simulate(2) - simulate(400)
    monkeypatch.setattr("parsgd.backends.simulator.backend._SPARE_MAPPINGS", 0)
    monkeypatch.setattr(machine, "available_mappings", lambda: 0.95 * used)
    with pytest.raises(parsgd.OptionError, match=r"400 workers .* vm\.max_map_count"):
        simulate(400)
    monkeypatch.setattr(machine, "available_mappings", lambda: 1.5 * used)
    simulate(400)
