"""More cores do not always help."""

import matplotlib.pyplot as plt

import parsgd

problem = parsgd.Problem(*parsgd.make_sparse(50_000, 5_000, 40), loss="logistic")
results = parsgd.compare(
    problem,
    [parsgd.Sequential(), parsgd.Locked(), parsgd.Hogwild(), parsgd.Synchronous()],
    workers=[2, 4, 8, 16, 32],
    seeds=3,
    step="auto",
    epochs=1,
    checkpoints=1,
    backend=parsgd.Simulator(machine="xeon-gold-6242"),
)
results.plot("speedup", by="throughput")
plt.savefig("more_cores.png")
