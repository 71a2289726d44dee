"""`parsgd inspect`."""

import dataclasses
from typing import Annotated, Any

from typer import Option

import parsgd
from parsgd.cli import flags
from parsgd.cli.loading import load_problem
from parsgd.cli.output import DONE, aligned, print_json


@flags.with_flags(flags.DATA)
def inspect(
    data: flags.DataFile,
    trials: Annotated[
        bool, Option("--try", help="Recommend a strategy from short trials.")
    ] = False,
    json: flags.Json = False,
    **values: Any,
) -> int:
    """Show the size, the feature scales, and how much the rows overlap."""
    from parsgd.lab.recommendation import recommend

    problem = load_problem(data, flags.given(values, flags.DATA))
    found = parsgd.inspect(problem)
    advice, results = recommend(problem) if trials else (None, None)
    if json:
        print_json(dataclasses.asdict(found) | {"recommendation": advice})
        return DONE
    scales = found.smallest_scale, found.median_scale, found.largest_scale
    lines = {
        "rows": f"{found.rows:,}",
        "features": f"{found.features:,}",
        "entries": f"{found.entries:,} ({found.entries / found.rows:.1f} per row)",
        "feature scales": "smallest {:.3g}, median {:.3g}, largest {:.3g}".format(*scales),
        "Ω (omega)": f"{found.omega:,} features in the longest row",
        "Δ (delta)": f"{100 * found.delta:.4g}% of the rows hold the commonest feature",
        "ρ (rho)": f"{100 * found.rho:.4g}% of the rows overlap one row"
        + (" (estimated)" if not found.rho_is_exact else ""),
    }
    print(aligned(lines))
    if advice:
        command = "--strategy {strategy} --workers {workers} --step {step}".format_map(advice)
        print(f"\n{results}\n")
        for rival in advice["cannot_tell_apart"]:
            print(f"the trials cannot tell the best apart from {rival}")
        print(f"recommended here: {command}")
    return DONE
