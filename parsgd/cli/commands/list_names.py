"""`parsgd list`."""

import dataclasses

from parsgd.cli.output import DONE

_HEADINGS = {
    "rule": "rule=, an option of every strategy",
    "compress": "compress=, an option of the strategies that send updates",
    "merge": "merge=, an option of the strategies that merge their workers' updates",
    "shards": "--shards, besides random, label and the name of a column",
}


def list_names() -> int:
    """List the strategies, rules, merges, faults, models and so on, with their options."""
    from parsgd.lab.design import specs
    from parsgd.machines import NAMED
    from parsgd.models.losses import LOSSES

    for kind, known in specs.KINDS.items():
        print(_HEADINGS.get(kind, f"--{kind}"))
        for name, build in known.items():
            fields = [field for field in dataclasses.fields(build) if field.name != "rule"]
            fields.sort(key=lambda field: bool(field.kw_only))
            options = ",".join(
                f"{f.name}={'…' if f.default is dataclasses.MISSING else str(f.default).lower()}"
                for f in fields
            )
            usage = f"{name}:{options}" if options else name
            print(f"  {usage}\n      {build.__doc__.splitlines()[0]}")
        print()
    print(f"machine=, an option of the simulator\n  {', '.join(NAMED)}\n")
    print(f"--loss\n  {', '.join(LOSSES)}")
    return DONE
