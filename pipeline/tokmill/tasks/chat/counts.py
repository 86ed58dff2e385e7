"""Our own counts of calls: of plain conversations by the column, and of the rest one by one."""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.calls.call import Call
from tokmill.calls.json_values import refusing_deep_nesting
from tokmill.calls.usage import UNKNOWN
from tokmill.prompts.plain import PlainConversations
from tokmill.prompts.renderer import PROMPT_PARTS, Renderer
from tokmill.prompts.turns import turns_to_drop
from tokmill.tasks.chat.catalog import Model
from tokmill.tasks.chat.reasons import Reasons

NO_LIMIT = 1 << 60


class Counts:
    """Arrays by place. What was not counted is UNKNOWN."""

    def __init__(self, size: int, *, by_part: bool = False) -> None:
        self.prompt, self.completion, self.drop_turns = np.full((3, size), UNKNOWN)
        self.has_control_token = np.zeros(size, bool)
        self.parts = np.zeros((size, len(PROMPT_PARTS) * by_part), np.int64)
        self.reasons = Reasons()

    def grow(self, size: int) -> None:
        if more := size - len(self.prompt):
            self.prompt, self.completion, self.drop_turns = (
                np.pad(one, (0, more), constant_values=UNKNOWN)
                for one in (self.prompt, self.completion, self.drop_turns)
            )
            self.has_control_token = np.pad(self.has_control_token, (0, more))
            self.parts = np.pad(self.parts, ((0, more), (0, 0)))

    def count(self, place: int, call: Call, model: Model, *, with_replies: bool) -> None:
        """`with_replies`: those of the response, since no usage has their tokens. ValueError names
        what is wrong, and then nothing of the call is counted.
        """
        if model.renderer and call.body is not None:
            with refusing_deep_nesting():
                self._count(place, call, model, model.renderer, with_replies)

    def _count(
        self, place: int, call: Call, model: Model, renderer: Renderer, with_replies: bool
    ) -> None:
        if not (request := call.request()):
            return
        has_control_token = renderer.has_control_token(request)
        request, reply = request.without_reply() if call.is_conversation else (request, None)
        reasons, parts = {*model.reasons, *request.unknowns}, []
        if self.parts.shape[1]:
            tokens = sum(parts := list(renderer.tokens_by_part(request, reasons).values()))
        else:
            tokens = renderer.prompt_tokens(request, reasons)
        written = renderer.reply_tokens(request, reply, reasons) if reply else 0
        if not written and with_replies and (replies := call.replies()):
            reasons.add("reply without usage")  # hidden reasoning is billed too
            written = sum(renderer.reply_tokens(request, one, reasons) for one in replies)
        if (limit := model.prompt_limit) is not None:
            drops = turns_to_drop(request, renderer, limit) if tokens > limit else 0
            self.drop_turns[place] = UNKNOWN if drops is None else drops
        self.prompt[place], self.completion[place] = tokens, written
        self.has_control_token[place] = has_control_token
        if parts:
            self.parts[place] = parts
        self.reasons.add_to_one(place, reasons)

    def count_plain(self, plain: PlainConversations, rows: I64, model: Model) -> bool:
        """Whether they could be counted. If not, they are left to `count`, bad ones among them."""
        if not (model.renderer and (costs := model.renderer.plain_costs)):
            return False
        limits = np.full(len(rows), NO_LIMIT if model.prompt_limit is None else model.prompt_limit)
        try:
            counts = plain.counted(rows, model.renderer.encoding, costs, limits)
        except InvalidUtf8Error:
            return False
        self.prompt[rows], self.completion[rows] = counts[:2]
        self.drop_turns[rows] = UNKNOWN if model.prompt_limit is None else counts.drop_turns
        for reason in model.reasons:
            self.reasons.add(reason, rows)
        if costs.reply_reason:
            self.reasons.add(costs.reply_reason, rows[counts.has_earlier_reply])
        return True
