"""This module makes the call of a message. Each block of the message has a line of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, number_in, object_in, objects_in
from tokmill.calls.reasons import Unfinished
from tokmill.calls.shapes.apis.anthropic import Anthropic

NOT_FINISHED = Unfinished("response that is not finished")

_API = Anthropic()

# A response opens with a placeholder for its output tokens, which is seldom above this.
_LARGEST_PLACEHOLDER = 40
# Any reply has at least so many tokens, which tells a final figure from a larger placeholder.
_CHARACTERS_FOR_A_TOKEN = 8
_TOKENS_AROUND_A_TOOL_CALL = 30

# A line with final usage ranks by its output tokens, from 0 up. Other lines rank from these.
_RANK_IF_UNFINISHED = -(2**40)
_RANK_IF_HELD = 2 * _RANK_IF_UNFINISHED  # Another copy's mark is the safer one to keep.
_RANK_IF_EMPTY = 3 * _RANK_IF_UNFINISHED  # A copy that is replayed may have its usage zeroed.
_MOST_TOKENS_RANKED = 2**31
_MOST_BLOCKS_RANKED = 255


class Draft(NamedTuple):
    """This is what the rest of its file says of a line whose usage is not final."""

    is_held: bool = False  # A later total has the tokens that the line lacks.
    blocks: Sequence[Object] = ()  # Only the line that counts has those of all the lines.


def has_final_usage(message: Object, line: Object) -> bool:
    """Tell whether a line was written after its response had ended.

    Many versions write no `stop_reason` even then. From 2.1 on, they add `server_tool_use` to the
    usage at the end. In earlier ones, only the size of the figure tells.
    """
    if is_aborted(line):
        return False
    if message.get("stop_reason"):
        return True
    if "event" in line:
        return False
    usage = usage_of(message)
    if usage.get("server_tool_use"):
        return True
    output = number_in(usage.get("output_tokens"))
    if "stop_reason" in message and output <= _LARGEST_PLACEHOLDER:
        return False
    return output >= sum(map(_fewest_tokens, written_blocks(message)))


def is_aborted(line: Object) -> bool:
    return bool(line.get("aborted") or line.get("isAbortedMidStream"))


def usage_of(message: Object) -> Object:
    usage = message.get("usage")
    return usage if type(usage) is dict else object_in(usage)


def written_blocks(message: Object) -> list[Object]:
    """Return a message's blocks, without the plan that Claude Code itself puts into one."""
    blocks = objects_in(message, "content")
    return [block for block in blocks if block.get("name") != "ExitPlanMode"]


def _fewest_tokens(block: Object) -> int:
    if "input" in block:
        return _TOKENS_AROUND_A_TOOL_CALL + len(str(block["input"])) // _CHARACTERS_FOR_A_TOKEN
    return len(str(block.get("text") or block.get("thinking") or "")) // _CHARACTERS_FOR_A_TOKEN


def output_tokens_of(message: Object) -> int:
    output = int(number_in(usage_of(message).get("output_tokens")))
    return output if 0 <= output <= _MOST_TOKENS_RANKED else _MOST_TOKENS_RANKED


def ended_by(opening: Object, closing_event: Object) -> Object:
    """Return a partial message with the usage of its last event."""
    events = [{"type": "message_start", "message": opening}, closing_event]
    return _API.response_of_stream(events) or {}


def call_of_message(message: Object, draft: Draft | None) -> Call:
    """`draft` is None if the usage is final."""
    call = Call(api=_API, response=message, is_exported=True)
    _API.describe(call, message)
    if message.get("id"):
        call.identity = f"claude-code {message['id']}"

    output = output_tokens_of(message)
    if not (output or any(prompt_figures(usage_of(message)))):
        call.rank = _RANK_IF_EMPTY
    elif draft is None:
        call.rank = output
    elif draft.is_held:
        call.rank = _RANK_IF_HELD + output
    else:
        block_count = min(len(draft.blocks), _MOST_BLOCKS_RANKED)
        call.rank = _RANK_IF_UNFINISHED + output * (_MOST_BLOCKS_RANKED + 1) + block_count
    if draft and not draft.is_held:
        call.reasons += (NOT_FINISHED,)
        call.response = message | {"content": list(draft.blocks)}
    return call


def prompt_figures(usage: Object) -> tuple[int, int, int]:
    """Return the tokens that were fresh, read from the cache and written to it."""
    return (
        int(number_in(usage.get("input_tokens"))),
        int(number_in(usage.get("cache_read_input_tokens"))),
        int(number_in(usage.get("cache_creation_input_tokens"))),
    )
