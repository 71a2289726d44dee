"""The compiled loop over rows, and the strategies that run it on one shared vector."""
