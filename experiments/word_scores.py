"""Scores word vectors against people's judgements, with the test sets that come with gensim."""

from typing import Any

SCORES = "WordSim-353", "SimLex-999", "Analogies"
CREDIT = (
    "WordSim-353 (Finkelstein et al. 2002) and SimLex-999 (Hill, Reichart and Korhonen 2015) are "
    "Spearman correlations with people's ratings. The analogies (Mikolov et al. 2013) are those "
    "among the 10,000 commonest words."
)


def scores(vectors: Any) -> list[float]:
    """Of gensim's `KeyedVectors`."""
    from gensim.test.utils import datapath

    files = "wordsim353.tsv", "simlex999.txt"
    correlations = [vectors.evaluate_word_pairs(datapath(name))[1].statistic for name in files]
    analogies = vectors.evaluate_word_analogies(datapath("questions-words.txt"), 10_000)[0]
    return [*map(float, correlations), analogies]


def keyed_vectors(result: Any) -> Any:
    from gensim.models import KeyedVectors

    vectors = KeyedVectors(result.weights.shape[1])
    vectors.add_vectors(result.feature_names, result.weights)
    return vectors
