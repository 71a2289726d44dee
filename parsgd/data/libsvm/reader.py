"""Reads LIBSVM text: `label index:value index:value …`, one row to a line."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsgd.data.files import decode, opened
from parsgd.data.labels import LARGEST_EXACT
from parsgd.data.libsvm import parser
from parsgd.data.matrix import BYTES_PER_WEIGHT
from parsgd.data.precision import needs_float64
from parsgd.errors import DataError
from parsgd.kernels.compiler import Array
from parsgd.support.machine import require_memory

MAX_LINE_BYTES = 1 << 28
_CHUNK_BYTES = 1 << 23
_SAMPLE_BYTES = 1 << 18
_WHOLE_LABEL = re.compile(rb"([-+]?[0-9]+)(?:\.0*)?[\s#]")


@dataclasses.dataclass
class Block:
    """Holds consecutive rows in CSR form. The indices are still numbered as in the file."""

    labels: Array
    starts: Array
    columns: Array
    values: Array


def _line_at(path: Path, offset: int) -> int:
    """Return the line number at a byte offset. This reads the file again, so it is for errors."""
    line, after_return = 1, False
    with opened(path) as stream:
        while offset > 0 and (text := stream.read(min(offset, 1 << 24))):
            line += text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")
            line -= after_return and text.startswith(b"\n")
            offset, after_return = offset - len(text), text.endswith(b"\r")
    return line


def _chunks(path: Path, size: int, first: int, last: float) -> Iterator[tuple[int, bytes]]:
    """Yield (offset, chunk of whole lines) for the lines that start between two byte offsets."""
    with opened(path) as stream:
        if first:
            stream.seek(first - 1)
            first += len(stream.readline(MAX_LINE_BYTES)) - 1
        while first < last and (text := stream.read(int(min(size, last - first)))):
            if not text.endswith(b"\n"):
                text += (rest := stream.readline(MAX_LINE_BYTES))
                if len(rest) == MAX_LINE_BYTES:
                    line = _line_at(path, first + len(text))
                    raise DataError(f"{path}, line {line} is longer than the limit of 256 MB")
            offset, first = first, first + len(text)
            if offset == 0:  # the parser takes plain bytes, without an editor's byte order mark
                text = decode(text).text.encode()
            yield offset, text if text.endswith(b"\n") else text + b"\n"


def _cause(fault: int, token: str, dtype: Any, at_end: bool) -> str:
    shown = repr(token[:40])
    if "\0" in token:
        return "this is binary or UTF-16; a LIBSVM file must be ASCII or UTF-8 text"
    if re.search(r"(^|:)[-+]?(nan|inf(inity)?)$", token, re.IGNORECASE):
        return f"{shown} is not a finite number"
    if fault == parser.BAD_LABEL:
        if re.fullmatch(r"[-+.\d]+(,[-+.\d]*)+", token):
            return f"{shown} looks like a multi-label row; give one label, with a decimal point"
        if ":" in token:
            return f"the row has no label before {shown} (multi-label files are not supported)"
        return f"the label {shown} is not a finite number; start a title or comment with #"
    if token.count(":") == 2:
        return f"{shown} is libffm's field:index:value; LIBSVM takes index:value"
    if fault == parser.HUGE_INDEX:
        return f"the index in {shown} is above the limit of {parser.MAX_INDEX:,}"
    if fault == parser.HUGE_VALUE:
        return f"the value in {shown} is too large for {np.dtype(dtype)}"
    cut = "; the file seems truncated" if at_end else ""
    if fault == parser.BAD_VALUE:
        return f"the value in {shown} is not a number{cut}"
    return f"expected index:value with a whole index of 0 or more, not {shown}{cut}"


def _with_all_digits(labels: Array, offsets: Array, text: bytes) -> Array:
    """Whole labels that are too long for floats become Python's integers. They may name classes."""
    long = np.flatnonzero(abs(labels) >= LARGEST_EXACT)
    labels = labels.astype(object) if long.size else labels
    for row in long:
        if whole := _WHOLE_LABEL.match(text, offsets[row]):
            labels[row] = int(whole[1])
    return labels


def _parse(path: Path, offset: int, text: bytes, dtype: Any, all_digits: bool = False) -> Block:
    def refuse(at: int, cause: str) -> DataError:
        line = _line_at(path, offset) + len(re.findall(rb"\r\n?|\n", text[:at]))
        return DataError(f"{path}, line {line}: {cause}")

    characters = np.frombuffer(text, np.uint8)
    most_rows, most_entries = parser.upper_bounds(characters)
    labels, offsets = np.empty(most_rows), np.empty(most_rows, np.int64)
    starts = np.zeros(most_rows + 1, np.int64)
    columns, values = np.empty(most_entries, np.int32), np.empty(most_entries, dtype)
    rows, fault, at, ascending = parser.parse(
        characters, labels, offsets, starts[1:], columns, values
    )
    if fault:
        token = re.split(rb"[ \t\r\n]", text[at : at + 200])[0]
        at_end = not text[at + len(token) :].strip()
        raise refuse(at, _cause(fault, decode(token).text, dtype, at_end))
    starts = starts[: rows + 1].copy()
    columns, values = columns[: starts[-1]], values[: starts[-1]]

    def refuse_entry(entry: Any, cause: str) -> DataError:
        return refuse(offsets[np.searchsorted(starts, entry, "right") - 1], cause)

    if not ascending:
        keys = np.repeat(np.arange(rows) << 31, np.diff(starts)) | columns
        order = np.argsort(keys)
        columns, values = columns[order], values[order]
        if (repeats := np.flatnonzero(np.diff(keys[order]) == 0)).size:
            raise refuse_entry(repeats[0], f"index {columns[repeats[0]]} is repeated")
    if columns.size:
        top = int(columns.max())
        try:
            require_memory(top * BYTES_PER_WEIGHT, f"weights up to index {top:,}")
        except DataError as error:
            raise refuse_entry(columns.argmax(), f"{error}; renumber the features") from None
    labels = labels[:rows].copy()
    return Block(
        _with_all_digits(labels, offsets, text) if all_digits else labels, starts, columns, values
    )


def blocks(
    path: Path, dtype: Any, size: int = _CHUNK_BYTES, first: int = 0, last: float = np.inf
) -> Iterator[Block]:
    """Stream the rows whose lines start between two byte offsets."""
    for offset, text in _chunks(path, size, first, last):
        yield _parse(path, offset, text, dtype)


def read(path: Path, dtype: Any) -> Block:
    pieces = []
    for offset, text in _chunks(path, _CHUNK_BYTES, 0, np.inf):
        pieces.append(_parse(path, offset, text, dtype, all_digits=True))
        if len(pieces) % 16 == 0:
            held = sum(piece.columns.nbytes + piece.values.nbytes for piece in pieces)
            require_memory(held, f"reading on in {path}")
    labels = np.concatenate([np.zeros(0), *(piece.labels for piece in pieces)])
    if labels.size == 0:
        raise DataError(f"{path} is empty: it has no rows")
    starts = np.cumsum(np.concatenate([[0], *(np.diff(piece.starts) for piece in pieces)]))
    whole = Block(labels, starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], dtype))
    end = starts[-1]
    while pieces:  # each is freed once copied, so the data is never held twice
        piece = pieces.pop()
        whole.columns[end - piece.columns.size : end] = piece.columns
        whole.values[end - piece.values.size : end] = piece.values
        end -= piece.columns.size
    return whole


def is_blurred(path: Path, dtype: Any, first: int = 0, last: float = np.inf) -> bool:
    """Whether `dtype` would blur the features or the labels, judged by the first rows."""
    if dtype != np.float32:
        return False
    for block in blocks(path, np.float64, _SAMPLE_BYTES, first, last):
        if block.labels.size:
            return needs_float64(to_csr(block, True, path)) or needs_float64(block.labels[:, None])
    return False


def has_index_zero(block: Block) -> bool:
    return bool(block.columns.size and block.columns.min() == 0)


def to_csr(block: Block, zero_based: bool, path: Path) -> Any:
    """Return the block as a CSR matrix. This changes the block's indices in place."""
    if not zero_based:
        if has_index_zero(block):
            row = np.searchsorted(block.starts, block.columns.argmin(), "right")
            raise DataError(f"{path}, row {row} has index 0, but features are numbered from 1")
        block.columns -= 1
    shape = block.labels.size, int(block.columns.max(initial=0)) + 1
    starts = block.starts.astype(np.int32) if block.starts[-1] < 2**31 else block.starts
    return sp.csr_array((block.values, block.columns, starts), shape)
