"""A mistake in the user's compiled code is reported in one line, which says where and what."""

import contextlib
import ctypes
import inspect
import math

import numba
import numpy as np
import pytest
from helpers import problem

import parsgd
from parsgd.kernels import compiler

CASES = {}


def says(words):
    """The class fails with these words, at the line that is marked `here`."""

    def add(kind):
        CASES[kind] = words
        return kind

    return add


def plain(x):
    return x


@numba.njit
def broken(x):
    return x.nothing  # here: Nested


class Square(parsgd.Loss):
    width: float = 1.0
    height = 2.0

    def value(self, score, y):
        return (score - y) ** 2 / 2

    def slope(self, score, y):
        return score - y


@says("the name `scor` is not defined; did you mean `score`?")
class Typo(Square):
    def slope(self, score, y):
        return scor - y  # noqa: F821  # here: Typo


@says("FieldTypo has no `widht`; did you mean `width`?")
class FieldTypo(Square):
    def value(self, score, y):
        return self.widht  # here: FieldTypo


@says("cannot see `Unannotated.height`")
class Unannotated(Square):
    def value(self, score, y):
        return self.height  # here: Unannotated


@says("`TooFew.slope` must be defined as `slope(self, score, y)`")
class TooFew(Square):
    def slope(self, score):  # here: TooFew
        return score


@says("does not fit `value(score, y)`: missing a required argument: 'y'")
class BadCall(Square):
    def slope(self, score, y):
        return self.value(score)  # here: BadCall


@says("`NoReturn.value` must return a number, but it returns nothing")
class NoReturn(Square):
    def value(self, score, y):  # here: NoReturn
        score - y


@says("cannot build a string")
class FString(Square):
    def value(self, score, y):
        print(f"y is {y}")  # here: FString
        return score


@says("cannot build a string")
class FormatSpec(Square):
    def value(self, score, y):
        print(f"y is {y:.3f}")  # here: FormatSpec
        return score


@says("`plain` is a plain Python function; put `@numba.njit`")
class Undecorated(Square):
    def value(self, score, y):
        return plain(score)  # here: Undecorated


@says("Unknown attribute 'nothing'")
class Nested(Square):
    def value(self, score, y):
        return broken(score)


@says("there is no `sqrt(WrongType)`")
class WrongType(Square):
    def value(self, score, y):
        return math.sqrt(self)  # here: WrongType


class Mean(parsgd.Model):
    def size(self, data):
        return 1

    def forward(self, data, w, i, scratch):
        scratch[0] = w[0]

    def write(self, data, rule, w, i, scratch):
        rule.update(w, 0, scratch[0])


@says("does not fit `update(w, j, gradient)`")
class BadUpdate(Mean):
    def write(self, data, rule, w, i, scratch):
        rule.update(0, scratch[0])  # here: BadUpdate


@says("has no `updat`; did you mean `update`?")
class MethodTypo(Mean):
    def write(self, data, rule, w, i, scratch):
        rule.updat(w, 0, scratch[0])  # here: MethodTypo


@says("makes a new array")
class Expression(Mean):
    def forward(self, data, w, i, scratch):
        scratch[0] = 0
        scratch[0] = (w * 2).sum()  # here: Expression


@says("makes a new array")
class Zeros(Mean):
    def forward(self, data, w, i, scratch):
        scratch[0] = np.zeros(3)[0]  # here: Zeros


@says("must return 2 numbers, (direction, factor), but it returns one")
class OneValue(parsgd.Rule):
    def direction(self, state, j, gradient):  # here: OneValue
        return gradient


@parsgd.kernel
def reads_nothing(task):
    while task.claim():
        task.write(task.read())  # here: BadRead


@says("does not fit `read(k")
class BadRead(parsgd.SampleStrategy):
    def work(self, task, shared):
        reads_nothing(task)


def train(part):
    if isinstance(part, parsgd.Loss):
        return parsgd.run(problem(loss=part), epochs=1)
    if isinstance(part, parsgd.Model):
        return parsgd.run(problem(loss="squared", model=part), epochs=1)
    strategy = parsgd.Sequential(rule=part) if isinstance(part, parsgd.Rule) else part
    return parsgd.run(problem(), strategy, 1, epochs=1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", CASES, ids=lambda kind: kind.__name__)
def test_a_mistake_is_named_with_its_line(kind):
    lines = inspect.getsource(inspect.getmodule(kind)).splitlines()
    [line] = [n for n, text in enumerate(lines, 1) if text.endswith(f"# here: {kind.__name__}")]
    for _ in range(2):  # the second failure is a remembered one
        with pytest.raises(parsgd.CompileError) as caught:
            train(kind())
        place, _, cause = str(caught.value).partition(" does not compile: ")
        assert place == f"{__file__}, line {line}"
        assert CASES[kind] in cause and len(cause) < 160


def test_a_missing_method_is_named():
    class Misnamed(parsgd.Loss):
        def value(self, score, y):
            return score

        def slop(self, score, y):
            return score

    wanted = r"Misnamed is missing the method `slope\(self, score, y\)`; is `slop`"
    with pytest.raises(parsgd.CompileError, match=wanted):
        train(Misnamed())


@pytest.mark.slow
def test_a_method_may_end_without_return_on_a_path_that_is_never_taken():
    class Branches(Square):
        def slope(self, score, y):
            if score >= y:
                return score - y
            if score < y:
                return score - y

    assert train(Branches()).objective == pytest.approx(train(Square()).objective)


def test_the_status_line_promises_to_keep_only_what_is_kept(monkeypatch, tmp_path):
    shown = []
    monkeypatch.setattr(
        compiler, "status_line", lambda text: shown.append(text) or contextlib.nullcontext()
    )
    (tmp_path / "file").touch()
    for folder in ("new/cache", "file/cache"):
        monkeypatch.setenv("PARSGD_CACHE_DIR", str(tmp_path / folder))
        parsgd.kernel(plain)(1.0)
    monkeypatch.setenv("PARSGD_CACHE_DIR", str(tmp_path / "new/cache"))
    in_c = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(abs)
    parsgd.kernel(lambda x: in_c(x))(1.0)
    assert shown == [
        "compiling kernels, which are kept for later runs",
        "compiling kernels",
        "compiling kernels",
    ]
