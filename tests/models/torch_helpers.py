"""A small network and data set, and the plain loop that parsgd must follow."""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import parsgd

X = torch.tensor(np.random.default_rng(4).normal(size=(48, 4)))
Y = X[:, :3].argmax(1)
PAIRS = torch.utils.data.TensorDataset(X, Y)
# With these, the batches of four workers join to give 12 items in a row.
IN_ORDER = {"sampling": "cyclic", "backend": parsgd.Simulator()}
IN_TURN = IN_ORDER | {"shards": np.arange(48) % 4}


def network():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)).double()


def entropy(net, batch):
    return F.cross_entropy(net(batch[0]), batch[1])


def heavy_ball(net):
    return torch.optim.SGD(net.parameters(), 0.1, momentum=0.8, weight_decay=0.05)


def vector(net):
    return nn.utils.parameters_to_vector(net.parameters()).detach().numpy()


def plain_loop(net, items, loss, make, size=12, epochs=2):
    net = copy.deepcopy(net).train()
    optimizers = made if isinstance(made := make(net), list) else [made]
    for optimizer in optimizers:
        getattr(optimizer, "train", int)()
    for _ in range(epochs):
        for batch in torch.utils.data.DataLoader(items, size):
            net.zero_grad()
            found = loss(net, batch)
            (found[0] if isinstance(found, tuple) else found).backward()
            for optimizer in optimizers:
                optimizer.step()
    for optimizer in optimizers:
        getattr(optimizer, "eval", int)()
    return net


def trained(problem, make, way, epochs=2, **options):
    """Each way makes one update from each 12 items in a row."""
    rule = parsgd.TorchOptimizer(make)
    in_pairs = {"sampling": "cyclic", "shards": np.arange(48) % 2}
    strategy, workers, order = {
        "sequential": (parsgd.Sequential(12, rule=rule), 1, IN_ORDER),
        "synchronous": (parsgd.Synchronous(1, 3, rule=rule), 4, IN_TURN),
        "real synchronous": (parsgd.Synchronous(1, 6, rule=rule), 2, in_pairs),
        "server": (parsgd.ParameterServer(12, rule=rule), 1, IN_ORDER),
        "real master": (parsgd.Master(1, 12, rule=rule), 1, {"sampling": "cyclic"}),
        "hogwild": (parsgd.Hogwild(batch_size=12, rule=rule), 1, IN_ORDER),
    }[way]
    return parsgd.run(problem, strategy, workers, epochs, **order, **options)


WAYS = ["sequential", "synchronous", "real synchronous", "server", "real master", "hogwild"]
