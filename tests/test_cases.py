"""Each folder under cases/ has a small model-written input, and a case.json with its result.

`args` is what follows `tokmill`, and is run in that folder. In it, a name such as {qwen3} is an
open model's tokenizer. `expect` has values of the summary, by their dotted paths, and `exit` the
status if it is not 0. A case that must be refused has `or_refused`, a word of the error.
"""

import json
import shutil
from pathlib import Path

import pytest

CASES = sorted((Path(__file__).parent / "cases").rglob("case.json"))


def value_at(summary, path):
    value = summary
    for key in path.split("."):
        value = value[int(key)] if isinstance(value, list) else value[key]
    return value


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.parent.name)
def test_a_case_gives_its_result(path, request, tmp_path, monkeypatch, tokmill_cli):
    case = json.loads(path.read_text("utf-8"))
    arguments = []
    for argument in case["args"]:
        if argument.startswith("{"):
            argument = request.getfixturevalue("open_tokenizers") / argument.strip("{}")
        arguments.append(argument)
    shutil.copytree(path.parent, tmp_path / "case", ignore=shutil.ignore_patterns(path.name))
    monkeypatch.chdir(tmp_path / "case")

    run = tokmill_cli(*arguments, "--json")
    if "expect" not in case:
        run.refused(2, case["or_refused"])
        return
    assert run.status == case.get("exit", 0), run.stderr
    summary = run.summary
    assert {name: value_at(summary, name) for name in case["expect"]} == case["expect"]
