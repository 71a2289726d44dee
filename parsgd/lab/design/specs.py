"""Parses strategies, rules, models, steps and back ends from `name:key=value,key=value`."""

import dataclasses
import itertools
import re
from typing import Any

from parsgd import compressors, faults, merges, rules, schedules, strategies
from parsgd.backends import MPI, Processes, Simulator
from parsgd.errors import OptionError, one_of
from parsgd.merges.choice import WORDS
from parsgd.models import BPR, MLP, Factorization, Linear, SkipGram
from parsgd.problem.shards import Dirichlet
from parsgd.support.values import command_name


def _named(*kinds: type) -> dict[str, Any]:
    return {command_name(kind): kind for kind in kinds}


KINDS = {
    "strategy": _named(*strategies.BUILT_IN),
    "rule": _named(*rules.BUILT_IN),
    "compress": _named(*compressors.BUILT_IN),
    "merge": _named(*merges.BUILT_IN),
    "faults": _named(*faults.BUILT_IN),
    "shards": _named(Dirichlet),
    "model": _named(Linear, MLP, Factorization, BPR, SkipGram),
    "backend": _named(Processes, Simulator, MPI),
    "step": _named(*(getattr(schedules, n) for n in schedules.__all__ if n != "Schedule")),
}
# The options that hold a value of one of those kinds.
INNER = {kind: kind for kind in ("rule", "compress", "merge")} | {
    "server_rule": "rule",
    "schedule": "step",
}
_EXAMPLES = {"bits": 4, "bad": 2, "workers": 2, "at": 5, "merge": "median", "size": 2}


def scalar(text: str) -> bool | float | str | None:
    words = {"true": True, "false": False, "none": None}
    if text.lower() in words:
        return words[text.lower()]
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return text


def parse_all(kind: str, text: object) -> list[Any]:
    """Every value that the text stands for; `key=1/8/64` stands for three."""
    if not isinstance(text, str):
        return [text]
    text = text.strip()
    if kind == "step" and (text.lower() in ("auto", "tune") or not isinstance(scalar(text), str)):
        return [scalar(text.lower())]
    if kind in ("compress", "faults") and text.lower() == "none":
        return [None]
    if kind == "merge" and text.lower() in WORDS:
        return [text.lower()]
    if kind == "shards" and not re.match(r"dirichlet\s*(:|\(|$)", text, re.IGNORECASE):
        return [text]  # a word, or a column's name
    name, _, rest = re.sub(r"^([\w-]+)\((.*)\)$", r"\1:\2", text).partition(":")
    plain = {known.replace("-", ""): known for known in KINDS[kind]}
    name = plain.get(re.sub(r"[-_\s]", "", name.lower()), name)
    build = KINDS[kind][one_of(kind, name, [*KINDS[kind], *(["tune"] if kind == "step" else [])])]
    fields = [field.name for field in dataclasses.fields(build)]
    needed = [f.name for f in dataclasses.fields(build) if f.default is dataclasses.MISSING]
    choices: dict[str, list[object]] = {}
    # Commas in parentheses belong to an inner value, as in rule=momentum(beta=0.5), or a list.
    rest = rest.replace("[", "(").replace("]", ")")
    for pair in filter(str.strip, re.split(r",(?![^(]*\))", rest)):
        key, equals, values = (part.strip() for part in pair.partition("="))
        if (
            not equals
            and (needed or kind == "compress")
            and not isinstance(scalar(key.split("/")[0]), str | bool)
        ):
            key, equals, values = (needed or fields[1:])[0], "=", key  # as in top-k:0.01
        key = one_of(f"option of {name}", key.replace("-", "_").lower(), fields)
        if key in choices:
            raise OptionError(f"{key} is given twice in {text!r}")
        texts = [values] if key == "machine" else values.split("/")  # that may be a path
        choices[key] = [_value(key, each.strip()) for each in texts] if equals else [True]
    if missing := [key for key in needed if key not in choices]:
        example = ",".join(f"{key}={_EXAMPLES.get(key, 0.1)}" for key in needed)
        raise OptionError(f"{name} needs {missing[0]}, as in {name}:{example}")
    combinations = itertools.product(*choices.values())
    return [build(**dict(zip(choices, values, strict=True))) for values in combinations]


def _value(key: str, text: str) -> object:
    if text.startswith("(") and text.endswith(")"):
        return [scalar(item) for item in re.split(r"[,\s]+", text[1:-1].strip()) if item]
    return parse(INNER[key], text) if key in INNER else scalar(text)


def parse(kind: str, text: object) -> Any:
    found, *more = parse_all(kind, text)
    if more:
        raise OptionError(f"{text!r} stands for {1 + len(more)} values; only compare takes several")
    return found
