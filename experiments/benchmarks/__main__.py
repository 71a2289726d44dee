"""Runs the benchmarks, and rewrites their tables in docs/performance.md."""

import argparse
import logging
import re
import sys
import tempfile
import warnings
from pathlib import Path

import parsgd
from experiments.benchmarks import (
    back_ends,
    compiling,
    epochs,
    merging,
    networks,
    overheads,
    published,
    ratings,
    recommendations,
    solvers,
    tables,
    words,
)
from experiments.benchmarks.harness import FILES, Bench
from experiments.common import at_commit
from experiments.display import table

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
BENCHMARKS = {
    measure.__name__: measure
    for measure in (
        epochs.sequential,
        epochs.scaling,
        epochs.buffered,
        epochs.many_workers,
        merging.curvature_merge,
        merging.time_to_gap,
        merging.curvature_profile,
        merging.round_cost,
        merging.overlap,
        solvers.to_target,
        solvers.weak_penalty,
        tables.raw_tables,
        ratings.factorization,
        words.skip_gram,
        recommendations.bpr,
        recommendations.movielens,
        networks.networks,
        networks.gpt,
        networks.network_accuracy,
        overheads.overheads,
        compiling.compiling,
        epochs.crowding,
        back_ends.simulator,
        published.many_cores,
        back_ends.simulator_gaps,
        back_ends.simulator_speed,
        back_ends.mpi,
        back_ends.projection,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(BENCHMARKS)}")
    parser.add_argument(
        "--data",
        type=Path,
        action="append",
        default=[],
        help=f"a folder with any of: {', '.join(FILES.values())}",
    )
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    if unknown := set(given.names) - BENCHMARKS.keys():
        parser.error(f"no benchmark is named {min(unknown)}")
    logging.getLogger("parsgd").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")  # peers complain about being stopped early
    machine = "{processor}, {cores} cores, Numba {numba}".format_map(parsgd.describe_machine())
    machine += at_commit()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(tuple(given.data), given.repeats, Path(scratch))
        if absent := [name for name in FILES if not bench.path(name)]:
            print(f"left out, as not found under --data: {', '.join(absent)}", file=sys.stderr)
        for name in given.names or BENCHMARKS:
            header, *rows = BENCHMARKS[name](bench)
            measured = f"{table(header, rows)}\n\n<sub>`{name}` on {machine}</sub>"
            print(measured, end="\n\n", flush=True)
            before, rest = PAGE.read_text().split(f"<!-- {name} -->\n")
            after = re.sub(r"(?s).*?(?=<!-- end -->)", "", rest, count=1)
            PAGE.write_text(f"{before}<!-- {name} -->\n{measured}\n{after}")


if __name__ == "__main__":
    main()
