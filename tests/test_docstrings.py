"""Every public name has an example, and each example prints what its docstring shows."""

import doctest
import math
import re

import numpy as np
import pytest
from helpers import public_names, python

import parsgd

NUMBER = re.compile(r"-?\d+\.\d+(?:e[-+]?\d+)?")
MODULES = parsgd, parsgd.machines, parsgd.plots, parsgd.vectors
METHODS = parsgd.Problem.from_text, parsgd.Problem.from_torch, parsgd.Problem.replace
NAMED = public_names() | {each.__name__: each for each in (*MODULES, *METHODS)}
WITH_EXAMPLES = {name: each.__doc__ for name, each in NAMED.items() if ">>>" in each.__doc__}


class Rounded(doctest.OutputChecker):
    """The docstrings show two decimals."""

    def check_output(self, want, got, flags):
        pairs = zip(NUMBER.findall(want), NUMBER.findall(got), strict=False)
        are_close = all(math.isclose(float(a), float(b), abs_tol=0.01) for a, b in pairs)
        words = (NUMBER.sub("0.0", text) for text in (want, got))
        return are_close and super().check_output(*words, flags)


def test_the_checker_can_fail():
    assert Rounded().check_output("(0.41, 3)\n", "(0.4149, 3)\n", 0)
    assert not Rounded().check_output("(0.41, 3)\n", "(0.43, 3)\n", 0)
    assert not Rounded().check_output("(0.41, 3)\n", "(0.41, 4)\n", 0)
    assert not Rounded().check_output("0.41\n", "nan\n", 0)


def test_every_public_name_has_an_example_or_names_one():
    """The types that parsgd hands to your code point to the example in which it does so."""
    pointer = re.compile(r"`(\w+)` has an example|the example of `(\w+)`")
    for name in NAMED.keys() - WITH_EXAMPLES.keys() - {"parsgd.Static"}:  # that is only an alias
        found = pointer.search(" ".join(NAMED[name].__doc__.split()))
        assert found and f"parsgd.{found[1] or found[2]}" in WITH_EXAMPLES, name


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(WITH_EXAMPLES.keys() - {"parsgd.MPI"}))
def test_the_example_is_true(name, tmp_path, monkeypatch):
    text = WITH_EXAMPLES[name]
    if re.search(r">>> (import|from) torch", text):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__", "parsgd": parsgd, "np": np}
    test, report = doctest.DocTestParser().get_doctest(text, names, name, None, 0), []
    runner = doctest.DocTestRunner(Rounded(), verbose=False, optionflags=doctest.ELLIPSIS)
    outcome = runner.run(test, out=report.append)
    assert outcome.attempted and not outcome.failed, "".join(report)


@pytest.mark.slow
def test_the_example_of_mpi_is_true():
    """In a process of its own, since MPI cannot be started twice."""
    pytest.importorskip("mpi4py")
    examples = doctest.DocTestParser().get_examples(WITH_EXAMPLES["parsgd.MPI"])
    done = python("-c", "import parsgd\n" + "".join(each.source for each in examples))
    assert Rounded().check_output(examples[-1].want, done.stdout, 0), done.stderr
