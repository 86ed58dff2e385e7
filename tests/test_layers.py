"""The source keeps to the layers of docs/architecture.md."""

import ast
import graphlib
import pkgutil
import re

import pytest

import tokmill
from tests.source_code import COMMAND, LIBRARY, imports_in, imports_of, nodes_but, tree_of

# Each may import those after it.
ROOMS = [
    "tasks",
    "runner",
    "training",
    "traffic",
    "serving",
    "prices",
    "prompts",
    "calls",
    "inputs",
    "logits",
    "bpe",
    "jit",
    "base",
]
KNOW_NOTHING_OF_TOKENS = {"runner", "inputs", "jit", "base"}
JOBS = sorted(found.name for found in pkgutil.iter_modules([LIBRARY / "tasks"]) if found.ispkg)


def test_every_package_has_its_place_among_the_rooms():
    assert {found.name for found in pkgutil.iter_modules(tokmill.__path__)} == set(ROOMS)


@pytest.mark.parametrize("room", ROOMS)
def test_imports_point_one_way(room):
    imported = set(imports_of(LIBRARY / room))
    used = {name.split(".")[1] for name in imported if name.startswith("tokmill.")}
    assert used <= set(ROOMS[ROOMS.index(room) :])
    assert room not in KNOW_NOTHING_OF_TOKENS or used <= KNOW_NOTHING_OF_TOKENS
    assert not {name.split(".")[0] for name in imported} & {"tokmill_jobs", "click", "rich"}


@pytest.mark.parametrize("job", JOBS)
def test_no_job_imports_another(job):
    others = [name for name in JOBS if name != job]
    forbidden = tuple(
        f"{top}.{name}." for top in ("tokmill.tasks", "tokmill_jobs") for name in others
    )
    imported = {*imports_of(LIBRARY / "tasks" / job), *imports_of(COMMAND / job)}
    assert [name for name in imported if f"{name}.".startswith(forbidden)] == []


def test_only_traffic_decides_which_calls_repeat_or_failed():
    """A job that read these fields of a `Call` would be deciding that for itself."""
    deciding = re.compile(r"\.(identity|second_identity|covers|covered_by)\b|\bcall\.outcome\b")
    sources = (LIBRARY / "tasks").rglob("*.py")
    assert [path for path in sources if deciding.search(path.read_text("utf-8"))] == []


def string_lookups(tree):
    for node in ast.walk(tree):
        key = None
        if isinstance(node, ast.Subscript) and ast.unparse(node.value) != "Literal":
            key = node.slice
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".get") and node.args:
            key = node.args[0]
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            yield node
        if isinstance(key, ast.JoinedStr) or isinstance(getattr(key, "value", None), str):
            yield node


@pytest.mark.parametrize("job", JOBS)
def test_no_view_looks_into_a_summary_by_string(job):
    """A view reads the fields of its job's summary, so that mypy checks each of them."""
    found = [
        f"{path.name}:{node.lineno}: {ast.unparse(node)}"
        for path in (COMMAND / job).rglob("*.py")
        for node in string_lookups(tree_of(path))
    ]
    assert found == []


def module_files():
    files = {}
    for top in (LIBRARY, COMMAND):
        for path in top.rglob("*.py"):
            parts = path.relative_to(top.parent).with_suffix("").parts
            files[".".join(parts).removesuffix(".__init__")] = path
    return files


def is_only_for_types(node):
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def test_no_imports_go_round_at_run_time():
    """This counts the imports inside functions too, but for a job's options loading its work."""
    files = module_files()
    graph = {}
    for module, path in files.items():
        imported = set()
        for name in imports_in(nodes_but(tree_of(path), is_only_for_types)):
            imported.add(name if name in files else name.rpartition(".")[0])
        if module.removeprefix("tokmill.tasks.") in JOBS:
            imported.discard(f"{module}.job")
        graph[module] = (imported & files.keys()) - {module}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(files)


def test_what_is_private_to_numba_is_in_one_file():
    def private_imports(files):
        names = imports_of(LIBRARY, files)
        return [n for n in names if n.startswith("numba.core.") and n != "numba.core.cgutils"]

    assert private_imports("*.py") == private_imports("numba_private.py")
