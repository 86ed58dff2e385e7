"""This module makes up a log of coding agents that read this Python's standard library.

Each agent loses its prompt cache in another way. `review` starts its system text with the time, and
`triage` lists its tools in any order. `docs` does nothing wrong, but its users pause for longer
than a short-lived cache keeps a prefix.
"""

import datetime as dt
import json
import random
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

JsonObject = dict[str, Any]

_SESSIONS = 24
_START = dt.datetime(2026, 3, 2, 9, tzinfo=dt.UTC)
_START_SPREAD_SECONDS = 2 * 60 * 60
# Each agent's shortest and longest pause between two turns.
_PAUSE_SECONDS = {"review": (5, 60), "triage": (5, 60), "docs": (60, 900)}
_MODULES = ("argparse", "difflib", "imaplib", "pickle", "shutil", "tarfile")
_STYLE_SAMPLE_LINES = 200
_LINES_PER_READ = 50
_TOOL_DESCRIPTIONS = {
    "read_file": "Read some lines of a file in the repository.",
    "search": "List the lines that match a regular expression.",
    "run_tests": "Run the tests of one module, and give their output.",
    "comment": "Leave a comment on a line for the author to answer.",
}


def write(folder: Path) -> None:
    """Write `agents.jsonl`, with the columns time, agent, replica, request and response."""
    rng = random.Random(0)
    agents = list(_PAUSE_SECONDS)
    rows: list[JsonObject] = []
    for number in range(_SESSIONS):
        agent = agents[number % len(agents)]
        rows.extend(_session(rng, agent))
    rows.sort(key=lambda row: row["time"])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "agents.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")


def _session(rng: random.Random, agent: str) -> Iterator[JsonObject]:
    """Yield a row for each turn of a session. In each turn, the agent reads a part of a module."""
    now = _START + dt.timedelta(seconds=rng.randrange(_START_SPREAD_SECONDS))
    module = rng.choice(_MODULES)
    source_lines = _source_lines(module)
    tools = _tools(rng, agent)
    task = f"Look into report {rng.randrange(1000, 9999)}, which is about {module}."
    messages: list[JsonObject] = [{"role": "user", "content": task}]

    for turn in range(rng.randint(4, 10)):
        call_id = f"toolu_{turn}"
        first_line = rng.randrange(len(source_lines) - _LINES_PER_READ)
        reply = _read_file_call(call_id, module, first_line)
        request = {
            "model": "claude-sonnet-4-5",
            "tools": tools,
            "system": _system_text(agent, now),
            "messages": list(messages),
            "cache_control": {"type": "ephemeral"},
        }
        yield {
            "time": now.isoformat(),
            "agent": agent,
            "replica": rng.choice("ab"),
            "request": request,
            "response": {"type": "message", **reply},
        }
        excerpt = "".join(source_lines[first_line : first_line + _LINES_PER_READ])
        messages.append(reply)
        messages.append(_tool_result(call_id, excerpt))
        now += dt.timedelta(seconds=rng.randint(*_PAUSE_SECONDS[agent]))


def _source_lines(module: str) -> list[str]:
    path = Path(sysconfig.get_path("stdlib"), f"{module}.py")
    return path.read_text("utf-8").splitlines(keepends=True)


def _system_text(agent: str, now: dt.datetime) -> str:
    style_sample = "".join(_source_lines("textwrap")[:_STYLE_SAMPLE_LINES])
    text = f"You are the {agent} agent. Hold all code to the style of this file.\n\n{style_sample}"
    if agent == "review":
        return f"The time is {now:%Y-%m-%d %H:%M:%S}. {text}"
    return text


def _tools(rng: random.Random, agent: str) -> list[JsonObject]:
    names = list(_TOOL_DESCRIPTIONS)
    if agent == "triage":
        names = rng.sample(names, len(names))
    properties = {"path": {"type": "string"}, "line": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    return [
        {"name": name, "description": _TOOL_DESCRIPTIONS[name], "input_schema": schema}
        for name in names
    ]


def _read_file_call(call_id: str, module: str, line: int) -> JsonObject:
    arguments = {"path": f"{module}.py", "line": line}
    block = {"type": "tool_use", "id": call_id, "name": "read_file", "input": arguments}
    return {"role": "assistant", "content": [block]}


def _tool_result(call_id: str, text: str) -> JsonObject:
    block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
    return {"role": "user", "content": [block]}
