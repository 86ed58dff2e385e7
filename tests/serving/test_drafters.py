"""These tests hold the kernels to their naive twins, and both to what the engines did."""

import collections
import csv
import math
import random
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.naive import drafters as naive
from tokmill.serving import id_lists, replay
from tokmill.serving.drafters.llamacpp.cache import LlamacppCache
from tokmill.serving.drafters.llamacpp.map import LlamacppMapK
from tokmill.serving.drafters.llamacpp.mod import LlamacppMod
from tokmill.serving.drafters.shared.requests import packed
from tokmill.serving.drafters.shared.score import new_score
from tokmill.serving.drafters.shared.siblings import NODE_SIZE
from tokmill.serving.drafters.vllm.arctic_suffix import Suffix
from tokmill.serving.specs import known_drafters, parse_specs

SWEEPS = {name: f"{name}:{twin.sweep}" for name, twin in naive.DRAFTERS.items()}
CHAINS = (
    "llamacpp-simple:n=3,m=4+llamacpp-map-k:n=2,m=3|5+llamacpp-mod:n=1,min=1,max=4",
    "hf-lookup:max=1,k=2,eos=1+llamacpp-cache",
)


class Request(NamedTuple):
    message: list  # the last user message
    prompt: list
    reply: list


def ids(text):
    return [int(token) for token in text.split()]


def made_up_requests(seed, count, longest, alphabet):
    """Return requests whose messages, prompts and replies copy from all that came before."""
    rng = random.Random(seed)
    tokens = []

    def next_text():
        start = len(tokens)
        end = start + rng.randint(0, longest)
        while len(tokens) < end:
            source = rng.randrange(len(tokens) + 1)
            copied = tokens[source : source + rng.randint(1, 12)]
            if rng.random() < 0.3:
                tokens.extend(copied)
            else:
                tokens.append(rng.choice(alphabet))
        return tokens[start:end]

    return [Request(next_text(), next_text(), next_text()) for _ in range(count)]


def id_rows(lists):
    return id_lists.joined([np.array(tokens, np.int32) for tokens in lists])


def traffic_of(requests, max_tokens=naive.NO_LIMIT):
    messages, prompts, replies = zip(*requests, strict=True)
    return replay.Traffic(
        id_rows(messages),
        id_rows(prompts),
        id_rows(replies),
        max_tokens=np.full(len(requests), max_tokens),
        draft_ids=id_rows(map(naive.DraftModel.guess, replies)),
    )


def counts_of(specs, requests):
    """Replay the requests, and return each metric as an array by request and setting."""
    outcome = replay.Replayer(parse_specs(specs)).replay(traffic_of(requests))
    return dict(zip(replay.METRICS, outcome.counts, strict=True))


def counts_of_steps(steps, tokens):
    """Return the metrics of a twin's steps, in the order of `replay.METRICS`."""
    drafts = [step for step in steps if step.drafted]
    drafted = sum(step.drafted for step in drafts)
    accepted = sum(step.accepted for step in drafts)
    return [tokens, len(steps), len(drafts), drafted, accepted]


def as_dict(histogram):
    bins = histogram.T.tolist()
    return {(request, setting, value): count for request, setting, value, count in bins}


def check_against_twin(spec, requests, max_tokens=naive.NO_LIMIT):
    sweep = parse_specs([spec])
    outcome = replay.Replayer(sweep, with_histograms=True).replay(traffic_of(requests, max_tokens))
    lengths = collections.Counter()
    sizes = collections.Counter()
    for number, setting in enumerate(sweep):
        twins = [naive.DRAFTERS[member.name](**member.values) for member in setting.members]
        for request, (message, prompt, reply) in enumerate(requests):
            steps = naive.steps_of(twins, prompt, reply, message, max_tokens)
            expected = counts_of_steps(steps, tokens=len(reply[:max_tokens]))
            assert outcome.counts[:, request, number].tolist() == expected, (setting.spec, request)
            for step in steps:
                sizes[request, number, step.drafted + 1] += 1
                if step.drafted:
                    lengths[request, number, step.accepted] += 1
    assert as_dict(outcome.lengths) == lengths
    assert as_dict(outcome.sizes) == sizes


def test_every_drafter_has_a_twin():
    assert {*naive.DRAFTERS, "ceiling"} == set(known_drafters())


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.parametrize("alphabet", [[0], [0, 1], [0, 1, 2, 2**31 - 1], range(30)], ids=str)
def test_a_sweep_equals_the_twin(name, alphabet):
    for seed, longest in enumerate([3, 12, 50]):
        requests = made_up_requests(seed, count=8, longest=longest, alphabet=alphabet)
        check_against_twin(SWEEPS[name], requests)


@pytest.mark.parametrize(
    "spec",
    [
        "vllm-ngram:min=2,max=3",
        "vllm-ngram-gpu:min=3",
        "llamacpp-simple:n=2,m=3",
        "input-lookup:min=2",
    ],
)
def test_a_search_that_skips_short_matches_equals_the_twin(spec):
    for alphabet in ([0], [0, 1], range(30)):
        for longest in (4, 40):
            requests = made_up_requests(seed=0, count=60, longest=longest, alphabet=alphabet)
            check_against_twin(spec, requests)


_texts = st.lists(st.integers(0, 3), max_size=20)


@pytest.mark.parametrize("name", SWEEPS)
@settings(max_examples=10)
@given(st.lists(st.tuples(_texts, _texts, _texts), min_size=1, max_size=4))
def test_any_requests_equal_the_twin(name, requests):
    check_against_twin(SWEEPS[name], requests)


@given(_texts, _texts)
def test_no_choice_of_spans_beats_the_ceiling(prompt, reply):
    counts = counts_of(["ceiling:k=1|2|5|30"], [Request([], prompt, reply)])
    fewest = [naive.fewest_steps(prompt, reply, k) for k in (1, 2, 5, 30)]
    assert counts["steps"].tolist() == [fewest]
    assert counts["drafted"].tolist() == counts["accepted"].tolist()


@pytest.mark.parametrize("slots", [16, 128, 1024])
def test_a_crowded_table_collides_and_is_emptied_as_upstream(monkeypatch, slots):
    monkeypatch.setattr(LlamacppMod, "slots", slots)
    monkeypatch.setattr(naive.LlamacppMod, "slots", slots)
    short = made_up_requests(seed=slots, count=60, longest=20, alphabet=range(9))
    long = made_up_requests(seed=1, count=40, longest=150, alphabet=range(9))
    check_against_twin("llamacpp-mod:n=2|4,min=1|3,max=5", short + long)


def test_tries_grow_wrap_around_and_forget():
    requests = made_up_requests(seed=0, count=12, longest=4000, alphabet=range(12))
    check_against_twin("suffix:depth=5,factor=2,history=3", requests)


@pytest.mark.parametrize("period", [1, 2, 3, 7, 40])
def test_long_copies_with_rare_changes(period):
    rng = random.Random(period)

    def text():
        return [at % period if rng.random() < 0.97 else 99 for at in range(rng.randrange(120))]

    requests = [Request([], text(), text()) for _ in range(12)]
    check_against_twin("suffix:depth=6|24,factor=1|4,min_prob=0|0.6,history=2|4", requests)


def test_the_memory_of_replies_stays_bounded():
    drafter = Suffix([setting.values for setting in parse_specs(["suffix:history=5"])])
    requests = made_up_requests(seed=0, count=2000, longest=40, alphabet=range(1000))
    packed_requests = packed(traffic_of(requests))
    drafter.replay(packed_requests, new_score(packed_requests, settings=1, longest_draft=24))
    trie = drafter.servers[0].replies
    first_size = 4096
    assert len(trie.text) == first_size
    assert not trie.nodes.fields[NODE_SIZE * first_size :].any()


@pytest.mark.parametrize(
    "spec", ["suffix:depth=6,factor=2,history=0|3", "sglang-ngram:depth=3|6,k=3|9,max_breadth=2"]
)
@pytest.mark.parametrize("opening", [0, 900])
def test_a_conversation_keeps_its_trie_from_turn_to_turn(spec, opening):
    history = random.Random(0).choices(range(30), k=opening)
    texts = made_up_requests(seed=0, count=20, longest=25, alphabet=range(4))
    requests = []
    for turn, (edited_answer, question, answer) in enumerate(texts):
        requests.append(Request([], history + question, answer))
        # Now and then an answer does not go into the next prompt as it was.
        history = history + question + (edited_answer if turn % 6 == 0 else answer)
    check_against_twin(spec, requests)


def test_a_history_longer_than_its_first_ring():
    requests = [Request([], [], [first, first + 1, first + 2]) for first in range(0, 60_000, 3)]
    forgotten = requests[2500]
    remembered = requests[3500]
    counts = counts_of(["suffix:history=17000"], [*requests, forgotten, remembered])
    assert counts["accepted"][-2:, 0].tolist() == [0, 1]


@pytest.mark.parametrize("spec", ["llamacpp-cache", "sglang-ngram:depth=5,capacity=500"])
def test_old_text_is_forgotten(monkeypatch, spec):
    monkeypatch.setattr(LlamacppCache, "kept_tokens", 100)
    old = Request([], [], list(range(1, 30)))
    new = Request([], [], list(range(101, 130)))
    between = made_up_requests(seed=0, count=300, longest=30, alphabet=range(200, 204))
    counts = counts_of([spec], [old, *between, new, new, old])
    accepted_of_new, accepted_of_old = counts["accepted"][-2:, 0]
    assert accepted_of_new > 15
    assert accepted_of_old == 0


@pytest.mark.parametrize("name", SWEEPS)
def test_max_tokens_cuts_replies_and_drafts(name):
    requests = made_up_requests(seed=3, count=12, longest=30, alphabet=range(3))
    check_against_twin(SWEEPS[name], requests, max_tokens=11)


@pytest.mark.parametrize("spec", CHAINS)
def test_a_chain_equals_the_twin(spec):
    for alphabet in (range(3), range(30)):
        requests = made_up_requests(seed=0, count=30, longest=60, alphabet=alphabet)
        check_against_twin(spec, requests, max_tokens=50)


def test_a_crowded_map_hides_matches_as_upstream(monkeypatch):
    monkeypatch.setattr(LlamacppMapK, "slots", 16)
    monkeypatch.setattr(naive.LlamacppMapK, "slots", 16)
    requests = made_up_requests(seed=0, count=30, longest=120, alphabet=range(7))
    for name in ("llamacpp-map-k", "llamacpp-map-k4v"):
        check_against_twin(f"{name}:n=1|2,m=1|3", requests)


@pytest.mark.parametrize(
    ("spec", "history", "draft"),
    [
        ("vllm-suffix:k=3,depth=4", "80 1 2", [3, 5, 2]),
        ("vllm-suffix:k=3,depth=4", "1 2 9 1 2", [9, 1, 2]),
        ("vllm-suffix:k=3,depth=4", "80 2", [2, 2, 2]),
        ("llamacpp-map-k:n=2,m=3", "0 1 2 3 4 1 2 5 6 1 2", [3, 4, 1]),
        ("llamacpp-map-k4v:n=2,m=2", "0 1 2 3 4 1 2 5 6 8 8 1 2", []),
        ("llamacpp-map-k4v:n=2,m=2", "0 1 2 3 4 1 2 3 4 1 2 5 6 8 8 1 2", [5, 6]),
        ("llamacpp-cache:k=3", "1 2 3 4 1 2", []),
        ("llamacpp-cache:k=3", "1 2 3 4 5 1 2 3", [4, 5, 1]),
        (
            "sglang-ngram:k=3,depth=4,max_breadth=1",
            "1 2 3 4 1 2 5 6 1 2",
            [(5,), (5, 6), (5, 6, 1)],
        ),
        ("sglang-ngram:k=3,depth=4", "1 2 3 4 1 2 5 6 1 2", [(5,), (3,), (5, 6)]),
        ("sglang-ngram:k=3,depth=4", "1 2 3 8", [(0,)] * 3),
    ],
)
def test_twins_give_the_drafts_that_the_engines_gave(spec, history, draft):
    (setting,) = parse_specs([spec])
    history = ids(history)
    twin = naive.DRAFTERS[setting.name](**setting.values)
    for reply in ("1 2 3 4", "1 2 3 5", "1 2 6 7"):
        twin.finished([], ids(reply))
    twin.start(history[:-1], [])
    twin.stepped(history)
    assert twin.draft(history) == draft


def test_map_k_drafts_no_more_than_was_last_accepted():
    twin = naive.LlamacppMapK(n=2, m=3, shrinks=1)
    steps = naive.steps_of(twin, ids("0 1 2 3 4 5 6 7 1"), ids("2 3 9 1 2 3 99"))
    assert steps == [(0, 0), (3, 1), (0, 0), (0, 0), (1, 1)]


def test_slices_threads_and_calls_change_nothing(monkeypatch):
    sweep = [setting for spec in SWEEPS.values() for setting in parse_specs([spec])]
    requests = made_up_requests(seed=0, count=30, longest=40, alphabet=range(5))
    at_once = replay.Replayer(sweep).replay(traffic_of(requests)).counts

    monkeypatch.setattr(replay, "SLICE_TOKENS", 100)
    replayer = replay.Replayer(sweep)
    first = replayer.replay(traffic_of(requests[:9]), threads=3).counts
    rest = replayer.replay(traffic_of(requests[9:]), threads=3).counts
    assert np.array_equal(np.concatenate([first, rest], axis=1), at_once)


@pytest.mark.parametrize(
    ("spec", "history", "draft"),
    [
        ("vllm-ngram:min=1,max=2,k=3", "1 2 3 4 1 2 5 6 1 2", "3 4 1"),
        ("vllm-ngram:min=1,max=2,k=3", "9 2 7 1 2 3 4 1 2", "3 4 1"),
        ("vllm-ngram:min=1,max=2,k=3", "7 7 7 7", "7 7"),
        ("vllm-ngram:min=1,max=2,k=3", "1 2 3 4", ""),
        ("vllm-ngram-gpu:min=1,max=2,k=3", "1 2 3 4 1 2 5 6 1 2", "5 6 1"),
        ("vllm-ngram-gpu:min=1,max=2,k=3", "7 7 7 7", "7 7 7"),
        ("vllm-ngram-gpu:min=1,max=2,k=3", "1 2 3 4", "4 4 4"),
        ("hf-lookup:k=3,eos=4", "1 2 3 4 1 2 5 6 1 2", "3"),
        ("hf-lookup:k=3,eos=3", "1 2 3 4 1 2 5 6 1 2", ""),
        ("llamacpp-simple:n=2,m=3", "0 1 2 3 4 1 2 5 6 1 2", "5 6 1"),
        ("llamacpp-simple:n=2,m=3", "0 1 2 3 4 1 2 5 1 2", "5 1"),
        ("llamacpp-simple:n=2,m=3", "1 2 3 4 5 6 7 1 2", ""),
        ("llamacpp-mod:n=2,min=1,max=3", "1 2 3 4 1 2 5 6 1 2", "5 6 1"),
        ("suffix", "1 2 3 4 5 1 2", "3 4"),
        ("suffix:factor=2", "9 1 2 3 4 5 1 2", "3 4 5 1"),
    ],
)
def test_drafts_that_the_engines_gave(spec, history, draft):
    """The reply is that very draft, so all of it is accepted and nothing else is drafted."""
    (setting,) = parse_specs([spec])
    prompt = ids(history)
    draft = ids(draft)
    reply = [*draft, 100]
    if not naive.DRAFTERS[setting.name].drafts_first_token:
        reply.insert(0, prompt.pop())  # The prefill gives the history's last token.
    counts = counts_of([spec], [Request([], prompt, reply)])
    assert counts["drafted"].item() == len(draft)
    assert counts["accepted"].item() == len(draft)


def test_a_million_times_the_same_token():
    length = 500_000
    same = [7] * length
    names = list(known_drafters())
    counts = counts_of(names, [Request([], same, same)])
    steps = dict(zip(names, counts["steps"][0], strict=True))
    # After the prefill, if there is one, each step gives a whole draft and one token more.
    assert steps["vllm-ngram"] == steps["vllm-ngram-gpu"] == 1 + math.ceil((length - 1) / 6)
    assert steps["hf-lookup"] == steps["ceiling"] == math.ceil(length / 11)
    assert steps["llamacpp-mod"] == 1 + math.ceil((length - 1) / 65)
    assert steps["llamacpp-simple"] == length  # Its latest match is always too near the end.


def test_every_figure_that_the_engines_scored(reference_data):
    with (reference_data / "drafts/expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 36
    for row in rows:
        table = pq.read_table(reference_data / "drafts" / row["file"])
        got = replay.replay_drafts(table["prompt_ids"], table["reply_ids"], row["drafter"])
        sums = {metric: str(sum(got[metric].to_pylist())) for metric in replay.METRICS}
        assert sums == {metric: row[metric] for metric in replay.METRICS}, row
