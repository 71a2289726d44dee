"""Finds the best step, period or batch size. All configurations get the same budget."""
