"""This module counts plain conversations, whose messages have only a role and text.

It works on Arrow's buffers, and makes no Python object for a row or a message.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.requests import SYSTEM_ROLES
from tokmill.calls.content.roles import SPEAKERS
from tokmill.prompts.renderer import PlainFraming

# Each message's role is kept as one of these codes.
_OTHER = 0
_SYSTEM = 1
_USER = 2
_ASSISTANT = 3

_CODES_BY_ROLE = dict.fromkeys(SYSTEM_ROLES, _SYSTEM) | {"user": _USER, "assistant": _ASSISTANT}
_CODES_BY_SPEAKER = {name: _CODES_BY_ROLE.get(role, _OTHER) for name, role in SPEAKERS.items()}
# A message that has any of these fields is more than its role and text.
_BILLED_FIELDS = (
    *("name", "tool_calls", "function_call", "refusal", "audio"),
    *("tools", "functions", "parts", "images", "content", "value"),
)
_CANNOT_FIT = -1


class _MessageFormat(NamedTuple):
    role_field: str
    text_field: str


_OPENAI = _MessageFormat("role", "content")
_SHAREGPT = _MessageFormat("from", "value")


class PlainCounts(NamedTuple):
    """Each array has an element for each conversation."""

    prompt_tokens: I64
    completion_tokens: I64
    drop_turns: I64  # the oldest turns to drop for the prompt to fit; -1 if no number would do
    has_earlier_reply: np.ndarray  # the prompt has a message of the assistant's


class PlainConversations(NamedTuple):
    """Conversation `c` is the messages from `offsets[c]` to `offsets[c + 1]`."""

    offsets: I64
    roles: np.ndarray  # a code for each message
    texts: pa.Array  # a text for each message
    is_plain: np.ndarray  # for each conversation; only these can be counted here

    @classmethod
    def of(cls, column: pa.Array) -> "PlainConversations | None":
        """Read a column of lists of structs that have a role and text. Return None for another."""
        message_format = _message_format(column.type)
        if message_format is None:
            return None
        sizes = column.value_lengths()
        offsets = columns.running_totals(
            np.where(columns.present(sizes), columns.to_numpy(sizes), 0)
        )
        messages = column.flatten()
        field_names = [field.name for field in messages.type]
        fields = dict(zip(field_names, messages.flatten(), strict=True))
        roles = _role_codes(fields[message_format.role_field], _CODES_BY_SPEAKER)
        texts = fields[message_format.text_field]

        is_special = (roles == _OTHER) | ~columns.present(texts)
        for name in (fields.keys() & _BILLED_FIELDS) - {message_format.text_field}:
            is_special |= columns.present(fields[name])
        special_counts = np.diff(columns.running_totals(is_special)[offsets])
        is_plain = (np.diff(offsets) > 0) & (special_counts == 0)
        return cls(offsets, roles, texts, is_plain)

    def counted(
        self, rows: I64, encoding: Encoding, costs: PlainFraming, prompt_limits: I64
    ) -> PlainCounts:
        """Count the plain conversations at these rising rows, each against its own limit.

        A conversation's last message is its completion, if it is the assistant's.
        """
        offsets, roles, texts, _ = self._taken(rows)
        text_tokens = columns.to_numpy(encoding.count_arrow(texts, threads=1))
        is_reply = roles == _ASSISTANT
        framing = np.where(is_reply, costs.per_message + costs.per_reply, costs.per_message)
        tokens_before = columns.running_totals(text_tokens + framing)
        replies_before = columns.running_totals(is_reply)

        starts = offsets[:-1]
        last_messages = offsets[1:] - 1
        has_completion = is_reply[last_messages]
        prompt_ends = np.where(has_completion, last_messages, offsets[1:])
        prompt_tokens = costs.per_request + tokens_before[prompt_ends] - tokens_before[starts]
        excess = prompt_tokens - prompt_limits
        return PlainCounts(
            prompt_tokens=prompt_tokens,
            completion_tokens=np.where(has_completion, text_tokens[last_messages], 0),
            drop_turns=_turns_to_drop(roles, tokens_before, starts, prompt_ends, excess),
            has_earlier_reply=replies_before[prompt_ends] > replies_before[starts],
        )

    def _taken(self, rows: I64) -> "PlainConversations":
        """Return only the conversations at these rising rows."""
        sizes = np.diff(self.offsets)[rows]
        offsets = columns.running_totals(sizes)
        message_count = offsets[-1]
        if message_count == len(self.texts):
            return PlainConversations(offsets, self.roles, self.texts, self.is_plain[rows])
        shifts = self.offsets[rows] - offsets[:-1]
        messages = np.arange(message_count) + np.repeat(shifts, sizes)
        texts = self.texts.take(columns.to_arrow(messages))
        return PlainConversations(offsets, self.roles[messages], texts, self.is_plain[rows])


def _turns_to_drop(
    roles: np.ndarray, tokens_before: I64, starts: I64, prompt_ends: I64, excess: I64
) -> I64:
    """Return how many turns after its system prompt each prompt must drop to lose its excess."""
    non_system = np.append(np.flatnonzero(roles != _SYSTEM), len(roles))
    first_turns = non_system[np.searchsorted(non_system, starts)]
    first_kept = np.searchsorted(tokens_before, tokens_before[first_turns] + excess)
    drops = np.where(first_kept < prompt_ends, first_kept - first_turns, _CANNOT_FIT)
    return np.where(excess > 0, drops, 0)


def _message_format(column_type: pa.DataType) -> _MessageFormat | None:
    is_list = pa.types.is_list(column_type) or pa.types.is_large_list(column_type)
    if not is_list or not pa.types.is_struct(column_type.value_type):
        return None
    types = {field.name: field.type for field in column_type.value_type}
    message_format = _OPENAI if "role" in types else _SHAREGPT
    for name in (message_format.role_field, message_format.text_field):
        if name not in types or not _is_string(types[name]):
            return None
    return message_format


def _is_string(data_type: pa.DataType) -> bool:
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def _role_codes(roles: pa.Array, known: dict[str, int]) -> np.ndarray:
    """Return the code of each role. Each distinct spelling is looked up only once."""
    encoded = columns.plain_text(roles).dictionary_encode(null_encoding="encode")
    spellings = columns.text_rows(encoded.dictionary).rows()
    names = [spelling.decode(errors="replace").strip().lower() for spelling in spellings]
    codes = np.array([known.get(name, _OTHER) for name in names], np.int8)
    return np.asarray(codes[columns.to_numpy(encoded.indices)])
