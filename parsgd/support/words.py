"""Phrases that warnings, tables, findings and plots share."""

import math
import re

OVERSUBSCRIBED = "† more busy processes than usable cores"


def one_line(text: object) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(text))


def workers_in_words(count: int) -> str:
    return "1 worker" if count == 1 else f"{count} workers"


def option_in_words(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return "–" if math.isnan(seconds) else "not reached"
    unit, size = (
        ("s", 1.0) if seconds >= 0.9995 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    )
    return (
        f"{seconds / size:,.0f} {unit}" if seconds / size >= 100 else f"{seconds / size:.3g} {unit}"
    )
