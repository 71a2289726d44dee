import sys
import threading
import time
import types

import pytest

from parsgd.support import progress


@pytest.mark.filterwarnings("error")
def test_a_notebook_gets_one_line_of_plain_text_and_no_thread(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    threads = set(threading.enumerate())
    with progress.ProgressBar("training", None) as bar:
        for share, label in (0.5, "[b]{mine}"), (0.25, None), (1.2, None):
            time.sleep(0.11)  # it is drawn at most ten times a second
            bar.show(share, label)
        assert set(threading.enumerate()) <= threads
    drawn = capsys.readouterr().err
    assert "[b]{mine}  50%" in drawn and "training  25%" in drawn and "training 100%" in drawn
    assert "\n" not in drawn and "\x1b" not in drawn


def test_short_work_draws_nothing(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 3600)
    with progress.ProgressBar("training", True) as bar:
        bar.show(0.5)
    assert capsys.readouterr().err == ""
