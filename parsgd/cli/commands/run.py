"""`parsgd run`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import parsgd
from parsgd.cli import flags
from parsgd.cli.loading import load_problem
from parsgd.cli.output import DIVERGED, DONE, aligned, print_json, say
from parsgd.cli.saving import check_out, save_safely
from parsgd.errors import OptionError
from parsgd.support.interrupts import INTERRUPTED

_DECIDED = "local_steps", "in_flight", "period", "largest_group"


@flags.with_flags(flags.RUN_OPTIONS, flags.EXECUTION, flags.DATA)
def run(
    data: flags.DataFile,
    strategy: Annotated[
        str | None,
        Option(help="NAME or NAME:key=value,… See `parsgd list`. By default parsgd chooses."),
    ] = None,
    workers: Annotated[
        int | None, Option(help="By default one for each core, if the strategy is parallel.")
    ] = None,
    rule: Annotated[str | None, Option(help="The strategy's update rule, as in saga.")] = None,
    compress: Annotated[str | None, Option(help="Its compressor, as in top-k:0.01.")] = None,
    merge: Annotated[str | None, Option(help="Its merge, as in median or krum:2.")] = None,
    out: Annotated[Path | None, Option(help="A folder for the model and the history.")] = None,
    resume: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep the run's state there. The same command goes on from it."),
    ] = None,
    json: flags.Json = False,
    **values: Any,
) -> int:
    """Train one model."""
    from parsgd.lab.design import specs
    from parsgd.storage import result_folder

    if strategy is None and (rule or compress or merge):
        strategy = "synchronous" if merge else "sequential"
    chosen, options = specs.parse("strategy", strategy), flags.given_options(values)
    parts = {"rule": rule, "compress": compress, "merge": merge}
    for name, text in flags.given(parts, parts).items():
        if name not in chosen.__dataclass_fields__:
            lack = "sends no updates" if name == "compress" else "has no choice of merge"
            raise OptionError(f"{chosen!r} {lack}, so there is nothing to {name}")
        chosen = dataclasses.replace(chosen, **{name: specs.parse(name, text)})
    options["step"] = specs.parse("step", options["step"])
    options["shards"] = specs.parse("shards", options["shards"])
    options["faults"] = specs.parse("faults", options.get("faults"))
    backend = specs.parse("backend", values["backend"] or "processes")
    check_out(out, result_folder.FILES, [data, values["test"]], backend)
    problem = load_problem(data, flags.given(values, [*flags.DATA, "seed"]), backend)
    result = parsgd.run(
        problem,
        chosen,
        workers,
        backend=backend,
        progress=values["progress"],
        resume=resume,
        **options,
    )
    if backend.is_reporter():
        is_untrained = result.status == "interrupted" and not result.samples
        # Saving comes first, since printing fails if nothing reads the output any more.
        if out and (result.status == "diverged" or is_untrained):
            say(f"nothing is saved, so that {out} keeps any model that it holds")
        elif out:
            say(f"model: {save_safely(result.save, out)}")
        if json:
            print_json(result.summary())
        else:
            print(_describe(result))
    return {"diverged": DIVERGED, "interrupted": INTERRUPTED}.get(result.status, DONE)


def _describe(result: "parsgd.Result") -> str:
    from parsgd.storage.metric_names import title

    clock = "simulated " if result.simulated else ""
    decided = [name for name in _DECIDED if name in result.settings]
    crowded = " (more processes than cores)" if result.oversubscribed else ""
    computed = f" of {result.computed:,} computed" if result.computed > result.samples else ""
    rate = f"{result.throughput:,.0f} samples per {clock}s"
    if result.settings.get("contention") is False:
        rate += ", with no contention"
    if machine := result.settings.get("machine"):
        rate += f", on {machine}"
    lines: dict[str, Any] = {
        "status": result.status,
        "strategy": result.strategy + "".join(f", {n} {result.settings[n]:,}" for n in decided),
        "workers": f"{result.workers}{crowded}",
        "objective": f"{result.objective:.8g}",
        **{title(name): f"{value:#.4g}" for name, value in result.metrics.items()},
        "samples": f"{result.samples:,}{computed}",
        "time": f"{result.seconds:.4g} {clock}s, {rate}",
        "off the clock": ", ".join(f"{name} {t:.2f} s" for name, t in result.overheads.items()),
    }
    if (last := result.summary())["bytes"] or "bytes_sent" in result.resources:
        lines["communication"] = f"{last['bytes']:,} bytes in {last['rounds']:,} rounds"
        if (seconds := result.resources.get("communication_seconds")) is not None:
            lines["communication"] += f", {seconds:.3g} s"
    if found := result.diagnosis:
        lines["mean staleness"] = f"{found.mean_staleness:.2f}"
        if found.lost_writes is not None:
            lines["lost writes"] = f"{found.lost_writes:.2%}"
        for part in ("computing", "waiting", "merging"):
            lines[part] = ", ".join(f"{t:.3g}" for t in getattr(found, part)[:16]) + f" {clock}s"
    return aligned(lines)
