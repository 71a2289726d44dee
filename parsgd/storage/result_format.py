"""A result on disk is one .npz file that holds the model's arrays and a description in JSON.

The schemas below are the format. A change to them needs a new `FORMAT`, a migration from the
one before, and new examples in `tests/stored/`. Formats 2 to 5 only added what may be
absent, and kinds of encoder, so the earlier ones are read as they are. A network's weights lie in
the order of its stored options, which in format 2 had the unpenalised parameters first.
"""

import dataclasses
import json
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import numpy as np

from parsgd.errors import DataError
from parsgd.kernels.compiler import Array
from parsgd.storage.records import Record, as_plain, check_schema, check_version, fields_of, to_json
from parsgd.storage.writing import atomically
from parsgd.support.machine import require_memory

FORMAT = 5
FILE = "result.npz"
_PART, _TRACE = "part.", "trace."
DAMAGE = (
    *(ValueError, KeyError, TypeError, OSError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError),
)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class RunRecord:
    """The plain fields of a `Result`, which extends this."""

    status: str  # "finished", "converged", "diverged" or "interrupted"
    message: str  # a remedy if the run diverged, stalled or fits worse than a constant; else empty
    strategy: str
    workers: int
    backend: str
    simulated: bool  # if True, all times except the overheads are virtual
    oversubscribed: bool  # whether there were more busy processes than usable cores
    rows: int
    computed: int  # the gradients computed, which exceed `samples` if some were discarded
    settings: dict[str, Any]  # the options of the run, with each "auto" as it was decided
    overheads: dict[str, float]
    resources: dict[str, float]


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """Staleness, lost writes, and where each process spent its time.

    An update's staleness is the number of other updates that were applied between its read and its
    write. `computing`, `waiting` and `merging` hold seconds: one entry for each worker, and then
    one for the master or server if there is one.

    `staleness[k]` counts the updates whose staleness was k, and the last bin, 65,535, all that are
    staler. For `BufferedHogwild` it is that of the most often written weights, and a local step has
    none. `lost_writes` is the share of the writes that overwrote another worker's, in a sample of
    the updates. It is None in the simulator, and if workers race with a `TorchOptimizer`. Sending
    counts as merging. `reported_by_rank` has what a strategy put into `worker.reported`.

    Measuring slows a per-sample strategy, and so changes the races that it counts. Without
    `diagnose=True`, none of it is compiled in.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> options = {"epochs": 1, "diagnose": True, "backend": parsgd.Simulator()}
        >>> found = parsgd.run(problem, parsgd.Hogwild(), workers=4, **options).diagnosis
        >>> found.mean_staleness, len(found.waiting)
        (3.00, 4)
    """

    staleness: list[int]  # entry k counts the updates whose staleness was k
    mean_staleness: float
    # The share of coordinate writes that another worker overwrote, or None if it was not measured.
    lost_writes: float | None
    computing: list[float]
    waiting: list[float]
    merging: list[float]
    # The figures that the strategy itself reported. `reported` joins them, with the last process
    # winning where several use one name. Format 1 has no list by rank.
    reported: dict[str, Any]
    reported_by_rank: list[dict[str, Any]] | None = None

    def to_record(self) -> Record:
        record = fields_of(self, Diagnosis)
        if self.reported_by_rank is None:
            del record["reported_by_rank"]
        return record


class ModelRecord(TypedDict):
    name: str
    built_in: bool
    options: dict[str, Any]


class PredictorRecord(TypedDict):
    loss: str
    outputs: int
    intercept: bool
    offset: float
    bounds: tuple[float, float] | None
    dtype: Literal["float32", "float64"]


class ColumnRecord(TypedDict):
    """A column of categories has `levels`. A column of numbers has `fill`, `center` and `scale`.

    A column that was left out has an empty list of levels.
    """

    name: str
    levels: NotRequired[list[str]]
    fill: NotRequired[float | None]
    center: NotRequired[float]
    scale: NotRequired[float]
    coerce: NotRequired[bool]  # it was named in `numeric`, so words in it count as empty cells
    optional: NotRequired[bool]  # a warm start kept it, so a table without it counts as empty there
    heading: NotRequired[str]  # what the training table called this column of users or items


class SourceRecord(TypedDict, total=False):
    """How the training file was read. It is empty if the data came from memory."""

    format: str
    forced_format: str | None
    ratings: bool
    pairs: bool  # from format 4; no rating was read
    names: list[str]
    target: str | int | None
    ignore: list[str | int]
    header: bool | None
    decimal: str | None  # as the user gave it
    found_decimal: str | None  # as the file showed it
    separator: str | None
    has_header: bool
    padded: bool  # the file had unnamed columns that were dropped
    zero_based: bool | None


class EncoderRecord(TypedDict):
    # "dataset" is from format 3, and the last two are from format 4.
    kind: Literal["matrix", "table", "ratings", "dataset", "pairs", "text"]
    features: int
    sparse: bool
    columns: list[ColumnRecord]
    source: SourceRecord
    row_shape: NotRequired[list[int]]  # this and the next are for a model in Python, from format 2
    integers: NotRequired[bool]


class Description(TypedDict):
    format: int
    parsgd: str
    run: RunRecord
    history: list[dict[str, float]]
    diagnosis: Diagnosis | None
    model: ModelRecord
    predictor: PredictorRecord
    encoder: EncoderRecord


class StoredResult(NamedTuple):
    description: Record  # a `Description`
    parts: dict[str, Array]  # the model's parameters, by name
    classes: Array | None
    shard_of_row: Array | None  # from format 3
    encoder_arrays: dict[str, Array]
    trace: dict[str, Array]  # from format 5; see `tracing/spans.py`


# The first two are there if a matrix was standardised. The last has the training pairs.
_ENCODER_ARRAYS = ("center", "scale", "known")


def write(folder: Path, stored: StoredResult) -> None:
    check_schema(as_plain(stored.description), Description)
    arrays: dict[str, Any] = {_PART + name: part for name, part in stored.parts.items()}
    arrays |= {_TRACE + name: array for name, array in stored.trace.items()}
    optional = {
        "classes": stored.classes,
        **stored.encoder_arrays,
        "shard_of_row": stored.shard_of_row,
    }
    arrays |= {name: array for name, array in optional.items() if array is not None}
    arrays["description"] = np.frombuffer(to_json(stored.description).encode(), np.uint8)
    with atomically(folder / FILE) as stream:
        np.savez(stream, **arrays)


def describe(path: Path) -> Record | None:
    """The description in a result of any format, or None if the file is not a result."""
    if not path.is_file():
        return None
    try:
        with zipfile.ZipFile(path) as archive, archive.open("description.npy") as stream:
            description = json.loads(np.lib.format.read_array(stream).tobytes())
    except DAMAGE:
        return None
    keys = {"format", "parsgd", "run", "history"}
    return description if isinstance(description, dict) and keys <= description.keys() else None


def read_arrays(path: Path) -> dict[str, Array]:
    """Those of an .npz file, if they fit in memory. A damaged file raises one of `DAMAGE`."""
    with zipfile.ZipFile(path) as archive:
        require_memory(sum(item.file_size for item in archive.infolist()), f"reading {path}")
    with np.load(path, allow_pickle=False) as stored:
        return dict(stored)


def read(folder: Path) -> StoredResult:
    """Read the result in `folder`, which may also be the file itself. This executes nothing."""
    path = folder if folder.is_file() else folder / FILE
    if not path.is_file():
        raise DataError(f"{folder} holds no saved result ({FILE}); `parsgd run --out` writes one")
    try:
        arrays = read_arrays(path)
        description = json.loads(arrays["description"].tobytes())
        check_version(description["format"], FORMAT, path)
        check_schema(description, Description)
    except DataError:
        raise
    except DAMAGE as error:
        raise DataError(f"{path} is damaged: {type(error).__name__}: {error}") from None
    parts, trace = (
        {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
        for prefix in (_PART, _TRACE)
    )
    of_encoder = {name: arrays[name] for name in _ENCODER_ARRAYS if name in arrays}
    classes, shard_of_row = arrays.get("classes"), arrays.get("shard_of_row")
    return StoredResult(description, parts, classes, shard_of_row, of_encoder, trace)
