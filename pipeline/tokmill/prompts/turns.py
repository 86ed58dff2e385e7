"""How many of a request's oldest turns must go for it to fit."""

from dataclasses import replace

from tokmill.calls.content.requests import RESULT_ROLES, Request, answered_call, calls_of
from tokmill.calls.json_values import Object
from tokmill.prompts.renderer import Renderer


def turns_to_drop(request: Request, renderer: Renderer, prompt_limit: int) -> int | None:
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
                fits = renderer.prompt_tokens(shorter, set()) <= prompt_limit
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
    # Ids may repeat or be missing, so a result answers the latest call that it can.
    called_at: dict[str | None, int] = {}
    cuts: list[int] = []
    for index, turn in enumerate(turns):
        if turn["role"] in RESULT_ROLES:
            while cuts and cuts[-1] > called_at.get(answered_call(turn), index):
                cuts.pop()
        elif index:
            cuts.append(index)
        for call in calls_of(turn):
            called_at[call.id] = called_at[None] = index
    return cuts
