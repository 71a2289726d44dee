"""Do the strategies rank in the same way on a convolutional network?"""

import importlib.util

import parsgd
from experiments import fashion
from experiments.common import RESULTS, Answer, Setup
from experiments.display import figure, listing, ratio
from parsgd import Hogwild, Locked, Master, Sequential, Synchronous

STRATEGIES = Sequential(), Synchronous(), Master(), Locked(), Hogwild()
ROWS, TEST_ROWS, EPOCHS, SEEDS, SIMULATED = 12_800, 2_000, 4, 5, 16


def study(setup: Setup) -> Answer | None:
    train, test = (fashion.load([RESULTS / "data"], part) for part in ("train", "t10k"))
    if not (train and test and importlib.util.find_spec("torch")):
        setup.left_out.append(
            "The study of a network is left out. It needs PyTorch, and Fashion-MNIST's four files "
            "in results/data/ or from Debian's package dataset-fashion-mnist."
        )
        return None
    problem = parsgd.Problem(
        train[0][:ROWS],
        train[1][:ROWS],
        loss="softmax",
        model=parsgd.Torch(fashion.network("convolutional")),
        test=(test[0][:TEST_ROWS], test[1][:TEST_ROWS]),
        name="Fashion-MNIST",
    )
    options = {"batch_size": 64, "epochs": EPOCHS, "seeds": SEEDS, "step": "auto"}
    options |= {"checkpoints": EPOCHS, "spacing": "linear"}
    real = setup.compare("network", problem, STRATEGIES, **options)
    options |= {"workers": SIMULATED, "backend": parsgd.Simulator("exponential")}
    simulated = setup.compare("network-simulated", problem, STRATEGIES, **options)
    title = f"A convolutional network on {ROWS:,} images of Fashion-MNIST; medians of {SEEDS} seeds"
    with figure(setup.folder / "network.png", title, 1, 3) as axes:
        panels = (real, "seconds"), (real, "epochs"), (simulated, "epochs")
        for ax, (results, x) in zip(axes, panels, strict=True):
            parsgd.plots.convergence(results, ax, x=x, y="objective")
            workers = f"{SIMULATED} simulated" if results is simulated else f"{setup.cores} real"
            ax.set_title(f"{workers} workers", fontsize=10)
            for line in ax.lines:  # one legend serves all three panels
                name = line.get_label().partition("(")[0]
                line.set_label("_" if name.startswith("†") else name)
    heading = (
        f"Throughput | Objective | Test accuracy | Objective, {SIMULATED} simulated | Accuracy"
    )
    lines, faster, behind = [f"| | {heading} |", "|---" * 6 + "|"], [], []
    tables = real.table(), simulated.table()
    for k, name in enumerate(type(strategy).__name__ for strategy in STRATEGIES):
        rows = [table.iloc[k] for table in tables]
        cells = [f"{row['objective']:.3f} | {row['test_accuracy']:.3f}" for row in rows]
        speed, mark = ratio(rows[0]) if k else "1", ("†" if rows[0]["oversubscribed"] else "")
        lines.append(f"| {name}{mark} | {speed} | {' | '.join(cells)} |")
        faster += [name] if k and rows[0]["throughput_speedup_low"] > 1 else []
        behind += [name] if rows[1]["objective_low"] > tables[1].iloc[0]["objective_high"] else []
    conclusion = (
        f"On real cores {listing(faster)} can beat one worker's throughput, and with {SIMULATED} "
        f"workers {listing(behind)} would make less progress in an epoch."
    )
    note = (
        f"There are {SEEDS} seeds. Every run has batches of 64, {EPOCHS} epochs and its automatic "
        "step, which is not tuned and allows for staleness by shrinking. "
        f"† had more processes than cores. {fashion.CREDIT}"
    )
    return Answer(conclusion, "\n".join([*lines, "", note]), "network.png")
