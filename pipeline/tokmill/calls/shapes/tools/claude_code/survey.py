"""This module finds, for each line of a file, what its call depends on in the other lines."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from tokmill.calls.json_values import Object, identifier, identifier_in, object_in
from tokmill.calls.shapes.tools.claude_code import lines, messages, series, side_calls, totals
from tokmill.calls.shapes.tools.claude_code.messages import Draft
from tokmill.calls.shapes.tools.claude_code.series import Statement
from tokmill.calls.shapes.tools.claude_code.totals import Tokens, Total

# A later line may have the same block again, with more of its text. This much of it tells.
_START_OF_A_TEXT = 40
_HELD = Draft(is_held=True)
_SUPERSEDED = Draft()


class Finding(msgspec.Struct, gc=False):
    """This is what the file says of one line. A transcript's line with final usage needs none."""

    # These three are the latest of the line's session.
    folder: Any = None
    time: Any = None
    model: Any = None

    draft: Draft | None = None  # for a message whose usage is not final
    opening: Object | None = None  # for the event that ends a partial message
    statements: Sequence[Statement] = ()  # for a total


class _OpenLine(NamedTuple):
    """This is a line of a message for which no line has had the final usage."""

    message: Object
    finding: Finding
    is_aborted: bool


def _leave_unfinished(open_lines: list[_OpenLine]) -> None:
    """Give the whole reply of a message to the line that will count."""
    blocks = {}
    for line in open_lines:
        for block in messages.written_blocks(line.message):
            text = str(block.get("id") or block.get("text") or block.get("thinking"))
            blocks[str(block.get("type")), text[:_START_OF_A_TEXT]] = block
    best = max(reversed(open_lines), key=lambda line: messages.output_tokens_of(line.message))
    best.finding.draft = Draft(blocks=list(blocks.values()))


class _Session:
    """This follows the lines of one session, of which a file may have several."""

    def __init__(self, *, sees_whole_file: bool) -> None:
        self._folder: Any = None
        self._time: Any = None
        self._model: Any = None
        self._results = series.Results(sees_whole_file=sees_whole_file)
        self._openings: dict[str | None, Object] = {}  # the latest partial message of each agent
        self._finished: set[str] = set()  # the ids of the messages that have had their final usage
        # These tell of the lines since the latest total.
        self._open: dict[object, list[_OpenLine]] = {}
        self._printed_prompts: dict[object, Tokens] = {}
        self._had_subagents = False
        self._is_in_turn = False

    def read(self, line: Object) -> Finding | None:
        self._folder = line.get("cwd") or self._folder
        self._time = line.get("timestamp") or self._time
        if message := lines.message_in(line):
            return self._read_message(line, message)

        finding = Finding(self._folder, self._time, self._model)
        if totals.is_total(line):
            self._read_total(Total(line), finding)
        elif lines.closing_event_in(line):
            finding.opening = self._openings.get(identifier_in(line, "parent_tool_use_id"))
            if finding.opening:
                self._finish(identifier_in(finding.opening, "id"))
        elif start := lines.start_of_run_in(line):
            self._start_turn(start)
        elif lines.is_task_event(line) or side_calls.is_subagents_result(
            lines.tool_result_in(line)
        ):
            self._had_subagents = True
        return finding

    def close(self) -> None:
        """No total will hold the messages that are open now."""
        for open_lines in self._open.values():
            _leave_unfinished(open_lines)
        self._open = {}
        self._printed_prompts = {}

    def _start_turn(self, start: Object) -> None:
        if self._is_in_turn:  # The run before was killed, so no result has its usage.
            self.close()
        self._folder = start.get("cwd") or self._folder
        self._model = start.get("model") or self._model

    def _read_message(self, line: Object, message: Object) -> Finding | None:
        message_id = identifier(message.get("id"))
        is_printed = lines.is_printed(line)
        if "parent_tool_use_id" not in line:
            self._model = message.get("model")
        if is_printed:
            self._note_printed(line, message, message_id)

        if messages.has_final_usage(message, line):
            self._finish(message_id)
            return Finding(self._folder, self._time) if is_printed else None
        finding = Finding(self._folder, self._time, draft=_SUPERSEDED)
        if message_id not in self._finished:
            open_line = _OpenLine(message, finding, messages.is_aborted(line))
            self._open.setdefault(message_id or object(), []).append(open_line)
        return finding

    def _note_printed(self, line: Object, message: Object, message_id: str | None) -> None:
        subagent = identifier_in(line, "parent_tool_use_id")
        if subagent:
            self._had_subagents = True
        else:
            self._is_in_turn = True
        if "event" in line:
            self._openings[subagent] = message
        figures = messages.prompt_figures(object_in(message, "usage"))
        self._printed_prompts[message_id] = Tokens(*figures)

    def _finish(self, message_id: str | None) -> None:
        if message_id:
            self._finished.add(message_id)
            self._open.pop(message_id, None)

    def _statements(self, total: Total) -> list[Statement]:
        if total.line.get("type") == "cost-state":
            return [series.of_saved_state(total)]
        if totals.GROWTH in total.line:
            return series.of_result_with_growth(total)
        printed = Tokens.sum_of(self._printed_prompts.values())
        return [self._results.add(total, printed, had_subagents=self._had_subagents)]

    def _hold_open_messages(self) -> None:
        """A total has at best a guess at the output of a message that was aborted."""
        for message_id, open_lines in list(self._open.items()):
            if not any(line.is_aborted for line in open_lines):
                del self._open[message_id]
                for line in open_lines:
                    line.finding.draft = _HELD

    def _read_total(self, total: Total, finding: Finding) -> None:
        if total.is_empty():
            return
        finding.statements = self._statements(total)
        # A turn that was interrupted ends with no usage, and its messages are in no total.
        if any(total.turn) or not total.usage:
            self._hold_open_messages()
        self.close()
        self._had_subagents = False
        self._is_in_turn = False


def findings_in(numbered: Iterable[tuple[int, Object]], *, is_whole: bool) -> dict[int, Finding]:
    """Survey the lines of a file, which come in order, each after its number."""
    sessions: dict[str | None, _Session] = {}
    findings = {}
    for number, line in numbered:
        name = lines.session_of(line) or lines.session_of(lines.start_of_run_in(line))
        if name not in sessions:
            sessions[name] = _Session(sees_whole_file=is_whole)
        if finding := sessions[name].read(line):
            findings[number] = finding
    for session in sessions.values():
        session.close()
    return findings


def needs_other_lines(some_lines: Iterable[Object]) -> bool:
    """Tell whether the rest of their file could change what is found of these lines."""
    unfinished: set[object] = set()
    finished: set[object] = set()
    sessions_with_messages = set()
    for line in some_lines:
        if lines.is_printed(line):
            return True
        if message := lines.message_in(line):
            is_final = messages.has_final_usage(message, line)
            message_id = identifier_in(message, "id") or object()
            (finished if is_final else unfinished).add(message_id)
            sessions_with_messages.add(lines.session_of(line))
        elif lines.session_of(line) not in sessions_with_messages:
            return True  # It may need the folder, the time or the model of the message before it.
    return not unfinished <= finished
