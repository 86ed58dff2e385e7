"""How many of a request's oldest turns must go for it to fit."""

from dataclasses import replace

from tokmill.chat.counter import Counter
from tokmill.chat.json_values import Object
from tokmill.chat.requests import RESULT_ROLES, Request, answered_call, calls_of


def turns_to_drop(request: Request, counter: Counter, room: int) -> int | None:
    """The fewest messages after the system prompt, of a request that is over. None if none do.

    Dropping more never makes a prompt longer, so the answer is found by halving.
    """
    kept = request.messages[: request.system_messages()]
    turns = request.messages[len(kept) :]
    cuts, fewest = _cuts(turns), None
    low, high = 0, len(cuts)
    while low < high:
        middle = (low + high) // 2
        for index in range(middle, high):
            shorter = replace(request, messages=kept + turns[cuts[index] :])
            try:
                fits = counter.prompt_tokens(shorter, set()) <= room
            except ValueError:  # as from a template that wants the user to speak first
                continue
            if fits:
                fewest, high = cuts[index], middle
            else:
                low = index + 1
            break
        else:
            high = middle
    return fewest


def _cuts(turns: list[Object]) -> list[int]:
    """The turns that a prompt may start at: those that no call and its result lie around."""
    last_result = {answered_call(t): i for i, t in enumerate(turns) if t["role"] in RESULT_ROLES}
    cuts, open_until = [], 0
    for index, turn in enumerate(turns):
        if index > open_until and turn["role"] not in RESULT_ROLES:
            cuts.append(index)
        ends = (last_result.get(call.id, 0) for call in calls_of(turn) if call.id)
        open_until = max([open_until, *ends])
    return cuts
