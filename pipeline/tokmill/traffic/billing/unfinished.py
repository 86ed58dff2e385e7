"""Usage that is not final may show fewer output tokens than its reply has. This counts those."""

from collections.abc import Iterator

from tokmill.bpe.registry import get_encoding
from tokmill.calls.call import Call
from tokmill.calls.content.conversations import reasoning_of
from tokmill.calls.content.requests import calls_of, text_of
from tokmill.traffic.billing.counted_calls import CountedCalls

# This stands in for a tokenizer that is not public. It needs fewer tokens than most others do.
_LOWER_BOUND = "o200k_base"


def least_completions(counted: CountedCalls) -> Iterator[tuple[int, int]]:
    """Yield the index of each unfinished call that has a reply, with the tokens of that reply."""
    calls = counted.calls
    for index in counted.usage.unfinished:
        texts = _written_texts(calls.records[index])
        if not texts:
            continue
        renderer = counted.models[calls.route_codes[index]].renderer
        encoding = renderer.encoding if renderer else get_encoding(_LOWER_BOUND)
        yield index, sum(map(encoding.count, texts))


def _written_texts(call: Call) -> list[str]:
    """Return all that the model wrote. A reply that cannot be read sets no lower bound."""
    texts = []
    try:
        for reply in call.replies():
            texts += [text_of(reply), reasoning_of(reply)]
            for tool_call in calls_of(reply):
                texts += [tool_call.name, tool_call.arguments]
    except (ValueError, RecursionError):
        return []
    return [text for text in texts if text and isinstance(text, str)]
