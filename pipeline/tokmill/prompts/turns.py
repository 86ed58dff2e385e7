"""This module finds how many of a request's oldest turns must be dropped for it to fit."""

from dataclasses import replace

from tokmill.calls.content.requests import RESULT_ROLES, Request, answered_call, calls_of
from tokmill.calls.json_values import Object
from tokmill.prompts.renderer import Renderer


def turns_to_drop(request: Request, renderer: Renderer, prompt_limit: int) -> int | None:
    """Return the fewest messages to drop from a prompt that is too long, or None if none will do.

    The system prompt always stays. Dropping more never makes a prompt longer, so this is a binary
    search.
    """
    system_prompt = request.messages[: request.system_messages()]
    turns = request.messages[len(system_prompt) :]
    cuts = _possible_cuts(turns)

    def first_valid_cut(start: int, stop: int) -> tuple[int, int] | None:
        """Return the index of the first of these cuts that the model takes, and its tokens."""
        for index in range(start, stop):
            shorter = replace(request, messages=system_prompt + turns[cuts[index] :])
            try:
                return index, renderer.prompt_tokens(shorter, set())
            except ValueError:  # A template may insist that the user speaks first.
                continue
        return None

    fewest = None
    low = 0
    high = len(cuts)
    while low < high:
        middle = (low + high) // 2
        valid_cut = first_valid_cut(middle, high)
        if valid_cut is None:
            high = middle
            continue
        index, tokens = valid_cut
        if tokens <= prompt_limit:
            fewest = cuts[index]
            high = middle
        else:
            low = index + 1
    return fewest


def _possible_cuts(turns: list[Object]) -> list[int]:
    """Return where a shorter prompt may start, without parting a call from its result."""
    # Ids may repeat or be missing, so a result answers the latest call with its id. A result
    # without an id answers the latest call of all, which is kept under None.
    call_indices: dict[str | None, int] = {}
    cuts: list[int] = []
    for index, turn in enumerate(turns):
        if turn["role"] in RESULT_ROLES:
            call_index = call_indices.get(answered_call(turn), index)
            while cuts and cuts[-1] > call_index:
                cuts.pop()
        elif index > 0:
            cuts.append(index)
        for call in calls_of(turn):
            call_indices[call.id] = index
            call_indices[None] = index
    return cuts
