"""Carries a fitted model over to a problem with other features, classes, ids or units.

The old model is first rewritten, with the same predictions, over the union of both sides' features
and classes. Training starts from the problem's share of that model, and its result is written back
into it. So whatever the new data lacks is kept.
"""

import dataclasses
from typing import Any

import numpy as np

from parsgd.data import labels
from parsgd.errors import OptionError
from parsgd.fitted.matching import BY_POSITION, centers_and_scales, match_features, respelt
from parsgd.fitted.predictor import Predictor
from parsgd.kernels.compiler import Array
from parsgd.models import MLP, Factorization, Linear, Model
from parsgd.models.linear import Multinomial
from parsgd.problem.parameters import as_parts
from parsgd.problem.problem import Problem
from parsgd.problem.risk import Risk
from parsgd.support.machine import require_memory

Parts = dict[str, Array]


def _family(model: Model) -> type[Model] | None:
    """The built-in model whose parts this one has. A subclass may lay them out in its own way."""
    families: dict[Any, type[Model]] = {
        Linear.split: Linear,
        Multinomial.split: Linear,
        MLP.split: MLP,
        Factorization.split: Factorization,
    }
    return families.get(type(model).split)


class WarmStart:
    def __init__(self, old: Predictor, problem: Problem) -> None:
        new, risk = Predictor.of(problem), problem.risk
        self.notes: list[str] = []
        self._new, self._family = new, _family(new.model) if _family(old.model) else None
        parts = old.parts
        if isinstance(old.model, type(new.model)):
            parts = new.model.adopt(parts, old.model.stored_options())
        self._parts = as_parts(parts, new.intercept, new.dtype)
        self._can_shift = new.intercept or self._family is MLP
        self._match = match_features(old.encoder, new.encoder, self._can_shift, self.notes)
        self._union = dataclasses.replace(new, encoder=self._match.union)
        self._rows: Array | None = None  # the problem's classes in the union, if they differ
        self.keeps = False  # whether the result will hold more than the problem's own model
        if self._family is None:
            self._check_same_layout(old)
            return
        if _family(old.model) is not self._family or any(
            getattr(old.model, size, None) != getattr(new.model, size, None)
            for size in ("hidden", "factors")
        ):
            raise OptionError(f"a result of {old.model!r} cannot start {new.model!r}")
        # Parts are worked on with one column for each feature, and one row for each score.
        self._by_class = ("output_weights" if self._family is MLP else "weights", "intercept")
        self._by_feature = ("weights", "biases") if self._family is Factorization else ("weights",)
        self._parts = self._unfolded(self._parts)
        self._used = self._used_features(risk)
        self._move_features(old)
        if self._family is Factorization:
            self._parts["biases"] += (old.offset - new.offset) / 2  # a rating has two biases
        else:
            self._move_classes(old)
        idle = self._match.new[~self._used]
        self.keeps = (
            self._union.encoder.features > new.encoder.features
            or self._union.outputs > new.outputs
            or any(self._parts[name][:, idle].any() for name in self._by_feature)
        )
        if self.keeps and old.bounds and new.bounds:
            ends = (*old.bounds, *new.bounds)
            self._union = dataclasses.replace(self._union, bounds=(min(ends), max(ends)))

    def start(self, default: Parts | None = None) -> Parts:
        """The problem's parts. New ids take their factors from `default`, since 0 is a saddle."""
        if self._family is None:
            return self._parts
        parts = dict(self._parts)
        for name in self._by_feature:
            parts[name] = parts[name][:, self._match.new] * self._used
        if default is not None and self._family is Factorization:
            fresh = ~np.isin(self._match.new, self._match.old)
            parts["weights"][:, fresh] = default["weights"][fresh].T
        if self._rows is not None:
            for name in self._by_class:
                own = parts[name][self._rows]
                parts[name] = own[1:] - own[:1] if self._new.outputs == 1 else own
        return self._folded(parts, self._new.outputs)

    def merged(self, fitted: Predictor) -> Predictor:
        """A model fitted to the problem, together with what the problem lacks."""
        if not self.keeps:
            return fitted
        parts = {}
        for name, trained in self._unfolded(fitted.parts).items():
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
        return dataclasses.replace(self._union, parts=self._folded(parts, self._union.outputs))

    def _unfolded(self, parts: Parts) -> Parts:
        def unfold(name: str, part: Array) -> Array:
            if name in ("intercept", "hidden_bias"):
                return part.reshape(-1, 1)
            return np.atleast_2d(part.T if self._family is Factorization else part)

        return {name: unfold(name, part).copy() for name, part in parts.items()}

    def _folded(self, parts: Parts, outputs: int) -> Parts:
        def fold(name: str, part: Array) -> Array:
            if name == "intercept" and outputs == 1:
                return part.reshape(())
            is_vector = name == "weights" and self._family is Linear and outputs == 1
            if is_vector or name in ("intercept", "hidden_bias", "biases"):
                return part.reshape(-1)
            return part.T if self._family is Factorization else part

        return {name: np.array(fold(name, part), order="C") for name, part in parts.items()}

    def _used_features(self, risk: Risk) -> Array:
        used = risk.parts(~risk.untouched())["weights"]
        return self._unfolded({"weights": used})["weights"][0]

    def _check_same_layout(self, old: Predictor) -> None:
        match, new = self._match, self._new
        if "dataset" in (old.encoder.kind, new.encoder.kind):  # the parameters' names must do
            return
        if not (np.array_equal(match.old, match.new) and _same(old.classes, new.classes)):
            raise OptionError(
                "the result has other features or classes than the problem, and only the "
                f"built-in models can be matched by name; {BY_POSITION}"
            )
        units = map(np.array_equal, *map(centers_and_scales, (old.encoder, new.encoder)))
        if not all(units) or old.offset != new.offset:
            self.notes.append(
                "the result was fitted with another centre, scale or offset, and the weights of "
                "a model of your own are not converted"
            )

    def _move_features(self, old: Predictor) -> None:
        """Put the old weights in the union's order and units."""
        parts, union, found = self._parts, self._match.union, self._match.old >= 0
        places = self._match.old[found]
        (old_center, old_scale), (center, scale) = map(centers_and_scales, (old.encoder, union))
        for name in self._by_feature:
            require_memory(16 * len(parts[name]) * union.features, "the warm start")
            per_unit = (parts[name] / old_scale)[:, found]
            parts[name] = np.zeros((len(per_unit), union.features))
            parts[name][:, places] = per_unit * scale[places]
        shift = parts["weights"][:, places] @ ((center[places] - old_center[found]) / scale[places])
        if shift.any() and self._can_shift:
            parts["hidden_bias" if self._family is MLP else "intercept"] += shift[:, None]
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
            model = Multinomial() if type(new.model) is Linear else new.model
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
