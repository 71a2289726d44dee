"""The flags and study keys that control a table's columns, and labels on a terminal."""

import json
import os
import pty
import subprocess
import sys

import pytest
from helpers import python

import parsgd
from parsgd.lab.study_file import read_study

TABLE = "kids~zip~size~y\n0~10~1~1.5\n1~20~big~2\n3+~10~3~3\n"


@pytest.mark.slow
def test_flags_set_the_types_and_the_separator(tmp_path):
    (path := tmp_path / "t.csv").write_text(TABLE)
    flags = "--categorical kids --categorical 2 --numeric size --separator ~ --dtype float64 --json"
    done = python("-m", "parsgd", "run", path, *flags.split())
    assert json.loads(done.stdout)["features"] == 6


@pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
def test_study_keys_do_the_same(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    keys = 'data = "t.csv"\ncategorical = ["kids", 2]\nnumeric = ["size"]\nseparator = "~"\n'
    (tmp_path / "study.toml").write_text(keys)
    data, options, *_ = read_study(tmp_path / "study.toml")
    assert parsgd.load(data, **options).feature_names[2:] == ["kids=3+", "zip=10", "zip=20", "size"]


@pytest.mark.slow
def test_a_label_is_escaped_for_a_terminal_but_not_for_a_pipe(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,y\n1,\x1b[2Jup\n-1,down\n")
    parsgd.run(parsgd.load(path, dtype="float64")).save(tmp_path)
    assert python("-m", "parsgd", "predict", tmp_path, path).stdout == "\x1b[2Jup\ndown\n"
    screen, terminal = pty.openpty()
    try:
        command = [sys.executable, "-m", "parsgd", "predict", tmp_path, path]
        subprocess.run(command, stdout=terminal, check=True)
        assert os.read(screen, 1000).split() == [rb"\x1b[2Jup", b"down"]
    finally:
        os.close(screen)
        os.close(terminal)
