"""The method is in `strategy.py`, and its parts are beside it."""
