"""Variance reduction gives a linear rate."""

import matplotlib.pyplot as plt

import parsgd

X, y = parsgd.make_sparse(10_000, 1_000)
problem = parsgd.Problem(X, y, loss="logistic", l2=1e-3, dtype="float64")
results = parsgd.compare(
    problem,
    [parsgd.Hogwild()],
    workers=16,
    rule=[parsgd.SGD(), parsgd.SAGA(), parsgd.SVRG()],
    step="auto",
    epochs=20,
    spacing="linear",
    backend=parsgd.Simulator(),
)
results.plot(x="epochs")
plt.savefig("variance_reduction.png")
