"""How should a language model be trained when the links are slow? (simulated)"""

import importlib.util
import math
from typing import Any

import numpy as np

import parsgd
from experiments import reviews
from experiments.common import RESULTS, Answer, Setup
from experiments.display import LINES, figure, listing, table
from parsgd import DiLoCo, Gossip, PowerSGD, Simulator, Synchronous

COUNTS, SEEDS, BATCH, WINDOWS, LETTERS = (4, 8), 3, 4, 12_800, 1_000_000
METHODS = {
    "merging at every step": Synchronous(1),
    "DiLoCo": DiLoCo(50),
    "gossip": Gossip("one-peer"),
    "PowerSGD": Synchronous(1, compress=PowerSGD(4)),
}
COSTS = {
    "bytes": "bytes sent",
    "fast": "simulated seconds, fast network",
    "slow": "simulated seconds, slow network",
}
FAST = {"latency": 1e-5, "bandwidth": 100e9 / 8}
SLOW = {"latency": 1e-2, "bandwidth": 100e6 / 8}  # between the two sites


def _networks(workers: int) -> dict[str, Simulator]:
    site = np.arange(workers) * 2 // workers
    is_near = np.equal.outer(site, site)
    links: dict[str, Any] = {name: np.where(is_near, FAST[name], SLOW[name]) for name in FAST}
    return {"slow": Simulator(**links), "fast": Simulator(**dict[str, Any](FAST))}


def _problem() -> parsgd.Problem | None:
    if not importlib.util.find_spec("torch") or (found := reviews.table(RESULTS / "data")) is None:
        return None
    from examples import char_gpt

    text = "\n".join(found["text"].sample(frac=1, random_state=0))[:LETTERS]
    net, training, validation = char_gpt.prepare(text, layers=2, width=64)
    loss = char_gpt.next_letter_loss
    return parsgd.Problem.from_torch(net, training, loss, validation, evaluate=128)


def _curves(setup: Setup, problem: parsgd.Problem, workers: int) -> dict[str, Any]:
    """For each method, its bytes, its seconds on each network, and each seed's validation loss."""
    import torch

    rule = parsgd.TorchOptimizer(lambda net: torch.optim.AdamW(net.parameters(), 3e-3), clip=1.0)
    epochs = WINDOWS / problem.rows
    options = {"workers": workers, "batch_size": BATCH, "rule": rule, "epochs": epochs}
    options |= {"step": parsgd.schedules.Warmup(3e-3, epochs / 20)}
    options |= {"checkpoints": 8, "spacing": "linear"}  # so that each ends a round of DiLoCo
    histories = {}
    for network, backend in _networks(workers).items():
        # The network changes no weight, and the seed changes no time.
        options |= {"backend": backend, "seeds": SEEDS if network == "slow" else 1}
        results = setup.compare(f"links-{network}-{workers}", problem, METHODS, **options)
        histories[network] = results.history()

    def column(network: str, name: str, values: str) -> Any:
        own = histories[network][histories[network]["strategy"] == name]
        return own.pivot(index="seed", columns="samples", values=values).to_numpy()[:, 1:]

    return {
        name: {"loss": column("slow", name, "test_loss"), "bytes": column("slow", name, "bytes")[0]}
        | {network: column(network, name, "seconds")[0] for network in histories}
        for name in METHODS
    }


def _costs(curve: dict[str, Any], x: str, target: float) -> Any:
    """For each seed, the cost after which the loss stays at or below the target."""
    worst_ahead = np.maximum.accumulate(curve["loss"][:, ::-1], axis=1)
    return np.array([np.interp(target, own, curve[x][::-1], left=math.inf) for own in worst_ahead])


def _target(curves: dict[str, Any]) -> float:
    """The highest final loss of any run."""
    return float(max(curve["loss"][:, -1].max() for curve in curves.values()))


def _quickest(curves: dict[str, Any], network: str) -> set[str]:
    """The methods whose seeds overlap with the quickest's."""
    seconds = {name: _costs(curve, network, _target(curves)) for name, curve in curves.items()}
    bound = min(each.max() for each in seconds.values())
    return {name for name, each in seconds.items() if each.min() <= bound}


def _advice(found: dict[int, dict[str, Any]], network: str) -> str:
    names = {name for curves in found.values() for name in _quickest(curves, network)}
    return listing(sorted(names)).replace(" and ", " or ")


def _cells(curve: dict[str, Any], target: float) -> list[str]:
    """The medians of the final loss, the megabytes, and the seconds on each network."""
    sent, fast, slow = (np.median(_costs(curve, x, target)) for x in COSTS)
    costs = [f"{cost:,.0f}" if cost > 99 else f"{cost:.3g}" for cost in (sent / 1e6, fast, slow)]
    return [f"{np.median(curve['loss'][:, -1]):.3f}", *costs]


def _draw(axes: Any, workers: int, curves: dict[str, Any]) -> None:
    for ax, (x, label) in zip(axes, COSTS.items(), strict=True):
        for (name, curve), style in zip(curves.items(), LINES, strict=False):
            loss = curve["loss"]
            [line] = ax.plot(curve[x], np.median(loss, 0), style, ms=4, label=name)
            ax.fill_between(curve[x], loss.min(0), loss.max(0), color=line.get_color(), alpha=0.15)
        ax.axhline(_target(curves), color="#777777", linewidth=0.7, linestyle=":", label="target")
        ax.set(xlabel=label, ylabel=f"validation loss, {workers} workers")
        ax.set_xscale("linear" if x == "fast" else "log")


def study(setup: Setup) -> Answer | None:
    if (problem := _problem()) is None:
        setup.left_out.append("The study of slow links needs PyTorch and the IMDB reviews.")
        return None
    found = {workers: _curves(setup, problem, workers) for workers in COUNTS}
    title = f"A character-level GPT with simulated workers; bands span {SEEDS} seeds"
    with figure(setup.folder / "links.png", title, len(COUNTS), len(COSTS)) as panels:
        for axes, (workers, curves) in zip(panels, found.items(), strict=True):
            _draw(axes, workers, curves)
    headings = "Workers", "Method", "Final loss", "MB", "Fast network, s", "Slow network, s"
    rows = [
        (workers, name, *_cells(curve, _target(curves)))
        for workers, curves in found.items()
        for name, curve in curves.items()
    ]
    conclusion = (
        f"On the fast network use {_advice(found, 'fast')}, and on the slow one "
        f"{_advice(found, 'slow')}."
    )
    note = (
        "The GPT of `examples/char_gpt.py` has 2 layers of width 64 here. It trains on "
        f"{WINDOWS:,} windows of the IMDB reviews of Maas et al. (2011), {BATCH} to a worker's "
        "batch. Every method has AdamW at 3e-3 after a warm-up, which is not tuned. DiLoCo has 50 "
        "local steps, gossip one peer, and PowerSGD rank 4. The costs are medians, to the highest "
        "final loss of any run with that many workers; for a lower loss the order may differ. The "
        "advice names every method whose seeds overlap with the quickest's. The fast network has "
        "10 µs and 100 Gbit/s. The slow one has two sites, with 10 ms and 100 Mbit/s between them."
    )
    return Answer(conclusion, f"{table(headings, rows)}\n\n{note}", "links.png")
