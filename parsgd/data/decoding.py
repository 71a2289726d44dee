"""Turns the bytes of a data file into text."""

from typing import NamedTuple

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
