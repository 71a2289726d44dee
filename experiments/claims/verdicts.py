"""Checks every claim, and writes the verdicts to results/claims/README.md."""

import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

from matplotlib.figure import Figure

import parsgd
from experiments.claims import (  # noqa: F401  (they fill CLAIMS)
    clients,
    compression,
    faulty_workers,
    linear_rates,
    rounds,
    rules,
    scheduling,
    slow_links,
    staleness,
)
from experiments.claims.common import CLAIMS, SEEDS, Trial
from experiments.common import RESULTS, at_commit
from experiments.display import figure

INTRODUCTION = f"""# Claims from the literature, checked

Written by `make claims`{at_commit()}. Each test stands in the code above its measurement.
It runs with {len(SEEDS)} seeds that played no part in writing it, each of which draws new data
unless the data is real. The same test then runs on a control, in which the effect must be absent.
A comparison counts only if its better side really trained. A claim is replicated if it held with
all seeds but one at most, and its control never showed the effect.
The figures and pictures are the first seed's.

Runs are [simulated](../../docs/simulator.md#how-far-to-trust-it) and repeatable, except the
one that says "real workers". A verdict holds for one
small problem in `experiments/claims/`; it does not prove or refute the paper. The claims are
paraphrased, and those of Levin and May, Stich, Chen, Ho, Douillard, Reddi, Nguyen, Lian, Nedić and
Vogels are taken at second hand, as are FedAvg's weights and SVRG's period.

| Claim | Source | Test | Measured | Held | Control | Effect in the control | Verdict |
|---|---|---|---|---|---|---|---|"""


def verdict(held: int, in_control: int) -> str:
    if held < len(SEEDS) - 1:
        return "**not replicated**"
    return "**inconclusive**" if in_control else "replicated"


def table_row(number: int) -> str:
    """Check one claim, and draw its figure."""
    claim, began = CLAIMS[number], time.perf_counter()
    warnings.simplefilter("ignore", parsgd.ParsgdWarning)  # some runs are meant to diverge
    title = f"{claim.statement} ({claim.source}; seed {claim.seeds[0]})"
    with figure(RESULTS / "claims" / f"{claim.name}.png", title, size=(5.5, 3.1)) as ax:
        held, measured = claim.check(Trial(claim.seeds[0], False, ax))

    def count(seeds: range, is_control: bool) -> int:
        trials = (Trial(seed, is_control, Figure().subplots()) for seed in seeds)
        return sum(bool(claim.check(trial)[0]) for trial in trials)

    counts = int(held) + count(claim.seeds[1:], False), count(claim.seeds, True)
    shares = [f"{times} of {len(SEEDS)}" for times in counts]
    seconds = time.perf_counter() - began
    print(f"{claim.name}: {shares[0]}, control {shares[1]} ({seconds:.0f} s)", file=sys.stderr)
    cells = [f"[{claim.statement}]({claim.name}.png)", claim.source, claim.test, measured]
    return f"| {' | '.join([*cells, shares[0], claim.control, shares[1], verdict(*counts)])} |"


def main() -> None:
    # A fresh interpreter for each process: fork is unsafe beside threads.
    spawn = multiprocessing.get_context("spawn")
    simulated = [number for number, claim in enumerate(CLAIMS) if not claim.timed]
    with ProcessPoolExecutor(min(8, parsgd.usable_cores()), spawn) as pool:
        rows = dict(zip(simulated, pool.map(table_row, simulated), strict=True))
    lines = [rows.get(number) or table_row(number) for number in range(len(CLAIMS))]
    (page := RESULTS / "claims" / "README.md").write_text("\n".join([INTRODUCTION, *lines, ""]))
    print(page)
