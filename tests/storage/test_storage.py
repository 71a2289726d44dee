"""Stored results: those of released formats must open for ever, and damage must be named."""

import dataclasses
import io
import json
import typing
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import arrays, problem
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd.storage import result_format, study_format
from parsgd.storage.metric_names import metrics_among

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("folder", sorted(STORED.glob("*/models/*")), ids=lambda path: path.name)
def test_released_models_open_whole(folder):
    wanted, result = json.loads((folder / "expected.json").read_text()), parsgd.Result.load(folder)
    assert result.summary().items() >= wanted["summary"].items()
    assert_allclose(result.history, pd.read_csv(folder / "history.csv"))
    assert_allclose(result.decision_function(folder / "rows"), wanted["scores"], rtol=1e-6)
    assert result.predict(folder / "rows").tolist() == pytest.approx(wanted["predictions"])


@pytest.mark.parametrize(
    "folder", sorted(STORED.glob("*/study")), ids=lambda path: path.parent.name
)
def test_released_studies_open_whole(folder, tmp_path):
    results, wanted = parsgd.Results.load(folder), pd.read_csv(folder / "table.csv")
    found = pd.read_csv(io.StringIO(results.to_csv()))
    # A ratio's interval is worked out on loading, and format 2's covered less than it said.
    wanted = wanted.drop(columns=wanted.filter(regex="(speedup|per_sample)_(low|high)").columns)
    pd.testing.assert_frame_equal(found[wanted.columns], wanted, check_dtype=False)
    assert not results.warnings and results.report(tmp_path)[-1].exists()


@pytest.mark.parametrize("model", ["linear", parsgd.MLP(3)])
@pytest.mark.parametrize("sparse", [True, False])
def test_a_round_trip_changes_nothing(tmp_path, model, sparse):
    result = parsgd.run(problem(sparse=sparse, model=model, standardize=True))
    result.save(tmp_path)
    again, X = parsgd.Result.load(tmp_path), arrays(seed=1)[0]
    assert_array_equal(again.decision_function(X), result.decision_function(X.toarray()))
    assert again.summary() == result.summary()


def test_damage_is_named_and_never_misread(tmp_path):
    result = parsgd.run(problem())
    result.save(tmp_path)
    whole, rng, refused = (tmp_path / "result.npz").read_bytes(), np.random.default_rng(0), 0
    for trial in range(300):
        broken = bytearray(whole)
        broken[at := rng.integers(len(whole))] ^= 1 << rng.integers(8)
        (tmp_path / "result.npz").write_bytes(broken[:at] if trial % 3 == 0 else broken)
        try:
            again = parsgd.Result.load(tmp_path)
        except parsgd.DataError:
            refused += 1
        else:
            assert_array_equal(again.predict(arrays()[0]), result.predict(arrays()[0]))
            assert again.intercept == result.intercept and again.objective == result.objective
    assert refused > 200


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_loading_executes_nothing(tmp_path):
    np.savez(tmp_path / "result.npz", description=np.array([Trap(tmp_path / "sprung")]))
    with pytest.raises(parsgd.DataError, match="damaged"):
        parsgd.Result.load(tmp_path)
    assert not (tmp_path / "sprung").exists()


def test_a_later_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("parsgd.storage.result_format.FORMAT", 99)
        parsgd.run(problem()).save(tmp_path)
    with pytest.raises(parsgd.DataError, match=r"format 99.*upgrade"):
        parsgd.Result.load(tmp_path)


def is_schema(kind):
    return typing.is_typeddict(kind) or dataclasses.is_dataclass(kind)


def keys_outside(record, schema):
    """The keys of a record, at any depth, that its schema does not declare."""
    if isinstance(record, list):
        return {key for item in record for key in keys_outside(item, schema)}
    if inner := [kind for kind in typing.get_args(schema) if is_schema(kind)]:
        return keys_outside(record, inner[0])
    if not is_schema(schema) or record is None:
        return set()
    declared = typing.get_type_hints(schema)
    nested = (keys_outside(record[key], declared[key]) for key in record.keys() & declared.keys())
    return (record.keys() - declared.keys()).union(*nested)


def description_in(folder):
    with np.load(folder / "result.npz") as arrays:
        return json.loads(arrays["description"].tobytes())


@pytest.mark.slow
def test_all_that_is_written_is_in_the_schemas(tmp_path):
    given = parsgd.load(STORED / "format-1/models/table/rows", holdout=0.3, dtype="float64")
    parsgd.run(given, diagnose=True).save(tmp_path)
    description = description_in(tmp_path)
    assert not keys_outside(description, result_format.Description)
    description["encoder"]["columns"][0]["new"] = 1
    assert keys_outside(description, result_format.Description) == {"new"}

    options = {"seeds": 1, "epochs": 2, "diagnose": True, "gradient_norm": True, "out": tmp_path}
    with warnings.catch_warnings(action="ignore"):
        parsgd.compare(given, [parsgd.Sequential()], **options)
    assert not keys_outside(study_format.read_study(tmp_path), study_format.StudyRecord)
    runs = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*")]
    assert keys_outside(runs, study_format.StudyRunRecord) == set(metrics_among(runs[0]))


def test_a_record_that_breaks_its_schema_is_named(tmp_path):
    description = description_in(STORED / "format-1/models/table")
    del description["predictor"]["offset"]
    content = np.frombuffer(json.dumps(description).encode(), np.uint8)
    np.savez(tmp_path / "result.npz", description=content)
    with pytest.raises(parsgd.DataError, match=r"damaged.*offset.*predictor"):
        parsgd.Result.load(tmp_path)


@pytest.mark.slow
def test_a_stored_network_opens_whole():
    nn = pytest.importorskip("torch").nn
    folder = STORED / "format-2" / "network"
    net = nn.Sequential(nn.Conv1d(1, 2, 2), nn.BatchNorm1d(2), nn.Flatten(), nn.Linear(4, 3))
    result = parsgd.Result.load(folder, model=parsgd.Torch(net))
    wanted = json.loads((folder / "expected.json").read_text())
    assert_allclose(result.decision_function(wanted["rows"]), wanted["scores"], atol=1e-5)
    assert result.settings["l1"] == 0.001 and result.module()[1].num_batches_tracked == 1


def test_format_3_keeps_the_shards_and_the_target_loss():
    result = parsgd.Result.load(STORED / "format-3/models/table")
    assert np.bincount(result.shard_of_row).tolist() == result.settings["shard_sizes"]
    assert "time to loss 0.55" in repr(parsgd.Results.load(STORED / "format-3/study"))
    (path,) = (STORED / "format-3/study/calibrations").iterdir()
    assert study_format.read_calibration(path.parents[1], path.stem)["measurements"] == {
        "read_seconds": [1, 2]
    }


def test_format_4_keeps_the_pairs_that_recommendations_leave_out():
    folder = STORED / "format-4/models/pairs"
    result, wanted = parsgd.Result.load(folder), json.loads((folder / "expected.json").read_text())
    assert {user: result.recommend(user, 99) for user in wanted["items"]} == wanted["items"]


def test_format_4_keeps_word_vectors(tmp_path):
    folder = STORED / "format-4/words"
    result, wanted = parsgd.Result.load(folder), json.loads((folder / "expected.json").read_text())
    assert result.summary().items() >= wanted["summary"].items()
    assert_array_equal(result.parameters["contexts"], wanted["contexts"])
    result.save_vectors(tmp_path / "vectors.txt")
    assert (tmp_path / "vectors.txt").read_bytes() == (folder / "vectors.txt").read_bytes()


@pytest.mark.slow
def test_a_stored_network_of_a_data_set_opens_whole():
    torch = pytest.importorskip("torch")
    folder, nn = STORED / "format-3" / "network", torch.nn
    net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))
    result = parsgd.Result.load(folder, model=parsgd.Torch(net))
    wanted = json.loads((folder / "expected.json").read_text())
    scores = result.module()(torch.tensor(wanted["rows"])).detach()
    assert_allclose(scores, wanted["scores"], atol=1e-5)
    assert result.metrics == wanted["metrics"]


def test_a_stored_trace_opens_whole():
    folder = STORED / "format-5" / "models" / "traced"
    result, wanted = parsgd.Result.load(folder), pd.read_csv(folder / "trace.csv")
    pd.testing.assert_frame_equal(result.trace, wanted, check_dtype=False)
    assert result.plot("path", Figure().subplots()).get_xlabel().startswith("weight of")
