"""This module makes up prompts and replies from functions of this Python's standard library.

The tasks differ in how much of the reply is in the prompt: nearly all for `edit`, some for `write`,
and next to none for `explain`.
"""

import ast
import random
import sysconfig
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

_MODULES = ("calendar", "difflib", "ftplib", "heapq", "imaplib", "shutil", "smtplib", "statistics")
_FUNCTIONS = 60
_NEW_PARAMETER_NAME = "subject"


class _Row(NamedTuple):
    task: str
    prompt: str
    reply: str


def write(folder: Path) -> None:
    """Write `replies.parquet`, with the columns task, prompt and reply."""
    rng = random.Random(0)
    rows: list[_Row] = []
    for module, function in rng.sample(list(_documented_functions()), _FUNCTIONS):
        rows.extend(_tasks_about(module, function))
    rng.shuffle(rows)
    folder.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pylist([row._asdict() for row in rows])
    pq.write_table(table, folder / "replies.parquet")


def _documented_functions() -> Iterator[tuple[str, ast.FunctionDef]]:
    """Yield each function that is large enough for the tasks, with the name of its module."""
    for module in _MODULES:
        source = Path(sysconfig.get_path("stdlib"), f"{module}.py").read_bytes()
        for node in ast.walk(ast.parse(source)):
            if not isinstance(node, ast.FunctionDef):
                continue
            docstring = ast.get_docstring(node) or ""
            if node.args.args and len(node.body) > 2 and len(docstring) > 120:
                yield module, node


def _tasks_about(module: str, function: ast.FunctionDef) -> list[_Row]:
    """Make up one task of each kind. This changes the function's tree."""
    docstring = ast.get_docstring(function) or ""
    del function.body[0]  # the docstring
    code = ast.unparse(function)
    signature = f"def {function.name}({ast.unparse(function.args)}):"
    old_name = _rename_last_parameter(function)
    return [
        _Row(
            task="explain",
            prompt=f"What does {module}'s {function.name} do?",
            reply=" ".join(docstring.split()),
        ),
        _Row(
            task="write",
            prompt=f"Write this function.\n\n{signature}\n{textwrap.indent(docstring, '    ')}",
            reply=code,
        ),
        _Row(
            task="edit",
            prompt=f"Rename {old_name} to {_NEW_PARAMETER_NAME}.\n\n{code}",
            reply=ast.unparse(function),
        ),
    ]


def _rename_last_parameter(function: ast.FunctionDef) -> str:
    """Rename the parameter and its uses, and return its old name."""
    parameter = function.args.args[-1]
    old_name = parameter.arg
    parameter.arg = _NEW_PARAMETER_NAME
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and node.id == old_name:
            node.id = _NEW_PARAMETER_NAME
    return old_name
