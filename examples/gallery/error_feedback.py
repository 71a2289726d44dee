"""Compression needs error feedback."""

import matplotlib.pyplot as plt

import parsgd

problem = parsgd.Problem(*parsgd.make_sparse(20_000, 5_000), loss="logistic")
methods = {
    "uncompressed": parsgd.Synchronous(50),
    "top-k": parsgd.Synchronous(50, compress=parsgd.TopK(0.02, error_feedback=False)),
    "top-k with feedback": parsgd.Synchronous(50, compress=parsgd.TopK(0.02)),
}
results = parsgd.compare(
    problem, methods, workers=4, seeds=3, step="auto", epochs=10, backend=parsgd.Simulator()
)
results.plot(x="epochs")
plt.savefig("error_feedback.png")
