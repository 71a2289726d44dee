"""The mean loss of a compiled model, and all that formulas say about it."""
