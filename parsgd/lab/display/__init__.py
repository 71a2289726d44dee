"""Shows a study to people: its table as text, its findings and its report."""
