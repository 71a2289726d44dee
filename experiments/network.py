"""Do the strategies rank in the same way on a convolutional network?"""

import importlib.util

import parsgd
from experiments import fashion
from experiments.common import RESULTS, Answer, Setup
from experiments.display import figure, listing, ratio, table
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
    # With no number of workers, each strategy fills the cores, and the master has one of them.
    real = setup.compare("network", problem, STRATEGIES, workers=None, **options)
    options |= {"workers": SIMULATED, "backend": parsgd.Simulator("exponential")}
    simulated = setup.compare("network-simulated", problem, STRATEGIES, **options)
    title = f"A convolutional network on {ROWS:,} images of Fashion-MNIST; medians of {SEEDS} seeds"
    with figure(setup.folder / "network.png", title, 1, 3) as axes:
        panels = (real, "seconds"), (real, "epochs"), (simulated, "epochs")
        for ax, (results, x) in zip(axes, panels, strict=True):
            parsgd.plots.convergence(results, ax, x=x, y="objective")
            where = "simulated workers" if results is simulated else "real cores"
            count = SIMULATED if results is simulated else setup.cores
            ax.set_title(f"{count} {where}", fontsize=10)
            ax.get_legend().remove()  # its numbers of workers would hold for one panel only
            for line in ax.lines:
                line.set_label(line.get_label().partition("(")[0])
    headings = "Strategy", "Throughput", "Objective", "Test accuracy"
    simulated_headings = f"Objective, {SIMULATED} simulated", "Accuracy"
    cells, faster, behind = [], [], []
    tables = real.table(), simulated.table()
    for k, name in enumerate(type(strategy).__name__ for strategy in STRATEGIES):
        rows = [each.iloc[k] for each in tables]
        ends = [f"{row[column]:.3f}" for row in rows for column in ("objective", "test_accuracy")]
        cells.append((name, ratio(rows[0]) if k else "1", *ends))
        faster += [name] if k and rows[0]["throughput_speedup_low"] > 1 else []
        behind += [name] if rows[1]["objective_low"] > tables[1].iloc[0]["objective_high"] else []
    conclusion = (
        f"On real cores {listing(faster)} can beat one worker's throughput, and with {SIMULATED} "
        f"workers {listing(behind)} would make less progress in an epoch."
    )
    note = (
        f"There are {SEEDS} seeds. Every run has batches of 64, {EPOCHS} epochs and its automatic "
        "step, which is not tuned and allows for staleness by shrinking. "
        f"The master has one of the real cores to itself. {fashion.CREDIT}"
    )
    evidence = table(headings + simulated_headings, cells)
    return Answer(conclusion, f"{evidence}\n\n{note}", "network.png")
