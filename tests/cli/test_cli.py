import json

import numpy as np
import pytest
from helpers import arrays, python, write_libsvm

import parsgd
from parsgd.support.values import command_name

# Commands train in float64 where the type is not the point, to reuse other tests' kernels.


@pytest.mark.slow
def test_json_is_all_that_standard_output_holds(tmp_path):
    path = write_libsvm(tmp_path / "train", *arrays(300))
    done = python(
        "-m",
        "parsgd",
        "run",
        path,
        "--test",
        path,
        "--strategy",
        "synchronous:local_steps=9",
        "--workers",
        2,
        "--epochs",
        3,
        "--no-intercept",
        "--l2",
        0,
        "--seed",
        4,
        "--json",
    )
    answer = json.loads(done.stdout)
    wanted = parsgd.run(
        parsgd.load(path, l2=0, intercept=False, test=path), parsgd.Synchronous(9), 2, 3, seed=4
    )
    assert done.returncode == 0 and "using logistic loss" in done.stderr
    assert (answer["status"], answer["rows"], answer["features"], answer["samples"]) == (
        "finished",
        300,
        7,
        900,
    )
    assert (answer["objective"], answer["test_accuracy"]) == (
        wanted.objective,
        wanted.test_accuracy,
    )


def test_run_then_predict_in_the_users_labels(command, tmp_path):
    rows = "".join(f'{k};"{"a, big" if k > 20 else "small"}"\n' for k in range(40))
    (tmp_path / "t.csv").write_text("size;kind\n" + rows)
    (tmp_path / "new.csv").write_text("size\n2\n39\n")
    assert command("run t.csv --standardize --holdout 0.2 --dtype float64 --out model")[0] == 0
    assert command("predict model new.csv")[:2] == (0, 'small\n"a, big"\n')
    assert command("plot model")[0] == 0 and (tmp_path / "model/convergence.png").exists()


def test_divergence_exits_with_3_and_keeps_the_saved_model(command, tmp_path):
    command("run train --dtype float64 --out model")
    before = (tmp_path / "model/result.npz").read_bytes()
    status, output, messages = command(
        "run train --loss squared --step 1e9 --l2 0 --dtype float64 --json --out model"
    )
    assert status == 3 and "Try a step below" in messages
    assert json.loads(output, parse_constant=pytest.fail)["status"] == "diverged"
    assert (tmp_path / "model/result.npz").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run absent", "No such file"),
        ("run train --strategy hogwlid", "did you mean 'hogwild'"),
        ("run train --workers 0", "workers must be"),
        ("run train --step tune", "step must be"),
        ("run train --target x", "no named columns"),
        ("run train --out train", "not a writable folder"),
        ("predict . train", "no saved result"),
        ("run train --sampling cyclc", "did you mean 'cyclic'"),
        ("compare train --epochs 2,0", "epochs must be"),
        ("plot .", "no study"),
        ("compare train --workers 1,two", "workers must be"),
    ],
)
def test_bad_input_exits_with_2(command, line, cause):
    status, output, messages = command(line)
    assert (status, output) == (2, "") and cause in messages.splitlines()[-1]


@pytest.mark.slow
def test_compare_then_plot(command, tmp_path):
    line = "compare train --strategy sequential,synchronous:local_steps=5/9,merge=sum"
    line += " --workers 1,2 --step 0.1 --dtype float64 --out s --json"
    status, output, _ = command(line)
    assert status == 0 and len(json.loads(output)["table"]) == 5
    assert command("plot s --format svg")[0] == 0 and (tmp_path / "s/speedup.svg").exists()


def test_a_study_file(command, tmp_path):
    (tmp_path / "in").mkdir()
    study = """
data = "../train"
l2 = 0.1
dtype = "float64"
strategies = ["sequential", "hogwild"]
workers = [4]
step = 0.1
backend = "simulator"
sampling = ["cyclic", "reshuffle"]
"""
    (tmp_path / "in/a.toml").write_text(study)
    table = json.loads(command("compare in/a.toml --seeds 1 --json")[1])["table"]
    assert [(r["workers"], r["sampling"], r["runs"]) for r in table[1:3]] == [
        (1, "reshuffle", 1),
        (4, "cyclic", 1),
    ]
    (tmp_path / "in/a.toml").write_text(study + "epocks = 3")
    status, _, messages = command("compare in/a.toml")
    assert status == 2 and "did you mean 'epochs'" in messages


@pytest.mark.slow
def test_inspect_recommends_a_command_that_works(command):
    status, output, _ = command("inspect train --dtype float64 --try")
    assert (
        status == 0
        and f"{np.diff(arrays(300)[0].indptr).max()} features in the longest row" in output
    )
    assert command("run train --dtype float64" + output.split("recommended here:")[1])[0] == 0


def test_list_names_every_strategy(command):
    output = command("list")[1]
    names = {line.strip().partition(":")[0] for line in output.splitlines()}
    assert names >= {"saga", *map(command_name, parsgd.strategies.BUILT_IN)}
    assert "  buffered-hogwild:period=auto" in output and "gradient-descent" in names


@pytest.mark.slow
def test_the_names_of_compressors_shards_and_federated_methods(command):
    strategy = "scaffold:clients=2,compress=top-k(share=0.5,error_feedback=false)"
    common = "train --backend simulator --workers 3 --epochs 2 --l1 0.01 --json"
    status, output, _ = command(f"run {common} --strategy {strategy} --shards dirichlet:0.3")
    found = json.loads(output)
    assert status == 0 and found["settings"]["shards"] == "Dirichlet(alpha=0.3)"
    assert (
        found["strategy"] == "Scaffold(clients=2, compress=TopK(share=0.5, error_feedback=False))"
    )
    assert found["settings"]["l1"] == 0.01
    lists = "--compress none,random-k:0.5,quantize:bits=4 --shards random,dirichlet:alpha=1/10"
    output = command(f"compare {common} --strategy synchronous --step 0.1 --seeds 1 {lists}")[1]
    assert [row["status"] for row in json.loads(output)["table"]] == ["finished"] * 9
    output = command(f"run {common} --strategy synchronous --rule adam --compress quantize:4")[1]
    assert json.loads(output)["strategy"] == "Synchronous(rule=Adam(), compress=Quantize(bits=4))"
    assert "nothing to compress" in command("run train --compress top-k:0.1")[2]


@pytest.mark.slow
def test_merges_and_faults_have_names(command):
    common = "train --backend simulator --workers 7 --epochs 2"
    status, out, _ = command(f"run {common} --merge bucketed:merge=krum(1),size=2 --faults mimic:2")
    assert not status and "Bucketed(merge=Krum(bad=1), size=2)" in out
    lists = "--merge average,trimmed-mean:2 --faults none,crash:workers=2,at=1"
    status, out, _ = command(
        f"compare {common} --strategy synchronous {lists} --step auto --seeds 1"
    )
    assert not status and out.count("Crash(workers=2, at=1)") >= 2
