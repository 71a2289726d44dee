import pytest

import parsgd
from parsgd import Hogwild, Sequential, Synchronous


def test_strategies_are_frozen_values_that_print_as_typed():
    typed = "Synchronous(local_steps=8, merge='sum', rule=Adagrad(epsilon=0.1))"
    strategy = eval(typed, {name: getattr(parsgd, name) for name in parsgd.__all__})
    assert repr(strategy) == typed and repr(Hogwild()) == "Hogwild()"
    assert len({Hogwild(), Hogwild(), Hogwild(rule=parsgd.SAGA())}) == 2
    with pytest.raises(AttributeError):
        strategy.merge = "average"
    for bad in (lambda: Synchronous(merge="mean"), lambda: Sequential(0), lambda: Hogwild("yes")):
        with pytest.raises(parsgd.OptionError):
            bad()


def test_a_subclass_that_changes_a_default_keeps_the_check():
    class Sparse(Synchronous):
        merge: str = "sum"
        compress: parsgd.Compressor | None = parsgd.TopK(0.1)

    assert Sparse(compress=None).merge == "sum"
    with pytest.raises(parsgd.OptionError, match="did you mean 'sum'"):
        Sparse(merge="summ")


def test_a_subclass_with_checks_of_its_own_may_allow_more():
    class Median(Synchronous):
        def __post_init__(self):
            assert self.merge == "median"

    assert Median(merge="median").merge == "median"
