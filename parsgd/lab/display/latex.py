"""Any text as LaTeX that pdfLaTeX compiles with no package."""

import unicodedata

_TEXT = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "–": "--",
    "—": "---",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "’": "'",
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
_SMALL = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho "
    "varsigma sigma tau upsilon phi chi psi omega"
).split()
_SIGNS = "times cdot pm le ge ne approx to leftarrow infty nabla ell".split()
_GREEK = {chr(ord("α") + k): "\\" + name for k, name in enumerate(_SMALL)}
_MATH = (
    _GREEK
    | {c: "\\" + _GREEK[c.lower()][1:].title() for c in "ΓΔΘΛΞΠΣΥΦΨΩ"}
    | {c: "\\" + name for c, name in zip("×·±≤≥≠≈→←∞∇ℓ", _SIGNS, strict=True)}
    | {c: rf"\mathrm{{{same}}}" for c, same in zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True)}
    | {"ο": "o", "−": "-", "√": r"\surd"}  # Greek letters that look Latin have no command
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def _escape(character: str) -> str:
    if character in _TEXT or character.isascii():
        return _TEXT.get(character, character)
    if character in _MATH:
        return f"${_MATH[character]}$"
    plain = unicodedata.normalize("NFKD", character)
    if plain == character:  # the standard fonts have no such letter, so it is named
        return f"{{[}}U+{ord(character):04X}]"
    if len(plain) == 2 and plain[0].isascii() and plain[1] in _ACCENTS:
        return f"\\{_ACCENTS[plain[1]]}{{{plain[0]}}}"
    inner = "".join(_escape(part) for part in plain if not unicodedata.combining(part))
    place = {"<super>": "super", "<sub>": "sub"}.get(
        unicodedata.decomposition(character).split()[0]
    )
    return rf"\text{place}script{{{inner}}}" if place else inner


def escape_latex(text: str) -> str:
    return "".join(map(_escape, unicodedata.normalize("NFC", text)))
