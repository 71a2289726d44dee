"""Stale gradients need a smaller learning rate."""

import matplotlib.pyplot as plt

import parsgd

problem = parsgd.Problem(*parsgd.make_dense(10_000, 10), loss="squared")
results = parsgd.compare(
    problem,
    [parsgd.Hogwild()],
    workers=[4, 16, 64, 256, 1024],
    step=[0.001, 0.003, 0.01, 0.03, 0.1],
    seeds=3,
    epochs=3,
    backend=parsgd.Simulator(),
)
results.plot("heatmap", x="workers", y="step", value="gap")
plt.savefig("stale_gradients.png")
