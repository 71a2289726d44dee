import bz2
import collections
import gzip
import lzma
import tracemalloc

import numpy as np
import pytest
from embeddings import sentences

import parsgd
from parsgd.data import text
from parsgd.kernels.rows import STARTS_SENTENCE

LINES = [["café", "au", "lait"], ["Café", "noir", "au", "bar"], ["au", "revoir"]]
PLAIN = "".join(" ".join(line) + "\n" for line in LINES)


def decoded(batches, min_count=1):
    found = text.encode(batches, min_count, [])
    words = [found.words[code % STARTS_SENTENCE] for code in found.codes[:-1]]
    assert dict(zip(found.words, found.counts, strict=True)) == collections.Counter(words)
    starts = np.flatnonzero(found.codes >= STARTS_SENTENCE)
    return [part.tolist() for part in np.split(np.array(words), starts[1:-1])]


@pytest.mark.parametrize("min_count", [1, 450])
def test_rare_words_go_and_sentences_stay_apart(min_count):
    given = [[], *sentences(5000), []]
    counts = collections.Counter(word for sentence in given for word in sentence)
    wanted = [[word for word in sentence if counts[word] >= min_count] for sentence in given]
    assert decoded(text.batches_of_sentences(iter(given)), min_count) == list(filter(None, wanted))


FORMS = {
    "plain.txt": PLAIN.encode(),
    "no last line end": PLAIN.strip().encode(),
    "windows": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": PLAIN.replace("\n", "\r").encode(),
    "marked": PLAIN.encode("utf-8-sig"),
    "unicode text": PLAIN.encode("utf-16"),
    "loose": ("\n" + PLAIN.replace(" ", " \t ").replace("\n", " \n\n")).encode(),
    "text.gz": gzip.compress(PLAIN.encode()),
    "text.bz2": bz2.compress(PLAIN.encode()),
    "text.xz": lzma.compress(PLAIN.encode()),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("block", [3, 1000])
def test_a_file_gives_its_lines_however_it_was_saved(tmp_path, monkeypatch, name, block):
    monkeypatch.setattr(text, "_CHARACTERS_AT_ONCE", block)
    (tmp_path / name).write_bytes(FORMS[name])
    assert decoded(text.batches_of_file(tmp_path / name)) == LINES


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([], "empty"),
        ([[], []], "empty"),
        ([["one"] * 9], "at least two words"),
        ([["each", "word", "once"]], "min_count"),
        ([["a"], ["b"]] * 9, "no word has a neighbour"),
        (["not split"] * 9, "split each one"),
        ([[1, 2]] * 9, "must be text"),
        ([[["a"], ["b"]]], "holds lists"),
        ("text.txt", "for a file"),
    ],
)
def test_a_text_that_teaches_nothing_is_refused(given, cause):
    with pytest.raises((parsgd.DataError, parsgd.OptionError), match=cause):
        parsgd.Problem.from_text(given)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty", b"", "empty"),
        ("binary", b"a b\0c", "binary"),
        ("cut.gz", gzip.compress(PLAIN.encode() * 99)[:-20], "cut.gz"),
    ],
    ids=["empty", "binary", "cut"],
)
def test_a_bad_file_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(parsgd.DataError, match=cause) as caught:
        parsgd.load(tmp_path / name, model="skip-gram")
    assert name in str(caught.value)


@pytest.mark.parametrize("option", [{"holdout": 0.2}, {"target": "a"}, {"loss": "squared"}])
def test_options_of_tables_are_refused(tmp_path, option):
    (tmp_path / "text").write_text(PLAIN * 9, "utf-8")
    with pytest.raises(parsgd.OptionError, match=f"{next(iter(option))} does not apply"):
        parsgd.load(tmp_path / "text", model="skip-gram", **option)


def test_reading_holds_four_bytes_a_word(monkeypatch):
    monkeypatch.setattr(text, "large_zeros", np.zeros)  # so that tracemalloc sees them
    line, peaks = [f"w{k}" for k in range(100)], []
    for lines in 1000, 1000, 5000:  # the first compiles
        tracemalloc.start()
        text.encode(text.batches_of_sentences(line for _ in range(lines)), 1, [])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 1 < (peaks[2] - peaks[1]) / 400_000 < 4.5
