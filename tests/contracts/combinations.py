"""The features that combine, and a seeded list of runs in which every two of them meet.

Strategies, rules and compressors come from their folders' `BUILT_IN`, so a new one joins by being
registered there.
"""

import dataclasses
import itertools
import random
from typing import Any, NamedTuple

import parsgd
from parsgd import compressors, rules, strategies

# Settings that take another path through a strategy's code than its defaults do.
VARIANTS = [
    parsgd.Synchronous(1, 4),
    parsgd.Synchronous(merge="sum"),
    parsgd.Hogwild(batch_size=8),
    parsgd.Federated(clients=4, proximal=0.1),
    parsgd.Federated(server_rule=parsgd.Adam(), dropout=0.3),
    parsgd.Gossip("one-peer", 8, tracking=True),
    parsgd.DiLoCo(fragments=2, delay=2, mixing=0.5),
]


def _mild(kind):
    """A compressor that keeps about a quarter of an update."""
    needed = [f.name for f in dataclasses.fields(kind) if f.default is dataclasses.MISSING]
    return kind(**{name: {"share": 0.25, "bits": 8}[name] for name in needed})


class Combination(NamedTuple):
    strategy: Any
    rule: Any = parsgd.SGD()
    loss: str = "logistic"
    rows: str = "dense"
    columns: str = "plain"
    weights: str = "unweighted"
    penalty: str = "l2"
    intercept: bool = True
    shards: Any = "random"
    compress: Any = None
    workers: str = "even"
    start: str = "cold"
    model: str = "built-in"
    objective: str = "compiled"
    backend: str = "simulator"

    def __str__(self):
        defaults = self._field_defaults
        changed = (x for name, x in self._asdict().items() if x != defaults.get(name, ...))
        return "-".join("no intercept" if x is False else str(x) for x in changed)


CHOICES = Combination(
    strategy=[kind() for kind in strategies.BUILT_IN] + VARIANTS,
    # Decoupled decay is no part of the objective, so it would move the optimum.
    rule=[kind(weight_decay=0) if kind is parsgd.AdamW else kind() for kind in rules.BUILT_IN],
    loss=["logistic", "squared", "hinge", "softmax"],
    rows=["dense", "sparse"],
    columns=["plain", "raw"],
    weights=["unweighted", "weighted"],
    penalty=["l2", "l1"],
    intercept=[True, False],
    shards=["random", "label", parsgd.Dirichlet(1.0)],
    compress=[None, *map(_mild, compressors.BUILT_IN)],
    workers=["even", "stragglers"],
    start=["cold", "warm"],
    model=["built-in", "own"],
    objective=["compiled", "python", "dataset"],
    backend=["simulator", "processes"],
)
_COSTLY = "model", "objective", "backend"  # these differ from their first choice only if they must


def can_be_written(c):
    """False if the strategy has no such argument, or the choice means nothing to it."""
    if c.compress and not hasattr(c.strategy, "compress"):
        return False
    if c.objective == "dataset" and (c.model == "own" or c.rows == "sparse"):
        return False
    if c.objective != "compiled" and c.columns == "raw":  # the manual asks for `standardize`
        return False
    if c.backend == "processes" and c.workers == "stragglers":
        return False
    return c.strategy.parallel or (c.shards == "random" and c.workers == "even")


def refusal(c):
    """Words that the error must have if the manual says that this does not combine, or None."""
    strategy, rule = c.strategy, c.rule
    is_per_sample = isinstance(strategy, parsgd.SampleStrategy)
    in_batches = getattr(strategy, "batch_size", 1) != 1 and type(strategy) is not parsgd.Cyclades
    in_batches |= type(strategy) is parsgd.GradientDescent
    if is_per_sample and c.shards != "random":
        return "has no shards"
    needs_formulas = type(strategy) in (parsgd.CurvatureMerge, parsgd.DualAscent)
    if needs_formulas and (c.model == "own" or c.objective != "compiled"):
        return "needs (a|the) linear model"
    if c.objective != "compiled":
        in_batches = True
        if type(strategy) in (parsgd.Newton, parsgd.Cyclades, parsgd.BufferedHogwild):
            return "needs a compiled model"
        if rule.remembers_rows:
            return "needs a linear model"
    if type(strategy) is parsgd.CurvatureMerge:
        is_plain = c.penalty == "l2" and rule in (parsgd.SGD(), parsgd.SAGA())
        return None if is_plain else "CurvatureMerge"
    if type(strategy) is parsgd.Newton:
        return None if rule == parsgd.SGD() else "Newton has its own update"
    if rule.remembers_rows and (in_batches or (strategy.parallel and not is_per_sample)):
        return "needs single rows|its own update|cannot use another rule"
    if type(strategy) is parsgd.DualAscent:
        if c.loss == "softmax" or c.penalty == "l1" or c.start == "warm" or rule != parsgd.SGD():
            return "DualAscent"
    corrects = isinstance(strategy, parsgd.Scaffold) or getattr(strategy, "proximal", 0)
    corrects = corrects or getattr(strategy, "tracking", False)
    if corrects and not isinstance(rule, parsgd.SGD):
        return "cannot use another rule|moves every weight"
    if rule.moves_every_weight and c.rows == "sparse" and not in_batches:
        return "moves every weight"
    if type(strategy) is parsgd.Cyclades and type(rule) is parsgd.DelayAdaptive:
        return "no update of Cyclades is stale"
    return None


def _pairs(combination):
    return set(itertools.combinations(enumerate(combination), 2))


def _simplest(pair, strategy):
    return Combination(strategy)._replace(**{Combination._fields[k]: x for k, x in pair})


def all_pairs():
    """The combinations that must train, and one for each pair of choices that must be refused."""
    rng, refused, examples = random.Random(0), [], {}
    for (a, firsts), (b, seconds) in itertools.combinations(enumerate(CHOICES), 2):
        for pair in itertools.product(((a, x) for x in firsts), [(b, x) for x in seconds]):
            written = [c for s in CHOICES.strategy if can_be_written(c := _simplest(pair, s))]
            if allowed := [c for c in written if not refusal(c)]:
                examples[pair] = rng.choice(allowed)
            elif written:
                refused.append(written[0])
    trained = []
    while examples:
        # Greedily: start from a pair that has not met, and give each other feature the choice
        # that makes the most new pairs.
        pair, best = next(iter(examples.items()))
        for k in rng.sample(range(len(CHOICES)), len(CHOICES)):
            if k not in (pair[0][0], pair[1][0]):
                others = rng.sample(CHOICES[k], len(CHOICES[k]))
                others = CHOICES[k] if best._fields[k] in _COSTLY else others
                tried = [best._replace(**{best._fields[k]: x}) for x in others]
                tried = [c for c in tried if can_be_written(c) and not refusal(c)]
                best = max(tried, key=lambda c: sum(each in examples for each in _pairs(c)))
        trained.append(best)
        for each in _pairs(best):
            examples.pop(each, None)
    return trained, refused
