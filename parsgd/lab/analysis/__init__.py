"""Turns the stored runs into figures: a frame of runs, and from it the table."""
