"""A conversation as the requests that made it, for the jobs that replay a server's traffic."""

from collections.abc import Callable, Sequence

from tokmill.calls.content.requests import Request, calls_of, text_of

# Each turn's prompt holds all earlier turns, so a conversation's work grows as their square.
MOST_TURNS = 1000


def reply_places(whole: Request) -> list[int]:
    """Those of the assistant's messages. An opening greeting answers no request."""
    roles = enumerate(message["role"] for message in whole.messages)
    return [place for place, role in roles if place and role == "assistant"]


def check_size(
    whole: Request, places: Sequence[int], count: Callable[[str], int], most_tokens: int
) -> None:
    """ValueError if replaying the messages at these rising places would be too much work.

    It reads each message once, and leaves out the framing, so the true size is somewhat larger.
    """
    if len(places) > MOST_TURNS:
        raise ValueError(
            f"the conversation is over the limit of {MOST_TURNS:,} turns for --turns all"
        )
    if len(places) < 2:
        return
    texts = [
        text_of(message) + "".join(call.arguments for call in calls_of(message))
        for message in whole.messages[: places[-1] + 1]
    ]
    if 4 * sum(map(len, texts)) * len(places) <= most_tokens:  # a token is at least a byte
        return
    replayed, so_far, total = set(places), 0, 0
    for place, text in enumerate(texts):
        so_far += count(text)
        if (total := total + so_far * (place in replayed)) > most_tokens:
            raise ValueError(over_the_limit(most_tokens))


def over_the_limit(most_tokens: int) -> str:
    return f"the replayed turns are over the limit of {most_tokens:,} tokens"
