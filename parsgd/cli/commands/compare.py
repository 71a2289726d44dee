"""`parsgd compare`."""

import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import parsgd
from parsgd.cli import flags
from parsgd.cli.loading import load_problem
from parsgd.cli.output import DONE, print_json, say
from parsgd.cli.saving import check_out, save_safely
from parsgd.support.interrupts import INTERRUPTED


@flags.with_flags(flags.STUDY_OPTIONS, flags.EXECUTION, flags.DATA)
def compare(
    data: Annotated[Path, Argument(help="A data file, or a study in a .toml file.")],
    strategy: Annotated[
        list[str] | None,
        Option(
            "--strategy", "--strategies", help="May be repeated; key=1/8/64 tries three values."
        ),
    ] = None,
    workers: Annotated[
        list[str] | None, Option(help="As in 1,2,4; by default from 2 up to the cores.")
    ] = None,
    step: Annotated[
        list[str] | None, Option("--step", "--steps", help="tune (the default), auto, or numbers.")
    ] = None,
    batch_size: Annotated[list[str] | None, Option(help="As in 1,16,256, or tune.")] = None,
    local_steps: Annotated[list[str] | None, Option(help="As in 64,1024, or tune.")] = None,
    rule: Annotated[list[str] | None, Option(help="As in sgd,adagrad.")] = None,
    compress: Annotated[list[str] | None, Option(help="As in none,top-k:0.01,quantize:4.")] = None,
    merge: Annotated[list[str] | None, Option(help="As in average,median,krum:2.")] = None,
    faults: Annotated[list[str] | None, Option(help="As in none,sign-flip:2.")] = None,
    seeds: Annotated[
        int | None, Option(help="Repeats of each configuration; 5 by default.")
    ] = None,
    seed: Annotated[int | None, Option(help="The first seed, and that of --holdout.")] = None,
    target_gap: Annotated[float | None, Option(help="The gap to time; usually 0.01.")] = None,
    target_loss: Annotated[float | None, Option(help="An objective to time instead.")] = None,
    tune_on: Annotated[str | None, Option(help="objective (the default) or validation.")] = None,
    min_seconds: Annotated[
        float | None, Option(help="Repeat shorter runs for so long; 0.1 by default.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="A folder for runs, tables, plots and a report.")
    ] = None,
    json: flags.Json = False,
    **values: Any,
) -> int:
    """Compare strategies, each with its own tuned step. A second call does only what is missing."""
    from parsgd.lab.analysis.intervals import ENOUGH_SEEDS
    from parsgd.lab.design import specs
    from parsgd.lab.design.configurations import listed
    from parsgd.lab.running import study_folder
    from parsgd.lab.study_file import read_study
    from parsgd.problem.shards import EVEN

    problem_options, options = dict[str, Any](), dict[str, Any]()
    if data.suffix.lower() == ".toml":
        data, problem_options, options = read_study(data)

    # The flags override the study file.
    values |= {"seed": seed, "seeds": seeds, "target_gap": target_gap, "tune_on": tune_on}
    values |= {"min_seconds": min_seconds, "target_loss": target_loss}
    problem_options |= flags.given(values, [*flags.DATA, "seed"])
    options |= flags.given(
        values, ["seeds", "target_gap", "target_loss", "tune_on", "min_seconds", *flags.EXECUTION]
    )
    options |= flags.given_options(values)
    lists = dict(strategies=strategy, workers=workers, step=step, batch_size=batch_size, rule=rule)
    lists |= dict(local_steps=local_steps, compress=compress, merge=merge, faults=faults)
    for name, texts in flags.given(lists, lists).items():
        options[name] = [specs.scalar(text) for text in _split(texts)]
    if options.pop("seed", None) is not None and isinstance(
        count := options.get("seeds", ENOUGH_SEEDS), int
    ):
        options["seeds"] = range(values["seed"], values["seed"] + count)
    out = options["out"] = out or options.get("out")

    texts = listed("backend", options.get("backend", "processes"))
    options["backend"] = [each for text in texts for each in specs.parse_all("backend", text)]
    backend = options["backend"][0]
    ways = listed("shards", options.get("shards", "random"))
    is_named = any(isinstance(specs.parse_all("shards", x)[0], str) and x not in EVEN for x in ways)
    if "workers" not in options and not is_named and not isinstance(backend, parsgd.MPI):
        most = backend.default_workers(parsgd.Hogwild())
        # With one worker, every strategy would only repeat Sequential.
        counts = sorted({most, *(2**k for k in range(1, int(math.log2(most)) + 1))})
        # With one count, each strategy fills the cores, so that a master has one of its own.
        options["workers"] = counts if len(counts) > 1 else None
    written = *study_folder.SAVED, *study_folder.report_names("png")
    check_out(out, written, [data, problem_options.get("test")], backend)
    problem = load_problem(data, problem_options, backend)
    if backend.is_reporter():
        say("each strategy is compiled, tuned and timed, which can take some minutes")
    results = parsgd.compare(problem, **options)
    if backend.is_reporter():
        try:
            _show(results, json)
        finally:  # printing fails if nothing reads the output any more
            if out:
                page = save_safely(lambda place: results.report(results.save(place))[-1], Path(out))
                say(f"report: {page}")
    return INTERRUPTED if results.interrupted else DONE


def _show(results: "parsgd.Results", json: bool) -> None:
    if json:
        print_json({"table": results.table().to_dict("records"), "findings": results.findings()})
    else:
        print(results, "", *results.findings(), sep="\n")


def _split(texts: list[str]) -> list[str]:
    """Commas separate values, except those between the options of one value."""
    found: list[str] = []
    for text in texts:
        for k, piece in enumerate(filter(str.strip, text.split(","))):
            if k and ":" in found[-1] and "=" in piece and ":" not in piece:
                found[-1] += "," + piece
            else:
                found.append(piece.strip())
    return found
