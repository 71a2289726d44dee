"""The disk cache must follow every edit that matters, and no other."""

import contextlib
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import python

import parsgd
from parsgd.kernels.compiler import inline, kernel
from parsgd.kernels.faults import pointing_at_users_line

SCRIPT = """
import numpy as np, parsgd
print(parsgd.Problem(np.ones((2, 1)), [1, 3], "squared", 0).objective(np.ones(1)))
"""


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.slow
def test_an_edit_compiles_again_only_what_can_reach_it(tmp_path):
    package = shutil.copytree(Path(parsgd.__file__).parent, tmp_path / "parsgd")
    cache = tmp_path / "cache"
    settings = {"PARSGD_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}

    def objective_and_compiled():
        before = set(cache.glob("kernels/*"))
        done = python("-c", SCRIPT, cwd=tmp_path, env=os.environ | settings)
        added = set(cache.glob("kernels/*")) - before
        return float(done.stdout), {path.name.split("-")[0] for path in added}

    objective, compiled = objective_and_compiled()
    assert objective == 1 and {"total_loss", "Linear.forward", "Squared.value"} < compiled

    losses = package / "models/losses.py"
    edit(losses, "class Squared(Loss):", "# A comment moves the lines.\nclass Squared(Loss):")
    edit(losses, "return score - y", "return 2 * (score - y)")  # the objective needs no slope
    edit(losses, "margin = y * score", "margin = score * y")  # another loss
    assert objective_and_compiled() == (1, set())

    edit(losses, "0.5 * (score - y) ** 2", "_HALF * (score - y) ** 2")
    edit(losses, "class Loss(", "_HALF = 0.5\n\n\nclass Loss(")
    assert objective_and_compiled()[0] == 1
    edit(losses, "_HALF = 0.5", "_HALF = 1.5")
    objective, compiled = objective_and_compiled()
    assert objective == 3 and "Squared.value" in compiled and "Linear.forward" not in compiled

    override = "    def row_value(self, scores, y):\n        return 7.0\n\n"
    edit(losses, "class Squared(Loss):\n", "class Squared(Loss):\n" + override)
    assert objective_and_compiled()[0] == 7


@pytest.mark.slow
def test_a_terminal_is_told_of_compiling_and_a_pipe_is_not(tmp_path):
    script = "import parsgd; parsgd.schedules.Constant(1).at(0)"

    def on_terminal():
        ours, theirs = pty.openpty()
        environment = os.environ | {"PARSGD_CACHE_DIR": str(tmp_path / "a")}
        subprocess.run([sys.executable, "-c", script], stderr=theirs, env=environment, check=True)
        os.set_blocking(ours, False)
        shown = b""
        with contextlib.suppress(BlockingIOError):
            shown = os.read(ours, 4096)
        os.close(ours), os.close(theirs)
        return shown

    assert b"compiling kernels, which are kept for later runs..." in on_terminal()
    assert on_terminal() == b""
    piped = python("-c", script, env=os.environ | {"PARSGD_CACHE_DIR": str(tmp_path / "b")})
    assert piped.stderr == ""


def test_a_users_kernel_may_call_helpers_with_keywords_and_defaults():
    @inline
    def affine(x, slope=2.0, shift=1):
        return slope * x + shift

    @kernel
    def inner(x):
        return affine(x, shift=10)

    @kernel
    def outer(values):
        return affine(values[0]) + inner(values[1]) + min(values[0], values[1])

    assert outer(np.array([3.0, 5.0])) == 7 + 20 + 3
    with pytest.raises(parsgd.CompileError), pointing_at_users_line():
        outer(3.0)
