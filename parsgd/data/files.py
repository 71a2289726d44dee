"""Opens data files, compressed or not, decodes their text, and detects their format."""

import bz2
import contextlib
import gzip
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from parsgd.data.text_formats import find_text_format
from parsgd.errors import DataError

# How the training file was read, with the keys of `storage.result_format.SourceRecord`. It is
# empty if the data came from memory.
Source = dict[str, Any]

FORMATS = ("libsvm", "csv", "npz", "parquet", "idx")
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_HEAD_BYTES = 1 << 16
# Tried in order, unless a byte order mark names the encoding. Statistical detectors misjudge
# tables, which are mostly digits. Latin-1 takes any bytes, so none is ever consulted.
_ENCODINGS = ("utf-8", "windows-1252", "latin-1")


class Decoded(NamedTuple):
    text: str
    encoding: str


def decode(content: bytes) -> Decoded:
    from bs4.dammit import UnicodeDammit  # here, so that training on arrays never loads it

    found = UnicodeDammit(content, user_encodings=_ENCODINGS)
    return Decoded(found.unicode_markup or "", str(found.original_encoding))


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in OPENERS


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
            yield stream
    except EOFError:
        raise DataError(f"{path} is truncated: its compressed data ends early") from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None


def refuse_binary(text: str, path: Path) -> None:
    if (at := text.find("\0")) >= 0:
        line = 1 + text.count("\n", 0, at)
        raise DataError(
            f"{path}, line {line} has a NUL character, so it is binary, not text. parsgd reads "
            "LIBSVM, CSV, .npz, Parquet and IDX; save a workbook as CSV, and end a compressed "
            "file's name in .gz, .bz2 or .xz"
        )


def find_format(path: Path, *, delimited: bool = False, expect_table: bool = False) -> str:
    """A text file is a table if it is `delimited`. With `expect_table`, it is one when in doubt."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise DataError(f"{path} is a pipe or a device; save the data to a file first")
    with opened(path) as stream:
        head = stream.read(_HEAD_BYTES)
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if ".npz" in suffixes:
        return "npz"
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"\0\0\x08"):
        return "idx"
    text = decode(head).text
    if not text.strip():
        raise DataError(f"{path} is empty")
    # Single NULs are left to the readers: a head that ends inside a character has them too.
    if "\0\0" in text:
        refuse_binary(text, path)
    return "csv" if delimited else find_text_format(text, suffixes, path, expect_table)
