"""These are our own counts of the tokens in calls, as against the counts that were logged."""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.calls.call import Call
from tokmill.calls.json_values import refusing_deep_nesting
from tokmill.calls.usage import UNKNOWN
from tokmill.prompts.plain import PlainConversations
from tokmill.prompts.renderer import PROMPT_PARTS, Renderer
from tokmill.prompts.turns import turns_to_drop
from tokmill.traffic.billing.catalog import CatalogModel
from tokmill.traffic.reasons import REPLY_WITHOUT_USAGE, Reasons

NO_LIMIT = 1 << 60  # In an array, this stands for a limit that is not known.


class TokenCounts:
    """This holds our counts of a batch, in arrays by call. What was not counted is UNKNOWN."""

    def __init__(self, size: int, *, by_part: bool = False) -> None:
        self.prompt = np.full(size, UNKNOWN)
        self.completion = np.full(size, UNKNOWN)
        self.drop_turns = np.full(size, UNKNOWN)  # how many must go for the prompt to fit
        self.has_control_token = np.zeros(size, bool)
        self.by_part = by_part
        part_count = len(PROMPT_PARTS) if by_part else 0
        self.parts = np.zeros((size, part_count), np.int64)
        self.reasons = Reasons()  # why counts are estimates

    @property
    def is_counted(self) -> np.ndarray:
        return np.asarray(self.prompt != UNKNOWN)

    def grow(self, size: int) -> None:
        """Make room for this many calls, once it is known that some rows have several."""
        more = size - len(self.prompt)
        if not more:
            return
        self.prompt = np.pad(self.prompt, (0, more), constant_values=UNKNOWN)
        self.completion = np.pad(self.completion, (0, more), constant_values=UNKNOWN)
        self.drop_turns = np.pad(self.drop_turns, (0, more), constant_values=UNKNOWN)
        self.has_control_token = np.pad(self.has_control_token, (0, more))
        self.parts = np.pad(self.parts, ((0, more), (0, 0)))

    def count(self, index: int, call: Call, model: CatalogModel, *, with_response: bool) -> None:
        """Count one call. With `with_response`, the replies in its response are counted too.

        A ValueError names what is wrong, and then nothing of the call is counted.
        """
        if model.renderer and call.body is not None:
            with refusing_deep_nesting():
                self._count(index, call, model, model.renderer, with_response)

    def _count(
        self, index: int, call: Call, model: CatalogModel, renderer: Renderer, with_response: bool
    ) -> None:
        request = call.request()
        if not request:
            return
        has_control_token = renderer.has_control_token(request)
        reply = None
        if call.is_conversation:
            request, reply = request.without_reply()

        reasons = {*model.reasons, *request.unknowns}
        parts = []
        if self.by_part:
            parts = list(renderer.tokens_by_part(request, reasons).values())
            prompt_tokens = sum(parts)
        else:
            prompt_tokens = renderer.prompt_tokens(request, reasons)

        reply_tokens = renderer.reply_tokens(request, reply, reasons) if reply else 0
        if with_response and not reply_tokens:
            for logged_reply in call.replies():
                reasons.add(REPLY_WITHOUT_USAGE)  # Hidden reasoning is billed too.
                reply_tokens += renderer.reply_tokens(request, logged_reply, reasons)

        limit = model.prompt_limit
        if limit is not None:
            drops = turns_to_drop(request, renderer, limit) if prompt_tokens > limit else 0
            self.drop_turns[index] = UNKNOWN if drops is None else drops
        self.prompt[index] = prompt_tokens
        self.completion[index] = reply_tokens
        self.has_control_token[index] = has_control_token
        if parts:
            self.parts[index] = parts
        self.reasons.add_to_one(index, reasons)

    def count_plain(self, plain: PlainConversations, rows: I64, model: CatalogModel) -> bool:
        """Count plain conversations by the column, and say whether that could be done.

        If it could not, they are left to `count`, which also finds the bad ones among them.
        """
        renderer = model.renderer
        costs = renderer.plain_framing if renderer else None
        if not (renderer and costs):
            return False
        limit = NO_LIMIT if model.prompt_limit is None else model.prompt_limit
        try:
            counted = plain.counted(rows, renderer.encoding, costs, np.full(len(rows), limit))
        except InvalidUtf8Error:
            return False
        self.prompt[rows] = counted.prompt_tokens
        self.completion[rows] = counted.completion_tokens
        self.drop_turns[rows] = UNKNOWN if model.prompt_limit is None else counted.drop_turns
        for reason in model.reasons:
            self.reasons.add(reason, rows)
        if costs.reply_reason:
            self.reasons.add(costs.reply_reason, rows[counted.has_earlier_reply])
        return True
