"""The version, kept apart so that a module can read it without importing the whole package."""

__version__ = "0.4.0"
