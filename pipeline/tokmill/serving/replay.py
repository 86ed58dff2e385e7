"""This module replays requests through many settings at once.

`Replayer` does the work, and `replay_drafts` is the public function around it.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.threads import map_in_threads
from tokmill.jit.kernel import load_together
from tokmill.serving import id_lists
from tokmill.serving.drafters.input_lookup import LAST_USER
from tokmill.serving.drafters.shared.drafter import Drafter, Setting
from tokmill.serving.drafters.shared.requests import NO_LIMIT, IdRows, packed
from tokmill.serving.drafters.shared.requests import Traffic as Traffic
from tokmill.serving.drafters.shared.score import (
    ACCEPTED,
    COUNTS,
    DRAFTED,
    DRAFTS,
    SAVED,
    Score,
    new_score,
    used_bins,
)
from tokmill.serving.specs import parse_specs

METRICS = ("tokens", "steps", "drafts", "drafted", "accepted")
# Requests are replayed in slices of about so many tokens. That is few enough for a kernel's arrays
# to stay in the CPU's cache, and for Ctrl-C to be prompt.
SLICE_TOKENS = 1 << 19
# A histogram has a column for each bin that is not empty, and four rows: the request, the setting,
# the value of the bin, and its count. This histogram is empty.
EMPTY_HISTOGRAM = np.empty((4, 0), np.int64)

_REQUESTS_PER_CHUNK = 1024  # of the column of specs that `replay_drafts` returns


class ReplayOutcome(NamedTuple):
    """These are the results of a replay. The two histograms are empty unless they are asked for."""

    counts: I64  # by metric, request and setting
    lengths: I64  # a histogram of the drafts, by how many of their tokens were accepted
    sizes: I64  # a histogram of the steps, by how many tokens they had


class _Histograms(NamedTuple):
    lengths: I64
    sizes: I64


class _Group(NamedTuple):
    """The settings of a group are replayed by one instance of their drafter, to share its work."""

    drafter: type[Drafter]
    remembers: bool


class _Task(NamedTuple):
    """One thread replays these slices of the requests, in order, through one group."""

    group: _Group
    slices: list[tuple[int, int]]


def needs_conversations(settings: Iterable[Setting]) -> bool:
    """Say whether any setting searches the last user message, which a bare prompt does not mark."""
    members = (member for setting in settings for member in setting.members)
    return any(member.values.get("scope") == LAST_USER for member in members)


class Replayer:
    """A replayer stands for one server for each setting.

    Settings that remember earlier requests do so from one call of `replay` to the next. If no
    setting does, any number of threads can call it at once.
    """

    def __init__(self, settings: Sequence[Setting], *, with_histograms: bool = False) -> None:
        self._settings = settings
        self._with_histograms = with_histograms
        load_together(setting.loop for setting in settings)
        # A setting's *number* is its index in `settings`.
        self._numbers_by_group: dict[_Group, list[int]] = {}
        for number, setting in enumerate(settings):
            group = _Group(setting.drafter, setting.remembers)
            self._numbers_by_group.setdefault(group, []).append(number)
        self._remembering_drafters = {
            group: self._new_drafter(group) for group in self._numbers_by_group if group.remembers
        }

    def replay(self, traffic: Traffic, threads: int | None = 1) -> ReplayOutcome:
        offsets = traffic.offsets
        slices = list(columns.slice_bounds(offsets, SLICE_TOKENS))
        counts = np.empty((len(METRICS), len(offsets) - 1, len(self._settings)), np.int64)

        def run(task: _Task) -> list[_Histograms]:
            return self._run_task(task, traffic, counts)

        lengths = [EMPTY_HISTOGRAM]
        sizes = [EMPTY_HISTOGRAM]
        for by_slice in map_in_threads(run, self._tasks(slices), threads):
            lengths += [histograms.lengths for histograms in by_slice]
            sizes += [histograms.sizes for histograms in by_slice]
        return ReplayOutcome(counts, np.hstack(lengths), np.hstack(sizes))

    def _tasks(self, slices: list[tuple[int, int]]) -> list[_Task]:
        # A drafter that remembers must take all slices in order. Those long tasks start first.
        tasks = [_Task(group, slices) for group in self._remembering_drafters]
        forgetful = [group for group in self._numbers_by_group if not group.remembers]
        for bounds in slices:
            tasks += [_Task(group, [bounds]) for group in forgetful]
        return tasks

    def _new_drafter(self, group: _Group) -> Drafter:
        numbers = self._numbers_by_group[group]
        return group.drafter([self._settings[number].values for number in numbers])

    def _run_task(self, task: _Task, traffic: Traffic, counts: I64) -> list[_Histograms]:
        """Fill in the task's part of `counts`, and return the histograms of its slices."""
        numbers = self._numbers_by_group[task.group]
        if task.group.remembers:
            drafter = self._remembering_drafters[task.group]
        else:
            drafter = self._new_drafter(task.group)
        longest_draft = max(map(drafter.longest_draft, drafter.settings))

        histograms = []
        for first, last in task.slices:
            requests = packed(traffic.between(first, last))
            score = new_score(requests, len(numbers), longest_draft)
            drafter.replay(requests, score)
            by_metric = _counts_by_metric(score)
            for row, metric in enumerate(METRICS):
                counts[row][first:last, numbers] = by_metric[metric]
            if self._with_histograms:
                plain_steps = by_metric["steps"] - by_metric["drafts"]
                histograms.append(_histograms_of(score, plain_steps, first, np.array(numbers)))
        return histograms


def _counts_by_metric(score: Score) -> dict[str, I64]:
    """Return each of METRICS by request and setting. `tokens` has one column for all settings."""
    requests = score.requests
    tokens = (requests.ends - requests.reply_starts)[:, np.newaxis]
    counts = score.counts.reshape(-1, len(tokens), COUNTS).T
    return {
        "tokens": tokens,
        "steps": tokens - counts[SAVED],
        "drafts": counts[DRAFTS],
        "drafted": counts[DRAFTED],
        "accepted": counts[ACCEPTED],
    }


def _histograms_of(score: Score, plain_steps: I64, first: int, numbers: I64) -> _Histograms:
    """Return the histograms of a slice that starts at request `first`.

    `numbers` are those of the score's settings. `plain_steps` counts the steps with no draft,
    which the score lacks, by request and setting.
    """

    def histogram(requests: I64, settings: I64, values: np.ndarray, counts: np.ndarray) -> I64:
        return np.stack([first + requests, numbers[settings], values, counts])

    bins = used_bins(score, score.by_accepted)
    lengths = histogram(bins.requests, bins.settings, bins.offsets, score.by_accepted[bins.indices])

    bins = used_bins(score, score.by_size)
    step_sizes = score.sizes[bins.indices] + 1  # A step has one token more than its draft.
    with_draft = histogram(bins.requests, bins.settings, step_sizes, score.by_size[bins.indices])

    requests, settings = np.nonzero(plain_steps)
    plain = histogram(requests, settings, np.ones_like(requests), plain_steps[requests, settings])
    return _Histograms(lengths, np.hstack([with_draft, plain]))


def summed_over_requests(histogram: I64) -> Iterator[tuple[tuple[int, int], int]]:
    """Yield each distinct pair of setting and value in a histogram, with its total count."""
    _requests, settings, values, counts = histogram
    width = values.max(initial=0) + 1
    pairs, pair_of_bin = np.unique(settings * width + values, return_inverse=True)
    totals = np.bincount(pair_of_bin, counts).astype(np.int64)
    for pair, total in zip(pairs.tolist(), totals.tolist(), strict=True):
        yield divmod(pair, int(width)), total


def spec_column(settings: Sequence[Setting], numbers: I64) -> pa.Array:
    """Return the spec of the setting at each of these indices."""
    specs = columns.to_arrow_strings([setting.spec for setting in settings])
    return specs.take(columns.to_arrow(numbers))


def whole_pairs(prompts: pa.Array, replies: pa.Array, is_whole: np.ndarray) -> Traffic:
    """Return the traffic of the rows that `is_whole` marks as having both a prompt and a reply."""
    if not is_whole.all():
        mask = columns.to_arrow(is_whole)
        prompts = prompts.filter(mask)
        replies = replies.filter(mask)
    return Traffic.of_pairs(id_lists.id_rows(prompts), id_lists.id_rows(replies))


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
        raise ValueError(
            f"scope={LAST_USER} needs conversations, since lists of ids do not show the last user "
            "message. Use scope=prompt, or give the conversations to tokmill.drafts"
        )
    prompt_lists = _checked_lists("prompts", prompts)
    reply_lists = _checked_lists("replies", replies)
    if len(prompt_lists) != len(reply_lists):
        raise ValueError(
            f"there are {len(prompt_lists):,} prompts but {len(reply_lists):,} replies"
        )
    is_whole = columns.present(prompt_lists) & columns.present(reply_lists)
    traffic = whole_pairs(prompt_lists, reply_lists, is_whole)
    if max_tokens is not None:
        if operator.index(max_tokens) < 1:
            raise ValueError(f"max_tokens must be 1 or more, not {max_tokens}")
        limits = np.full(is_whole.sum(), min(max_tokens, NO_LIMIT))
        traffic = traffic._replace(max_tokens=limits)
    if any(setting.needs_draft_ids for setting in settings):
        traffic = traffic._replace(draft_ids=_checked_draft_ids(draft_ids, traffic, is_whole))
    outcome = Replayer(settings).replay(traffic, threads)
    return _table_of(outcome.counts, settings, is_whole)


def _table_of(replayed_counts: I64, settings: Sequence[Setting], is_whole: np.ndarray) -> pa.Table:
    """Lay out the counts of the whole requests as a table that has rows for all requests."""
    requests = len(is_whole)
    if is_whole.all():
        counts = replayed_counts
    else:
        counts = np.zeros((len(METRICS), requests, len(settings)), np.int64)
        counts[:, is_whole] = replayed_counts
    has_counts = np.repeat(is_whole, len(settings))
    arrays = [
        columns.to_arrow(np.repeat(np.arange(requests), len(settings))),
        _repeated_specs(settings, requests),
        *(columns.to_arrow(metric.ravel(), has_counts) for metric in counts),
    ]
    return pa.Table.from_arrays(arrays, ["request", "drafter", *METRICS])


def _repeated_specs(settings: Sequence[Setting], requests: int) -> pa.ChunkedArray:
    """Return the specs once for each request, in chunks that are all the same memory."""
    requests_per_chunk = min(max(1, requests), _REQUESTS_PER_CHUNK)
    chunk = spec_column(settings, np.tile(np.arange(len(settings)), requests_per_chunk))
    chunk_count = requests // requests_per_chunk + 1
    return pa.chunked_array([chunk] * chunk_count).slice(0, requests * len(settings))


def _checked_lists(name: str, given: columns.Column) -> pa.Array:
    """Return the argument of that name as one array of lists of ids, or raise its first fault."""
    column = columns.as_arrow(given)
    if not id_lists.holds_ids(column.type):
        raise TypeError(f"{name} must be lists of token ids, not {column.type}")
    lists = id_lists.combined(columns.chunks_of(column))
    first_fault = next(id_lists.bad_rows(lists), None)
    if first_fault:
        row, fault = first_fault
        raise ValueError(f"{name}[{row}] {fault}")
    return lists


def _checked_draft_ids(
    given: columns.Column | None, traffic: Traffic, is_whole: np.ndarray
) -> IdRows:
    if given is None:
        raise ValueError("draft-model needs draft_ids, with that model's ids for each reply")
    lists = _checked_lists("draft_ids", given)
    if len(lists) != len(is_whole):
        raise ValueError(
            f"there are {len(is_whole):,} replies but {len(lists):,} lists in draft_ids"
        )
    draft_ids = id_lists.id_rows(lists.filter(columns.to_arrow(is_whole)))
    draft_lengths = np.diff(draft_ids.offsets)
    reply_lengths = np.diff(traffic.replies.offsets)
    mismatches = np.flatnonzero(draft_lengths != reply_lengths)
    if len(mismatches):
        request = mismatches[0]
        row = np.flatnonzero(is_whole)[request]
        raise ValueError(
            f"draft_ids[{row}] is not as long as its reply: their lengths are "
            f"{draft_lengths[request]:,} and {reply_lengths[request]:,}"
        )
    return draft_ids
