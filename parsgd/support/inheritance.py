"""Keeps a subclass from inheriting a promise about code that it has replaced."""


def forget_if_overridden(kind: type, base: type, known: str, methods: str) -> None:
    """If a new class has one of the `methods` of its own, reset what is `known` to `base`'s.

    Both are names with spaces between them. What the new class states itself stays. A method from
    a mixin counts as its own.
    """
    order = kind.__mro__

    def place(name: str) -> int:
        return next((k for k, owner in enumerate(order) if name in vars(owner)), len(order))

    newest = min(map(place, methods.split()))
    for name in known.split():
        if newest < place(name):
            setattr(kind, name, vars(base)[name])
