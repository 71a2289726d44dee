import shlex
import sys

import pytest
from helpers import arrays, write_libsvm

from parsgd import cli


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `parsgd` in this process, and returns its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    write_libsvm(tmp_path / "train", *arrays(300))

    def call(line):
        monkeypatch.setattr(sys, "argv", ["parsgd", *shlex.split(line)])
        with pytest.raises(SystemExit) as caught:
            cli.main()
        return caught.value.code, *capsys.readouterr()

    return call
