"""The declarations of the options agree with the signature and the docstring of `run`."""

import dataclasses
import inspect

import pytest

from parsgd import OptionError, run
from parsgd.training.options import DECLARATIONS, Options

# These say what to run, where, and who watches. They are not among the settings of a result.
UNDECLARED = {
    "problem",
    "strategy",
    "workers",
    "initial",
    "backend",
    "callback",
    "resume",
    "progress",
}
PARAMETERS = inspect.signature(run).parameters


def test_the_signature_of_run_matches_the_declarations():
    signed = [(p.name, p.annotation, p.default) for p in PARAMETERS.values()]
    declared = [(field.name, field.type, field.default) for field in dataclasses.fields(Options)]
    assert [each for each in signed if each[0] not in UNDECLARED] == declared


def test_the_docstring_of_run_describes_every_argument():
    text = inspect.getdoc(run)
    assert all(text.count(f"\n    {name}: ") == 1 for name in PARAMETERS)
    assert all(option.help in " ".join(text.split()) for option in DECLARATIONS.values())


@pytest.mark.parametrize("name", DECLARATIONS)
def test_every_option_is_checked(name):
    for bad in [object()] + [None] * (DECLARATIONS[name].default is not None):
        with pytest.raises(OptionError, match=name):
            Options(**{name: bad})


def test_averaging_must_begin_before_the_run_ends():
    Options(epochs=30, average_from=25)
    with pytest.raises(OptionError, match="below 20"):
        Options(average_from=25)
