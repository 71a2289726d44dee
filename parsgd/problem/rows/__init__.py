"""The training rows: their statistics, their order in memory, and who holds them."""
