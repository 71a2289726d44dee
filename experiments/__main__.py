"""Runs every study, and writes their answers to results/README.md."""

import argparse
import itertools
import os
import sys
import time
from collections.abc import Generator
from pathlib import Path
from types import ModuleType
from typing import Any

import parsgd
from experiments import (
    convergence,
    costs,
    drift,
    many_workers,
    network,
    overlap,
    passes,
    period,
    race,
    reviews,
    scaling,
    slow_links,
    word_vectors,
)
from experiments.common import RESULTS, Setup, answer_of, at_commit, be_quiet, process_pool

STUDIES = convergence, costs, period, overlap, many_workers, drift, passes
FULL_STUDIES = scaling, network, slow_links, word_vectors
SIDE_BY_SIDE = drift, passes  # they use only the classifier, and measure no real time
METHOD = (
    "The *classifier* is logistic regression on tf-idf of single words, with an L2 penalty and no "
    "intercept. Its *gap* is (objective − optimum) / (start − optimum). The *word vectors* are "
    "skip-gram with 100 dimensions. A figure is a median over {seeds} seeds, with its 90% interval "
    "in brackets, and a ratio is to `Sequential`. The code fills in each conclusion from its "
    "table, and the folder `tables/` has all the numbers. Real speeds can differ from run to run "
    "by more than their intervals. On a virtual machine, whose host moves its cores, those of "
    "workers that share weights differ up to threefold."
)


def _answers(modules: list[ModuleType], setup: Setup) -> Generator[tuple[Any, list[str]]]:
    """Each study's answer and warnings, in order."""
    for is_side_by_side, group in itertools.groupby(modules, SIDE_BY_SIDE.__contains__):
        studies = [module.study for module in group]
        if is_side_by_side:
            light = setup.for_another_process()
            with process_pool(len(studies)) as pool:
                yield from pool.map(answer_of, studies, itertools.repeat(light))
        else:
            yield from (answer_of(study, setup) for study in studies)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--full", action="store_true", help="more rows, seeds and tuning")
    arguments.add_argument("--out", type=Path, help="another folder than results/")
    arguments.add_argument("--only", nargs="+", help="the studies to run, such as network")
    given = arguments.parse_args()
    known = {
        s.__name__.partition(".")[2]: s for s in STUDIES + (FULL_STUDIES if given.full else ())
    }
    if unknown := set(given.only or ()) - known.keys():
        arguments.error(f"no study is named {min(unknown)}; there are {', '.join(known)}")
    if given.only and not (given.full or given.out):
        arguments.error("--only would overwrite the full page of results, so give --out too")
    studies = [known[name] for name in given.only or known]
    setup = Setup(given.out or RESULTS / ("full" if given.full else ""), given.full)
    (setup.folder / "tables").mkdir(parents=True, exist_ok=True)
    be_quiet()
    parts, began = [], time.perf_counter()
    if studies[0] in (convergence, costs):
        race.compile_while_loading(setup)
    answers = _answers(studies, setup)
    for number, module in enumerate(studies, 1):
        print(f"{number}/{len(studies)} {module.__doc__}", file=sys.stderr)
        answer, warnings = next(answers)
        if answer is None:
            continue
        conclusion, evidence, picture = answer
        parts += [f"## {number}. {module.__doc__}", f"**{conclusion}**"]
        parts += [f"![{module.__doc__}]({picture})", evidence]
        if "simulated" in f"{module.__doc__} {evidence}":
            page = os.path.relpath(RESULTS.parent / "docs" / "simulator.md", setup.folder)
            parts += [f"See [how far to trust the simulator]({page}#how-far-to-trust-it)."]
        parts += [f"Caution: {warning}." for warning in dict.fromkeys(warnings)]
        print(f"    {conclusion} (after {time.perf_counter() - began:.0f} s)", file=sys.stderr)
    answers.close()
    machine = "{processor}, {cores} cores, Python {python}, Numba {numba}".format_map(
        parsgd.describe_machine()
    )
    opening = [
        "# Results",
        f"Written by `make experiments{'-full' if given.full else ''}`{at_commit()} on {machine}."
        + (
            " The literature's claims are checked in [claims/](claims/README.md)."
            if not given.full
            else ""
        ),
        METHOD.format(seeds=setup.seeds),
        *setup.left_out,
        *([reviews.CREDIT] if setup.has_reviews else []),
    ]
    (setup.folder / "README.md").write_text("\n\n".join(opening + parts) + "\n")
    print(*setup.left_out, setup.folder / "README.md", sep="\n")


if __name__ == "__main__":
    main()
