"""Which configurations a study compares."""
