"""The names of the tables, figures and pages that are made from a result or a study."""

HISTORY, PAGE, CURVE, TIMELINE = "history.csv", "report.html", "convergence", "timeline"
TABLES = ("table.csv", "runs.csv", HISTORY, "summary.md")
IMAGE_FORMATS = ("png", "svg", "pdf")
FIGURES = (
    *("convergence-time", "convergence-samples", "convergence-bytes", "test-metric"),
    *("throughput", "speedup", "staleness", "breakdown", "steps"),
)
NAMES = (*TABLES, PAGE, *(f"{name}.{form}" for name in (CURVE, *FIGURES) for form in IMAGE_FORMATS))
