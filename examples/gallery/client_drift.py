"""Scaffold cancels client drift."""

import matplotlib.pyplot as plt

import parsgd

X, y = parsgd.make_dense(8_000, 20, task="classification", noise=3)
problem = parsgd.Problem(X, y, loss="logistic")
results = parsgd.compare(
    problem,
    {"FedAvg": parsgd.Federated(), "Scaffold": parsgd.Scaffold()},
    workers=16,
    local_steps=50,
    batch_size=16,
    shards=parsgd.Dirichlet(0.1),
    step=0.1,
    epochs=100,
    seeds=3,
    spacing="linear",
    backend=parsgd.Simulator(),
)
results.plot(x="rounds")
plt.savefig("client_drift.png")
