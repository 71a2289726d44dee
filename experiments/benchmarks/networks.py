"""PyTorch networks under parsgd, beside PyTorch's own ways to train them."""

import os
import random
import string
import time
from functools import partial
from pathlib import Path
from typing import Any

import parsgd
from experiments import fashion
from experiments.benchmarks.harness import Bench, Table, is_installed, spread

BATCH, STEP, DECAY, ROWS = 64, 0.05, 1e-4, 25_600
_ABSENT = [["PyTorch and Fashion-MNIST"], ["absent"]]


def _train(net: Any, X: Any, y: Any, rank: int, workers: int, ready: Any = None) -> Any:
    """One worker's share of an epoch, as in PyTorch's tutorials. Returns its start and end."""
    import torch

    torch.set_num_threads(1)
    optimizer = torch.optim.SGD(net.parameters(), STEP, weight_decay=DECAY)

    def visit(rows: Any) -> None:
        for batch in rows.split(BATCH):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(X[batch]), y[batch]).backward()
            optimizer.step()

    visit(torch.arange(8 * BATCH))  # parsgd's first calls are off the clock too
    if ready:
        ready.wait()
    began = time.perf_counter()
    visit(torch.randperm(len(y))[rank::workers])
    return began, time.perf_counter()


def _worker(rank: int, net: Any, X: Any, y: Any, store: Any, ready: Any, times: Any) -> None:
    import copy

    import torch

    if store:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if Path("/sys/class/net/lo").exists() else "lo0"
        torch.distributed.init_process_group("gloo", store.as_uri(), world_size=2, rank=rank)
        net = torch.nn.parallel.DistributedDataParallel(
            copy.deepcopy(net), gradient_as_bucket_view=True
        )
    times[rank] = torch.tensor(_train(net, X, y, rank, 2, ready), dtype=times.dtype)
    if store:
        torch.distributed.destroy_process_group()


def _pytorch_seconds(kind: str, X: Any, y: Any, way: str, scratch: Path) -> float:
    import torch

    net = fashion.network(kind)
    if way == "loop":
        began, ended = _train(net, X, y, 0, 1)
        return ended - began
    store = scratch / f"store-{time.time_ns()}" if way == "distributed" else None
    ready = torch.multiprocessing.get_context("spawn").Barrier(2)
    times = torch.zeros(2, 2, dtype=torch.float64).share_memory_()
    torch.multiprocessing.spawn(_worker, (net.share_memory(), X, y, store, ready, times), 2)
    return float(times[:, 1].max() - times[:, 0].min())


def _our_seconds(problem: parsgd.Problem, strategy: Any, workers: int) -> float:
    return parsgd.run(problem, strategy, workers, 1, STEP, checkpoints=1).seconds


def networks(bench: Bench) -> Table:
    if not is_installed("torch") or not (found := fashion.load(bench.folders)):
        return _ABSENT
    import torch

    X, y = (part[:ROWS] for part in found)
    images, labels = (torch.from_numpy(part.copy()).share_memory_() for part in (X, y))
    pairs = {
        "loop": (parsgd.Sequential(BATCH), 1),
        "shared": (parsgd.Hogwild(batch_size=BATCH), 2),
        "distributed": (parsgd.Synchronous(1, BATCH), 2),
    }
    table = [["Network", "Sequential", "Over a plain loop"]]
    table[0] += ["Hogwild over `share_memory()`", "Synchronous over DistributedDataParallel"]
    for kind in ("convolutional", "two-layer"):
        model = parsgd.Torch(fashion.network(kind), penalize="all")
        problem, contenders = parsgd.Problem(X, y, "softmax", DECAY, model=model), dict[Any, Any]()
        for way, ours in pairs.items():
            contenders[way, "ours"] = partial(_our_seconds, problem, *ours)
            contenders[way] = partial(_pytorch_seconds, kind, images, labels, way, bench.scratch)
        times = bench.interleave(contenders)
        rate = spread(ROWS / 1000 / times["loop", "ours"], "k rows/s", 1)
        table.append([kind, rate, *(spread(times[way] / times[way, "ours"]) for way in pairs)])
    return table


def gpt(bench: Bench) -> Table:
    """The time of a step does not depend on the text, so that is random."""
    if not is_installed("torch"):
        return _ABSENT
    import torch

    from examples import char_gpt

    letters, steps = random.Random(0).choices(string.printable[:65], k=100_000), 30
    net, training, _ = char_gpt.prepare("".join(letters))
    problem = parsgd.Problem.from_torch(net, training, char_gpt.next_letter_loss, evaluate=1)
    strategy = parsgd.Sequential(char_gpt.BATCH, rule=parsgd.TorchOptimizer(char_gpt.adamw, clip=1))
    epochs, optimizer = steps * char_gpt.BATCH / len(training), char_gpt.adamw(net)

    def plain() -> float:
        torch.set_num_threads(1)
        began = time.perf_counter()
        for starts in torch.randint(len(training), (steps, char_gpt.BATCH)).tolist():
            batch = torch.utils.data.default_collate([training[start] for start in starts])
            char_gpt.next_letter_loss(net, batch).backward()
            torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
        return time.perf_counter() - began

    run = partial(parsgd.run, problem, strategy, 1, epochs, checkpoints=1)
    times = bench.interleave({"plain": plain, "ours": lambda: run().seconds})
    simulated = run(backend=parsgd.Simulator()).seconds
    header = ["A step", "Throughput over a plain loop's", "A plain simulator's time over the real"]
    cells = spread(1e3 * times["ours"] / steps, " ms", 0), spread(times["plain"] / times["ours"])
    return [header, [*cells, spread(simulated / times["ours"])]]


def network_accuracy(bench: Bench) -> Table:
    train, test = (fashion.load(bench.folders, part) for part in ("train", "t10k"))
    if not (is_installed("torch") and train and test):
        return _ABSENT
    model = parsgd.Torch(fashion.network("convolutional"))
    problem = parsgd.Problem(*train, "softmax", model=model, test=test)
    table = [["Strategy", "Workers", "First step", "Test accuracy"]]
    for kind in (parsgd.Sequential, parsgd.Hogwild, parsgd.Synchronous):
        strategy = kind(batch_size=BATCH)
        run = partial(parsgd.run, problem, strategy, 1 + kind.parallel, 5, checkpoints=1)
        results = [run(seed=seed) for seed in range(min(3, bench.repeats))]
        first, accuracies = results[0], [result.test_accuracy for result in results]
        step = f"{first.settings['first_step']:.3g}"
        table.append([f"`{strategy!r}`", str(first.workers), step, spread(accuracies, "", 3)])
    return table
