"""Keeps a subclass from inheriting a promise about code that it has replaced."""

import inspect


def forget_if_overridden(kind: type, base: type, promises: str, methods: str) -> None:
    """Reset each promise to `base`'s, if a new class has other `methods` than the one that made it.

    Both are names with spaces between them. Helpers that `base` lacks count among the methods.
    """
    for promise in promises.split():
        author = next(owner for owner in kind.__mro__ if promise in vars(owner))
        functions = inspect.getmembers(author, inspect.isfunction)
        helpers = [name for name, _ in functions if not hasattr(base, name)]
        names = *methods.split(), *helpers
        if any(getattr(kind, name, None) is not getattr(author, name, None) for name in names):
            setattr(kind, promise, vars(base)[promise])
