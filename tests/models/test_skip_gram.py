import gzip
import itertools

import numpy as np
import pytest
from embeddings import Visit, sentences, share_of_neighbours_in_topic
from helpers import order
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import parsgd

MODEL = parsgd.SkipGram(dimensions=20, window=3, negatives=2, subsample=0.01)


def text(given=None, **options):
    given = sentences() if given is None else given
    return parsgd.Problem.from_text(given, MODEL, **{"dtype": "float64", **options})


@pytest.fixture(scope="module")
def trained():
    return parsgd.run(text())


def visit_by_hand(random, sentence, place, kept, noise):
    """The neighbours and the targets."""
    if random.uniform(0) >= kept[sentence[place]]:
        return [], []
    targets = [sentence[place], *(random.choice(2 + k, noise) for k in range(MODEL.negatives))]
    reach, k = 1 + random.below(1, MODEL.window), itertools.count(3 + MODEL.negatives)
    neighbours = []
    for side in sentence[:place][::-1], sentence[place + 1 :]:
        survivors = (word for word in side if random.uniform(next(k)) < kept[word])
        neighbours += itertools.islice(survivors, reach)
    return neighbours, targets


def test_weights_are_those_of_a_numpy_loop():
    given = sentences(40)
    problem = text(given, min_count=1)
    start = parsgd.run(problem, epochs=1)
    options = {"sampling": "reshuffle", "seed": 5, "initial": start}
    result = parsgd.run(problem, parsgd.Sequential(), 1, 2, 0.1, **options)

    numbered = [[problem.feature_names.index(word) for word in sentence] for sentence in given]
    places = [(sentence, place) for sentence in numbered for place in range(len(sentence))]
    counts = np.bincount(np.concatenate(numbered))
    ratio = MODEL.subsample / (counts / counts.sum())
    kept, noise = np.sqrt(ratio) + ratio, parsgd.Distribution.of(counts**0.75)
    vectors, contexts = (start.parameters[part].copy() for part in ("weights", "contexts"))
    is_true = np.arange(1 + MODEL.negatives) == 0
    for position, row in enumerate(order(len(places), 2, seed=5).flat):
        neighbours, targets = visit_by_hand(Visit(position, 5), *places[row], kept, noise)
        if neighbours:
            left, right = vectors[neighbours], contexts[targets]
            slopes = special.expit(left @ right.T) - is_true
            np.subtract.at(vectors, neighbours, 0.1 * slopes @ right)
            np.subtract.at(contexts, targets, 0.1 * slopes.T @ left)
    assert len(places) > 250 and abs(vectors - start.weights).max() > 0.01
    assert_allclose(result.weights, vectors, atol=1e-12)
    assert_allclose(result.parameters["contexts"], contexts, atol=1e-12)


def test_the_gradient_is_that_of_the_objective():
    assert parsgd.check_gradient(text(sentences(100))) < 1e-5


def test_a_default_run_finds_the_topics(trained):
    assert share_of_neighbours_in_topic(trained) == 1
    assert trained.weights.shape == (65, 20) and trained.feature_names[0] == "the"


def test_every_run_has_the_same_objective(trained):
    assert text().objective(trained) == pytest.approx(trained.objective, rel=1e-12)


def test_the_untrained_objective_counts_the_pairs_within_sentences():
    """In a sentence of two words, each has one neighbour, whatever the window."""
    model = parsgd.SkipGram(20, 3, 2, subsample=0)
    problem = parsgd.Problem.from_text([["a", "b"], ["c"]] * 50, model, dtype="float64")
    first = parsgd.run(problem, epochs=1).history["objective"][0]
    assert first == pytest.approx(2 / 3 * (1 + 2) * np.log(2))


def test_a_seed_decides_the_run_and_checkpoints_do_not():
    problem = text(sentences(300))
    runs = [
        parsgd.run(problem, epochs=2, seed=seed, checkpoints=checkpoints)
        for seed, checkpoints in ((1, 1), (1, 7), (2, 1))
    ]
    assert_array_equal(runs[0].weights, runs[1].weights)
    assert not np.allclose(runs[0].weights, runs[2].weights)


@pytest.mark.parametrize("name", ["vectors.txt", "vectors.txt.gz"])
def test_saved_vectors_are_in_word2vecs_format(trained, tmp_path, name):
    trained.save(tmp_path)
    parsgd.Result.load(tmp_path).save_vectors(tmp_path / name)
    with (gzip.open if name.endswith("gz") else open)(tmp_path / name, "rt") as file:
        shape, *lines = (line.rstrip("\n").split(" ") for line in file)
    assert shape == ["65", "20"] and [line[0] for line in lines] == trained.feature_names
    assert_array_equal(np.array([line[1:] for line in lines], float), trained.weights)


def test_a_word_with_a_blank_is_not_written(tmp_path):
    result = parsgd.run(text([["new york", "city"]] * 9), epochs=1)
    with pytest.raises(parsgd.DataError, match="new york"):
        result.save_vectors(tmp_path / "vectors.txt")
    with pytest.raises(parsgd.OptionError, match="binary"):
        result.save_vectors(tmp_path / "vectors.bin")
    assert not list(tmp_path.iterdir())


def test_a_warm_start_matches_words_and_keeps_the_old_ones(trained):
    later = text([["fresh", "t3w1", "the"]] * 9)
    result = parsgd.run(later, epochs=1, step=1e-12, initial=trained)
    found = dict(zip(result.feature_names, result.weights, strict=True))
    wanted = dict(zip(trained.feature_names, trained.weights, strict=True))
    assert_allclose(found["t3w1"], wanted["t3w1"], atol=1e-9)
    assert found["fresh"].any()


def test_what_does_not_apply_to_words_is_refused(trained):
    with pytest.raises(parsgd.OptionError, match="save_vectors"):
        trained.predict([["the"]])
    with pytest.raises(parsgd.OptionError, match="bpr"):
        trained.recommend("the")
    with pytest.raises(parsgd.OptionError, match="from_text"):
        parsgd.Problem(np.ones((4, 2)), [0, 1, 0, 1], model=MODEL)
    with pytest.raises(parsgd.OptionError, match="SkipGram"):
        parsgd.Problem.from_text(sentences(9), "linear")


@pytest.mark.parametrize(
    "wrong", [{"dimensions": 0}, {"window": 101}, {"negatives": 1.5}, {"subsample": -1}]
)
def test_bad_settings_are_named(wrong):
    with pytest.raises(parsgd.OptionError, match=next(iter(wrong))):
        parsgd.SkipGram(**wrong)


@pytest.mark.slow
def test_gensim_reads_the_saved_vectors(trained, tmp_path):
    models = pytest.importorskip("gensim.models")
    trained.save_vectors(tmp_path / "vectors.txt.gz")
    found = models.KeyedVectors.load_word2vec_format(tmp_path / "vectors.txt.gz")
    assert found.index_to_key == trained.feature_names
    assert_allclose(found.vectors, trained.weights, rtol=1e-6)
