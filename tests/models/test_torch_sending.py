"""What reaches a worker of a data set, its random numbers, and what a study notices of it."""

import dataclasses
import pickle
import random
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import parsgd
from parsgd import Problem, Simulator, Synchronous, run

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
from torch_helpers import PAIRS, X, Y, entropy, network  # noqa: E402

from parsgd.problem.python.parcels import Parcel  # noqa: E402

LONG = np.arange(50_000.0)
VIEWS = {
    "rows": (lambda x: list(x.reshape(500, 100)), 1),
    "a few rows": (lambda x: list(x.reshape(500, 100)[:5]), 0.01),
    "a column": (lambda x: [x.reshape(500, 100)[:, 3]], 0.01),
    "windows": (lambda x: [x[k : k + 5_000] for k in range(0, 45_000, 100)], 1),
}


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
@pytest.mark.parametrize(("make", "share"), VIEWS.values(), ids=VIEWS)
def test_views_cost_the_lesser_of_themselves_and_their_memory(make, share, kind):
    sent = pickle.dumps(Parcel(views := make(kind(LONG))))
    assert len(sent) < 1.2 * share * LONG.nbytes + 1000
    for found, view in zip(pickle.loads(sent), views, strict=True):
        assert type(found) is type(view)
        assert_array_equal(found, view)


def test_odd_arrays_arrive_whole_and_a_part_of_a_mapped_file_stays_on_disk(tmp_path):
    np.save(tmp_path / "long.npy", LONG)
    mapped = np.load(tmp_path / "long.npy", "r")[10_000::-2]
    windows = np.lib.stride_tricks.sliding_window_view(LONG[:99].copy(), 50)
    tensors = torch.ones(0, 3), torch.tensor(2).bfloat16(), torch.eye(3).to_sparse(), X[:2].T > 0
    arrays = mapped, windows, np.asfortranarray(X[:3]), np.array(["a", "bc"]), np.array([None])
    sent = pickle.dumps(Parcel((arrays, tensors)))
    assert len(sent) < 8_000
    for found, given in zip(pickle.loads(sent)[0], arrays, strict=True):
        assert_array_equal(found, given, strict=True)
    for found, given in zip(pickle.loads(sent)[1], tensors, strict=True):
        torch.testing.assert_close(found, given)


class Locking:
    """A lock cannot be pickled, as an open database cannot."""

    lock = None

    def __len__(self):
        return 48

    def __getitem__(self, k):
        self.lock = self.lock or threading.Lock()
        return PAIRS[k]


def test_a_data_set_may_open_things_at_its_first_item_but_not_before():
    def weights(items):
        given = Problem.from_torch(network(), torch.utils.data.Subset(items, range(48)), entropy)
        return run(given, Synchronous(1, 8), 2, 1, 0.1).weights

    assert_array_equal(weights(opened := Locking()), weights(PAIRS))
    with pytest.raises(parsgd.OptionError, match="at its first item"):
        weights(opened)


GENERATORS = {
    "Generator": (np.random.default_rng, lambda g: g.random()),
    "RandomState": (np.random.RandomState, lambda g: g.rand()),
    "Random": (random.Random, lambda g: g.random()),
    "torch": (lambda s: torch.Generator().manual_seed(s), lambda g: torch.rand((), generator=g)),
}


class Noise:
    def __init__(self, make, draw):
        self.parts, self.draw = {"deep": [make(0)]}, draw

    def __len__(self):
        return 48

    def __getitem__(self, k):
        return X[0] + float(self.draw(self.parts["deep"][0])), Y[0]


class Apart(parsgd.RoundStrategy):
    batch_size: int = 24

    async def work(self, worker):
        worker.reported["first"] = (await worker.gradient()).values[0]


@pytest.mark.parametrize(("make", "draw"), GENERATORS.values(), ids=GENERATORS)
def test_the_seed_gives_each_worker_other_numbers_from_the_data_sets_generator(make, draw):
    given = Problem.from_torch(network(), items := Noise(make, draw), entropy)

    def firsts(seed=0, **options):
        result = run(given, Apart(), 2, 1, 0.1, seed, diagnose=True, **options)
        return [own["first"] for own in result.diagnosis.reported_by_rank]

    assert firsts() == firsts(backend=Simulator()) == firsts(backend=Simulator())
    assert len({*firsts(), *firsts(1)}) == 4
    assert draw(items.parts["deep"][0]) == draw(make(0))


def test_numbers_that_no_seed_reaches_get_a_warning():
    items = Noise(int, lambda _: np.random.default_rng().random())
    with pytest.warns(parsgd.ParsgdWarning, match="whatever the seed"):
        run(Problem.from_torch(network(), items, entropy), parsgd.Sequential(8), 1, 1, 0.1)


@dataclasses.dataclass
class Record:
    values: list


BATCHES = {
    "array": np.array,
    "list": list,
    "text": lambda values: [str(value) for value in values],
    "object": lambda values: Record([np.array(values), {"a", "b"}]),
    "nested": lambda values: {"x": (torch.tensor(values),)},
}


@pytest.mark.parametrize("collate", BATCHES.values(), ids=BATCHES)
def test_the_fingerprint_follows_any_kind_of_batch(collate):
    def fingerprint(last):
        def loss(net, batch):
            return entropy(net, PAIRS[:2])

        return Problem.from_torch(network(), [1.0, 2.0, last], loss, collate=collate).fingerprint

    assert fingerprint(3.0) == fingerprint(3.0) != fingerprint(4.0)
