"""Newton's method. `iteration.py` has the method, and `strategy.py` puts it on workers."""
