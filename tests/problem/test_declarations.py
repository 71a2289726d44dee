"""Each option of `Problem` and `load` is declared once, and all else follows from that."""

import inspect

import pytest

import parsgd
from parsgd.problem.options import DECLARATIONS, OF_FILE, OF_PROBLEM


def keywords(function):
    return set(inspect.signature(function).parameters)


def test_the_signatures_and_docstrings_have_the_declared_options():
    assert keywords(parsgd.Problem) - {"X", "y", "_source", "_classes"} == set(OF_PROBLEM)
    assert (
        set(OF_FILE) <= keywords(parsgd.load) - {"path", "backend", "options"} <= set(DECLARATIONS)
    )
    assert all(f"{name}: " in parsgd.Problem.__doc__ for name in OF_PROBLEM)
    assert all(f"{name}: " in parsgd.load.__doc__ for name in OF_FILE)


def test_a_misspelt_option_is_named_before_the_file_is_read():
    with pytest.raises(parsgd.OptionError, match="did you mean 'holdout'"):
        parsgd.load("absent.csv", holdot=0.2)


@pytest.mark.parametrize("function", [parsgd.Problem, parsgd.load])
def test_the_signatures_have_the_declared_defaults(function):
    for name, parameter in inspect.signature(function).parameters.items():
        assert name not in DECLARATIONS or parameter.default == DECLARATIONS[name].default
