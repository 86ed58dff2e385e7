"""Counts of recorded requests against the prompt tokens that OpenAI billed for them.

The rules were fitted to these requests, so each project is also scored as if it had been left out.
A rule is a step of the counting code, as one family of models takes it. A request then counts as
exact only if, for every step that it takes, an exact request of another project takes it too.
"""

import collections
import json
import sys
from collections.abc import Hashable
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from unittest import mock

from benchmarks import harness

_KINDS = ("text", "name", "tools", "tool_calls", "response_format", "image", "other")
# The files that hold rules, and the part of a model that has their constants.
_RULES = {
    "billed.py": lambda model: model.family,
    "images.py": lambda model: (model.tiles, model.patches),
    "declarations.py": lambda model: None,
    "schemas.py": lambda model: None,
}


class Scored(NamedTuple):
    project: str
    kind: str
    distance: int
    is_marked: bool
    cookbook_is_exact: bool
    steps: set[Hashable]


def run(samples: int) -> None:
    print_scores(harness.folder_from("TOKMILL_REFERENCE_DATA") / "chat/billed.jsonl")


def print_scores(path: Path) -> None:
    # What is remembered of a repeated message would hide the steps that counting it takes.
    with mock.patch("tokmill.prompts.openai.billed.derived", lambda value, _, work: work(value)):
        scored = [_scored(json.loads(line)) for line in path.read_bytes().splitlines()]
    witnesses = collections.defaultdict(set)
    for one in scored:
        for step in () if one.distance else one.steps:
            witnesses[step].add(one.project)
    tests = {
        "exact": lambda one: not one.distance,
        "exact with its project left out": lambda one: (
            not one.distance and all(len(witnesses[step]) > 1 for step in one.steps)
        ),
        "within 3": lambda one: one.distance <= 3,
        "marked estimated": lambda one: one.is_marked,
        "cookbook exact": lambda one: one.cookbook_is_exact,
    }
    rows = []
    for kind in ("all", *_KINDS):
        if some := [one for one in scored if kind in ("all", one.kind)]:
            shares = (f"{sum(map(test, some)) / len(some):.1%}" for test in tests.values())
            rows.append([kind, f"{len(some):,}", *shares])
    projects = len({one.project for one in scored})
    harness.print_table(
        f"Billed requests of {projects} projects", ["kind", "requests", *tests], rows
    )


def _scored(row: dict[str, Any]) -> Scored:
    from tokmill import count_request
    from tokmill.prompts.openai.families import openai_model

    request, model, taken = row["request"], row["model"], set()
    billed = row["usage"].get("prompt_tokens", row["usage"].get("input_tokens"))
    cookbook = count_request(request, model=model, rules="cookbook").tokens

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event == "call" and not frame.f_code.co_filename.endswith(tuple(_RULES)):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode":
            taken.add((frame.f_code, frame.f_lasti))
        return trace

    sys.settrace(trace)
    try:
        counted = count_request(request, model=model)
    finally:
        sys.settrace(None)
    constants = {name: repr(part(openai_model(model))) for name, part in _RULES.items()}
    steps = {(code, at, constants.get(code.co_filename.rpartition("/")[2])) for code, at in taken}
    distance = abs(counted.tokens - billed)
    return Scored(
        row["source"], row["kind"], distance, counted.estimated, cookbook == billed, steps
    )
