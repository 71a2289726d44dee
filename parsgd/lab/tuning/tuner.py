"""Tunes configurations: it turns the points of a search into trials, and notes the winners."""

import dataclasses
import math
from collections.abc import Sequence

from parsgd.backends import Backend, Simulator
from parsgd.engine.strategy import to_tune
from parsgd.lab.analysis.reference import UNMEASURED, ReferenceOptimum
from parsgd.lab.design.configurations import Configuration, Keywords
from parsgd.lab.running.runner import Runner
from parsgd.lab.tuning import scoring, search
from parsgd.problem.problem import Problem
from parsgd.schedules import Auto
from parsgd.storage.records import Record


def planned_trials(configurations: list[Configuration]) -> int:
    tuned = [c for c in configurations if c.to_tune]
    return len(tuned) * search.trials(_most_settings(configurations))


def tune_all(
    runner: Runner,
    problem: Problem,
    configurations: list[Configuration],
    final_seeds: list[int],
    on_validation: bool,
) -> list[Configuration]:
    """The configurations with their best settings, which are also noted in the study's entries."""
    if any(to_tune(c.strategy) and _has_free_messages(c.backend) for c in configurations):
        runner.warn(
            "this simulator has no latency, so a short period or a small batch costs nothing, "
            "and tuning them flatters the result; give it a machine or a latency"
        )
    seeds, budget = (
        _seeds_apart_from(final_seeds),
        search.candidates(_most_settings(configurations)),
    )
    return [
        _Tuner(runner, problem, c, entry, seeds, on_validation).find_best(budget)
        if c.to_tune
        else c
        for c, entry in zip(configurations, runner.study["entries"], strict=True)
    ]


def _has_free_messages(backend: Backend) -> bool:
    if not isinstance(backend, Simulator):
        return False
    return not (backend.machine if backend.latency is None else backend.latency)


def _most_settings(configurations: list[Configuration]) -> int:
    return max((len(c.to_tune) for c in configurations), default=0)


def _seeds_apart_from(seeds: Sequence[int]) -> list[int]:
    """They are the same whatever the study's own, so more seeds test the very same settings."""
    spare = range(10**6, 10**6 + search.SEEDS + len(seeds))
    return [seed for seed in spare if seed not in seeds][: search.SEEDS]


class _Tuner:
    """Tunes one configuration, and fills in its `entry`."""

    def __init__(
        self,
        runner: Runner,
        problem: Problem,
        given: Configuration,
        entry: Record,
        seeds: list[int],
        on_validation: bool,
    ) -> None:
        self._runner, self._problem, self._seeds = runner, problem, seeds
        self._given, self._entry, self._names = given, entry, given.to_tune
        self._reference, self._on_validation = ReferenceOptimum.of(runner.study), on_validation
        self._length: Keywords = {}  # of each candidate's first trial, if not the study's
        self._origins: dict[str, float] = {}  # what each default turned out to be
        self._search = search.Search(self._evaluate, [name != "step" for name in self._names])

    def find_best(self, budget: int) -> Configuration:
        """The best of so many candidates."""
        if not self._on_validation:
            options = self._given.options
            self._length = scoring.trial_length(options, self._reference, self._try_length)
        point = self._search.run(budget)
        best, is_at_edge = self._at(point, {}), self._search.beyond(point) is not None
        entry, names = self._entry, self._names
        if "step" in names:
            entry |= {"scale": best.options["step"].scale, "at_edge": is_at_edge}
        entry["tuned"] = {name: getattr(best.strategy, name) for name in names if name != "step"}
        if is_at_edge and self._runner.runs[entry["trials"][-1]]["status"] not in UNMEASURED:
            self._runner.warn(
                f"the best {' and '.join(names)} of {best.name} lies at the edge of the search, "
                "although that went on outwards; one further out may be better"
            )
        return best

    def _at(self, point: search.Point, length: Keywords) -> Configuration:
        given, powers = self._given, dict(zip(self._names, point, strict=True))
        options = given.options | length
        if "step" in powers:
            options["step"] = Auto(2.0 ** powers.pop("step"), False)
        counts: Keywords = {name: self._count(name, power) for name, power in powers.items()}
        strategy = dataclasses.replace(given.strategy, **counts) if counts else given.strategy
        return dataclasses.replace(given, strategy=strategy, options=options)

    def _count(self, name: str, power: float) -> object:
        """A period or a batch size. Until a trial has shown what the default is, it is that."""
        if self._origins:
            return max(1, round(self._origins[name] * 2**power))
        defaults = {field.name: field.default for field in dataclasses.fields(self._given.strategy)}
        return 1 if defaults[name] is dataclasses.MISSING else defaults[name]

    def _try_length(self, step_power: float, length: Keywords) -> Record:
        chosen = self._at((step_power, *[0.0] * (len(self._names) - 1)), length)
        return self._runner.run(self._problem, chosen, self._seeds[0], "tuning")

    def _evaluate(self, point: search.Point, seed: int) -> search.Score:
        # The finalists' further seeds run whole, or a step might win that is noisy later on.
        chosen = self._at(point, {} if seed else self._length)
        trial = self._runner.run(self._problem, chosen, self._seeds[seed], "tuning")
        self._entry["trials"].append(trial["key"])
        for axis, name in enumerate(self._names):
            if name != "step" and name not in self._origins:
                value = trial.get("settings", {}).get(name, getattr(chosen.strategy, name))
                origin = self._origins[name] = value if isinstance(value, int) else 1
                most = max(1, self._problem.rows / origin)
                self._search.bounds[axis] = -math.log2(origin), math.log2(most)
        # A period or a batch trades samples for time, so only time can judge it.
        is_timed = self._names != ["step"]
        return scoring.score(trial, self._reference, self._on_validation, is_timed)
