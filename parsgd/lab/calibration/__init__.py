"""Gives a simulator the costs of a real machine."""
