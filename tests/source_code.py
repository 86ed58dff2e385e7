"""These functions read the project's own source, for the tests of its layers and its style."""

import ast

from tests.oracles import ROOT

LIBRARY = ROOT / "pipeline/tokmill"
COMMAND = ROOT / "jobs/tokmill_jobs"


def tree_of(path):
    return ast.parse(path.read_text("utf-8"))


def imports_of(folder, files="*.py"):
    """Yield the dotted name of all that is imported, also inside functions and only for types."""
    for path in folder.rglob(files):
        yield from imports_in(ast.walk(tree_of(path)))


def imports_in(nodes):
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def nodes_but(node, is_skipped):
    """Walk a tree, and leave out all that is under a skipped node."""
    if is_skipped(node):
        return
    yield node
    for child in ast.iter_child_nodes(node):
        yield from nodes_but(child, is_skipped)
