"""The kernels against their naive twins, and both against what the engines themselves do."""

import collections
import csv
import random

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
from tokmill.serving.drafters.vllm.arctic_suffix import Suffix
from tokmill.serving.specs import known_drafters, parse_specs

SWEEPS = {name: twin.sweep for name, twin in naive.DRAFTERS.items()}
CHAINS = (
    "llamacpp-simple:n=3,m=4+llamacpp-map-k:n=2,m=3|5+llamacpp-mod:n=1,min=1,max=4",
    "hf-lookup:max=1,k=2,eos=1+llamacpp-cache",
)


def ids(text):
    return [int(token) for token in text.split()]


def made_up_requests(seed, count, longest, alphabet):
    """Messages, prompts and replies that copy from all that came before."""
    rng, earlier = random.Random(seed), []

    def text():
        start, size = len(earlier), rng.randint(0, longest)
        while len(earlier) < start + size:
            source = rng.randrange(len(earlier) + 1)
            copied = earlier[source : source + rng.randint(1, 12)]
            earlier.extend(copied if rng.random() < 0.3 else [rng.choice(alphabet)])
        return earlier[start : start + size]

    return [(text(), text(), text()) for _ in range(count)]


def traffic_of(requests, max_tokens=10**9):
    whole = [(*request, naive.DraftModel.guess(request[2])) for request in requests]
    *parts, draft_ids = (
        id_lists.joined([np.array(ids, np.int32) for ids in part])
        for part in zip(*whole, strict=True)
    )
    return replay.Traffic(*parts, np.full(len(requests), max_tokens), draft_ids)


def check_against_twin(spec, requests, max_tokens=10**9):
    sweep, traffic = parse_specs([spec]), traffic_of(requests, max_tokens)
    counts, *spreads = replay.Replayer(sweep, with_lengths=True).replay(traffic)
    lengths, sizes = collections.Counter(), collections.Counter()
    for number, setting in enumerate(sweep):
        twins = [naive.DRAFTERS[one.name](**one.values) for one in setting.members]
        for request, (message, prompt, reply) in enumerate(requests):
            steps = naive.steps_of(twins, prompt, reply, message, max_tokens)
            drafted, accepted = ([step[part] for step in steps if step[0]] for part in (0, 1))
            tokens = len(reply[:max_tokens])
            expected = [tokens, len(steps), len(drafted), sum(drafted), sum(accepted)]
            assert counts[:, request, number].tolist() == expected, (setting.spec, request)
            lengths.update((request, number, length) for length in accepted)
            sizes.update((request, number, size + 1) for size, _ in steps)
    got = [{tuple(entry[:3]): entry[3] for entry in one.T.tolist()} for one in spreads]
    assert got == [lengths, sizes]


def test_every_drafter_has_a_twin():
    assert {*naive.DRAFTERS, "ceiling"} == set(known_drafters())


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.parametrize("alphabet", [[0], [0, 1], [0, 1, 2, 2**31 - 1], range(30)], ids=str)
def test_a_sweep_equals_the_twin(name, alphabet):
    for seed, longest in enumerate([3, 12, 50]):
        check_against_twin(f"{name}:{SWEEPS[name]}", made_up_requests(seed, 8, longest, alphabet))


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
            check_against_twin(spec, made_up_requests(0, 60, longest, alphabet))


_texts = st.lists(st.integers(0, 3), max_size=20)


@pytest.mark.parametrize("name", SWEEPS)
@settings(max_examples=10)
@given(st.lists(st.tuples(_texts, _texts, _texts), min_size=1, max_size=4))
def test_any_requests_equal_the_twin(name, requests):
    check_against_twin(f"{name}:{SWEEPS[name]}", requests)


@given(_texts, _texts)
def test_no_choice_of_spans_beats_the_ceiling(prompt, reply):
    replayer = replay.Replayer(parse_specs(["ceiling:k=1|2|5|30"]))
    _, steps, _, drafted, accepted = replayer.replay(traffic_of([([], prompt, reply)])).counts[:, 0]
    assert steps.tolist() == [naive.fewest_steps(prompt, reply, k) for k in (1, 2, 5, 30)]
    assert drafted.tolist() == accepted.tolist()


@pytest.mark.parametrize("slots", [16, 128, 1024])
def test_a_crowded_table_collides_and_is_emptied_as_upstream(monkeypatch, slots):
    monkeypatch.setattr(LlamacppMod, "slots", slots)
    monkeypatch.setattr(naive.LlamacppMod, "slots", slots)
    requests = made_up_requests(slots, 60, 20, range(9)) + made_up_requests(1, 40, 150, range(9))
    check_against_twin("llamacpp-mod:n=2|4,min=1|3,max=5", requests)


def test_tries_grow_wrap_around_and_forget():
    requests = made_up_requests(0, 12, 4000, range(12))
    check_against_twin("suffix:depth=5,factor=2,history=3", requests)


@pytest.mark.parametrize("period", [1, 2, 3, 7, 40])
def test_long_copies_with_rare_changes(period):
    rng = random.Random(period)

    def text():
        return [at % period if rng.random() < 0.97 else 99 for at in range(rng.randrange(120))]

    requests = [([], text(), text()) for _ in range(12)]
    check_against_twin("suffix:depth=6|24,factor=1|4,min_prob=0|0.6,history=2|4", requests)


def test_the_memory_of_replies_stays_bounded():
    drafter = Suffix([setting.values for setting in parse_specs(["suffix:history=5"])])
    requests = packed(traffic_of(made_up_requests(0, 2000, 40, range(1000))))
    drafter.replay(requests, new_score(requests, 1, 24))
    trie = drafter.servers[0].replies
    assert len(trie.text) == 4096
    assert not trie.nodes.fields[12 * 4096 :].any()


@pytest.mark.parametrize(
    "spec", ["suffix:depth=6,factor=2,history=0|3", "sglang-ngram:depth=3|6,k=3|9,max_breadth=2"]
)
@pytest.mark.parametrize("opening", [0, 900])
def test_a_conversation_keeps_its_trie_from_turn_to_turn(spec, opening):
    """Now and then an answer does not go into the next prompt as it was."""
    requests, history = [], random.Random(0).choices(range(30), k=opening)
    for turn, (other, question, answer) in enumerate(made_up_requests(0, 20, 25, range(4))):
        requests.append(([], history + question, answer))
        history = history + question + (answer if turn % 6 else other)
    check_against_twin(spec, requests)


def test_a_history_longer_than_its_first_ring():
    requests = [([], [], [n, n + 1, n + 2]) for n in range(0, 60_000, 3)]
    traffic = traffic_of([*requests, requests[2500], requests[3500]])
    counts = replay.Replayer(parse_specs(["suffix:history=17000"])).replay(traffic).counts
    assert counts[-1, -2:, 0].tolist() == [0, 1]


@pytest.mark.parametrize("spec", ["llamacpp-cache", "sglang-ngram:depth=5,capacity=500"])
def test_old_text_is_forgotten(monkeypatch, spec):
    monkeypatch.setattr(LlamacppCache, "kept_tokens", 100)
    old, new = ([], [], list(range(1, 30))), ([], [], list(range(101, 130)))
    requests = [old, *made_up_requests(0, 300, 30, range(200, 204)), new, new, old]
    accepted = replay.Replayer(parse_specs([spec])).replay(traffic_of(requests)).counts[-1, :, 0]
    assert accepted[-2] > 15
    assert accepted[-1] == 0


@pytest.mark.parametrize("name", SWEEPS)
def test_max_tokens_cuts_replies_and_drafts(name):
    check_against_twin(f"{name}:{SWEEPS[name]}", made_up_requests(3, 12, 30, range(3)), 11)


@pytest.mark.parametrize("spec", CHAINS)
def test_a_chain_equals_the_twin(spec):
    for alphabet in (range(3), range(30)):
        check_against_twin(spec, made_up_requests(0, 30, 60, alphabet), 50)


def test_a_crowded_map_hides_matches_as_upstream(monkeypatch):
    monkeypatch.setattr(LlamacppMapK, "slots", 16)
    monkeypatch.setattr(naive.LlamacppMapK, "slots", 16)
    for name in ("llamacpp-map-k", "llamacpp-map-k4v"):
        check_against_twin(f"{name}:n=1|2,m=1|3", made_up_requests(0, 30, 120, range(7)))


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
    (setting,), history = parse_specs([spec]), ids(history)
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
    sweep = [one for name, keys in SWEEPS.items() for one in parse_specs([f"{name}:{keys}"])]
    requests = made_up_requests(0, 30, 40, range(5))
    whole = replay.Replayer(sweep).replay(traffic_of(requests)).counts
    monkeypatch.setattr(replay, "SLICE_TOKENS", 100)
    replayer = replay.Replayer(sweep)
    halves = [replayer.replay(traffic_of(part), 3).counts for part in (requests[:9], requests[9:])]
    assert np.array_equal(np.concatenate(halves, axis=1), whole)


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
    (setting,), history, draft = parse_specs([spec]), ids(history), ids(draft)
    cut = len(history) - (not naive.DRAFTERS[setting.drafter.name].drafts_first_token)
    request = [], history[:cut], [*history[cut:], *draft, 100]
    counts = replay.Replayer([setting]).replay(traffic_of([request])).counts
    assert counts.ravel().tolist()[3:] == [len(draft), len(draft)]


def test_a_million_times_the_same_token():
    same = [7] * 500_000
    sweep = parse_specs(known_drafters())
    steps = replay.Replayer(sweep).replay(traffic_of([([], same, same)])).counts[1, 0]
    by_name = {setting.drafter.name: count for setting, count in zip(sweep, steps, strict=True)}
    assert by_name["vllm-ngram"] == by_name["vllm-ngram-gpu"] == 1 + -(-499_999 // 6)
    assert by_name["hf-lookup"] == by_name["ceiling"] == -(-500_000 // 11)
    assert by_name["llamacpp-mod"] == 1 + -(-499_999 // 65)
    assert by_name["llamacpp-simple"] == 500_000  # its latest match is always too near the end


def test_every_figure_that_the_engines_scored(reference_data):
    with (reference_data / "drafts/expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 36
    for row in rows:
        table = pq.read_table(reference_data / "drafts" / row["file"])
        got = replay.replay_drafts(table["prompt_ids"], table["reply_ids"], row["drafter"])
        sums = {metric: str(sum(got[metric].to_pylist())) for metric in replay.METRICS}
        assert row | sums == row
