"""Expands the arguments of a comparison into its configurations."""

import collections
import dataclasses
import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from parsgd.backends import Backend, Processes
from parsgd.engine.strategy import Strategy, to_tune
from parsgd.errors import OptionError, one_of, real_number, whole_number
from parsgd.lab.design import specs
from parsgd.schedules import Function, Schedule, as_schedule
from parsgd.storage.records import Record
from parsgd.support.arguments import Argument
from parsgd.support.values import Value, nested_settings, with_settings
from parsgd.support.words import workers_in_words
from parsgd.training.code_identity import code_identity
from parsgd.training.launch import check_backend, check_strategy, count_workers
from parsgd.training.options import SWEPT, Options, plain_epochs

MAX_CONFIGURATIONS = 10_000

T = TypeVar("T")
OneOrMany: TypeAlias = T | Sequence[T] | np.ndarray
Strategies = OneOrMany[Strategy | str] | Mapping[str, Strategy | str]
Step = float | str | Schedule | Callable[..., float]
Keywords = dict[str, Any]  # of `run` or of a strategy, which check their own values


@dataclasses.dataclass(frozen=True)
class Configuration:
    """One row of a study's table. It is run once for each seed."""

    label: str
    strategy: Strategy
    workers: int
    options: Keywords  # keywords of `run`, except that the step may be "tune"
    code: str = ""  # a digest of the code of the strategy and the step, taken before any run
    twin: int = 0  # how many earlier configurations differ from this one only in their label
    backend: Backend = dataclasses.field(default_factory=Processes)

    @property
    def name(self) -> str:
        return f"{self.label} with {workers_in_words(self.workers)}"

    @property
    def to_tune(self) -> list[str]:
        names = to_tune(self.strategy)
        return ["step", *names] if self.options["step"] == "tune" else names

    def describe(self) -> Record:
        """The configuration as plain values, for the stored study and the keys of its runs."""
        fields = _fields(self.strategy)
        return {
            "label": self.label,
            "strategy": repr(self.strategy),
            "family": type(self.strategy).__name__,
            "workers": self.workers,
            "parameters": {name: _plain(value) for name, value in fields.items()},
            "options": {name: _plain(value) for name, value in self.options.items()},
        }

    def inner(self, names_backend: bool) -> Record:
        """The fields of its fields and options, such as `shards__alpha`; and the back end."""
        backend = {"backend": self.backend} if names_backend else {}
        found = backend | nested_settings(_fields(self.strategy) | self.options | backend)
        return {
            name: _plain(value)
            for name, value in found.items()
            if name.count("__") < 2 and not callable(value)
        }


def _fields(value: Value) -> Keywords:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _plain(value: object) -> float | str | None:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, int | float | str):
        return value
    return repr(value).strip("'")  # a named machine prints as its name


def listed(name: str, value: object) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not values:
        raise OptionError(f"{name} is an empty list, so there is nothing to compare")
    return values


def seed_list(seeds: OneOrMany[int]) -> list[int]:
    if isinstance(seeds, list | tuple | range | np.ndarray):
        return list(dict.fromkeys(whole_number("seed", s, 0) for s in listed("seeds", seeds)))
    return list(range(whole_number("seeds", seeds, most=10_000)))


def _changed(strategy: Strategy, changes: Keywords) -> Strategy:
    """A strategy of the user's own need not know the word "tune", so that skips its checks."""
    given = {name: value for name, value in changes.items() if not _is_tune(value)}
    given = with_settings(type(strategy).__name__, _fields(strategy), given)
    strategy = dataclasses.replace(strategy, **given)
    for name in changes.keys() - given.keys():
        object.__setattr__(strategy, name, "tune")
    return strategy


def _is_tune(value: object) -> bool:
    return isinstance(value, str) and value == "tune"


def _variants(strategies: Strategies, arguments: Keywords) -> list[tuple[str, Strategy, str]]:
    """Each strategy with each value of those arguments that it has; with its label and code."""
    named = strategies if isinstance(strategies, Mapping) else None
    given = named.items() if named else ((None, s) for s in listed("strategies", strategies))
    lists = {name: listed(name, value) for name, value in arguments.items() if value is not None}
    for kind in lists.keys() & specs.INNER.keys():
        lists[kind] = [x for text in lists[kind] for x in specs.parse_all(specs.INNER[kind], text)]
    found, labels = [], collections.defaultdict[tuple[str, str], list[str]](list)
    for label, spec in given:
        for strategy in map(check_strategy, specs.parse_all("strategy", spec)):
            fields = _fields(strategy)
            own = {name: values for name, values in lists.items() if name.split("__")[0] in fields}
            if math.prod(map(len, own.values())) > MAX_CONFIGURATIONS:
                raise OptionError(
                    f"that is over the limit of {MAX_CONFIGURATIONS:,} configurations"
                )
            for values in itertools.product(*own.values()):
                variant = check_strategy(_changed(strategy, dict(zip(own, values, strict=True))))
                name, code = repr(variant) if label is None else str(label), code_identity(variant)
                # Two classes may have one name, as after an edit in a notebook.
                if code not in (namesakes := labels[name, repr(variant)]):
                    namesakes.append(code)
                number = namesakes.index(code) + 1
                found.append((f"{name} #{number}" if number > 1 else name, variant, code))
    fields_had = {name for _, variant, _ in found for name in _fields(variant)}
    for name in lists:
        if len(lists[name]) > 1 and name.split("__")[0] not in fields_had:
            raise OptionError(f"none of these strategies has {name}, so it cannot be varied")
    return found


def split_keywords(strategies: Strategies, keywords: Keywords) -> tuple[Keywords, Keywords]:
    """Those that are fields of some of the strategies, and the options of `run`."""
    given = (
        strategies.values() if isinstance(strategies, Mapping) else listed("strategies", strategies)
    )
    kinds = [check_strategy(each) for spec in given for each in specs.parse_all("strategy", spec)]
    known = dict.fromkeys([*SWEPT, *(name for kind in kinds for name in _fields(kind))])
    fields, options = Keywords(), Keywords()
    for name, value in keywords.items():
        own = name.removeprefix("strategy__")
        whole = one_of("option, or field of these strategies,", own.split("__")[0], known)
        if whole in SWEPT and name == own:
            options[one_of("option", name, SWEPT)] = value
        else:
            fields[own] = value
    return fields, options


def backend_list(given: OneOrMany[Backend]) -> list[Backend]:
    backends = list(dict.fromkeys(map(check_backend, listed("backend", given))))
    if len({type(backend) for backend in backends}) > 1:
        raise OptionError(
            "the back ends of one study must be of one kind, as their clocks cannot be compared; "
            "run a study on each, and join their tables with pandas.concat"
        )
    return backends


def _named(steps: list[Step]) -> list[Step]:
    """Functions become schedules, whose names differ."""
    names = collections.Counter[str]()
    for k, step in enumerate(steps):
        if callable(step) and isinstance(schedule := as_schedule(step), Function):
            names[repr(schedule)] += 1
            steps[k] = Function(step, names[repr(schedule)])
    return steps


def _applies(option: Argument, strategy: Strategy) -> bool:
    if option.applies_to == "shards":
        return strategy.parallel and strategy.in_rounds
    return strategy.parallel or option.applies_to == "all"


def expand(
    strategies: Strategies,
    workers: OneOrMany[int | None],
    arguments: Keywords,
    options: Keywords,
    backends: list[Backend],
) -> list[Configuration]:
    """Every distinct combination of the arguments that are lists.

    A serial strategy always has one worker, and a strategy gets only the options that apply to it.
    """
    swept = {one_of("option", name, SWEPT): listed(name, options[name]) for name in options}
    swept["step"] = _named([x for text in swept["step"] for x in specs.parse_all("step", text)])
    if "faults" in swept:
        swept["faults"] = [x for text in swept["faults"] for x in specs.parse_all("faults", text)]
    step_codes = {id(step): code_identity(step) for step in swept["step"]}
    counts = listed("workers", workers)
    for count in counts:
        whole_number("workers", 1 if count is None else count, most=backends[0].most_workers)
    variants = _variants(strategies, arguments)
    total = (
        len(backends)
        * len(variants)
        * len(counts)
        * np.prod([float(len(v)) for v in swept.values()])
    )
    if total > MAX_CONFIGURATIONS:
        raise OptionError(
            f"that is {total:,.0f} configurations; the limit is {MAX_CONFIGURATIONS:,}"
        )
    found, twins = dict[tuple[str, str], Configuration](), collections.Counter[str]()
    for (label, strategy, code), count, values, backend in itertools.product(
        variants, counts, itertools.product(*swept.values()), backends
    ):
        chosen = dict(zip(swept, values, strict=True))
        code += step_codes[id(chosen["step"])] if strategy.takes_step else ""
        if chosen.get("epochs") is not None:
            chosen["epochs"] = plain_epochs(real_number("epochs", chosen["epochs"], above=0))
        Options(**({**chosen, "step": "auto"} if chosen["step"] == "tune" else chosen))
        chosen = {name: x for name, x in chosen.items() if _applies(SWEPT[name], strategy)}
        code += code_identity(chosen["faults"]) if chosen.get("faults") else ""
        chosen |= {} if strategy.takes_step else {"step": "auto"}
        count = count_workers(
            strategy, count if strategy.parallel else 1, backend, chosen.get("shards")
        )
        configuration = Configuration(label, strategy, count, chosen, code, backend=backend)
        same = json.dumps([configuration.describe() | {"label": ""}, code, repr(backend)])
        if (label, same) not in found:
            found[label, same] = dataclasses.replace(configuration, twin=twins[same])
            twins[same] += 1
    return list(found.values())
