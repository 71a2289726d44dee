"""Workers drift apart."""

import matplotlib.pyplot as plt
import numpy as np

import parsgd

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 2)) @ [[1, 0.6], [0, 0.6]]
problem = parsgd.Problem(X, X @ [2, -1.5] + rng.normal(size=600), "squared", intercept=False)
result = parsgd.run(
    problem,
    parsgd.Synchronous(local_steps=25),
    workers=3,
    epochs=1,
    step=0.03,
    shards="label",
    backend=parsgd.Simulator(),
    trace=True,
)
result.plot("path")
plt.savefig("workers_drift_apart.png")
