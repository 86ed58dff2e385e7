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
from tokmill.serving.drafters.llamacpp_mod import LlamacppMod
from tokmill.serving.drafters.shared.requests import packed
from tokmill.serving.drafters.shared.score import new_score
from tokmill.serving.drafters.suffix import Suffix
from tokmill.serving.specs import known_drafters, parse_specs

SWEEPS = {
    "input-lookup": "min=1|3,max=0|4,min_draft=1|3,k=2|5,scope=prompt|last-user",
    "vllm-ngram": "min=1|2|4,max=2|6,k=1|4",
    "vllm-ngram-gpu": "min=1|3,max=1|3|7,k=1|4",
    "hf-lookup": "max=1|3,k=2|9,eos=0|99",
    "llamacpp-simple": "n=1|2|4,m=1|3|6",
    "llamacpp-mod": "n=1|3,min=0|3,max=3|9",
    "suffix": "depth=1|3|7,k=2|9,factor=0.7|3,min_prob=0|0.3,history=0|1|2|50",
}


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


def traffic_of(requests):
    parts = ([np.array(ids, np.int32) for ids in part] for part in zip(*requests, strict=True))
    return replay.Traffic(*map(id_lists.joined, parts))


def check_against_twin(spec, requests):
    sweep = parse_specs([spec])
    counts, lengths = replay.Replayer(sweep, with_lengths=True).replay(traffic_of(requests))
    expected_lengths = collections.Counter()
    for number, setting in enumerate(sweep):
        twin = naive.DRAFTERS[setting.drafter.name](**setting.values)
        for request, (message, prompt, reply) in enumerate(requests):
            steps = naive.steps_of(twin, prompt, reply, message)
            drafted, accepted = ([step[part] for step in steps if step[0]] for part in (0, 1))
            expected = [len(reply), len(steps), len(drafted), sum(drafted), sum(accepted)]
            assert counts[:, request, number].tolist() == expected, (setting.spec, request)
            expected_lengths.update((request, number, length) for length in accepted)
    assert {tuple(entry[:3]): entry[3] for entry in lengths.T.tolist()} == expected_lengths


def test_every_drafter_has_a_twin():
    assert {*naive.DRAFTERS, "ceiling"} == {*SWEEPS, "ceiling"} == set(known_drafters())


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
@settings(max_examples=25)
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


def test_a_long_copy_takes_no_more_nodes_than_new_text():
    text = list(range(10_000))
    server = replayed_by_suffix("suffix", [([], text, text)] * 3)
    assert len(server.own.buckets) == len(server.replies.buckets) == 16_384


def replayed_by_suffix(spec, requests):
    drafter = Suffix([setting.values for setting in parse_specs([spec])])
    requests = packed(*traffic_of(requests))
    drafter.replay(requests, new_score(requests, 1, 24))
    return drafter._servers[0]


def test_the_memory_of_replies_stays_bounded():
    trie = replayed_by_suffix(
        "suffix:history=5", made_up_requests(0, 2000, 40, range(1000))
    ).replies
    assert len(trie.buckets) == len(trie.text) == 4096


def test_slices_threads_and_calls_change_nothing(monkeypatch):
    sweep = parse_specs([f"{name}:{keys}" for name, keys in SWEEPS.items()])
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
