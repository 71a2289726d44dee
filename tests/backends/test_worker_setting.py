"""Workers see the folder, environment and code that the script has now."""

import pytest
from helpers import python

LIBRARY = """
import threading
lock = threading.Lock()
def answer():
    with lock:
        return {}
"""
SCRIPT = """
import importlib, os, pathlib, sys, tempfile, parsgd, library
sys.path.insert(0, "")
problem = parsgd.Problem(*parsgd.make_dense(50, 3))
class Tells(parsgd.RoundStrategy):
    async def work(self, worker):
        if worker.rank == 1:
            print(library.answer(), os.environ["WORD"], os.path.exists("marker"))
        await worker.train()
def tell(word):
    os.environ["WORD"] = word
    parsgd.run(problem, Tells(), 2, 1)
tell("first")
pathlib.Path(library.__file__).write_text(sys.argv[1])
importlib.reload(library)
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    pathlib.Path("marker").touch()
    tell("second")
tell("kept")
parsgd.Processes.shutdown()
tell("new")
"""


@pytest.mark.slow
def test_workers_follow_edits_folders_and_variables(tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY.format(1))
    (tmp_path / "script.py").write_text(SCRIPT)
    done = python(tmp_path / "script.py", LIBRARY.format(22))
    wanted = ["1 first False", "22 second True", "22 kept False", "22 new False"]
    assert done.stdout.splitlines() == wanted, done.stderr
