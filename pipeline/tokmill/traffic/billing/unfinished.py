"""Usage that is not final may show fewer output tokens than its reply has. This counts those."""

import collections
import itertools
from collections.abc import Iterator

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.bpe.encoding import Encoding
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
    texts_by_route: dict[int, dict[int, list[str]]] = collections.defaultdict(dict)
    for index in counted.usage.unfinished:
        if texts := _written_texts(calls.records[index]):
            texts_by_route[calls.route_codes[index]][index] = texts
    for route_code, texts_by_call in texts_by_route.items():
        renderer = counted.models[route_code].renderer
        encoding = renderer.encoding if renderer else get_encoding(_LOWER_BOUND)
        tokens = _tokens_of_each(list(texts_by_call.values()), encoding)
        yield from zip(texts_by_call, tokens.tolist(), strict=True)


def _tokens_of_each(replies: list[list[str]], encoding: Encoding) -> I64:
    """Count all texts in one call, since each call of a kernel hands the GIL to another thread."""
    texts = columns.to_arrow_strings(list(itertools.chain.from_iterable(replies)))
    tokens = columns.to_numpy(encoding.count_arrow(texts, threads=1))
    first_texts = columns.running_totals(np.array(list(map(len, replies))))[:-1]
    return np.add.reduceat(tokens, first_texts)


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
