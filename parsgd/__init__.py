"""Fast, fair experiments with parallel stochastic gradient descent.

Make a `Problem`, or `load` one. Then `run` one strategy on it, or `compare` several. The examples
in the docstrings assume `import parsgd` and `import numpy as np`, and their numbers are rounded.

Example:
    >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
    >>> parsgd.run(problem, parsgd.Hogwild(), workers=2).objective
    0.40
"""

import lazy_loader as _lazy_loader

from parsgd.support import departure as _departure  # noqa: F401  (it registers an exit handler)

# Names load on first use, so that workers and `parsgd --help` import only what they need.
__getattr__, __dir__, _names = _lazy_loader.attach_stub(__name__, __file__)
_MODULES = "estimators faults machines merges plots rules schedules strategies vectors".split()
__all__ = [name for name in _names if name not in ("__version__", *_MODULES)]
