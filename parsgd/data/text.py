"""Turns sentences, from lists of words or from a file, into one number for each word."""

import collections
import io
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from parsgd.data.files import decode, opened
from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array, kernel
from parsgd.kernels.memory import large_zeros
from parsgd.kernels.rows import STARTS_SENTENCE
from parsgd.kernels.sampling import MAX_ROWS

MIN_COUNT = 5
# It stands between two sentences. No word can be mistaken for it, since text has no NUL.
BREAK = "\0"
_WORDS_AT_ONCE, _CHARACTERS_AT_ONCE = 1 << 15, 1 << 17
_HEAD_BYTES = 1 << 22  # from which the encoding is told
_NOT_ASCII = bytes(range(128, 256))
_LEFT_OUT = 2**32 - 1


class Text(NamedTuple):
    words: list[str]  # the vocabulary, with the commonest first
    counts: Array
    codes: Array  # see `TextRows.columns`


def batches_of_sentences(sentences: Iterable[Iterable[str]]) -> Iterator[list[str]]:
    """Many words at a time, with a `BREAK` after each sentence."""
    if isinstance(sentences, str | bytes | os.PathLike) or not isinstance(sentences, Iterable):
        raise OptionError(
            'sentences must be lists of words; for a file, use load(path, model="skip-gram")'
        )
    batch: list[str] = []
    for number, sentence in enumerate(sentences):
        if isinstance(sentence, str | bytes) or not isinstance(sentence, Iterable):
            raise DataError(
                f"sentence {number} is a {type(sentence).__name__}, not a list of words; "
                "split each one, as with sentence.split()"
            )
        batch.extend(sentence)
        batch.append(BREAK)
        if len(batch) >= _WORDS_AT_ONCE:
            yield batch
            batch = []
    yield batch


def batches_of_file(path: Path) -> Iterator[list[str]]:
    """The same for a file with a sentence on each line. A line may be too long to hold."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise DataError(f"{path} is a pipe or a device; save the text to a file first")
    with opened(path) as stream:
        if not (head := stream.read(_HEAD_BYTES)):
            return
        encoding = decode(head.rstrip(_NOT_ASCII) if stream.read(1) else head).encoding
    with opened(path) as stream:
        text, unfinished = io.TextIOWrapper(stream, encoding), ""  # type: ignore[type-var]
        while block := _read_block(text, path):
            words = (unfinished + block).replace("\ufeff", "").replace("\n", f" {BREAK} ").split()
            unfinished = words.pop() if words and not block[-1].isspace() else ""
            yield words
        yield unfinished.split()


def _read_block(text: io.TextIOWrapper, path: Path) -> str:
    try:
        block = text.read(_CHARACTERS_AT_ONCE)
    except UnicodeError:
        raise DataError(
            f"{path} starts as {text.encoding}, but goes on in another encoding; save it as UTF-8"
        ) from None
    if BREAK in block:
        raise DataError(
            f"{path} has a NUL character, so it is binary, not text. If it is compressed, end its "
            "name in .gz, .bz2 or .xz"
        )
    return block


def encode(batches: Iterable[list[str]], min_count: int, notes: list[str]) -> Text:
    """One pass. The numbers wait on disk until the counts are known, so memory holds them once."""
    with tempfile.TemporaryFile() as spool:
        seen, counts = _number_words(batches, spool)
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_count)]
        _check_sizes(counts, order.size, min_count)
        numbers = np.full(counts.size, _LEFT_OUT, np.uint32)
        numbers[order], numbers[0] = np.arange(order.size), STARTS_SENTENCE
        codes = large_zeros(1 + int(counts[order].sum()), np.uint32)
        codes[0], done, sentences = STARTS_SENTENCE, 0, 0
        spool.seek(0)
        while block := spool.read(4 * _WORDS_AT_ONCE):
            done, more = _renumber(np.frombuffer(block, np.uint32), numbers, codes, done)
            sentences += more
    codes[-1] = STARTS_SENTENCE
    if sentences == done:
        raise DataError(
            "no sentence has two words that are frequent enough, so no word has a neighbour; "
            "a file needs a whole sentence on each line"
        )
    if rare := int(counts.sum()) - done:
        notes.append(
            f"{rare:,} of {done + rare:,} words are left out, because they occur fewer than "
            f"min_count={min_count} times"
        )
    return Text([str(seen[k]) for k in order], counts[order].astype(np.uint32), codes)


def _number_words(batches: Iterable[list[str]], spool: IO[bytes]) -> tuple[list[str], Array]:
    """Write each word's number in the order of first sight. Returns the words and their counts."""
    numbers = collections.defaultdict(itertools.count(1).__next__, {BREAK: 0})
    counts = np.zeros(1, np.int64)
    for batch in batches:
        try:
            found = np.fromiter(map(numbers.__getitem__, batch), np.uint32, len(batch))
        except TypeError:
            raise DataError("a sentence must be a list of words, but one holds lists") from None
        if len(numbers) > counts.size:
            counts = np.pad(counts, (0, len(numbers)))
        np.add.at(counts, found, 1)
        spool.write(found.data)
    counts[0] = 0
    seen = list(numbers)
    if odd := [word for word in seen if not isinstance(word, str)]:
        raise DataError(f"a word must be text, not {odd[0]!r}; convert ids with str")
    return seen, counts[: len(seen)]


def _check_sizes(counts: Array, vocabulary: int, min_count: int) -> None:
    if not counts.any():
        raise DataError("the text is empty: it has no words")
    if vocabulary < 2:
        raise DataError(
            f"word vectors need at least two words in the vocabulary, but {vocabulary} of the "
            f"text's {np.count_nonzero(counts):,} reach min_count={min_count}; give more text, or "
            "a lower min_count"
        )
    if (words := counts[counts >= min_count].sum()) >= MAX_ROWS:
        raise DataError(f"the text has {words:,} words; the limit is 2**31 - 1")


@kernel
def _renumber(found: Array, numbers: Array, codes: Array, done: int) -> tuple[int, int]:
    """Append to the first `done` codes. Returns how many there are, and the sentences begun."""
    sentences = 0
    for first_number in found:
        number = numbers[first_number]
        if number == STARTS_SENTENCE:
            codes[done] = STARTS_SENTENCE
        elif number != _LEFT_OUT:
            sentences += codes[done] != 0
            codes[done] += number
            done += 1
    return done, sentences
