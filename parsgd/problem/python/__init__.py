"""The mean loss of a model in Python, which computes a whole batch at once."""
