"""The user's kernels are stored, and no edit ever runs a stale one.

Each case is a loss whose value is a number that the test edits. One process runs them all.
"""

import collections
import json
import os

import numba
import numpy as np
import pytest
from helpers import python

import parsgd
from parsgd.kernels.parts import pack

START = """
import collections, ctypes, enum, json, math, numba, numpy as np, parsgd, settings
from numba.extending import intrinsic, overload, overload_method
from parsgd.kernels.parts import pack

@parsgd.kernel
def value_of(loss):
    return loss.value(1.0, 0.0)

found = {}

def case(kind):
    before = value_of.stats.cache_hits.total()
    value = value_of(pack(kind(), "float64"))
    found[kind.__name__] = value, value_of.stats.cache_hits.total() > before
"""

SETTINGS = """
import parsgd
NUMBER = EDITED

class InModule(parsgd.Loss):
    def value(self, score, y): return NUMBER
"""

STORED = """
case(settings.InModule)

@case
class Constant(parsgd.Loss):
    def value(self, score, y): return EDITED

@case
class Default(parsgd.Loss):
    def value(self, score, y, number=EDITED): return number

def in_a_function(number):
    @case
    class Closure(parsgd.Loss):
        def value(self, score, y): return number
in_a_function(EDITED)

PAIR = collections.namedtuple("Pair", "first second")(0, (EDITED,))
@case
class Tuple(parsgd.Loss):
    def value(self, score, y): return PAIR.second[0]

TABLE = np.full(3000, EDITED)
@case
class Array(parsgd.Loss):
    def value(self, score, y): return TABLE[int(1500 * score)] * math.exp(y)

@case
class OfModule(parsgd.Loss):
    def value(self, score, y): return settings.NUMBER

class Choice(enum.IntEnum):
    ONE = EDITED
@case
class OfEnum(parsgd.Loss):
    def value(self, score, y): return Choice.ONE.value

class Base(parsgd.Loss):
    NUMBER = EDITED
    @classmethod
    def number(cls): return cls.NUMBER
    def value(self, score, y): return self.number()
@case
class Super(Base):
    def value(self, score, y): return super().value(score, y)

@numba.njit("float64(int64)")
def deepest(depth): return deepest(depth - 1) if depth else EDITED.0
@parsgd.kernel
def deeper(depth): return deepest(depth)
@numba.njit
def deep(depth): return deeper(depth)
@case
class Helpers(parsgd.Loss):
    def value(self, score, y): return deep(3)

@numba.njit(locals={"x": numba.int64 if EDITED == 2 else numba.float64})
def rounded(score):
    x = score / 2
    return 2 - 2 * x
@case
class Option(parsgd.Loss):
    def value(self, score, y): return rounded(score)
"""

NOT_STORED = """
pointer = ctypes.CFUNCTYPE(ctypes.c_double)(lambda: EDITED)
@case
class Pointer(parsgd.Loss):
    def value(self, score, y): return pointer()

LARGE = np.full(200_000, EDITED)
@case
class LargeArray(parsgd.Loss):
    def value(self, score, y): return LARGE[int(score)]

@case
class Printing(parsgd.Loss):
    def value(self, score, y):
        print("y is", y)
        return EDITED

@numba.njit
def in_python():
    with numba.objmode(number="float64"):
        number = float(EDITED)
    return number
@case
class ObjectMode(parsgd.Loss):
    def value(self, score, y): return in_python()

@numba.njit
def ping(depth): return pong(depth - 1) if depth else EDITED.0
@numba.njit
def pong(depth): return ping(depth) if depth else EDITED.0
@case
class MutualRecursion(parsgd.Loss):
    def value(self, score, y): return ping(int(3 * score))

def stub(): pass
overload(stub)(lambda: lambda: EDITED)
@case
class Overload(parsgd.Loss):
    def value(self, score, y): return stub()

@intrinsic
def emitted(_):
    return numba.int64(), lambda context, *_: context.get_constant(numba.int64, EDITED)
@case
class Intrinsic(parsgd.Loss):
    def value(self, score, y): return emitted()

overload_method(numba.types.Float, "number")(lambda x: lambda x: EDITED)
@case
class NewMethod(parsgd.Loss):
    def value(self, score, y): return score.number()
"""


def run_script(folder, script, number=1):
    (folder / "settings.py").write_text(SETTINGS.replace("EDITED", str(number)))
    settings = {"PARSGD_CACHE_DIR": str(folder / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    done = python(
        "-c",
        script.replace("EDITED", str(number)),
        cwd=folder,
        timeout=60,
        env=os.environ | settings,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.parametrize("cases", [STORED, NOT_STORED], ids=["stored", "not stored"])
def test_a_new_process_compiles_only_after_an_edit(tmp_path, cases):
    for number, is_hit in (1, False), (1, cases is STORED), (2, False):
        found = run_script(tmp_path, START + cases + "print(json.dumps(found))", number)
        assert len(found) == cases.count("case")
        assert found == {name: [number, is_hit] for name in found}


VERSIONS = """
@numba.njit
def helper(): return number

class Changing(parsgd.Loss):
    def value(self, score, y): return 10 * number + helper()

values = []
for number in {}:
    case(Changing)
    values.append(found["Changing"])
print(json.dumps(values))
"""


@pytest.mark.slow
def test_versions_from_several_processes_can_be_loaded_into_one(tmp_path):
    for number in (1, 2):
        assert run_script(tmp_path, START + VERSIONS.format([number])) == [[11 * number, False]]
    found = run_script(tmp_path, START + VERSIONS.format([1, 2, 3]))
    assert found == [[11, True], [22, True], [33, False]]


TRAINING = """
import json, numba, os, parsgd
X, y = parsgd.make_dense(200, 3)

@numba.njit
def miss(score, y): return score - y

class Own(parsgd.Loss):
    def value(self, score, y): return miss(score, y) ** 2 / 2
    def slope(self, score, y): return miss(score, y)

class Halved(parsgd.SGD):
    def direction(self, state, j, gradient): return gradient / 2, 1.0

@parsgd.kernel
def loop(task):
    while task.claim():
        for k in range(task.claimed()):
            task.write(task.read(k))

class Plain(parsgd.SampleStrategy):
    def work(self, task, shared): loop(task)

def entries():
    return {file.name: file.inode() for file in os.scandir("cache/kernels")}

given = parsgd.Problem(X, y, Own())
parsgd.run(given, Plain(rule=Halved()), 2, 1, 0.01)
simulated = parsgd.run(given, Plain(rule=Halved()), 2, 1, 0.01, backend=parsgd.Simulator())
print(json.dumps([simulated.objective, entries()]))
"""
# As `sitecustomize`, this runs in the workers too.
SPY = """
from numba.core import event

class Spy(event.Listener):
    def on_start(self, event):
        with open("compiled", "a") as file:
            print(event.data["dispatcher"].py_func.__name__, file=file)
    def on_end(self, event): pass

event.register("numba:compile", Spy())
"""


@pytest.mark.slow
def test_workers_and_the_simulator_load_the_users_kernels(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SPY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    compiled = tmp_path / "compiled"
    first = run_script(tmp_path, TRAINING)
    assert compiled.read_text().split().count("loop") == 2  # in the parent, and for the simulator
    compiled.write_text("")
    assert run_script(tmp_path, TRAINING) == first
    assert compiled.read_text() == ""


@parsgd.kernel
def value_of(loss, score):
    return loss.value(score, 0.0)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PARSGD_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_a_helper_that_python_has_called_does_not_keep_its_old_globals(empty_cache):
    table = np.ones(3)

    @numba.njit
    def helper():
        return table[1]

    class Own(parsgd.Loss):
        def value(self, score, y):
            return helper()

    assert helper() == 1
    table[1] = 2
    assert value_of(pack(Own(), "float64"), 0.0) == 2


def test_what_is_compiled_for_an_outdated_tuple_is_never_used_again(empty_cache):
    number = 1

    class Own(parsgd.Loss):
        def value(self, score, y):
            return number

    packed, number = pack(Own(), "float64"), 2
    value_of(packed, 0.0)
    assert not list(empty_cache.glob("kernels/*"))
    number = 1
    assert value_of(pack(Own(), "float64"), 0.0) == 1


def test_a_kernel_that_hands_python_a_class_of_the_users_is_not_stored(empty_cache):
    Pair = collections.namedtuple("Pair", "first second")

    class OwnError(Exception):
        pass

    @parsgd.kernel
    def raising():
        raise OwnError

    assert parsgd.kernel(lambda: Pair(1, 2.0))() == (1, 2.0)
    with pytest.raises(OwnError):
        raising()
    assert not list(empty_cache.glob("kernels/*"))
