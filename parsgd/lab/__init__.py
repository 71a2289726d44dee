"""Studies: fair comparisons of strategies.

`comparison.compare` expands its arguments (`design/`), and `sweep.py` has them tuned (`tuning/`)
and run (`running/`). `Results` makes frames of the runs (`analysis/`), and shows those
(`display/`, `plots/`).
"""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["plots"])[0]  # it needs Matplotlib
