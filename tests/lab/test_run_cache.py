import importlib
import json
import subprocess
import sys
import time

import pytest
from helpers import arrays, problem
from lab_helpers import EXACT

import parsgd
from parsgd import Hogwild, Locked, Results, Sequential, compare
from parsgd.training.code_identity import code_identity

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")


@pytest.mark.slow
def test_running_again_does_only_what_is_missing(tmp_path, calls):
    def count(given, strategies, **options):
        calls.clear()
        results = compare(
            given, strategies, 2, **{"seeds": 2, "backend": EXACT, "out": tmp_path, **options}
        )
        assert Results.load(tmp_path).table().equals(results.table())
        return len(calls)

    assert count(problem(), [Hogwild()]) == 17  # 2 tries at short trials, 13 trials and 2 seeds
    assert count(problem(), [Hogwild()]) == 0
    assert count(problem(), [Hogwild(), Locked()], seeds=[1]) == 16
    assert count(problem(), [Hogwild()], epochs=3) == 15
    assert count(problem(l2=0.1), [Hogwild()]) == 17
    X, y = arrays()
    X.data[0] += 1e-9
    changed = parsgd.Problem(X, y, "logistic", 0.05, dtype="float64")
    assert count(changed, [Hogwild()]) == 17
    key = json.loads((tmp_path / "study.json").read_text())["entries"][0]["runs"][0]
    (tmp_path / "runs" / f"{key}.json").write_text('{"format": 1, "ke')
    with pytest.raises(parsgd.DataError, match=f"{key}.json is damaged"):
        Results.load(tmp_path)
    assert count(changed, [Hogwild()]) == 1


def test_an_edited_strategy_is_run_again(tmp_path, calls):
    def edited(steps):
        class Mine(parsgd.RoundStrategy):
            async def work(self, worker):
                while not worker.finished:
                    await worker.train(steps)

        return Mine()

    for steps in (5, 5, 6):
        compare(problem(), [edited(steps)], 1, 1, step=0.1, out=tmp_path, min_seconds=0)
    assert len(calls) == 2


HELPER = "import constants\nclass Period:\n    def steps(self):\n        return constants.STEPS\n"
USES = {
    "import helper": "helper.Period().steps()",
    "from helper import Period": "Period().steps()",
    "from helper import Period; period = Period()": "period.steps()",
    "": "lazily()",
}


@pytest.mark.parametrize(("imports", "steps"), USES.items())
def test_an_edit_in_an_imported_module_changes_the_key(tmp_path, monkeypatch, imports, steps):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "helper.py").write_text(HELPER)
    script = (
        f"import parsgd\n{imports}\n"
        "def lazily():\n    import helper\n    return helper.Period().steps()\n"
        "class Mine(parsgd.RoundStrategy):\n"
        f"    async def work(self, worker):\n        await worker.train({steps})\n"
    )
    found = []
    for count in (5, 5, 6):
        (tmp_path / "constants.py").write_text(f"STEPS = {count}")
        importlib.invalidate_caches()
        exec(script, scope := {"__name__": "__main__"})
        found.append(code_identity(scope["Mine"]()))
        del sys.modules["helper"], sys.modules["constants"]
    assert found[0] == found[1] != found[2]


def test_two_classes_of_one_name_stay_two_rows():
    def edited(steps):
        class Mine(parsgd.RoundStrategy):
            async def work(self, worker):
                while not worker.finished:
                    await worker.train(steps)
                    worker.weights *= 0.99

        return Mine()

    table = compare(problem(), [edited(5), edited(6), edited(5)], 1, 1, backend=EXACT).table()
    assert table["strategy"].tolist() == ["Mine()", "Mine() #2"]
    assert table["objective"][0] != table["objective"][1]


STUDY = """
import parsgd, scipy.sparse, sys
X = scipy.sparse.random_array((500, 5), density=0.5, format="csr", random_state=0)
problem = parsgd.Problem(X, [1, -1] * 250, "logistic", dtype="float64")
strategies = [parsgd.Sequential(), parsgd.Hogwild()]
parsgd.compare(problem, strategies, 2, 10, step=0.01, epochs=1, gradient_cost=1e-4, out=sys.argv[1],
               min_seconds=0)
"""


@pytest.mark.slow
def test_a_killed_study_ends_with_every_run_exactly_once(tmp_path):
    def stored():
        return {path.name: path.read_bytes() for path in tmp_path.glob("runs/*.json")}

    command = [sys.executable, "-c", STUDY, tmp_path]
    with subprocess.Popen(command) as first:
        while len(stored()) < 5 and first.poll() is None:
            time.sleep(0.005)
        first.kill()
    before = stored()
    assert 5 <= len(before) == len(Results.load(tmp_path)) < 20
    subprocess.run(command, check=True)
    assert len(stored()) == 20 and before.items() <= stored().items()
    assert not Results.load(tmp_path).runs().duplicated(["strategy", "seed"]).any()


def test_no_host_or_user_is_stored(tmp_path, monkeypatch):
    for source in ("platform.node", "socket.gethostname", "getpass.getuser", "os.getlogin"):
        monkeypatch.setattr(source, lambda: "private-name")
    for variable in ("USER", "LOGNAME", "HOSTNAME"):
        monkeypatch.setenv(variable, "private-name")
    compare(problem(), [Sequential()], seeds=1, step=0.1).save(tmp_path)
    assert not [path for path in tmp_path.rglob("*.*") if "private-name" in path.read_text()]
    machine = json.loads(next(tmp_path.glob("runs/*")).read_text())["machine"]
    assert machine.keys() == {
        "processor",
        "cores",
        "memory_gb",
        "system",
        "python",
        "parsgd",
        "numpy",
        "numba",
    }


def test_a_run_in_a_later_format_is_not_overwritten_as_damaged(tmp_path):
    out = tmp_path / "is damaged"  # the error names the folder, and its words must not matter
    compare(problem(), [Sequential()], seeds=1, step=0.1, out=out)
    next(out.glob("runs/*.json")).write_text('{"format": 99}')
    with pytest.raises(parsgd.DataError, match="upgrade"):
        compare(problem(), [Sequential()], seeds=1, step=0.1, out=out)
