"""Made-up prompts and replies, cut from this Python's standard library.

The tasks differ in how much of the reply is in the prompt: nearly all, some, or next to none.
"""

import ast
import random
import sysconfig
import textwrap
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

_MODULES = ("calendar", "difflib", "ftplib", "heapq", "imaplib", "shutil", "smtplib", "statistics")
_FUNCTIONS = 60


def write(folder: Path) -> None:
    """`replies.parquet`, with the columns prompt, reply and task."""
    chance = random.Random(0)
    functions = chance.sample(list(_documented_functions()), _FUNCTIONS)
    rows = [row for module, function in functions for row in _tasks(module, function)]
    chance.shuffle(rows)
    columns = [pa.array(column) for column in zip(*rows, strict=True)]
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, ["task", "prompt", "reply"]), folder / "replies.parquet")


def _documented_functions() -> Iterator[tuple[str, ast.FunctionDef]]:
    for module in _MODULES:
        source = Path(sysconfig.get_path("stdlib"), f"{module}.py").read_bytes()
        for node in ast.walk(ast.parse(source)):
            if not (isinstance(node, ast.FunctionDef) and node.args.args):
                continue
            if len(node.body) > 2 and len(ast.get_docstring(node) or "") > 120:
                yield module, node


def _tasks(module: str, function: ast.FunctionDef) -> Iterator[tuple[str, str, str]]:
    manual, name = ast.get_docstring(function) or "", function.name
    function.body = function.body[1:]
    code, old = ast.unparse(function), function.args.args[-1].arg
    yield "explain", f"What does {module}'s {name} do?", " ".join(manual.split())
    header = f"def {name}({ast.unparse(function.args)}):"
    yield "write", f"Write this function.\n\n{header}\n{textwrap.indent(manual, '    ')}", code
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and node.id == old:
            node.id = "subject"
    function.args.args[-1].arg = "subject"
    yield "edit", f"Rename {old} to subject.\n\n{code}", ast.unparse(function)
