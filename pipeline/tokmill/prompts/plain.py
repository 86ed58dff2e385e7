"""Conversations of only roles and text, counted from Arrow's buffers with no Python object each."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.conversations import SPEAKERS
from tokmill.calls.content.requests import SYSTEM_ROLES
from tokmill.prompts.renderer import PlainCosts

_OTHER, _SYSTEM, _USER, _ASSISTANT = range(4)
_ROLES = dict.fromkeys(SYSTEM_ROLES, _SYSTEM) | {"user": _USER, "assistant": _ASSISTANT}
_SPEAKERS = {
    speaker: _ROLES.get(role, _OTHER)
    for speaker, role in SPEAKERS.items()
    if speaker != "function_call"
}
# A message with any of these is more than its role and text.
_BILLED_FIELDS = ("name", "tool_calls", "function_call", "refusal", "audio")


class PlainCounts(NamedTuple):
    prompt_tokens: I64
    completion_tokens: I64
    drop_turns: I64  # -1 where no number of turns would do
    has_earlier_reply: np.ndarray


class PlainConversations(NamedTuple):
    """Conversation `c` is the messages from `offsets[c]` to `offsets[c + 1]`."""

    offsets: I64
    roles: np.ndarray
    texts: pa.Array
    is_plain: np.ndarray

    @classmethod
    def of(cls, column: pa.Array) -> "PlainConversations | None":
        """None unless the column is lists of structs that have a role and text."""
        is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
        if not (is_list and pa.types.is_struct(kind := column.type.value_type)):
            return None
        types = {field.name: field.type for field in kind}
        role, text, known = ("role", "content", _ROLES)
        if "role" not in types:
            role, text, known = ("from", "value", _SPEAKERS)
        if not all(name in types and _is_string(types[name]) for name in (role, text)):
            return None

        sizes = column.value_lengths()
        offsets = columns.running_totals(columns.to_numpy(sizes) * columns.present(sizes))
        fields = dict(zip((field.name for field in kind), column.flatten().flatten(), strict=True))
        words = columns.plain_text(fields[role]).dictionary_encode(null_encoding="encode")
        spelt = (row.decode(errors="replace") for row in columns.text_rows(words.dictionary).rows())
        codes = np.array([known.get(word.strip().lower(), _OTHER) for word in spelt], np.int8)
        roles = codes[columns.to_numpy(words.indices)]
        is_odd = (roles == _OTHER) | ~columns.present(fields[text])
        for name in fields.keys() & _BILLED_FIELDS:
            is_odd |= columns.present(fields[name])
        is_plain = (np.diff(offsets) > 0) & (np.diff(columns.running_totals(is_odd)[offsets]) == 0)
        return cls(offsets, roles, fields[text], is_plain)

    def counted(
        self, rows: I64, encoding: Encoding, costs: PlainCosts, prompt_limits: I64
    ) -> PlainCounts:
        """Of these plain conversations, in rising order, each with room for so many tokens."""
        sizes, roles, texts = np.diff(self.offsets)[rows], self.roles, self.texts
        offsets = columns.running_totals(sizes)
        if offsets[-1] < len(texts):
            chosen = np.arange(offsets[-1]) + np.repeat(self.offsets[rows] - offsets[:-1], sizes)
            roles, texts = roles[chosen], texts.take(columns.to_arrow(chosen))
        tokens = columns.to_numpy(encoding.count_arrow(texts, threads=1))
        is_reply = roles == _ASSISTANT
        before = columns.running_totals(tokens + costs.per_message + costs.per_reply * is_reply)

        starts, lasts = offsets[:-1], offsets[1:] - 1
        ends = offsets[1:] - is_reply[lasts]  # of the prompts
        prompts = costs.per_request + before[ends] - before[starts]
        replies = columns.running_totals(is_reply)

        not_system = np.append(np.flatnonzero(roles != _SYSTEM), len(roles))
        firsts = not_system[np.searchsorted(not_system, starts)]
        cuts = np.searchsorted(before, before[firsts] + prompts - prompt_limits)
        drops = np.where(prompts <= prompt_limits, 0, np.where(cuts < ends, cuts - firsts, -1))
        has_earlier_reply = replies[ends] > replies[starts]
        return PlainCounts(prompts, tokens[lasts] * is_reply[lasts], drops, has_earlier_reply)


def _is_string(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())
