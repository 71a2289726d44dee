"""Writes vectors in the text format of word2vec, which gensim and most other tools read."""

import contextlib
from pathlib import Path

from parsgd.data.files import OPENERS
from parsgd.errors import DataError, OptionError
from parsgd.fitted.predictor import Predictor
from parsgd.storage.writing import atomically


def save_vectors(predictor: Predictor, path: Path) -> None:
    """The first line has the matrix's shape. Each other one has a name and its vector."""
    names, vectors = predictor.encoder.feature_names(), predictor.parts["weights"]
    if predictor.model.inputs == "features" or vectors.shape[:-1] != (len(names),):
        raise OptionError(f"{predictor.model!r} has no vector for each word, user or item")
    if ".bin" in path.suffixes[-2:]:
        raise OptionError(f"{path.name} would be taken for word2vec's binary format; use .txt")
    if odd := [name for name in names if name.split() != [name]]:
        raise DataError(
            f"word2vec's format cannot hold {odd[0]!r}, since white space ends a word there; join "
            'such words with "_" before training, or use parameters["weights"] and feature_names'
        )
    digits = 9 if vectors.itemsize == 4 else 17  # enough to read the same number back
    numbers = f" %.{digits}g" * vectors.shape[1]
    compress = OPENERS.get(path.suffix.lower())
    with atomically(path) as file:
        with compress(file, "wb") if compress else contextlib.nullcontext(file) as stream:
            stream.write(f"{len(names)} {vectors.shape[1]}\n".encode())
            for name, vector in zip(names, vectors, strict=True):
                stream.write(f"{name}{numbers % tuple(vector.tolist())}\n".encode())
