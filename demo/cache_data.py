"""A made-up log of coding agents that read this Python's standard library.

The `review` agent starts its system text with the time, and `triage` lists its tools in any order.
`docs` does nothing wrong, but its users pause for longer than a short-lived cache keeps a prefix.
"""

import datetime as dt
import json
import random
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Object = dict[str, Any]

_START = dt.datetime(2026, 3, 2, 9, tzinfo=dt.UTC)
_PAUSES = {"review": (5, 60), "triage": (5, 60), "docs": (60, 900)}  # seconds between turns
_MODULES = ("argparse", "difflib", "imaplib", "pickle", "shutil", "tarfile")
_SESSIONS = 24
_TOOLS = {
    "read_file": "Read some lines of a file in the repository.",
    "search": "List the lines that match a regular expression.",
    "run_tests": "Run the tests of one module, and give their output.",
    "comment": "Leave a comment on a line for the author to answer.",
}


def write(folder: Path) -> None:
    """`agents.jsonl`, with the columns time, agent, replica, request and response."""
    chance, agents = random.Random(0), list(_PAUSES)
    rows = [row for n in range(_SESSIONS) for row in _session(chance, agents[n % len(agents)])]
    rows.sort(key=lambda row: row["time"])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "agents.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")


def _source(module: str) -> list[str]:
    return Path(sysconfig.get_path("stdlib"), f"{module}.py").read_text("utf-8").splitlines(True)


def _tool(name: str) -> Object:
    properties = {"path": {"type": "string"}, "line": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    return {"name": name, "description": _TOOLS[name], "input_schema": schema}


def _session(chance: random.Random, agent: str) -> Iterator[Object]:
    now, module = _START + dt.timedelta(seconds=chance.randrange(7200)), chance.choice(_MODULES)
    model = "".join(_source("textwrap")[:200])
    system = f"You are the {agent} agent. Hold all code to the style of this file.\n\n{model}"
    names = chance.sample(list(_TOOLS), len(_TOOLS)) if agent == "triage" else _TOOLS
    task = f"Look into report {chance.randrange(1000, 9999)}, which is about {module}."
    messages, lines = list[Object]([{"role": "user", "content": task}]), _source(module)
    for turn in range(chance.randint(4, 10)):
        stamp = f"The time is {now:%Y-%m-%d %H:%M:%S}. " * (agent == "review")
        line, call_id = chance.randrange(len(lines) - 50), f"toolu_{turn}"
        call = {"name": "read_file", "input": {"path": f"{module}.py", "line": line}}
        reply = {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, **call}]}
        request = {
            "model": "claude-sonnet-4-5",
            "tools": list(map(_tool, names)),
            "system": stamp + system,
            "messages": list(messages),
            "cache_control": {"type": "ephemeral"},
        }
        yield {
            "time": now.isoformat(),
            "agent": agent,
            "replica": chance.choice("ab"),
            "request": request,
            "response": {"type": "message", **reply},
        }
        result = {"tool_use_id": call_id, "content": "".join(lines[line : line + 50])}
        messages += [reply, {"role": "user", "content": [{"type": "tool_result", **result}]}]
        now += dt.timedelta(seconds=chance.randint(*_PAUSES[agent]))
