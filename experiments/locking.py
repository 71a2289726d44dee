"""What does locking cost, as a gradient gets more expensive?"""

from typing import Any

from experiments.common import Answer, Setup, describe, figure, pick, ratio
from parsgd import Hogwild, Locked, Master, Sequential

COSTS = 0.0, 1e-6, 1e-5
RIVALS = Hogwild(), Locked(), Locked(reads=True), Master()


def study(setup: Setup) -> Answer:
    options = {"gradient_cost": COSTS, "epochs": 1, "max_seconds": 0.1, "min_seconds": 0}
    results = setup.rates("locking", setup.wide, [Sequential(), *RIVALS], **options)
    spread = f"medians of {setup.seeds} seeds, with 90% intervals"
    title = f"{describe(setup.wide)}; real processes; {spread}"
    with figure(setup.folder / "locking.png", title, size=(7.5, 3.4)) as ax:
        results.plot("sweep", ax, x="gradient_cost", y="throughput_speedup")
        ax.set_xlabel("seconds added to each gradient")

    def row(strategy: Any, cost: float) -> Any:
        return pick(results, strategy, gradient_cost=cost)

    free, writes, reads, _ = (row(rival, COSTS[-1])["throughput"] for rival in RIVALS)
    conclusion = (
        "Once a gradient takes 10 µs, a lock around the write costs "
        f"{'less' if writes > 0.8 * free else 'more'} than a fifth of Hogwild's throughput, and "
        "one that also covers the read costs "
        f"{'more' if reads < 2 / 3 * free else 'less'} than a third."
    )
    lines = [f"| Added to a gradient | {' | '.join(f'`{rival!r}`' for rival in RIVALS)} |"]
    lines += ["|---" * (1 + len(RIVALS)) + "|"]
    for cost in COSTS:
        cells = (ratio(row(rival, cost)) for rival in RIVALS)
        lines.append(f"| {1e6 * cost:g} µs | {' | '.join(cells)} |")
    note = "Each cell is the throughput over Sequential's at the same cost."
    return Answer(conclusion, "\n".join([*lines, "", note]), "locking.png")
