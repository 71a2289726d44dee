"""What does accuracy cost in bytes? (simulated)"""

import parsgd
from experiments.common import Answer, Setup, describe, figure
from parsgd import DualAscent, ParameterServer, Synchronous

STRATEGIES = Synchronous(64), Synchronous(3125), DualAscent(), ParameterServer(128)
WORKERS, TARGET = 8, 1e-2


def study(setup: Setup) -> Answer:
    options = {"workers": WORKERS, "backend": parsgd.Simulator(), "epochs": 12, "checkpoints": 12}
    step = "tune" if setup.full else parsgd.schedules.Auto(horizon=False)
    results = setup.compare(
        "bytes", setup.reviews, STRATEGIES, step=step, spacing="linear", **options
    )
    title = (
        f"{WORKERS} simulated workers; {describe(setup.reviews)}; "
        f"{'tuned' if setup.full else 'automatic'} steps; bands span {setup.seeds} seeds"
    )
    with figure(setup.folder / "bytes.png", title, size=(7.5, 3.4)) as ax:
        results.plot(ax=ax, x="bytes")
    history, costs = results.history(), {}
    lines = ["| | Megabytes to a gap of 0.01 | Range over the seeds |", "|---|---|---|"]
    for name, curves in history.groupby("strategy", sort=False):
        sent = curves[curves["gap"] <= TARGET].groupby("seed")["bytes"].min() / 1e6
        if len(sent) < setup.seeds:
            lines.append(f"| `{name}` | not reached in 12 epochs | |")
        else:
            costs[name] = sent.median()
            lines.append(
                f"| `{name}` | {costs[name]:,.0f} | {sent.min():,.0f} to {sent.max():,.0f} |"
            )
    if len(costs) > 1 and max(costs.values()) > 10 * min(costs.values()):
        conclusion = (
            f"`{min(costs, key=costs.__getitem__)}` reaches a gap of 0.01 with less than a tenth "
            f"of the bytes that `{max(costs, key=costs.__getitem__)}` needs."
        )
    else:
        conclusion = "No strategy that reached a gap of 0.01 saved a factor of ten in bytes."
    note = "Bytes are those at the end of the first epoch that was within the target."
    return Answer(conclusion, "\n".join([*lines, "", note]), "bytes.png")
