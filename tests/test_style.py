"""Outside the kernels, the source has one thought to a line. These are the rules a test can see."""

import ast

from tests.source_code import COMMAND, LIBRARY, nodes_but, tree_of

KERNEL_DECORATORS = {"kernel", "inlined", "entry_point"}


def is_kernel(node):
    if not isinstance(node, ast.FunctionDef):
        return False
    return not KERNEL_DECORATORS.isdisjoint(map(ast.unparse, node.decorator_list))


def lines_where(is_fault):
    return [
        f"{path}:{node.lineno}"
        for top in (LIBRARY, COMMAND)
        for path in top.rglob("*.py")
        for node in nodes_but(tree_of(path), is_kernel)
        if is_fault(node)
    ]


def assigns_several_values(node):
    """A swap, as in `a, b = b, a`, is one thought."""
    if not isinstance(node, ast.Assign):
        return False
    target = node.targets[0]
    if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
        return set(map(ast.unparse, target.elts)) != set(map(ast.unparse, node.value.elts))
    return len(node.targets) > 1


def is_truth_value(node):
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) in ("bool", "isinstance", "any", "all")
    if isinstance(node, ast.Name | ast.Attribute):
        return ast.unparse(node).rpartition(".")[2].lstrip("_").startswith(("is_", "has_"))
    return isinstance(node, ast.Compare)


def multiplies_by_a_truth_value(node):
    is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
    return is_product and (is_truth_value(node.left) or is_truth_value(node.right))


def test_a_statement_assigns_one_value():
    assert lines_where(assigns_several_values) == []


def test_nothing_is_multiplied_by_a_truth_value():
    assert lines_where(multiplies_by_a_truth_value) == []
