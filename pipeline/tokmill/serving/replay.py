"""Running a sweep of settings over requests, and `replay_drafts`."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I32, I64
from tokmill.base.threads import map_in_threads
from tokmill.jit.kernel import load_together
from tokmill.serving import id_lists
from tokmill.serving.drafters.input_lookup import LAST_USER
from tokmill.serving.drafters.shared import score as scores
from tokmill.serving.drafters.shared.drafter import Drafter, Setting
from tokmill.serving.drafters.shared.requests import NO_LIMIT, IdRows, packed
from tokmill.serving.drafters.shared.requests import Traffic as Traffic
from tokmill.serving.specs import parse_specs

METRICS = ("tokens", "steps", "drafts", "drafted", "accepted")
SLICE_TOKENS = 1 << 19  # few enough that a kernel's arrays stay in the cache and Ctrl-C is prompt


class Outcome(NamedTuple):
    counts: I64  # by metric, request and setting
    # Four rows: a request, a setting, an accepted length, and how many drafts had that length.
    lengths: I64
    sizes: I64  # likewise, with the number of tokens in a step and how many steps had it


NO_LENGTHS = np.empty((4, 0), np.int64)


def needs_conversations(settings: Iterable[Setting]) -> bool:
    return any(m.values.get("scope") == LAST_USER for one in settings for m in one.members)


class Replayer:
    """One server for each setting. Those that remember do so from one call to the next; if none
    does, any number of threads can call at once."""

    def __init__(self, settings: Sequence[Setting], *, with_lengths: bool = False) -> None:
        self._settings, self._with_lengths = settings, with_lengths
        load_together(setting.loop for setting in settings)
        self._members: dict[tuple[type[Drafter], bool], list[int]] = {}
        for number, setting in enumerate(settings):
            self._members.setdefault((setting.drafter, setting.remembers), []).append(number)
        self._remembering = {
            kind: self._new_drafter(kind, members)
            for (kind, remembers), members in self._members.items()
            if remembers
        }

    def replay(self, traffic: Traffic, threads: int | None = 1) -> Outcome:
        offsets = traffic.offsets
        slices = list(columns.slice_bounds(offsets, SLICE_TOKENS))
        counts = np.empty((len(METRICS), len(offsets) - 1, len(self._settings)), np.int64)

        def work(task: tuple[type[Drafter], bool, list[tuple[int, int]]]) -> list[tuple[I64, I64]]:
            kind, remembers, own_slices = task
            members = self._members[kind, remembers]
            drafter = self._remembering[kind] if remembers else self._new_drafter(kind, members)
            return [self._run(drafter, members, traffic, counts, *bounds) for bounds in own_slices]

        # A drafter that remembers takes all slices in order. Such long tasks go first.
        tasks = [(kind, True, slices) for kind in self._remembering]
        forgetful = [kind for kind, remembers in self._members if not remembers]
        tasks += [(kind, False, [bounds]) for bounds in slices for kind in forgetful]
        parts = [part for parts in map_in_threads(work, tasks, threads) for part in parts]
        return Outcome(counts, *map(np.hstack, zip((NO_LENGTHS, NO_LENGTHS), *parts, strict=True)))

    def _new_drafter(self, kind: type[Drafter], members: list[int]) -> Drafter:
        return kind([self._settings[member].values for member in members])

    def _run(
        self,
        drafter: Drafter,
        members: list[int],
        traffic: Traffic,
        counts: I64,
        first: int,
        last: int,
    ) -> tuple[I64, I64]:
        """Fill in the counts of these requests and settings, and give their lengths and sizes."""
        requests = packed(traffic.between(first, last))
        longest_draft = max(map(drafter.longest_draft, drafter.settings))
        score = scores.new_score(requests, len(members), longest_draft)
        drafter.replay(requests, score)

        tokens = (requests.ends - requests.reply_starts)[:, None]
        saved, *drafts = score.counts.reshape(len(members), -1, scores.COUNTS).T
        for metric, values in zip(counts, (tokens, tokens - saved, *drafts), strict=True):
            metric[first:last, members] = values
        if not self._with_lengths:
            return NO_LENGTHS, NO_LENGTHS

        def listed(bins: I32, keys: I32 | None) -> I64:
            used = np.flatnonzero(bins)
            member, place = np.divmod(used, score.bin_starts[-1])
            request = np.searchsorted(score.bin_starts, place, "right") - 1
            key = place - score.bin_starts[request] if keys is None else keys[used] + 1
            return np.stack([first + request, np.array(members)[member], key, bins[used]])

        plain = tokens - saved - drafts[0]
        request, member = np.nonzero(plain)
        plain_sizes = first + request, np.array(members)[member], 1, plain[request, member]
        sizes = listed(score.by_size, score.sizes), np.broadcast_arrays(*plain_sizes)
        return listed(score.by_accepted, None), np.hstack(sizes)


def summed(entries: I64) -> Iterator[tuple[list[int], int]]:
    """Of rows of keys and a last row of counts: each distinct key with its sum."""
    *keys, counts = entries
    shape = [key.max(initial=0) + 1 for key in keys]
    distinct, places = np.unique(np.ravel_multi_index(keys, shape), return_inverse=True)
    sums = np.bincount(places, counts).astype(np.int64)
    return zip(np.transpose(np.unravel_index(distinct, shape)).tolist(), sums.tolist(), strict=True)


def spec_column(settings: Sequence[Setting], numbers: I64) -> pa.Array:
    specs = columns.to_arrow_strings([setting.spec for setting in settings])
    return specs.take(columns.to_arrow(numbers))


def replay_drafts(
    prompts: columns.Column,
    replies: columns.Column,
    drafters: str | Iterable[str],
    *,
    threads: int | None = None,
    max_tokens: int | None = None,
    draft_ids: columns.Column | None = None,
) -> pa.Table:
    """Replay each reply through each drafter, as one server's traffic in this order.

    `prompts` and `replies` are lists of token ids, and `drafters` are specs, which may hold ranges.
    The table has a row for each request and setting, by request: `request` (its index), `drafter`
    (the spec with its defaults), `tokens`, `steps`, `drafts`, `drafted` and `accepted`. Those
    five are null where the prompt or the reply is.

    `max_tokens` cuts replies and drafts as a server does. `draft_ids` is for `draft-model`: that
    model's most probable token for each token of each reply.
    """
    settings = parse_specs([drafters] if isinstance(drafters, str) else drafters)
    if needs_conversations(settings):
        raise ValueError(f"scope={LAST_USER} needs conversations, which `tokmill drafts` reads")
    lists = _checked("prompts", prompts), _checked("replies", replies)
    requests = len(lists[0])
    if requests != len(lists[1]):
        raise ValueError(f"there are {requests:,} prompts but {len(lists[1]):,} replies")
    is_whole = columns.present(lists[0]) & columns.present(lists[1])
    traffic = whole_pairs(*lists, is_whole)
    if max_tokens is not None:
        if operator.index(max_tokens) < 1:
            raise ValueError(f"max_tokens must be 1 or more, not {max_tokens}")
        traffic = traffic._replace(max_tokens=np.full(is_whole.sum(), min(max_tokens, NO_LIMIT)))
    if any(setting.needs_draft_ids for setting in settings):
        traffic = traffic._replace(draft_ids=_checked_draft_ids(draft_ids, traffic, is_whole))
    counts = Replayer(settings).replay(traffic, threads).counts
    if not is_whole.all():
        replayed, counts = counts, np.zeros((len(METRICS), requests, len(settings)), np.int64)
        counts[:, is_whole] = replayed

    is_shown = np.repeat(is_whole, len(settings))
    arrays = [
        columns.to_arrow(np.repeat(np.arange(requests), len(settings))),
        _repeated_specs(settings, requests),
        *(columns.to_arrow(metric.ravel(), is_shown) for metric in counts),
    ]
    return pa.Table.from_arrays(arrays, ["request", "drafter", *METRICS])


def whole_pairs(prompts: pa.Array, replies: pa.Array, is_whole: np.ndarray) -> Traffic:
    if not is_whole.all():
        prompts, replies = (
            lists.filter(columns.to_arrow(is_whole)) for lists in (prompts, replies)
        )
    return Traffic.of_pairs(id_lists.id_rows(prompts), id_lists.id_rows(replies))


def _repeated_specs(settings: Sequence[Setting], times: int) -> pa.ChunkedArray:
    """Its chunks are all the same memory."""
    per_chunk = min(max(1, times), 1024)
    chunk = spec_column(settings, np.tile(np.arange(len(settings)), per_chunk))
    return pa.chunked_array([chunk] * (times // per_chunk + 1)).slice(0, times * len(settings))


def _checked(name: str, given: columns.Column) -> pa.Array:
    column = columns.as_arrow(given)
    if not id_lists.holds_ids(column.type):
        raise TypeError(f"{name} must be lists of token ids, not {column.type}")
    lists = id_lists.combined(columns.chunks_of(column))
    for row, fault in id_lists.bad_rows(lists):
        raise ValueError(f"{name}[{row}] {fault}")
    return lists


def _checked_draft_ids(
    given: columns.Column | None, traffic: Traffic, is_whole: np.ndarray
) -> IdRows:
    if given is None or len(lists := _checked("draft_ids", given)) != len(is_whole):
        raise ValueError("draft-model needs draft_ids, with a list for each reply")
    draft_ids = id_lists.id_rows(lists.filter(columns.to_arrow(is_whole)))
    for row in np.flatnonzero(is_whole)[np.diff(draft_ids.offsets - traffic.replies.offsets) != 0]:
        raise ValueError(f"draft_ids[{row}] is not as long as its reply")
    return draft_ids
