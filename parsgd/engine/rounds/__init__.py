"""Workers and servers that keep their own weights, and exchange messages."""
