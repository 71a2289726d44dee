"""One slow worker holds up a barrier."""

import matplotlib.pyplot as plt

import parsgd

problem = parsgd.Problem(*parsgd.make_dense(20_000, 20), loss="squared")
results = parsgd.compare(
    problem,
    [parsgd.Synchronous(local_steps=1), parsgd.BackupWorkers(backups=1), parsgd.ParameterServer()],
    workers=8,
    batch_size=64,
    seeds=1,
    step="auto",
    epochs=2,
    diagnose=True,
    backend=parsgd.Simulator(stragglers=1, slowdown=4),
)
results.plot("breakdown")
plt.savefig("one_slow_worker.png")
