"""What the commands give back. Answers go to standard output, and all else to standard error."""

import contextlib
import json
import sys
from typing import Any

from parsgd.support.notices import is_first_rank

DONE, FAILED, BAD_INPUT, DIVERGED = 0, 1, 2, 3  # the exit statuses, besides those of signals


def escape_controls(text: str) -> str:
    """Spell out control characters, so that text from a file cannot command the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(message: str) -> None:
    """Print to standard error. Control characters, which may come from a file, are escaped."""
    if is_first_rank():
        # The signal that stops a run also ends a `tee`, and the work has yet to be saved.
        with contextlib.suppress(BrokenPipeError):
            print(escape_controls(message), file=sys.stderr)


def print_json(answer: Any) -> None:
    from parsgd.storage.records import to_json

    # JSON has no NaN or infinity, so they become null.
    print(json.dumps(json.loads(to_json(answer), parse_constant=lambda _: None)))


def aligned(lines: dict[str, Any]) -> str:
    """Names and their texts in two columns. A name without a text is left out."""
    width = max([16, *(len(name) + 1 for name in lines if lines[name])])
    return "\n".join(f"{name:<{width}}{text}" for name, text in lines.items() if text)
