"""The strategies that a study tries if the user names none."""

from parsgd.backends import Backend
from parsgd.problem.problem import Problem


def _merges_by_curvature(problem: Problem) -> bool:
    return problem.model.is_plain and not problem.l1


def to_compare(problem: Problem, backend: Backend) -> list[str]:
    """The classic methods, which show what synchronising and locking cost, and the best ones."""
    names = ["sequential", "synchronous"]
    names += ["parameter-server"] if backend.ranks() else ["master", "locked", "hogwild"]
    if not backend.ranks() and problem.risk.usual_batch == 1:
        names.append("buffered-hogwild")
    if _merges_by_curvature(problem):
        names.append("curvature-merge")
    return names


def to_recommend(problem: Problem, is_parallel: bool) -> list[str]:
    """Those that may be the quickest."""
    names = ["sequential"]
    if is_parallel:
        merging = "curvature-merge" if _merges_by_curvature(problem) else "synchronous"
        names += [merging, "hogwild", "buffered-hogwild"]
    if problem.model.linear and problem.loss != "hinge":
        names += [f"{name}:rule=saga" for name in names if name not in ("synchronous", "hogwild")]
    has_dual = problem.model.is_plain and problem.risk.loss.has("dual_step")
    if has_dual and problem.l2 > 0 and not problem.l1:
        names.append("dual-ascent")
    return names
