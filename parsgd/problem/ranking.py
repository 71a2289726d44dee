"""How well a model ranks each user's held-out items among all that the user lacks.

Both figures are means over users. The AUC is the chance that a held-out item scores above one that
the user has in neither set, where a tie counts half. The recall is the share of a user's held-out
items that are among the ten that `recommend` would give. The baselines rank by popularity.

A pair whose user or item training lacks cannot be ranked, and is left out with a note.
"""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy.sparse as sp

from parsgd.data.interactions import best_first, items_of
from parsgd.errors import DataError
from parsgd.kernels.compiler import Array
from parsgd.models import Model
from parsgd.support.threads import one_blas_thread

if TYPE_CHECKING:  # training on arrays never loads pandas
    from parsgd.data.encoders.pairs import PairsEncoder

TOP = 10
# Every checkpoint scores all items for each tested user. So beyond these two limits, the users are
# a fixed sample.
_MOST_SCORES, _FEWEST_USERS = 10_000_000, 500
_SCORES_AT_ONCE = 1 << 21


@dataclasses.dataclass(frozen=True)
class HeldOutPairs:
    users: Array  # those that are tested, as features
    items: Array  # all that training has, as features
    known: sp.csr_array  # marks the training pairs among those users and items
    held: sp.csr_array
    popularity: Array  # of each item

    @classmethod
    def prepare(cls, test: Any, encoder: "PairsEncoder", notes: list[str]) -> Self:
        pairs = encoder.as_given(encoder.transform(test, "the test data"))
        known, counts = encoder.by_user, encoder.counted(pairs)
        held = sp.csr_array((counts > 0) > known)
        if not held.nnz:
            raise DataError(
                "the test data has no new pair of a user and an item that are both in training"
            )
        if left_out := len(pairs) - int((counts * held).sum()):
            notes.append(
                f"{left_out:,} of {len(pairs):,} test pairs are left out, since the training data "
                "has them too, or lacks their user or item"
            )
        users = np.flatnonzero(np.diff(held.indptr))
        most = max(_FEWEST_USERS, _MOST_SCORES // held.shape[1])
        if users.size > most:
            notes.append(f"the test figures are for {most:,} of the {users.size:,} test users")
            users = np.sort(np.random.default_rng(0).choice(users, most, replace=False))
        popularity = np.bincount(known.indices, minlength=known.shape[1]).astype(float)
        return cls(users, encoder.item_features, known[users], held[users], popularity)

    def figures(self, model: Model, parts: Mapping[str, Array]) -> dict[str, float]:
        blocks = 1 + self.users.size * self.items.size // _SCORES_AT_ONCE
        with one_blas_thread():
            auc, recall = self._means(
                scores
                for users in np.array_split(self.users, min(blocks, self.users.size))
                for scores in model.scores_of_items(parts, users, self.items)
            )
        return {
            "test_auc": auc,
            "baseline_auc": self._by_popularity[0],
            "test_recall": recall,
            "baseline_recall": self._by_popularity[1],
        }

    @functools.cached_property
    def _by_popularity(self) -> tuple[float, float]:
        return self._means(self.popularity for _ in self.users)

    def _means(self, scores_of_users: Iterable[Array]) -> tuple[float, float]:
        aucs, recalls = [], []
        for k, scores in enumerate(scores_of_users):
            if not np.isfinite(scores).all():
                return np.nan, np.nan
            known, held = items_of(self.known, k), items_of(self.held, k)
            recalls.append(np.isin(best_first(scores, known, TOP), held).sum() / held.size)
            if (others := np.sort(np.delete(scores, np.append(known, held)))).size:
                below = (np.searchsorted(others, scores[held], side) for side in ("left", "right"))
                aucs.append(np.mean(list(below)) / others.size)
        return float(np.mean(aucs)) if aucs else np.nan, float(np.mean(recalls))

    def identity(self) -> list[Array]:
        return [self.users, self.held.indptr, self.held.indices]
