"""A median survives lying workers."""

import matplotlib.pyplot as plt

import parsgd
from parsgd import faults, merges

X, y = parsgd.make_dense(6_000, 20, task="classification")
problem = parsgd.Problem(X, y, loss="logistic")
results = parsgd.compare(
    problem,
    [parsgd.Synchronous(local_steps=10, batch_size=4)],
    workers=12,
    merge=[merges.Mean(), merges.Median()],
    faults=[faults.SignFlip(workers=count, scale=4) for count in (1, 2, 3, 4)],
    step="auto",
    epochs=10,
    backend=parsgd.Simulator(),
)
ax = results.plot("heatmap", x="faults__workers", y="merge", value="gap")
ax.set_xlabel("lying workers")
plt.savefig("lying_workers.png")
