"""The layout of the package: its layers, the direction of its imports, and what they load."""

import ast
import graphlib
import importlib.util
import inspect
import re
from pathlib import Path

import pytest
from helpers import python

import parsgd

PACKAGE = Path(parsgd.__file__).parent
# A folder may import from the rows below its own. Folders in one row are kept apart, except for
# the imports in WITHIN_A_ROW.
LAYERS = [
    "__main__",
    "cli estimators plots",
    "lab",
    "training",
    "fitted",
    "strategies compressors backends",
    "steps schedules merges faults machines",
    "engine",
    "problem",
    "models rules tracing",
    "data storage",
    "vectors",
    "kernels",
    "support errors",
]
DEPTH = {name: depth for depth, row in enumerate(LAYERS) for name in row.split()}
WITHIN_A_ROW = {("support", "errors"), ("steps", "schedules")}


def imports(path, package=""):
    """The dotted parts of every name that a file imports, wherever the statement stands."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            source = "." * node.level + (node.module or "")
            source = importlib.util.resolve_name(source, package) if package else source
            yield from (f"{source}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def import_graph(root):
    """Maps each module of the package in the folder `root` to those of it that it imports."""
    paths = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in root.rglob("*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for parts in imports(path, ".".join(path.parent.relative_to(root.parent).parts)):
            prefixes = (".".join(parts[: k + 1]) for k in range(len(parts)))
            if found := [prefix for prefix in prefixes if prefix in paths]:
                # An import also runs the packages on its way, unless the importer is inside them.
                on_the_way = {name for name in found if not f"{module}.".startswith(f"{name}.")}
                graph[module] |= {found[-1], *on_the_way} - {module}
    return graph


def find_circle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def test_imports_run_down_the_layers():
    for module, imported in import_graph(PACKAGE).items():
        if module == "parsgd":  # the public names come from every layer
            continue
        own = module.split(".")[1]
        for name in imported:
            if name == "parsgd":  # only the fronts may use the public names
                assert DEPTH[own] <= DEPTH["cli"], module
            elif (other := name.split(".")[1]) != own and (own, other) not in WITHIN_A_ROW:
                assert DEPTH[other] > DEPTH[own], f"{module} imports {name}"


def test_the_root_holds_few_modules_and_every_folder_has_a_layer():
    assert len(list(PACKAGE.glob("*.py"))) <= 8
    assert {module.split(".")[1] for module in import_graph(PACKAGE) if "." in module} == set(DEPTH)


def test_no_imports_form_a_circle():
    assert find_circle(import_graph(PACKAGE)) == []


@pytest.mark.parametrize(
    ("statement", "closes_a_circle"),
    [
        ("import toy.a", True),
        ("from toy.a import f", True),
        ("from toy import a", True),
        ("from .. import a", True),
        ("from ..a import f", True),
        ("from toy import f", True),  # through toy/__init__.py
        ("import toy.other.leaf", True),  # through toy/other/__init__.py
        ("from toy import c", False),
        ("import a", False),
    ],
)
def test_a_circle_inside_a_function_is_found(statement, closes_a_circle, tmp_path):
    files = {
        "__init__.py": "from toy.a import f",
        "a.py": "from toy.inner import b",
        "c.py": "",
        "inner/__init__.py": "",
        "inner/b.py": f"def g():\n    {statement}",
        "other/__init__.py": "import toy.a",
        "other/leaf.py": "",
    }
    for name, text in files.items():
        (tmp_path / "toy" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "toy" / name).write_text(text)
    assert bool(find_circle(import_graph(tmp_path / "toy"))) == closes_a_circle


def test_experiments_use_only_the_public_surface():
    paths = list((Path(__file__).parents[1] / "experiments").rglob("*.py"))
    used = {
        names[1] for path in paths for names in imports(path) if names[0] == "parsgd" and names[1:]
    }
    assert used and used <= set(dir(parsgd))


def test_every_public_name_resolves():
    assert len(parsgd.__all__) > 60 and all(getattr(parsgd, name) for name in dir(parsgd))


def test_only_its_own_folder_uses_a_problems_private_attributes():
    for path in PACKAGE.rglob("*.py"):
        if path.parent.name != "problem":
            assert not re.search(r"(problem|risk)\._[a-z]", path.read_text()), path


def classes_tested(tree):
    """The names that code gives to `isinstance` or `issubclass`, or compares with a `type(...)`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
            yield from re.findall(r"\w+", ast.unparse(node.args[1]))
        elif isinstance(node, ast.Compare) and ast.unparse(node.left).startswith("type("):
            yield from re.findall(r"\w+", ast.unparse(node.comparators))


def descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *descendants(child))]


def test_only_the_independent_optimum_asks_which_model_or_loss_it_has():
    kinds = descendants(parsgd.Model) + descendants(parsgd.Loss)
    names = {kind.__name__ for kind in kinds if kind.__module__.startswith("parsgd.")}
    asking = {
        str(path.relative_to(PACKAGE))
        for path in PACKAGE.rglob("*.py")
        if (names - {"BatchModel"}) & set(classes_tested(ast.parse(path.read_text())))
    }
    assert {path for path in asking if not path.startswith("models/")} == {"lab/optimum.py"}


def test_built_in_strategies_need_no_type_of_the_engine_that_users_lack():
    for kind in parsgd.strategies.BUILT_IN:
        used = (names for names in imports(Path(inspect.getfile(kind))) if "engine" in names)
        assert {names[-1] for names in used if names[-1][0].isupper()} <= set(parsgd.__all__)


@pytest.mark.parametrize("kind", [parsgd.SkipGram, parsgd.BPR])
def test_a_user_could_have_written_the_models_that_draw(kind):
    for *module, name in imports(Path(inspect.getfile(kind))):
        if module[:1] == ["parsgd"]:
            assert name in (parsgd.vectors if module[1] == "vectors" else parsgd).__all__


def test_importing_changes_nothing():
    script = """
import os, signal, sys, threading, warnings, psutil, numpy, numba, scipy.sparse
def state():
    hooks = signal.getsignal(2), list(warnings.filters), sys.excepthook
    return dict(os.environ), hooks, threading.active_count(), numpy.geterr()
before = state()
import parsgd
parsgd.run, parsgd.load, parsgd.Hogwild(), parsgd.MPI()
heavy = {"matplotlib", "sklearn", "mpi4py"} & set(sys.modules)
print(before == state(), psutil.Process().children(), heavy)
"""
    assert python("-c", script).stdout == "True [] set()\n"


def test_help_needs_no_numba():
    for line in (["--help"], ["run", "--help"], ["compare", "--help"]):
        done = python("-X", "importtime", "-m", "parsgd", *line)
        assert "Usage" in done.stdout and "numba" not in done.stderr and "numpy" not in done.stderr


def test_a_worker_imports_little():
    script = """
import sys, parsgd.backends.processes.worker, parsgd.strategies
print({"pandas", "matplotlib", "tqdm", "sklearn", "scipy.sparse"} & set(sys.modules))
"""
    assert python("-c", script).stdout == "set()\n"
