"""Checks every claim, and writes the verdicts to results/claims/README.md."""

import sys
import time
from typing import NamedTuple

from matplotlib.figure import Figure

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
from experiments.claims.common import CLAIMS, SEEDS, Claim, Trial
from experiments.common import RESULTS, at_commit, be_quiet, process_pool
from experiments.display import figure

_MOST_PROCESSES = 8  # each compiles its own kernels
METHOD = f"""Each test stands in the code above its measurement.
It runs with {len(SEEDS)} seeds that played no part in writing it, each of which draws new data
unless the data is real. The same test then runs on a control, in which the effect must be absent.
A comparison counts only if its better side really trained. A claim is replicated if it held with
all seeds but one at most, and its control never showed the effect.
The figures and pictures are the first seed's.

Runs are [simulated](../../docs/simulator.md#how-far-to-trust-it) and repeatable, except the
one that says "real workers". A verdict holds for one
small problem in `experiments/claims/`; it does not prove or refute the paper. The claims are
paraphrased, and those of Levin and May, Stich, Chen, Ho, Douillard, Reddi, Nguyen, Lian, Nedić and
Vogels are taken at second hand, as are FedAvg's weights and SVRG's period."""


class Finding(NamedTuple):
    measured: str  # with the first seed
    held: int  # the seeds with which the claim held
    in_control: int  # those with which the control showed the effect

    @property
    def verdict(self) -> str:
        if self.held < len(SEEDS) - 1:
            return "Not replicated"
        return "Inconclusive" if self.in_control else "Replicated"


def check(number: int) -> Finding:
    """Check one claim, and draw its figure."""
    claim, began = CLAIMS[number], time.perf_counter()
    title = f"{claim.statement} ({claim.source}; seed {claim.seeds[0]})"
    with figure(RESULTS / "claims" / f"{claim.name}.png", title, size=(5.5, 3.1)) as ax:
        held, measured = claim.check(Trial(claim.seeds[0], False, ax))

    def count(seeds: range, is_control: bool) -> int:
        trials = (Trial(seed, is_control, Figure().subplots()) for seed in seeds)
        return sum(bool(claim.check(trial)[0]) for trial in trials)

    finding = Finding(measured, int(held) + count(claim.seeds[1:], False), count(claim.seeds, True))
    print(f"{claim.name}: {finding.verdict} ({time.perf_counter() - began:.0f} s)", file=sys.stderr)
    return finding


def _section(claim: Claim, finding: Finding) -> str:
    return (
        f"### {claim.statement}\n\n"
        f"![The first seed's measurement]({claim.name}.png)\n\n"
        f"- **Source:** {claim.source}\n"
        f"- **Test:** {claim.test} This held with {finding.held} of {len(SEEDS)} seeds.\n"
        f"- **Measured:** {finding.measured}\n"
        f"- **Control:** {claim.control} The effect showed with {finding.in_control} of "
        f"{len(SEEDS)} seeds."
    )


def page(findings: list[Finding], commit: str) -> str:
    """The claims under their verdicts, with the doubtful ones first."""
    sections: dict[str, list[str]] = {"Not replicated": [], "Inconclusive": [], "Replicated": []}
    for claim, finding in zip(CLAIMS, findings, strict=True):
        sections[finding.verdict].append(_section(claim, finding))
    parts = [
        "# Claims from the literature, checked",
        f"**{len(sections['Replicated'])} of these {len(CLAIMS)} claims are replicated.**",
        f"Measured by `make claims`{commit}. {METHOD}",
    ]
    for verdict, own in sections.items():
        parts += [f"## {verdict}", *own] if own else []
    return "\n\n".join(parts) + "\n"


def main() -> None:
    be_quiet()  # some runs are meant to diverge
    simulated = [number for number, claim in enumerate(CLAIMS) if not claim.timed]
    with process_pool(_MOST_PROCESSES) as pool:
        found = dict(zip(simulated, pool.map(check, simulated), strict=True))
    findings = [found.get(number) or check(number) for number in range(len(CLAIMS))]
    path = RESULTS / "claims" / "README.md"
    path.write_text(page(findings, at_commit()))
    print(path)
