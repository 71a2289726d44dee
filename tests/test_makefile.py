"""The Makefile's virtual environments, made in a scratch folder and without installing anything."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")
ROOT = Path(__file__).parents[1]
AS_OLD_PYTHON = """
import platform, sys
sys.version_info, platform.python_version = (3, 9, 2), lambda: "3.9.2"
"""


@pytest.fixture
def make(tmp_path):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    # `python -m` finds these first. Without ensurepip's work, a real venv is made in no time.
    for name in ("pip", "ensurepip", "compileall"):
        (tmp_path / f"{name}.py").touch()
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "sitecustomize.py").write_text(AS_OLD_PYTHON)

    def make(target, python):
        command, env = ["make", target, f"PYTHON={python}"], {"PATH": os.environ["PATH"]}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return make


@pytest.mark.slow
@pytest.mark.parametrize("folder", [".venv-test", ".venv-floors"])
def test_an_old_python_is_named_and_the_next_try_works(make, tmp_path, folder):
    done = make(f"{folder}/installed", f"PYTHONPATH=old {sys.executable}")
    assert done.returncode != 0 and not (tmp_path / folder).exists()
    assert "needs Python 3.11 or later" in done.stderr
    assert "is 3.9.2" in done.stderr and "PYTHON=python3.11" in done.stderr
    assert make(f"{folder}/installed", sys.executable).returncode == 0
    assert (tmp_path / folder / "installed").exists()


@pytest.mark.slow
def test_what_another_python_left_is_not_in_the_way(make, tmp_path):
    (stale := tmp_path / ".venv-test" / "bin" / "python").parent.mkdir(parents=True)
    stale.symlink_to(shutil.which("false"))
    done = make(".venv-test/installed", sys.executable)
    assert done.returncode == 0, done.stderr
    assert stale.resolve() == Path(sys.executable).resolve()


@pytest.mark.slow
def test_a_finished_environment_is_updated_in_place(make, tmp_path):
    make(".venv-test/installed", sys.executable)
    (own := tmp_path / ".venv-test" / "own-package").touch()
    os.utime(marker := tmp_path / ".venv-test" / "installed", (0, 0))
    assert make(".venv-test/installed", f"PYTHONPATH=old {sys.executable}").returncode == 0
    assert own.exists() and marker.stat().st_mtime > 0
