import pyarrow as pa
import pytest

from tokmill.serving import id_lists
from tokmill.serving.replay import METRICS, replay_drafts
from tokmill.serving.search import coarse_grid
from tokmill.serving.specs import known_drafters, parse_specs
from tokmill.serving.step_cost import parse_step_cost

PROMPTS = [[1, 2, 3, 4, 5], [6, 7, 8, 9, 6]]
REPLIES = [[2, 3, 4], [7, 8, 1]]


def test_a_row_for_each_request_and_setting():
    table = replay_drafts(pa.array(PROMPTS), pa.array(REPLIES), ["hf-lookup:k=1..2"])
    assert table.to_pydict() == {
        "request": [0, 0, 1, 1],
        "drafter": ["hf-lookup:max=2,k=1", "hf-lookup:max=2,k=2"] * 2,
        "tokens": [3, 3, 3, 3],
        "steps": [2, 2, 2, 1],
        "drafts": [1, 1, 2, 1],
        "drafted": [1, 2, 2, 2],
        "accepted": [1, 2, 1, 2],
    }


@pytest.mark.parametrize(
    "kind",
    [pa.list_(pa.uint8()), pa.large_list(pa.uint64()), pa.list_view(pa.int16()), "fixed"],
    ids=str,
)
@pytest.mark.parametrize("chunks", [1, 2])
def test_any_kind_of_list_gives_the_same(kind, chunks):
    def column(rows):
        list_type = pa.list_(pa.int32(), len(rows[0])) if kind == "fixed" else kind
        # A row is put in front and sliced off again, so that the array has an offset.
        array = pa.array([rows[1], *rows, None], list_type)[1:]
        return array if chunks == 1 else pa.chunked_array([array[:1], array[1:]])

    expected = replay_drafts(pa.array([*PROMPTS, None]), pa.array([*REPLIES, None]), "hf-lookup")
    assert replay_drafts(column(PROMPTS), column(REPLIES), "hf-lookup") == expected


def test_a_null_request_has_null_counts_and_is_not_remembered():
    prompts = pa.array([None, [], [5], []])
    replies = pa.array([[1, 2, 3], [1, 2, 3], None, []])
    assert replay_drafts(prompts, replies, "suffix")["steps"].to_pylist() == [None, 3, None, 0]


@pytest.mark.parametrize("rows", [[], [None], [[]], [[1]] * 1024, [[1]] * 2500])
def test_any_number_of_requests(rows):
    table = replay_drafts(pa.array(rows), pa.array(rows), ["suffix", "ceiling:k=2"])
    specs = ["suffix:depth=24,k=24,factor=1,min_prob=0.1,history=10000", "ceiling:k=2"]
    assert table["drafter"].to_pylist() == specs * len(rows)


@pytest.mark.parametrize(
    ("replies", "spec", "error", "words"),
    [
        (pa.array([[1], [-100]]), "suffix", ValueError, r"replies\[1\] .* not a token id"),
        (pa.array([[], [2**31]]), "suffix", ValueError, r"replies\[1\] .* not a token id"),
        (pa.array([[None, 1], []]), "suffix", ValueError, r"replies\[0\] .* not a token id"),
        (pa.array([[1] * 6, []]), "suffix", ValueError, r"replies\[0\] is over the limit"),
        (pa.array([[1]]), "suffix", ValueError, "2 prompts but 1 replies"),
        (pa.array(["a", "b"]), "suffix", TypeError, "lists of token ids, not string"),
        ([[1.5], []], "suffix", TypeError, "lists of token ids, not list<item: double>"),
        (pa.array(REPLIES), "input-lookup:scope=last-user", ValueError, "needs conversations"),
        (pa.array(REPLIES), [], ValueError, "no drafter"),
    ],
)
def test_bad_arguments(monkeypatch, replies, spec, error, words):
    monkeypatch.setattr(id_lists, "MOST_IDS", 5)
    with pytest.raises(error, match=words):
        replay_drafts(pa.array(PROMPTS), replies, spec)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("input-lookup", ["min=1,max=0,min_draft=1,k=3,scope=prompt"]),
        ("vllm-ngram:max=3", ["min=3,max=3,k=5"]),
        ("vllm-ngram-gpu:k=2,min=7", ["min=7,max=7,k=2"]),
        ("vllm-ngram:min=2..9,max=3", ["min=2,max=3,k=5", "min=3,max=3,k=5"]),
        (" HF_Lookup : K = 4|1..2|4, ", ["max=2,k=4", "max=2,k=1", "max=2,k=2"]),
        ("hf-lookup:eos=0", ["max=2,k=10,eos=0"]),
        ("llamacpp-mod", ["n=24,min=48,max=64"]),
        ("suffix:factor=2.0,min_prob=.25", ["depth=24,k=24,factor=2,min_prob=0.25,history=10000"]),
    ],
)
def test_specs_are_spelt_one_way_with_their_defaults(spec, expected):
    specs = [setting.spec for setting in parse_specs([spec])]
    assert [spec.partition(":")[2] for spec in specs] == expected
    assert [setting.spec for setting in parse_specs(specs)] == specs


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("eagle", "no drafter named 'eagle'. The drafters are ceiling, draft-model"),
        ("sufix", r"Did you mean suffix\? The drafters are"),
        ("suffix+sglang-ngram", "sglang-ngram drafts a tree .* cannot be in a chain"),
        ("suffix+", "no drafter named ''. The drafters are"),
        ("+".join(["suffix"] * 7), "at most 6 drafters, but this has 7"),
        ("ceiling:n=3", "no key 'n', only k"),
        ("ceiling:k=3,5", "expected key=value, not '5'"),
        ("ceiling:k=1,k=2", "k is given twice"),
        ("ceiling:k=0", "k must be a whole number from 1 to 256"),
        ("ceiling:k=1.5", "whole number"),
        ("ceiling:k=", "whole number"),
        ("ceiling:k=5..2", "k=5..2 is empty"),
        ("suffix:min_prob=nan", "min_prob must be a number from 0 to 1"),
        ("vllm-ngram:min=5,max=2", "min=5 is above max=2"),
        ("llamacpp-mod:max=16", "min=48 is above max=16"),
        ("input-lookup:scope=all", "prompt or last-user"),
        ("suffix:history=0..999999999", "at most 1,000 settings"),
        ("vllm-ngram:min=1..200,max=1..200,k=1..200", "at most 1,000 settings, .* 8,000,000"),
        ("llamacpp-mod:n=1..65", "at most 64 settings may remember .* but 65 of these do"),
        pytest.param("ceiling:k=" + "1|" * 5000, "4,096 characters", id="long"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(spec, words):
    with pytest.raises(ValueError, match=words):
        parse_specs([spec])


def test_the_search_starts_with_every_drafter_and_each_engine_as_it_ships():
    swept = {setting.spec for setting in coarse_grid(None, has_draft_ids=True)}
    assert {spec.partition(":")[0] for spec in swept} == set(known_drafters())
    defaults = parse_specs(known_drafters())
    assert {setting.spec for setting in defaults if not setting.is_bound} <= swept


def test_a_draft_model_and_a_limit():
    prompts = pa.array([[9], None])
    replies = pa.array([[1, 2, 3, 4, 5, 6, 7], [1]])
    draft_ids = pa.array([[0, 2, 3, 0, 5, 6, 7], None])
    table = replay_drafts(prompts, replies, "draft-model:k=3", draft_ids=draft_ids, max_tokens=6)
    counts = table.select(METRICS).to_pylist()[0]
    assert counts == {"tokens": 6, "steps": 3, "drafts": 2, "drafted": 4, "accepted": 3}


@pytest.mark.parametrize(
    ("draft_ids", "words"),
    [
        (None, "needs draft_ids"),
        ([[1, 2, 3]], "2 replies but 1 lists in draft_ids"),
        ([[1], [1, 2, 3]], r"draft_ids\[0\] is not as long .* 1 and 3"),
        ([[1, 2, 3], []], r"draft_ids\[1\] is not as long .* 0 and 3"),
    ],
)
def test_draft_ids_must_match_the_replies(draft_ids, words):
    with pytest.raises(ValueError, match=words):
        replay_drafts(PROMPTS, REPLIES, "draft-model", draft_ids=draft_ids)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1:3", "takes TOKENS=TIME .* not '1:3'"),
        ("1=3,2000000=9", "steps of 1 to 1,000,000 tokens, .* not '2000000=9'"),
        ("1=3,2=4,2=5", "two different times for the step size 2: 4 and 5"),
    ],
)
def test_a_bad_step_cost_is_refused_with_its_cause(text, words):
    with pytest.raises(ValueError, match=words):
        parse_step_cost(text)
