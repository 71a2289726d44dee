"""Tunes one configuration: it turns the points of a search into trials, and scores them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from parsgd.lab.analysis.reference import ReferenceOptimum
from parsgd.lab.design.configurations import Configuration
from parsgd.lab.tuning import search as tuning
from parsgd.schedules import Auto
from parsgd.storage.records import Record


class Tuner:
    """`run` carries out a configuration with the tuning seed of the given number."""

    def __init__(
        self,
        given: Configuration,
        run: Callable[[Configuration, int], Record],
        reference: ReferenceOptimum,
        rows: int,
        on_validation: bool,
    ) -> None:
        self._given, self._run, self._reference = given, run, reference
        self._rows, self._on_validation, self._names = rows, on_validation, given.to_tune
        self._length: dict[str, Any] = {}  # of each candidate's first trial, if not the study's
        self._origins: dict[str, float] = {}  # what each default turned out to be
        self._search = tuning.Search(self._evaluate, [name != "step" for name in self._names])
        self.trials: list[Record] = []

    def find_best(self, budget: int) -> tuple[Configuration, bool]:
        """The best of so many candidates, and whether it lies at the edge of those tried."""
        if not self._on_validation:
            self._length = tuning.trial_length(self._given.options, self._reference, self._probe)
        point = self._search.run(budget)
        return self._at(point, {}), self._search.beyond(point) is not None

    def _at(self, point: tuning.Point, length: dict[str, Any]) -> Configuration:
        given, powers = self._given, dict(zip(self._names, point, strict=True))
        options = given.options | length
        if "step" in powers:
            options["step"] = Auto(2.0 ** powers.pop("step"), False)
        counts = {name: self._count(name, power) for name, power in powers.items()}
        strategy = dataclasses.replace(given.strategy, **counts) if counts else given.strategy
        return dataclasses.replace(given, strategy=strategy, options=options)

    def _count(self, name: str, power: float) -> Any:
        """A period or a batch size. Until a trial has shown what the default is, it is that."""
        if self._origins:
            return max(1, round(self._origins[name] * 2**power))
        defaults = {field.name: field.default for field in dataclasses.fields(self._given.strategy)}
        return 1 if defaults[name] is dataclasses.MISSING else defaults[name]

    def _probe(self, step_power: float, length: dict[str, Any]) -> Record:
        return self._run(self._at((step_power, *[0.0] * (len(self._names) - 1)), length), 0)

    def _evaluate(self, point: tuning.Point, seed: int) -> tuning.Score:
        # The finalists' further seeds run whole, or a step might win that is noisy later on.
        chosen = self._at(point, {} if seed else self._length)
        self.trials.append(trial := self._run(chosen, seed))
        for axis, name in enumerate(self._names):
            if name != "step" and name not in self._origins:
                value = trial.get("settings", {}).get(name, getattr(chosen.strategy, name))
                origin = self._origins[name] = value if isinstance(value, int) else 1
                most = max(1, self._rows / origin)
                self._search.bounds[axis] = -math.log2(origin), math.log2(most)
        # A period or a batch trades samples for time, so only time can judge it.
        is_timed = self._names != ["step"]
        return tuning.score(trial, self._reference, self._on_validation, is_timed)
