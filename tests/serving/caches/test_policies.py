import random

import numpy as np
import pytest

from tests.naive import caches as naive
from tokmill.base.columns import running_totals
from tokmill.serving import id_lists
from tokmill.serving.caches import hosted, lost_tokens
from tokmill.serving.caches.outline import Paths, outline_of, paths_of, shares_of
from tokmill.serving.caches.sglang import SglangCache
from tokmill.serving.caches.tree import Tree, TreeFullError
from tokmill.serving.caches.vllm import VllmCache

SEEDS = range(25)


def made_up(seed, count=40):
    """Requests that repeat, continue, cut short and part from earlier ones."""
    rng, requests = random.Random(seed), []

    def some(most):
        return [rng.choice([0, 1, 2**31 - 1]) for _ in range(rng.randint(0, most))]

    for _ in range(count):
        partition, prompt, reply = rng.choice(requests) if requests else (0, [], [])
        whole = prompt + reply
        prompt = rng.choice([prompt, whole + some(4), whole[: rng.randint(0, 20)] + some(9)])
        partition = rng.choice([partition] * 5 + [0, 1, 2])
        requests.append((partition, prompt, rng.choice([reply, some(6)])))
    return requests


def tree_of(requests, at_once=7):
    tree = Tree(len(requests))
    for first in range(0, len(requests), at_once):
        partitions, *parts = zip(*requests[first : first + at_once], strict=True)
        rows = [id_lists.joined([np.array(ids, np.int32) for ids in part]) for part in parts]
        tree.add(*rows, np.array(partitions))
    return tree


def lengths(requests):
    return np.array([len(prompt) for _, prompt, _ in requests])


def paths(requests):
    tree = tree_of(requests)
    outline, prompts, ends = paths_of(tree, lengths(requests))
    return Paths(outline.parents, outline.depths, prompts, ends, tree.partitions, lengths(requests))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tree_has_each_prefix_once_in_any_order(seed, monkeypatch):
    monkeypatch.setattr("tokmill.serving.caches.tree.SLICE_IDS", 50)
    requests = made_up(seed)
    order = np.random.default_rng(seed).permutation(len(requests))
    shuffled = [requests[n] for n in order]
    prefixes = {(part, *(p + r)[: n + 1]) for part, p, r in requests for n in range(len(p + r))}
    for tree, added in (tree_of(requests), requests), (tree_of(requests).in_order(order), shuffled):
        assert tree.size == len(prefixes)
        assert np.minimum(tree.branches.forks, lengths(added)).tolist() == naive.reusable(added)
        assert [tree.spelt(n).tolist() for n in range(len(added))] == [p + r for _, p, r in added]


def test_only_new_ids_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr("tokmill.serving.caches.tree.MOST_NEW_IDS", 100)
    requests = [(0, list(range(100)), [])] * 20
    assert tree_of(requests).size == 100
    with pytest.raises(TreeFullError) as refused:
        tree_of([*requests, (0, list(range(100)), [7])])
    assert refused.value.request == 20


def test_a_request_shares_with_the_latest_user_of_each_part():
    steps = [(0, [1] * size, []) for size in range(12, 0, -1)]
    made = paths([*steps, *[(0, [1] * size, []) for size in (1, 2, 4, 12)]])
    shares = shares_of(made.parents, made.ends)
    last = slice(shares.offsets[-2], None)
    assert shares.earlier[last].tolist() == [14, *range(7, -1, -1)]
    assert made.tokens[shares.nodes[last]].tolist() == list(range(4, 13))


@pytest.mark.parametrize(("kind", "twin"), [(VllmCache, naive.vllm), (SglangCache, naive.sglang)])
@pytest.mark.parametrize("seed", SEEDS)
def test_sized_caches_match_their_twins(kind, twin, seed):
    requests, size = made_up(seed), (1, 2, 4)[seed % 3]
    cache = kind(paths(requests), size)
    for capacity in (0, 7, 16, 25, 40, 70, None):
        expected = twin(requests, size, 10**6 if capacity is None else capacity)
        assert cache.cached_tokens(capacity).tolist() == expected
        assert cache.total(capacity) == sum(expected)
    wanted = cache.total(None) * 9 // 10
    enough = cache.capacity_for(wanted)
    assert sum(twin(requests, size, enough)) >= wanted > sum(twin(requests, size, enough - size))


@pytest.mark.parametrize("seed", SEEDS)
def test_hosted_caches_match_their_twins(seed):
    rng, requests = random.Random(seed), made_up(seed)
    times = np.cumsum([rng.randint(0, 3) for _ in requests])
    lives = np.array([rng.choice([0, 5, 20]) for _ in requests])
    live = hosted.live_prefixes(paths(requests), times, lives)
    assert live.tolist() == naive.live_prefixes(requests, times, lives)

    points = [
        [
            (depth, rng.choice([0, 3, 99]), rng.choice([0, 9, 9, 30]))
            for depth in sorted(rng.sample(range(1, size + 1), min(size, rng.randint(0, 4))))
        ]
        for size in lengths(requests).tolist()
    ]
    counts = np.array([len(own) for own in points])
    depths, reaches, lives = np.array([point for own in points for point in own]).T.copy()
    outline, nodes = outline_of(tree_of(requests), np.repeat(range(len(counts)), counts), depths)
    marked = hosted.Breakpoints(running_totals(counts), nodes, depths, reaches, lives)
    shortest = np.full(len(requests), 3)
    served = hosted.at_breakpoints(outline.parents, outline.depths, marked, times, shortest, 9)
    assert list(zip(*served, strict=True)) == naive.at_breakpoints(requests, points, times, 3, 9)


def shuffled_parts(seed):
    rng = random.Random(seed)

    def text(least, most):
        return [rng.randrange(50_000) for _ in range(rng.randint(least, most))]

    parts, requests = [text(100, 200) for _ in range(4)], []
    for _ in range(8):
        pieces = [piece for part in rng.sample(parts, 3) for piece in (text(0, 40), part)]
        prompt = [token for piece in pieces[rng.randint(0, 1) :] for token in piece]
        requests.append((rng.randint(0, 1), prompt + text(0, 300), text(0, 30)))
    return requests


def test_losses_are_nearly_always_their_twins_and_never_more():
    found, expected = [], []
    for requests in map(shuffled_parts, SEEDS):
        found += list(
            lost_tokens.repeats_of(tree_of(requests), lengths(requests), np.ones(8, bool)).lost
        )
        expected += naive.lost(requests, lost_tokens.SHORTEST_RUN, lost_tokens.LEAST_LOST)
    assert np.less_equal(found, expected).all()
    assert np.equal(found, expected).mean() > 0.98
    assert np.count_nonzero(found) > 100


@pytest.mark.parametrize(("gap", "lost"), [(1, 3000), (2900, 3000), (3100, 0)])
def test_a_repeat_is_a_break_if_it_outweighs_the_gap_before_it(gap, lost):
    requests = [
        (0, [7, *range(first, first + gap), *range(10, 3010)], []) for first in (10_000, 20_000)
    ]
    found = lost_tokens.repeats_of(tree_of(requests), lengths(requests), np.ones(2, bool))
    assert found.lost.tolist() == [0, lost]
    assert (found.gaps[1], found.sources[1], found.source_depths[1]) == (gap, 0, gap + 1)
