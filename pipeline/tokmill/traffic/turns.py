"""This module reads what was said in a call, for the jobs that replay it or learn from it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from tokmill.base.array_types import I32
from tokmill.calls.call import Call
from tokmill.calls.content.requests import Request, calls_of, read_request, text_of
from tokmill.calls.json_values import Object
from tokmill.calls.served import served_ids
from tokmill.serving import id_lists
from tokmill.traffic.calls import Calls, was_answered
from tokmill.traffic.duplicates import SeenCalls

# Each turn's prompt holds all earlier turns, so a conversation's work grows as their square.
MOST_TURNS = 1000

_MOST_BYTES_IN_A_CHARACTER = 4
_KEPT_BY_THE_SERVER = "server-side state"  # A request with this unknown lacks its first messages.
_BARE = "bare"  # This API's prompt is plain text, and no conversation.

Item = TypeVar("Item")
CountTokens = Callable[[str], int]


class ServedIds(NamedTuple):
    prompt: I32
    reply: I32


class Turn(NamedTuple):
    """A turn is one request that a server received, with its reply if the log has that."""

    request: Request
    reply: Object | None


class Replies(NamedTuple):
    """These are a whole conversation, and the positions in it of the messages to replay."""

    conversation: Request
    positions: list[int]


class Turns:
    """This is what was said in one call. Its methods raise a ValueError that names what is wrong.

    A logged call is one turn, since the log has another call for each earlier turn. A dataset's
    conversation stands for all of its turns, and `every_turn` asks for them.
    """

    def __init__(self, call: Call) -> None:
        self.call = call

    def served_ids(self) -> ServedIds | None:
        """Return the ids that the server itself used, if it logged them."""
        logged = served_ids(self.call)
        if not logged:
            return None
        try:
            return ServedIds(*map(id_lists.checked_ids, logged))
        except ValueError as error:
            raise ValueError(f"a list of served ids {error}") from None

    def requests(self, count: CountTokens, *, every_turn: bool) -> list[Turn]:
        """Return the turns that a server received, or none if the log lacks part of the prompt."""
        call = self.call
        request = call.request()
        if not request or _KEPT_BY_THE_SERVER in request.unknowns:
            return []
        logged_reply = None
        if call.api and call.response:
            logged_reply = call.api.first_reply(call.response)
        if request.api == _BARE or not call.is_conversation:
            return [Turn(request, logged_reply)]

        last_request, last_reply = request.without_reply()
        earlier = _reply_positions(last_request) if every_turn else []
        _check_size(request, [*earlier, len(last_request.messages)], count)
        turns = [Turn(request.before(at), request.messages[at]) for at in earlier]
        return [*turns, Turn(last_request, last_reply or logged_reply)]

    def replies(self, count: CountTokens, *, every_turn: bool) -> Replies | None:
        """Return what a model wrote, if the log has both that and the whole prompt."""
        call = self.call
        if call.body is None or call.body.get("messages") == []:
            return None
        # Without its response, a request's last assistant turn is the reply of an earlier call.
        if not (call.is_conversation or call.replies()):
            return None
        conversation = call.conversation()
        if not conversation or _KEPT_BY_THE_SERVER in conversation.unknowns:
            return None
        if conversation.api == _BARE:
            return Replies(conversation, [len(conversation.messages) - 1])

        positions = _reply_positions(conversation)
        if not (every_turn and call.is_conversation):
            positions = positions[-1:]
        _check_size(conversation, positions, count)
        return Replies(conversation, positions) if positions else None

    def conversation(self) -> Request:
        """Return all the messages, with the reply, or raise ValueError if the log lacks them."""
        call = self.call
        if call.unread:
            raise ValueError(call.unread)
        conversation = read_request(call.exchange) if call.exchange else call.conversation()
        if not conversation or conversation.api == _BARE:
            if call.is_exported:
                raise ValueError(
                    "there is no conversation to learn from, since the call was logged without one"
                )
            raise ValueError(
                "there is no conversation to learn from. "
                "If two columns hold one, give --map prompt=COLUMN --map completion=COLUMN"
            )
        if _KEPT_BY_THE_SERVER in conversation.unknowns:
            raise ValueError("the start of the conversation is kept by the server, and is not here")
        return conversation


def can_be_learnt_from(call: Call) -> bool:
    """Say whether a call was answered, or is a dataset's conversation that has its own reply.

    In such a dataset, a column `error` or `status` may be about the subject of the conversation,
    and so does not show that a call failed.
    """
    if call.body is None and (call.total_of or call.is_stand_in):
        return False  # It only states the figures of other calls.
    if was_answered(call):
        return True
    if not call.is_conversation or call.is_exported or call.response:
        return False
    request = call.request()
    return bool(request and request.has_reply())


def read_turns(
    calls: Calls,
    read: Callable[[Turns], list[Item]],
    *,
    is_wanted: Callable[[Call], bool] = was_answered,
    seen: SeenCalls | None = None,
) -> Iterator[tuple[int, list[Item]]]:
    """Yield each wanted call's index with what `read` makes of it, in the order of the input.

    A ValueError rejects the call's row, and then none of that row's calls is yielded. With `seen`,
    the calls that repeat earlier ones are passed over.
    """
    if seen:
        seen.note_parents_of(calls.records.values())
    rows = calls.rows.tolist()
    for row, indices in itertools.groupby(calls.records, rows.__getitem__):
        if row in calls.batch.rejections:
            continue
        try:
            made = _read_row(calls, indices, read, is_wanted, seen)
        except ValueError as error:
            calls.batch.reject(row, str(error))
        except RecursionError:
            calls.batch.reject(row, "the request is nested too deeply")
        else:
            yield from made


def _read_row(
    calls: Calls,
    indices: Iterator[int],
    read: Callable[[Turns], list[Item]],
    is_wanted: Callable[[Call], bool],
    seen: SeenCalls | None,
) -> list[tuple[int, list[Item]]]:
    """Return what `read` makes of each wanted call of one row that is no repeat."""
    made = []
    seen_in_row = SeenCalls() if seen else None
    for index in indices:
        call = calls.records[index]
        if seen and seen_in_row and (seen.is_repeat(call) or seen_in_row.is_repeat(call)):
            continue
        items = read(Turns(call)) if is_wanted(call) else []
        if items:
            made.append((index, items))
            if seen_in_row:
                seen_in_row.add(call)
    # A bad call takes its whole row with it, so the file learns of a row's calls only now.
    if seen:
        for index, _ in made:
            seen.add(calls.records[index])
    return made


def _reply_positions(conversation: Request) -> list[int]:
    """Find the assistant's messages. An opening greeting answers no request, and is left out."""
    return [
        position
        for position, message in enumerate(conversation.messages)
        if position > 0 and message["role"] == "assistant"
    ]


def _check_size(conversation: Request, positions: Sequence[int], count: CountTokens) -> None:
    """Raise ValueError if replaying the messages at these rising positions is too much work.

    This reads each message once, and leaves out the framing, so the true size is somewhat larger.
    """
    if len(positions) > MOST_TURNS:
        raise ValueError(
            f"the conversation is over the limit of {MOST_TURNS:,} turns for --turns all"
        )
    if len(positions) < 2:
        return
    up_to_last_reply = conversation.messages[: positions[-1] + 1]
    texts = [_text_with_arguments(message) for message in up_to_last_reply]
    # A token is at least a byte, so most conversations need no counting.
    most_bytes = _MOST_BYTES_IN_A_CHARACTER * sum(map(len, texts))
    if most_bytes * len(positions) <= id_lists.MOST_IDS:
        return

    replayed = set(positions)
    tokens_so_far = 0
    total = 0
    for position, text in enumerate(texts):
        tokens_so_far += count(text)
        if position in replayed:
            total += tokens_so_far
        check_replayed_tokens(total)


def check_replayed_tokens(tokens: int) -> None:
    if tokens > id_lists.MOST_IDS:
        raise ValueError(f"the replayed turns are over the limit of {id_lists.MOST_IDS:,} tokens")


def _text_with_arguments(message: Object) -> str:
    return text_of(message) + "".join(tool_call.arguments for tool_call in calls_of(message))
