"""This module makes one usage block of two: the provider's own, and a library's copy of it.

The provider's knows the cache and its lifetimes, the tier, the region, the iterations and the fees.
The library's may be later, as a stream's first event has hardly any output, and it may have figures
that the provider's lacks. Its input may or may not include the cache.
"""

import functools
from typing import Any, Literal

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object
from tokmill.calls.usage.blocks import COMPLETIONS, PROMPTS, REASONING, Block
from tokmill.calls.usage.figures import ITERATIONS
from tokmill.calls.usage.keys import key_of, neutral_key

COPIES_DIFFER = "provider's usage and library's copy that differ"

_Side = Literal["input", "output", "total", "other"]


def read_copies(call: Call, *blocks: Any) -> None:
    """Do as `read_both` does, for any number of blocks. The nearest to the provider comes first."""
    distinct: list[Any] = []
    for block in blocks:
        if block and not any(_is_part_of(block, earlier) for earlier in distinct):
            distinct.append(block)
    call.usage = distinct[0] if distinct else None
    for block in distinct[1:]:
        read_both(call, call.usage, block)


def _is_part_of(block: Any, other: Any) -> bool:
    return type(block) is dict and type(other) is dict and block.items() <= other.items()


def read_both(call: Call, providers: Any, librarys: Any) -> None:
    """Set the call's usage from both blocks, and make it an estimate if they contradict each other.

    Each is an object, its JSON text, or None. A `cost` in the library's becomes the `tool_cost`.
    """
    if not providers and not librarys:
        call.usage = None
        return
    own = Block(providers)
    copy = Block(librarys)
    if own.is_faulty or copy.is_faulty:  # the usage reader names the fault
        call.usage = providers if own.is_faulty else librarys
        return
    if cost := copy.take("cost"):
        call.tool_cost = call.tool_cost or cost

    if _contradict(own, copy):
        if COPIES_DIFFER not in call.reasons:
            call.reasons += (COPIES_DIFFER,)
        larger = copy if copy.tokens > own.tokens else own
        call.usage = _merged(own, copy, of_input=larger, of_output=larger)
        return
    of_input = copy if _knows_more_of_input(own, copy) else own
    of_output = copy if _has_later_output(own, copy) else own
    call.usage = _merged(own, copy, of_input=of_input, of_output=of_output) or None


def _contradict(own: Block, copy: Block) -> bool:
    """Tell whether the two blocks cannot be of the same request."""
    if own.has_input and copy.has_input and not _have_one_prompt(own, copy):
        return True
    if own.cache_read and copy.cache_read > own.cache_read and not own.iterations():
        return True
    # A provider that states a total has finished, so a library cannot know of more output.
    is_finished = own.count("total") and own.completion
    return bool(is_finished) and _has_later_output(own, copy)


def _have_one_prompt(own: Block, copy: Block) -> bool:
    """Tell whether the inputs are the same but for what only one of them includes."""
    difference = abs(copy.prompt - own.prompt)
    if not difference or copy.prompt == own.count("unbilled_input"):
        return True
    explained = {own.count("tool_prompt"), own.count("input_audio")}
    for block in (own, copy):
        explained |= {block.cached, block.cache_read, block.cache_write}
        explained.add(block.cached + block.count("input_audio"))
    if steps := own.iterations():
        fresh = sum(step.prompt for step in steps)
        cached = own.cached + sum(step.cached for step in steps)
        explained |= {fresh, fresh + own.cached, fresh + cached}
    return difference in explained


def _knows_more_of_input(own: Block, copy: Block) -> bool:
    if not own.has_input or copy.cached > own.cached:
        return True
    # Some clients give Anthropic's count of fresh tokens OpenAI's name, which implies the cache.
    is_cache_added = own.cached > 0 and copy.prompt == own.count("prompt") + own.cached
    return is_cache_added and "prompt" in own.by_meaning and not own.has_cache_inside()


def _has_later_output(own: Block, copy: Block) -> bool:
    """Tell whether the library counts output that the provider's block has nowhere."""
    more = copy.completion - own.completion
    if more <= 0:
        return False
    of_iterations = sum(step.completion for step in own.iterations())
    is_in_total = copy.completion <= own.count("total") - own.prompt
    is_unbilled = copy.completion == own.count("unbilled_output")
    return more not in (own.reasoning, of_iterations) and not is_in_total and not is_unbilled


def _merged(own: Block, copy: Block, *, of_input: Block, of_output: Block) -> Object:
    """Take each side of the usage from the given block, and fill its gaps from the other."""
    if of_input is copy and own.has_input and own.iterations():
        of_input = own  # the copy may have the iterations' tokens, which are billed apart
    sources: dict[_Side, Block | None] = {
        "input": of_input,
        "output": of_output,
        "total": of_input if of_input is of_output else None,
        "other": own,
    }
    if not own.has_input and not own.completion:
        sources["output"] = copy
        sources["total"] = copy

    if of_input is own and of_output is own and own.has_input:
        usage = copy.labels | _without_nulls(own.logged)
    else:
        usage = copy.labels | own.labels
        if ITERATIONS in own.logged:
            usage[ITERATIONS] = own.logged[ITERATIONS]
        _add_figures(usage, own, sources)
    _add_figures(usage, copy, sources)

    # Of two inputs that differ by the cache, the larger one includes it.
    if of_input is copy and abs(copy.prompt - own.prompt) == copy.cached and own.has_input:
        usage["prompt_tokens"] = max(own.prompt, copy.prompt)
    return usage


def _without_nulls(fields: Object) -> Object:
    return {name: value for name, value in fields.items() if value is not None}


def _add_figures(usage: Object, block: Block, sources: dict[_Side, Block | None]) -> None:
    """Add the figures of the block's own sides, those that their source lacks, and unknown ones."""
    for path, number in block.numbers.items():
        key = key_of(path)
        if not key.meaning:
            if number > 0 and not key.is_harmless and not usage.get(path):
                usage[path] = number
            continue
        source = sources[_side_of(key.meaning)]
        if source is block:
            usage[path] = number
        elif source and number and _lacks(source, key.meaning):
            usage[_key_to_fill(key.meaning)] = block.count(key.meaning)


def _lacks(block: Block, meaning: str) -> bool:
    if meaning in PROMPTS or meaning in COMPLETIONS or meaning == "tool_prompt":
        return False  # only one block may say how large a side is
    if meaning in REASONING:
        return not block.reasoning
    if meaning.startswith("cache_write") and block.tells_lifetimes:
        return False
    if meaning.startswith(("input_image", "input_audio", "input_video")):
        medium = meaning.partition(":")[0]
        return not any(name.startswith(medium) and n for name, n in block.by_meaning.items())
    return not block.count(meaning)


def _key_to_fill(meaning: str) -> str:
    """The other block's key may imply that a figure is beside a total, which here includes it."""
    return neutral_key("reasoning" if meaning in REASONING else meaning)


@functools.cache
def _side_of(meaning: str) -> _Side:
    if meaning in PROMPTS or meaning.startswith(("cache_", "input_", "tool_prompt")):
        return "input"
    if meaning in (*COMPLETIONS, *REASONING, "citations") or meaning.startswith("output_"):
        return "output"
    return "total" if meaning == "total" else "other"
