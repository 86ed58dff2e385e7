"""This module finds the best earlier match for every position of the replies, a length at a time.

A server searches its history at each step. A replay knows the reply, so it makes all of those
searches at once. A *query* is a position in a reply, and a *source* is a position where a match may
end. Round L finds the matches of L tokens. After it, two positions have the same *class* if the L
tokens before them are the same.

Each round puts the queries in a small table, keyed by their class and one more token. It then looks
up each source there, and drops the queries and sources that have no partner left. So however much
the text repeats, the work is the sum of the match lengths, each capped at the last round.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.intrinsics import highest_bit, shift_down, wrapping_multiply
from tokmill.jit.kernel import entry_point, inlined
from tokmill.serving.drafters.shared.requests import Requests

_NOWHERE = 2**31 - 1  # This is later than every position.
_SLOTS_PER_QUERY = 4  # With at least so many, most probes end at their first slot.
_TOKEN_SLOTS = 2048
_GOLDEN_RATIO = 0x61C8864680B583EB
_LATEST_FIRST_ROUND = 2  # The key of the first round has room for two tokens.


class Survivors(Bundle):
    """These are the queries, or the sources, that may still be part of a longer match.

    They are listed for one request after another, by rising position.
    """

    counts: I64  # by request
    positions: I32
    classes: I32


class MatchSearch(Bundle):
    """This bundle holds the results of a search so far, and what its next round needs.

    There is a result for each position from a reply's start through its end. It is at the index
    `position + shifts[request]` of the four arrays that follow `shifts`.
    """

    shifts: I64
    length: I32  # the length of the longest match, up to the last round, or 0 if there is none
    earliest: I32  # the end of the first match of that length
    latest: I32  # the end of the last such match, if `needs_latest`
    copyable: I32  # how many tokens from here on, up to the last round, are a span of the history

    requests: Requests
    source_starts: I64  # by request: where the text that is searched begins
    searches_reply: int
    needs_latest: int
    first_round: int  # 1, or 2 if matches of one token are of no use
    sources: Survivors
    queries: Survivors
    # These four arrays are the table of one round, by slot. A class is the number of a slot.
    keys: I64  # 0 marks a free slot.
    first_source: I32
    last_source: I32
    last_query: I32
    last_of_token: I64  # a small table by token: the request and the token last seen in each slot


def in_history(requests: Requests, shortest: int, *, needs_latest: bool) -> MatchSearch:
    """Start a search of the prompt and the reply so far. It may miss matches under `shortest`."""
    last_ends = requests.reply_starts - 1  # Later ends are queries, which match each other.
    return _new_matches(
        requests,
        requests.starts,
        last_ends,
        shortest,
        searches_reply=True,
        needs_latest=needs_latest,
    )


def in_input(requests: Requests, starts: I64, last_ends: I64, shortest: int) -> MatchSearch:
    """Start a search of a fixed text for each request, for matches that end by `last_ends`."""
    return _new_matches(
        requests, starts, last_ends, shortest, searches_reply=False, needs_latest=False
    )


def by_rising_cap(matches: MatchSearch, caps: Mapping[int, int]) -> Iterator[int]:
    """Run the rounds of a search, and yield each setting when the matches have reached its cap.

    `caps` has the length of the longest match that each setting uses.
    """
    length = matches.first_round - 1
    for setting in sorted(caps, key=lambda setting: caps[setting]):
        while length < caps[setting]:
            length += 1
            _lengthen(matches, length)
        yield setting


def _new_matches(
    requests: Requests,
    starts: I64,
    last_ends: I64,
    shortest: int,
    *,
    searches_reply: bool,
    needs_latest: bool,
) -> MatchSearch:
    source_counts = np.maximum(last_ends - starts, 0)
    query_counts = requests.ends - requests.reply_starts + 1
    result_ends = query_counts.cumsum()
    result_starts = result_ends - query_counts
    results = result_ends[-1]
    # A request's table is rounded up to a power of two, which at most doubles it.
    slots = 2 * _SLOTS_PER_QUERY * query_counts.max()
    matches = MatchSearch(
        shifts=result_starts - requests.reply_starts,
        length=np.zeros(results, np.int32),
        earliest=np.empty(results, np.int32),
        latest=np.empty(results, np.int32),
        copyable=np.zeros(results, np.int32),
        requests=requests,
        source_starts=starts,
        searches_reply=searches_reply,
        needs_latest=needs_latest,
        first_round=min(shortest, _LATEST_FIRST_ROUND),
        sources=_new_survivors(source_counts),
        queries=_new_survivors(query_counts),
        keys=np.empty(slots, np.int64),
        first_source=np.empty(slots, np.int32),
        last_source=np.empty(slots, np.int32),
        last_query=np.empty(slots, np.int32),
        last_of_token=np.full(_TOKEN_SLOTS, -1, np.int64),
    )
    _sieve(matches)
    return matches


def _new_survivors(counts: I64) -> Survivors:
    positions, classes = np.empty((2, counts.sum()), np.int32)
    return Survivors(counts, positions, classes)


@inlined
def _cleared_table(matches: MatchSearch, request: int) -> int:
    """The number of bits in a slot's number."""
    bits = highest_bit(_SLOTS_PER_QUERY * matches.queries.counts[request]) + 1
    for slot in range(1 << bits):
        matches.keys[slot] = 0
    return bits


@inlined
def _top_bits(key: int, bits: int) -> int:
    return shift_down(wrapping_multiply(key, _GOLDEN_RATIO), 64 - bits)


@inlined
def _bit_for(tokens: I32, at: int, span: int, bits: int) -> int:
    return _top_bits(tokens[at - span] << 32 | tokens[at - 1], bits)


@entry_point
def _sieve(matches: MatchSearch) -> None:
    """List all queries, and the sources that may last through the first round.

    Most of a prompt ends here, at the cost of one bit test, with the table as a Bloom filter. Where
    only the earliest match counts, a token's later places matter only if two tokens match there.
    """
    requests, tokens, words = matches.requests, matches.requests.tokens, matches.keys
    sources, span, kept = matches.sources, matches.first_round, 0
    skips_repeats = span == 1 and not matches.needs_latest
    for request in range(len(requests.ends)):
        bits = _cleared_table(matches, request) + 6
        for at in range(requests.reply_starts[request], requests.ends[request] + 1):
            matches.queries.positions[at + matches.shifts[request]] = at
            for length in range(span, span + skips_repeats + 1):
                if at - length >= requests.starts[request]:
                    bit = _bit_for(tokens, at, length, bits)
                    words[bit >> 6] |= 1 << (bit & 63)
        start, first = matches.source_starts[request], kept
        for at in range(start + span, start + 1 + sources.counts[request]):
            length = span
            if skips_repeats:
                slot, seen = tokens[at - 1] & (_TOKEN_SLOTS - 1), request << 32 | tokens[at - 1]
                length += matches.last_of_token[slot] == seen
                matches.last_of_token[slot] = seen
            bit = _bit_for(tokens, at, length, bits)
            sources.positions[kept] = at
            kept += words[bit >> 6] >> (bit & 63) & 1
        sources.counts[request] = kept - first


@inlined
def _key(matches: MatchSearch, survivors: Survivors, index: int, length: int) -> int:
    """Before the first round, the last token stands for the class."""
    at, tokens = survivors.positions[index], matches.requests.tokens
    old_class = survivors.classes[index] if length > matches.first_round else tokens[at - 1]
    return int((old_class + 1) << 31 | tokens[at - length])


@inlined
def _slot_for(keys: I64, bits: int, key: int) -> int:
    """The slot that has the key, or the free one where it would go."""
    slot = _top_bits(key, bits)
    while min(keys[slot], keys[slot] ^ key) > 0:  # one branch, which is seldom taken
        slot = (slot + 1) & ((1 << bits) - 1)
    return slot


@inlined
def _index_queries(matches: MatchSearch, request: int, length: int, first: int, bits: int) -> None:
    """Give each query its new class, or -1 if fewer than `length` tokens precede it."""
    queries, requests = matches.queries, matches.requests
    for index in range(first, first + queries.counts[request]):
        at, slot = queries.positions[index], -1
        if at - length >= requests.starts[request]:
            key = _key(matches, queries, index, length)
            slot = _slot_for(matches.keys, bits, key)
            matches.keys[slot] = key
            matches.first_source[slot] = _NOWHERE
            matches.last_query[slot] = at
        queries.classes[index] = slot


@inlined
def _stream_sources(
    matches: MatchSearch, request: int, length: int, first: int, kept: int, bits: int
) -> int:
    """Move the sources that share a class with a query to `kept` on, and give their new end."""
    sources, start = matches.sources, matches.source_starts[request]
    for index in range(first, first + sources.counts[request]):
        at = sources.positions[index]
        if at - length >= start:
            key = _key(matches, sources, index, length)
            slot = _slot_for(matches.keys, bits, key)
            # A miss writes to a free slot and is overwritten in the list: cheaper than a branch.
            matches.first_source[slot] = min(matches.first_source[slot], at)
            matches.last_source[slot] = at
            sources.positions[kept], sources.classes[kept] = at, slot
            kept += matches.keys[slot] != 0
    return kept


@inlined
def _answer_queries(matches: MatchSearch, request: int, length: int, first: int, kept: int) -> int:
    """Note the matches. Move the queries that have one, or are one, to `kept` on."""
    queries, shift = matches.queries, matches.shifts[request]
    for index in range(first, first + queries.counts[request]):
        at, slot = queries.positions[index], queries.classes[index]
        if slot < 0:
            continue
        earliest = matches.first_source[slot]
        is_kept = earliest != _NOWHERE
        if is_kept:
            matches.length[at + shift] = length
            matches.earliest[at + shift] = earliest
            matches.latest[at + shift] = matches.last_source[slot]
            if at - length >= max(earliest, matches.requests.reply_starts[request]):
                matches.copyable[at - length + shift] = length
        if matches.searches_reply:
            matches.first_source[slot], matches.last_source[slot] = min(earliest, at), at
            is_kept |= matches.last_query[slot] > at
        queries.positions[kept], queries.classes[kept] = at, slot
        kept += is_kept
    return kept


@entry_point
def _lengthen(matches: MatchSearch, length: int) -> None:
    """One round. The rounds before it have been run."""
    sources, queries = matches.sources, matches.queries
    sources_read = sources_kept = queries_read = queries_kept = 0
    for request in range(len(queries.counts)):
        sources_end, queries_end = sources_kept, queries_kept
        if queries.counts[request]:
            bits = _cleared_table(matches, request)
            _index_queries(matches, request, length, queries_read, bits)
            sources_end = _stream_sources(
                matches, request, length, sources_read, sources_kept, bits
            )
            queries_end = _answer_queries(matches, request, length, queries_read, queries_kept)
        sources_read += sources.counts[request]
        queries_read += queries.counts[request]
        sources.counts[request], sources_kept = sources_end - sources_kept, sources_end
        queries.counts[request], queries_kept = queries_end - queries_kept, queries_end
