"""Carries a fitted model over to a problem with other features, classes, ids or units.

The old model is first rewritten, with the same predictions, over the union of both sides' features
and classes. Training starts from the problem's share of that model, and its result is written back
into it. So whatever the new data lacks is kept.
"""

import dataclasses
from typing import Protocol

import numpy as np

from parsgd.data import labels
from parsgd.data.encoders.base import BY_POSITION
from parsgd.data.spellings import respelt
from parsgd.errors import OptionError
from parsgd.fitted.predictor import Predictor
from parsgd.kernels.compiler import Array
from parsgd.models.axes import FEATURES, OUTPUTS, Axes
from parsgd.problem.parameters import as_parts
from parsgd.problem.problem import Problem
from parsgd.problem.risk import Risk
from parsgd.support.machine import require_memory

Parts = dict[str, Array]


class WarmStart(Protocol):
    notes: list[str]
    keeps: bool  # whether the result will hold more than the problem's own model

    def start(self, default: Parts | None = None) -> Parts:
        """The problem's parts. A new feature may take its own from `default`."""

    def merged(self, fitted: Predictor) -> Predictor:
        """A model fitted to the problem, together with what the problem lacks."""


def warm_start(old: Predictor, problem: Problem) -> WarmStart:
    new, parts = Predictor.of(problem), old.parts
    if isinstance(old.model, type(new.model)):
        parts = new.model.adopt(parts, old.model.stored_options())
    old = dataclasses.replace(old, parts=as_parts(parts, new.intercept, new.dtype))
    old_axes, axes = old.model.axes_of_parts(), new.model.axes_of_parts()
    if old_axes is None or axes is None:
        return _AsItIs(old, new)
    if old_axes != axes:
        raise OptionError(f"a result of {old.model!r} cannot start {new.model!r}")
    return _ByName(old, new, axes, problem.risk)


class _AsItIs:
    """For a model that does not name its axes, whose parts therefore cannot be rearranged."""

    keeps = False

    def __init__(self, old: Predictor, new: Predictor) -> None:
        self._parts, self.notes = old.parts, list[str]()
        match = new.encoder.match(old.encoder, new.intercept, self.notes)
        if match is None:  # the parameters' names must do
            return
        if not (np.array_equal(match.old, match.new) and _same(old.classes, new.classes)):
            raise OptionError(
                "the result has other features or classes than the problem, and only the "
                "built-in models, and others that have `axes_of_parts`, can be matched by name; "
                f"{BY_POSITION}"
            )
        same_units = all(map(np.array_equal, old.encoder.units(), new.encoder.units()))
        if not same_units or old.offset != new.offset:
            self.notes.append(
                "the result was fitted with another centre, scale or offset, and the weights of "
                "a model of your own are not converted"
            )

    def start(self, default: Parts | None = None) -> Parts:
        return self._parts

    def merged(self, fitted: Predictor) -> Predictor:
        return fitted


class _ByName:
    """Each part is held as a matrix, with a column for each feature and a row for each score."""

    def __init__(self, old: Predictor, new: Predictor, axes: Axes, risk: Risk) -> None:
        self._new, self._axes, self.notes = new, axes, list[str]()
        self._by_feature, self._by_class = axes.parts_along(FEATURES), axes.parts_along(OUTPUTS)
        is_trained = new.intercept or axes.bias != "intercept"
        self._can_shift = axes.bias in axes.names and is_trained
        match = new.encoder.match(old.encoder, self._can_shift, self.notes)
        assert match, "a model that names its axes has features"
        self._match, self._union = match, dataclasses.replace(new, encoder=match.union)
        self._rows: Array | None = None  # the problem's classes in the union, if they differ
        self._parts = self._as_matrices(old.parts)
        touched = risk.parts(~risk.untouched())["weights"]
        self._used = axes.as_matrix("weights", touched)[0]

        self._move_features(old)
        self._move_classes(old)
        for name, share in axes.offset.items():
            self._parts[name] += share * (old.offset - new.offset)
        idle = match.new[~self._used]
        self.keeps = (
            match.union.features > new.encoder.features
            or self._union.outputs > new.outputs
            or any(self._parts[name][:, idle].any() for name in self._by_feature)
        )
        if self.keeps and old.bounds and new.bounds:
            ends = (*old.bounds, *new.bounds)
            self._union = dataclasses.replace(self._union, bounds=(min(ends), max(ends)))

    def start(self, default: Parts | None = None) -> Parts:
        parts = dict(self._parts)
        for name in self._by_feature:
            parts[name] = parts[name][:, self._match.new] * self._used
            if default is not None and name in self._axes.random:
                fresh = ~np.isin(self._match.new, self._match.old)
                parts[name][:, fresh] = self._axes.as_matrix(name, default[name])[:, fresh]
        if self._rows is not None:
            for name in self._by_class:
                own = parts[name][self._rows]
                parts[name] = own[1:] - own[:1] if self._new.outputs == 1 else own
        return self._as_parts(parts)

    def merged(self, fitted: Predictor) -> Predictor:
        if not self.keeps:
            return fitted
        parts = {}
        for name, trained in self._as_matrices(fitted.parts).items():
            whole = parts[name] = self._parts[name].astype(trained.dtype)
            rows, columns = np.arange(whole.shape[0]), np.arange(whole.shape[1])
            if name in self._by_feature:
                columns, trained = self._match.new[self._used], trained[:, self._used]
            if name in self._by_class and self._rows is not None:
                rows = self._rows
                if fitted.outputs == 1:  # training has set only the difference of two scores
                    trained = whole[np.ix_(rows, columns)].mean(0) + trained * [[-0.5], [0.5]]
            whole[np.ix_(rows, columns)] = trained
        if self._rows is not None and self._union.outputs == 1:
            parts |= {name: parts[name][1:] - parts[name][:1] for name in self._by_class}
        return dataclasses.replace(self._union, parts=self._as_parts(parts))

    def _as_matrices(self, parts: Parts) -> Parts:
        return {name: self._axes.as_matrix(name, part) for name, part in parts.items()}

    def _as_parts(self, matrices: Parts) -> Parts:
        return {name: self._axes.as_part(name, matrix) for name, matrix in matrices.items()}

    def _move_features(self, old: Predictor) -> None:
        """Put the old weights in the union's order and units."""
        parts, union, found = self._parts, self._match.union, self._match.old >= 0
        places = self._match.old[found]
        (old_center, old_scale), (center, scale) = old.encoder.units(), union.units()
        for name in self._by_feature:
            require_memory(16 * len(parts[name]) * union.features, "the warm start")
            per_unit = (parts[name] / old_scale)[:, found]
            parts[name] = np.zeros((len(per_unit), union.features))
            parts[name][:, places] = per_unit * scale[places]
        shift = parts["weights"][:, places] @ ((center[places] - old_center[found]) / scale[places])
        if shift.any() and self._can_shift:
            parts[self._axes.bias] += shift[:, None]
        elif shift.any():
            self.notes.append(
                "the result's features have other centres, and with intercept=False its "
                "scores cannot be kept: they are all shifted by a constant"
            )

    def _move_classes(self, old: Predictor) -> None:
        """Give every class of either side a row of scores. A class that is new gets zeros."""
        new = self._new
        if old.classes is None or new.classes is None:
            if old.outputs != new.outputs:
                raise OptionError("a model of several classes and one of quantities do not match")
            return
        before = old.classes
        are_words = old.classes.dtype.kind == new.classes.dtype.kind == "U"
        if are_words and new.encoder.source.get("format") == "csv":
            words = np.array(respelt(old.classes.tolist(), new.classes.tolist()))
            order = np.argsort(words)
            for name in self._by_class:
                part = self._parts[name]
                self._parts[name] = part[order] if old.outputs > 1 else -part if order[0] else part
            before = words[order]
        if old.outputs == new.outputs and _same(before, new.classes):
            return
        if not (shared := labels.is_known(before, new.classes)).any():
            raise OptionError(
                f"the result's classes ({labels.show(old.classes)}) are not among the problem's "
                f"({labels.show(new.classes)}); {BY_POSITION}"
            )
        are_binary = old.outputs == new.outputs == 1
        classes = np.union1d(before, new.classes)
        if not shared.all() and (are_binary or (new.outputs == 1 and new.loss != "logistic")):
            classes = new.classes
            self.notes.append(
                f"the problem has one score for two classes, so the result's other classes "
                f"({labels.show(before[~shared])}) are dropped"
            )
        elif classes.size > new.classes.size:
            model = new.model.for_several_outputs()
            loss = "softmax" if new.outputs == 1 else new.loss
            self._union = dataclasses.replace(
                self._union, model=model, loss=loss, classes=classes, outputs=classes.size
            )
            self.notes.append(
                f"the data lacks some of the result's classes ({labels.show(before[~shared])}), "
                "which keep their weights and are no part of the objective"
            )
        kept = np.isin(before, classes)
        self._rows = np.searchsorted(classes, new.classes)
        for name in self._by_class:
            part = self._parts[name]
            if old.outputs == 1:
                # Against a class that is new, and so 0, the shared class needs the whole score.
                part = part * [[-1.0], [1.0]] / (1 if are_binary else 2)
            require_memory(16 * classes.size * part.shape[1], "the warm start")
            self._parts[name] = np.zeros((classes.size, part.shape[1]))
            self._parts[name][np.searchsorted(classes, before[kept])] = part[kept]


def _same(old: Array | None, new: Array | None) -> bool:
    return old is None or new is None or old.tolist() == new.tolist()
