"""What goes into an entry's key, what happens to a bad entry, and which entries are evicted."""

import os
import pickle
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import python

from parsgd.kernels import cache, eviction
from parsgd.kernels.digest import Digest

SCRIPT = """
import numpy as np, parsgd
print(parsgd.Problem(np.ones((2, 1)), [1, 3], "squared", 0).objective(np.ones(1)))
"""


def digest_of(source, module="parsgd.trial"):
    scope = {"__name__": module, "np": np, "types": types}
    exec(source, scope)
    return Digest(scope["f"]).text


@pytest.mark.parametrize(
    "source",
    [
        "C = np.float32({})\ndef f(): return C",
        "C = np.zeros(5000); C[2500] = {}\ndef f(): return C[0]",
        "C = (1, (np.array([1 + {}e-12]),))\ndef f(): return C",
        "C = np.dtype('i' + str(2 * {}))\ndef f(): return C",
        "C = b'{}'\ndef f(): return C",
        "C = dict(a=[{}j])\ndef f(): return C",
        "def f(x=np.array([1 + {}e-12])): return x",
        "def f(*, x={}): return x",
        "def g(): return {}\nC = (g,)\ndef f(): return C[0]()",
        "class K: C = np.int8({})\ndef f(): return K.C",
        "class K:\n @staticmethod\n def g(): return {}\ndef f(): return K.g()",
        "class K:\n @property\n def g(self): return {}\ndef f(): return K().g",
        "class B:\n def g(s): return {}\nclass K(B):\n def g(s): return super().g()\n"
        "def f(): return K().g()",
        "class K: __module__ = 'parsgd.m{}'\ndef f(): return K()",
        "a, b = map(types.ModuleType, ['parsgd.a', 'parsgd.a.b']); a.b, b.C = b, {}\n"
        "del b\ndef f(): return a.b.C",
    ],
)
@pytest.mark.parametrize("module", ["parsgd.trial", "__main__"])
def test_a_key_follows_every_constant_in_reach(source, module):
    first, again, edited = (digest_of(source.format(number), module) for number in (1, 1, 2))
    assert first == again != edited


@pytest.mark.parametrize(
    "source",
    [
        "def make(c): return lambda: c\ng, h = make({0}), make(3 - {0})\ndef f(): return g() - h()",
        "m = types.ModuleType('m'); m.C = {}\ndef g(m): return m.C\ndef f(): return g(m)",
        "m = types.ModuleType('m'); m.C = {}\ndef f(): return getattr(m, 'C')",
        "import enum\nclass E(enum.Enum): A = {}\ndef f(): return E(1)",
        "import numba\n@numba.njit(fastmath={} == 1)\ndef f(): return 1",
        "import numba\n@numba.njit(locals=dict(x=numba.from_dtype(np.dtype('f%d' % (4 * {})))))\n"
        "def f(x): return x",
        "import functools\n@functools.wraps(np.isscalar)\ndef g(): return {}\ndef f(): return g()",
        "K = types.new_class('K'); K.C = {}\ndef f(): return K.C",
        "class A: C = 1\nclass B: C = 2\nclass K(*(A, B)[::3 - 2 * {}]): pass\ndef f(): return K.C",
        "class K: _origin, _fields, C = 0, ('C',), {}\ndef f(): return K.C",
        "C = [{}]; C.append(C)\ndef f(): return C",
        "C = np.arange(4.0)[::{}][:2]\ndef f(): return C",
    ],
)
def test_a_key_follows_the_users_code_by_indirect_ways(source):
    first, again, edited = (digest_of(source.format(number), "__main__") for number in (1, 1, 2))
    assert first == again != edited


def test_an_attribute_does_not_draw_in_a_global_of_its_name():
    source = "y = {}\ndef f(data): return data.y"
    assert digest_of(source.format(1), "__main__") == digest_of(source.format(2), "__main__")


def test_a_key_follows_the_module_and_nothing_out_of_reach():
    source = "D = np.float32({})\ndef f(): return 1"
    assert digest_of(source.format(1)) == digest_of(source.format(2))
    assert digest_of(source.format(1)) != digest_of(source.format(1), "parsgd.moved")


@pytest.mark.slow
def test_every_unusable_entry_is_compiled_again_and_mended(tmp_path):
    def objective():
        done = python("-c", SCRIPT, env=os.environ | {"PARSGD_CACHE_DIR": str(tmp_path)})
        return done.stdout.strip() or done.stderr

    assert objective() == "1.0"
    spoilt = [
        pickle.GLOBAL + b"parsgd.gone\nRows\n" + pickle.STOP,
        b"no pickle",
        *map(pickle.dumps, (7, (set(), (1, 2)), (None, set(), b"no bitcode"))),
    ]
    entries = sorted((tmp_path / "kernels").iterdir())
    for k, entry in enumerate(entries):
        entry.write_bytes(eviction.with_checksum(spoilt[k % len(spoilt)]))
    assert len(entries) > len(spoilt) and objective() == "1.0"
    assert not {eviction.checked_payload(entry.read_bytes()) for entry in entries} & set(spoilt)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PARSGD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PARSGD_CACHE_MB", "0.1")
    return tmp_path


def name(k):
    return f"f-{k:032x}"


def test_the_least_recently_used_go_and_only_own_files(folder):
    optimum = folder / "optima" / f"{0:024x}-1.json"
    cache.keep(optimum, b'{"objective": 1.0, "accuracy": 0.0}')
    for k in range(8):
        cache.save(name(k), (bytes(10_000),))
    mine = [
        folder / "kernels" / name(99),
        folder / "kernels/notes",
        optimum.with_stem("0" * 24 + "-2"),
    ]
    for path in mine:
        path.write_text("mine")
    draft = folder / "kernels" / f".parsgd-{0:032x}.part"
    draft.touch()
    entries = [folder / "kernels" / name(k) for k in range(8)]
    for age, path in enumerate([*mine, draft, optimum, *entries]):
        os.utime(path, (age, age))
    assert cache.load(name(0), len) == 10_000
    cache.save(name(8), (bytes(35_000),))
    assert [k for k, path in enumerate(entries) if path.exists()] == [0, 4, 5, 6, 7]
    assert all(map(os.path.exists, mine)) and not optimum.exists() and not draft.exists()


def test_writers_at_once_read_whole_entries_or_none(folder):
    def work(seed):
        for k in np.random.default_rng(seed).integers(40, size=100).tolist():
            assert cache.load(name(k), bytes) in (None, bytes([k]) * 9_000)
            cache.save(name(k), (bytes([k]) * 9_000,))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    work(4)
    assert 0 < sum(path.stat().st_size for path in folder.glob("kernels/*")) <= 100_000
