"""This module makes up a folder of Claude Code's transcripts, for the `chat` suite.

The kinds of line, their shares and their sizes are those of real sessions. One line in five is a
call, most lines are short, and the few long results of tools have half of the bytes. A session
has one long file, and a short one for each of its subagents.
"""

import datetime as dt
import json
import math
import random
import string
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

JsonObject = dict[str, Any]

SESSIONS = 150
_SUBAGENTS = 3  # of each session
_PROJECTS = 5
_MEDIAN_STEPS = 156  # of a session; this makes 500 MB in all
_MEDIAN_STEPS_OF_SUBAGENT = 8
_EDITED_FILES = 200  # of each project
_HOOKS_PER_TOOL = 5
_FIRST_TIME = dt.datetime(2026, 2, 11, tzinfo=dt.UTC)
_MAIN_MODEL = "claude-opus-4-6"
_SUBAGENT_MODEL = "claude-haiku-4-5-20251001"
_SOURCE_LINES = (
    "  def changeset(%{name}{{}} = {name}, attributes) do",
    '    assert render(view) =~ "{name}"',
    '    {name} = Map.get(options, "{name}", [])',
    "  # The {name} is kept until its owner has gone → see below.",
    "lib/shop/{name}.ex:42: warning: this clause cannot match",
    "  end",
    "",
)


def write_transcripts(folder: Path | str) -> None:
    rng = random.Random(0)
    text = _source_text(rng)
    for number in range(SESSIONS):
        project = f"shop-{number % _PROJECTS}"
        session = _Session(rng, text, project, _FIRST_TIME + dt.timedelta(hours=4 * number))
        session.write(Path(folder, project))


def _source_text(rng: random.Random) -> str:
    """Return text that has the quotes and line ends of code, which JSON must escape."""
    lines = []
    for _ in range(20_000):
        name = "".join(rng.choices(string.ascii_lowercase, k=rng.randrange(3, 14)))
        lines.append(rng.choice(_SOURCE_LINES).format(name=name))
    return "\n".join(lines)


def _write_lines(path: Path, lines: list[JsonObject]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        for line in lines:
            print(json.dumps(line, ensure_ascii=False, separators=(",", ":")), file=file)


class _Session:
    """A session is a run of steps. In each, the model replies and a tool is run."""

    def __init__(self, rng: random.Random, text: str, project: str, start: dt.datetime) -> None:
        self._rng = rng
        self._source = text
        self._project = project
        self._time = start
        self._id = self._uuid()
        self._last_uuid: str | None = None
        self._backups: JsonObject = {}

    def write(self, folder: Path) -> None:
        lines = [self._line("user", message={"role": "user", "content": self._text(1200)})]
        for step in range(self._size(_MEDIAN_STEPS, spread=0.4)):
            lines += self._step(step, _MAIN_MODEL)
        for number in range(_SUBAGENTS):
            agent = self._word("a", 6)
            of_agent = list(self._subagent(agent))
            _write_lines(folder / self._id / "subagents" / f"agent-{agent}.jsonl", of_agent)
            if number == 0:
                lines += self._echoes(agent, of_agent)
        _write_lines(folder / f"{self._id}.jsonl", lines)

    def _subagent(self, agent: str) -> Iterator[JsonObject]:
        for step in range(self._size(_MEDIAN_STEPS_OF_SUBAGENT, spread=0.8)):
            for line in self._step(step, _SUBAGENT_MODEL):
                yield line | {"isSidechain": True, "agentId": agent}

    def _echoes(self, agent: str, lines: list[JsonObject]) -> Iterator[JsonObject]:
        """Yield the lines by which the session's own file repeats a subagent's messages."""
        prompt = self._text(500)
        for line in lines:
            if "message" in line:
                echo = {name: line[name] for name in ("type", "timestamp", "message", "uuid")}
                yield self._progress("agent_progress", message=echo, prompt=prompt, agentId=agent)

    def _step(self, step: int, model: str) -> Iterator[JsonObject]:
        rng = self._rng
        tool_use = self._word("toolu_01", 22)
        yield from self._reply(step, model, tool_use)
        for _ in range(_HOOKS_PER_TOOL + rng.randrange(3)):
            yield self._progress(
                "hook_progress",
                hookEvent="PostToolUse",
                hookName="PostToolUse:Edit",
                command="${CLAUDE_PLUGIN_ROOT}/scripts/after-tool.sh",
            )
        if rng.random() < 0.2:
            for second in range(rng.randrange(12)):
                output = self._text(100)
                yield self._progress(
                    "bash_progress", output=output, fullOutput=output, elapsedTimeSeconds=second
                )
        yield self._tool_result(tool_use)
        if rng.random() < 0.12:
            yield self._snapshot()
        if rng.random() < 0.03:
            yield self._line("system", subtype="turn_duration", durationMs=rng.randrange(10**6))

    def _reply(self, step: int, model: str, tool_use: str) -> Iterator[JsonObject]:
        """Yield a line for each block of one message. All have its id and its usage."""
        arguments = {"command": self._text(200)}
        blocks = [
            {"type": "thinking", "thinking": self._text(200), "signature": self._word("E", 300)},
            {"type": "text", "text": self._text(120)},
            {"type": "tool_use", "id": tool_use, "name": "Bash", "input": arguments},
        ]
        message_id = self._word("msg_01", 22)
        request_id = self._word("req_01", 22)
        usage = self._usage(step)
        for block in blocks[self._rng.randrange(len(blocks)) :]:
            message = {
                "model": model,
                "id": message_id,
                "type": "message",
                "role": "assistant",
                "content": [block],
                "stop_reason": None,
                "stop_sequence": None,
                "usage": usage,
            }
            yield self._line("assistant", message=message, requestId=request_id)

    def _usage(self, step: int) -> JsonObject:
        written = self._size(800)
        return {
            "input_tokens": self._rng.randrange(1, 5),
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": 20_000 + 900 * (step % 160),
            "cache_creation": {
                "ephemeral_5m_input_tokens": 0,
                "ephemeral_1h_input_tokens": written,
            },
            "output_tokens": self._size(20),
            "service_tier": "standard",
            "inference_geo": "not_available",
        }

    def _tool_result(self, tool_use: str) -> JsonObject:
        output = self._text(1100, spread=1.5)
        block = {"tool_use_id": tool_use, "type": "tool_result", "content": output}
        return self._line(
            "user",
            message={"role": "user", "content": [block]},
            toolUseResult={"stdout": output, "stderr": "", "interrupted": False, "isImage": False},
            sourceToolAssistantUUID=self._uuid(),
        )

    def _snapshot(self) -> JsonObject:
        """A snapshot lists all the files that the session has edited so far."""
        edited = f"lib/{self._project}/module_{self._rng.randrange(_EDITED_FILES)}.ex"
        backup = {"backupFileName": self._word("", 16), "version": 1, "backupTime": self._now()}
        self._backups = self._backups | {edited: backup}
        return {
            "type": "file-history-snapshot",
            "messageId": self._uuid(),
            "snapshot": {"trackedFileBackups": self._backups, "timestamp": self._now()},
            "isSnapshotUpdate": True,
        }

    def _progress(self, kind: str, **data: Any) -> JsonObject:
        tool_use = self._word("toolu_01", 22)
        return self._line(
            "progress", data={"type": kind, **data}, parentToolUseID=tool_use, toolUseID=tool_use
        )

    def _line(self, kind: str, **fields: Any) -> JsonObject:
        parent = self._last_uuid
        self._last_uuid = self._uuid()
        return {
            "parentUuid": parent,
            "isSidechain": False,
            "userType": "external",
            "cwd": f"/home/ada/projects/{self._project}/worktrees/main",
            "sessionId": self._id,
            "version": "2.1.39",
            "gitBranch": "main",
            "slug": "quiet-folding-harbour",
            "type": kind,
            **fields,
            "uuid": self._last_uuid,
            "timestamp": self._now(),
        }

    def _now(self) -> str:
        self._time += dt.timedelta(milliseconds=self._rng.randrange(2000))
        return self._time.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def _size(self, median: int, spread: float = 1.0) -> int:
        """Draw a size from a distribution with a long tail."""
        return math.ceil(self._rng.lognormvariate(math.log(median), spread))

    def _text(self, median_size: int, spread: float = 1.0) -> str:
        start = self._rng.randrange(len(self._source) // 2)
        return self._source[start : start + self._size(median_size, spread)]

    def _word(self, prefix: str, letters: int) -> str:
        return prefix + self._rng.randbytes(letters // 2).hex()

    def _uuid(self) -> str:
        return str(uuid.UUID(int=self._rng.getrandbits(128)))
