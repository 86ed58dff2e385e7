"""This suite compares the counts of recorded requests with the prompt tokens that OpenAI billed.

The counting rules were fitted to these same requests. So each project is also scored as if its
requests had been left out of the fitting. For that, the counting code is traced. A *step* is one of
its bytecode instructions, as run with the constants of one family of models. A request then counts
as exact only if each of its steps is also taken by an exact request of another project.
"""

import collections
import json
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple
from unittest import mock

from benchmarks.harness import print_table, reference_data

_KINDS = ("text", "name", "tools", "tool_calls", "response_format", "image", "other")
# These files hold the counting rules. Each maps a model to the constants that the file uses.
_CONSTANTS_BY_RULE_FILE = {
    "billed.py": lambda model: model.family,
    "images.py": lambda model: (model.tiles, model.patches),
    "declarations.py": lambda model: None,
    "schemas.py": lambda model: None,
}

Instruction = tuple[CodeType, int]  # a function's code, and an offset in it


class Step(NamedTuple):
    instruction: Instruction
    constants: str | None


class ScoredRequest(NamedTuple):
    project: str
    kind: str
    tokens_off: int
    is_marked_estimated: bool
    cookbook_is_exact: bool
    steps: set[Step]

    @property
    def is_exact(self) -> bool:
        return self.tokens_off == 0


def run(samples: int) -> None:
    print_scores(reference_data() / "chat/billed.jsonl")


def print_scores(path: Path) -> None:
    # The cache of repeated messages is turned off, since it would hide the steps that they take.
    with mock.patch("tokmill.prompts.openai.billed.derived", lambda value, _, work: work(value)):
        requests = [_score(json.loads(line)) for line in path.read_bytes().splitlines()]
    confirming_projects = _projects_that_confirm_each_step(requests)

    def is_confirmed_by_other_projects(request: ScoredRequest) -> bool:
        if not request.is_exact:
            return False
        # An exact request confirms its own steps, so each step needs a second project.
        return all(len(confirming_projects[step]) > 1 for step in request.steps)

    criteria: dict[str, Callable[[ScoredRequest], bool]] = {
        "exact": lambda request: request.is_exact,
        "exact with its project left out": is_confirmed_by_other_projects,
        "within 3": lambda request: request.tokens_off <= 3,
        "marked estimated": lambda request: request.is_marked_estimated,
        "cookbook exact": lambda request: request.cookbook_is_exact,
    }
    groups = {"all": requests}
    for kind in _KINDS:
        groups[kind] = [request for request in requests if request.kind == kind]

    rows = []
    for label, group in groups.items():
        if not group:
            continue
        row = [label, f"{len(group):,}"]
        for criterion in criteria.values():
            passing = [request for request in group if criterion(request)]
            row.append(f"{len(passing) / len(group):.1%}")
        rows.append(row)
    projects = {request.project for request in requests}
    title = f"Billed requests of {len(projects)} projects"
    print_table(title, ["kind", "requests", *criteria], rows)


def _projects_that_confirm_each_step(requests: list[ScoredRequest]) -> dict[Step, set[str]]:
    projects = collections.defaultdict(set)
    for request in requests:
        if request.is_exact:
            for step in request.steps:
                projects[step].add(request.project)
    return projects


def _score(row: dict[str, Any]) -> ScoredRequest:
    from tokmill import count_request

    request = row["request"]
    model = row["model"]
    billed_tokens = row["usage"].get("prompt_tokens", row["usage"].get("input_tokens"))
    cookbook_tokens = count_request(request, model=model, rules="cookbook").tokens
    count, instructions = _traced(lambda: count_request(request, model=model))
    return ScoredRequest(
        project=row["source"],
        kind=row["kind"],
        tokens_off=abs(count.tokens - billed_tokens),
        is_marked_estimated=count.estimated,
        cookbook_is_exact=cookbook_tokens == billed_tokens,
        steps=_as_steps(instructions, model),
    )


def _traced(call: Callable[[], Any]) -> tuple[Any, set[Instruction]]:
    """Return a call's result, and the instructions that it ran in the files with rules."""
    rule_files = tuple(_CONSTANTS_BY_RULE_FILE)
    instructions = set()

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event == "call" and not frame.f_code.co_filename.endswith(rule_files):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode":
            instructions.add((frame.f_code, frame.f_lasti))
        return trace

    sys.settrace(trace)
    try:
        return call(), instructions
    finally:
        sys.settrace(None)


def _as_steps(instructions: set[Instruction], model_name: str) -> set[Step]:
    from tokmill.prompts.openai.families import openai_model

    model = openai_model(model_name)
    constants_by_file = {
        file_name: repr(constants_of(model))
        for file_name, constants_of in _CONSTANTS_BY_RULE_FILE.items()
    }
    steps = set()
    for code, offset in instructions:
        file_name = code.co_filename.rpartition("/")[2]
        steps.add(Step((code, offset), constants_by_file.get(file_name)))
    return steps
