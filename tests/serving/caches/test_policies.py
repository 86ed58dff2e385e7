import random
from typing import NamedTuple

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


class Request(NamedTuple):
    partition: int
    prompt: list
    reply: list


def made_up(seed, count=40):
    """Return requests that repeat earlier ones, continue them, cut them short or part from them."""
    rng = random.Random(seed)

    def new_ids(most):
        return [rng.choice([0, 1, 2**31 - 1]) for _ in range(rng.randint(0, most))]

    requests = []
    for _ in range(count):
        earlier = rng.choice(requests) if requests else Request(0, [], [])
        whole = earlier.prompt + earlier.reply
        continued = whole + new_ids(4)
        parted = whole[: rng.randint(0, 20)] + new_ids(9)
        prompt = rng.choice([earlier.prompt, continued, parted])
        partition = rng.choice([earlier.partition] * 5 + [0, 1, 2])
        reply = rng.choice([earlier.reply, new_ids(6)])
        requests.append(Request(partition, prompt, reply))
    return requests


def id_rows(lists):
    return id_lists.joined([np.array(ids, np.int32) for ids in lists])


def tree_of(requests, at_once=7):
    tree = Tree(len(requests))
    for first in range(0, len(requests), at_once):
        partitions, prompts, replies = zip(*requests[first : first + at_once], strict=True)
        tree.add(id_rows(prompts), id_rows(replies), np.array(partitions))
    return tree


def prompt_lengths(requests):
    return np.array([len(request.prompt) for request in requests])


def paths_for(requests):
    tree = tree_of(requests)
    lengths = prompt_lengths(requests)
    outline, prompts, ends = paths_of(tree, lengths)
    return Paths(outline.parents, outline.depths, prompts, ends, tree.partitions, lengths)


def check_tree(tree, requests):
    texts = [request.prompt + request.reply for request in requests]
    prefixes = set()
    for request, text in zip(requests, texts, strict=True):
        prefixes.update((request.partition, *text[:end]) for end in range(1, len(text) + 1))
    assert tree.size == len(prefixes)
    reusable = np.minimum(tree.branches.forks, prompt_lengths(requests))
    assert reusable.tolist() == naive.reusable(requests)
    assert [tree.ids_of(number).tolist() for number in range(len(requests))] == texts


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tree_has_each_prefix_once_in_any_order(seed, monkeypatch):
    monkeypatch.setattr("tokmill.serving.caches.tree.SLICE_IDS", 50)
    requests = made_up(seed)
    check_tree(tree_of(requests), requests)

    order = np.random.default_rng(seed).permutation(len(requests))
    check_tree(tree_of(requests).in_order(order), [requests[number] for number in order])


def test_only_new_ids_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr("tokmill.serving.caches.tree.MOST_NEW_IDS", 100)
    prompt = list(range(100))
    requests = [Request(0, prompt, [])] * 20
    assert tree_of(requests).size == 100
    with pytest.raises(TreeFullError) as refused:
        tree_of([*requests, Request(0, prompt, [7])])
    assert refused.value.request == 20


def test_a_request_shares_with_the_latest_user_of_each_part():
    sizes = [*range(12, 0, -1), 1, 2, 4, 12]
    paths = paths_for([Request(0, [1] * size, []) for size in sizes])
    shares = shares_of(paths.parents, paths.ends)
    of_last_request = slice(shares.offsets[-2], None)
    assert shares.earlier[of_last_request].tolist() == [14, *range(7, -1, -1)]
    assert paths.tokens[shares.nodes[of_last_request]].tolist() == list(range(4, 13))


@pytest.mark.parametrize(("kind", "twin"), [(VllmCache, naive.vllm), (SglangCache, naive.sglang)])
@pytest.mark.parametrize("seed", SEEDS)
def test_sized_caches_match_their_twins(kind, twin, seed):
    requests = made_up(seed)
    block_size = (1, 2, 4)[seed % 3]
    cache = kind(paths_for(requests), block_size)
    for capacity in (0, 7, 16, 25, 40, 70, None):
        expected = twin(requests, block_size, 10**6 if capacity is None else capacity)
        assert cache.cached_tokens(capacity).tolist() == expected
        assert cache.total(capacity) == sum(expected)

    wanted = cache.total(None) * 9 // 10
    enough = cache.capacity_for(wanted)
    assert sum(twin(requests, block_size, enough)) >= wanted
    assert sum(twin(requests, block_size, enough - block_size)) < wanted


def made_up_times(rng, requests):
    return np.cumsum([rng.randint(0, 3) for _ in requests])


@pytest.mark.parametrize("seed", SEEDS)
def test_live_prefixes_match_their_twin(seed):
    rng = random.Random(seed)
    requests = made_up(seed)
    times = made_up_times(rng, requests)
    lives = np.array([rng.choice([0, 5, 20]) for _ in requests])
    live = hosted.live_prefixes(paths_for(requests), times, lives)
    assert live.tolist() == naive.live_prefixes(requests, times, lives)


def made_up_breakpoints(rng, prompt):
    count = min(len(prompt), rng.randint(0, 4))
    depths = sorted(rng.sample(range(1, len(prompt) + 1), count))
    return [
        naive.Breakpoint(depth, reach=rng.choice([0, 3, 99]), life=rng.choice([0, 9, 9, 30]))
        for depth in depths
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_cache_at_breakpoints_matches_its_twin(seed):
    rng = random.Random(seed)
    requests = made_up(seed)
    times = made_up_times(rng, requests)
    by_request = [made_up_breakpoints(rng, request.prompt) for request in requests]
    shortest = 3
    usual_life = 9

    counts = np.array([len(points) for points in by_request])
    all_points = [point for points in by_request for point in points]
    depths, reaches, lives = np.array(all_points).T.copy()
    senders = np.repeat(range(len(requests)), counts)
    outline, nodes = outline_of(tree_of(requests), senders, depths)
    served = hosted.at_breakpoints(
        outline.parents,
        outline.depths,
        hosted.Breakpoints(running_totals(counts), nodes, depths, reaches, lives),
        times,
        np.full(len(requests), shortest),
        usual_life,
    )
    expected = naive.at_breakpoints(requests, by_request, times, shortest, usual_life)
    assert list(zip(*served, strict=True)) == expected


def requests_of_shuffled_parts(seed):
    """Return requests that each have three of four stock parts, with new ids between them."""
    rng = random.Random(seed)

    def new_ids(least, most):
        return [rng.randrange(50_000) for _ in range(rng.randint(least, most))]

    stock_parts = [new_ids(100, 200) for _ in range(4)]
    requests = []
    for _ in range(8):
        pieces = []
        for part in rng.sample(stock_parts, 3):
            pieces += [new_ids(0, 40), part]
        first_piece = rng.randint(0, 1)  # So some prompts start with a stock part.
        prompt = [token for piece in pieces[first_piece:] for token in piece]
        requests.append(Request(rng.randint(0, 1), prompt + new_ids(0, 300), new_ids(0, 30)))
    return requests


def losses_of(requests):
    is_searched = np.ones(len(requests), bool)
    return lost_tokens.tokens_lost_to_breaks(
        tree_of(requests), prompt_lengths(requests), is_searched
    )


def test_losses_are_nearly_always_their_twins_and_never_more():
    found = []
    expected = []
    for seed in SEEDS:
        requests = requests_of_shuffled_parts(seed)
        found += losses_of(requests).lost.tolist()
        expected += naive.lost(requests, lost_tokens.SHORTEST_RUN, lost_tokens.LEAST_LOST)
    assert np.less_equal(found, expected).all()
    assert np.equal(found, expected).mean() > 0.98
    assert np.count_nonzero(found) > 100


@pytest.mark.parametrize(("gap", "lost"), [(1, 3000), (2900, 3000), (3100, 0)])
def test_a_repeat_is_a_break_if_it_outweighs_the_gap_before_it(gap, lost):
    repeated = range(10, 3010)
    requests = [
        Request(0, [7, *range(10_000, 10_000 + gap), *repeated], []),
        Request(0, [7, *range(20_000, 20_000 + gap), *repeated], []),
    ]
    found = losses_of(requests)
    assert found.lost.tolist() == [0, lost]
    assert found.gaps[1] == gap
    assert found.sources[1] == 0
    assert found.source_depths[1] == gap + 1
