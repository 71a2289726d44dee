"""A compiled method may use what Python's classes offer, and must then agree with Python."""

import functools
from typing import ClassVar

import numba
import numpy as np
import pytest
from helpers import arrays

import parsgd
from parsgd.kernels.faults import pointing_at_users_line
from parsgd.kernels.parts import pack
from parsgd.models.linear import Linear
from parsgd.models.losses import Squared


@parsgd.kernel
def value_of(loss, score, y):
    return loss.value(score, y)


def compiled_value(loss):
    with pointing_at_users_line():
        return value_of(pack(loss, "float64"), 3.0, 0.5)


class Base(parsgd.Loss):
    width: float = 2.0
    FACTOR: ClassVar[float] = 3.0
    TABLE: ClassVar[np.ndarray] = np.array([5.0, 7.0])

    @staticmethod
    def miss(score, y, power=1):
        return (score - y) ** power

    @staticmethod
    @numba.njit
    def twice(x):
        return 2 * x

    @classmethod
    def scaled(cls, x):
        return cls.FACTOR * cls.miss(x, cls.TABLE[1]) + cls.width

    @property
    def area(self):
        return self.width**2

    def value(self, score, y):
        return self.miss(score, y, power=2) + self.twice(y)


class Everything(Base):
    FACTOR = 11.0

    @property
    def volume(self):
        return self.area * self.width

    @classmethod
    def scaled(cls, x):
        return 2 * super().scaled(x)

    def value(self, score, y):
        by_name = Base.value(self, y, score) + Base.scaled(y) + Everything.miss(y, 1.0)
        inherited = super().value(score, y=y) if score > y else super().miss(score, y)
        return self.volume + self.scaled(score) + by_name + inherited


class Left(Base):
    def value(self, score, y):
        return 10 * super().value(score, y)


class Right(Base):
    def value(self, score, y):
        return 1 + super().value(score, y)


class Diamond(Left, Right):
    pass


@pytest.mark.parametrize("loss", [Base(), Everything(1.5), Left(), Diamond()], ids=repr)
def test_compiled_code_agrees_with_python(loss):
    assert compiled_value(loss) == pytest.approx(loss.value(3.0, 0.5))


def test_an_edited_constant_of_a_class_takes_effect():
    class Local(parsgd.Loss):
        FACTOR = 2.0

        def value(self, score, y):
            return Local.FACTOR * score

    assert compiled_value(Local()) == 6
    Local.FACTOR = 5.0
    assert compiled_value(Local()) == 15


class Cached(Base):
    @functools.cached_property
    def half(self):
        return self.width / 2

    def value(self, score, y):
        return self.half


class InheritedProperty(Base):
    def value(self, score, y):
        return super().area


class OldSuper(Base):
    def value(self, score, y):
        return super(Left, self).value(score, y)


class Orphan(Base):
    def value(self, score, y):
        return super().valeu(score, y)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Cached, "cached_property.*make it a `@property`"),
        (InheritedProperty, "`super` only to call a method"),
        (OldSuper, r"name the class, as in `Base.value\(self"),
        (Orphan, "no method `valeu` in the bases of Orphan"),
    ],
)
def test_what_cannot_work_is_named_with_its_line(kind, words):
    line = kind.value.__code__.co_firstlineno + 1
    with pytest.raises(parsgd.CompileError, match=f"line {line} .*{words}"):
        compiled_value(kind())


@pytest.mark.slow
def test_a_loss_a_model_and_a_rule_extend_built_in_ones_in_a_worker():
    class OwnLoss(Squared):
        def slope(self, score, y):
            return super().slope(score, y)

    class OwnModel(Linear):
        def forward(self, data, w, i, scratch):
            super().forward(data, w, i, scratch)

    class OwnRule(parsgd.Rule):
        @property
        def factor(self):
            return 1.0

        @staticmethod
        def same(x):
            return x

        def direction(self, state, j, gradient):
            return self.same(gradient), self.factor

    def weights(loss, model, rule):
        given = parsgd.Problem(*arrays(), loss, 0, False, model=model, dtype="float64")
        return parsgd.run(given, parsgd.Hogwild(rule=rule), 1, 2, 0.01).weights

    own = weights(OwnLoss(), OwnModel(), OwnRule())
    np.testing.assert_allclose(own, weights("squared", "linear", parsgd.SGD()))
