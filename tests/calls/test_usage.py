"""No figure of a usage block goes unread."""

import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import tokmill
from tests.calls.logs import WHEN, claude_usage, openai_usage, write
from tokmill.calls.own_logs import OwnLog
from tokmill.calls.usage import Figures, read_usages


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 800}},
        {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 800}},
        {"input_tokens": 200, "cache_read_input_tokens": 800, "prompt_tokens": None},
        {"prompt_tokens": 1000.0, "cache_read_input_tokens": Decimal(800)},
        '{"prompt_tokens": "1000", "prompt_cache_hit_tokens": 800}',
        {"inputTokens": 1000, "cachedInputTokens": 800},
        {"inputTokens": 200, "cacheReadTokens": 800},
        {"promptTokenCount": 900, "toolUsePromptTokenCount": 100, "cachedContentTokenCount": 800},
    ],
)
def test_cached_tokens_are_in_the_prompt_once(usage):
    read = read_usages([usage])
    assert (read.prompt[0], read.cache_read[0], read.faults, read.unread) == (1000, 800, {}, [])


def test_the_total_tells_what_is_beside_the_input():
    usages = [claude_usage(cache_read_tokens=800, total_tokens=total) for total in (1100, 1900)]
    assert read_usages(usages).prompt.tolist() == [1000, 1800]


@pytest.mark.parametrize(
    ("more", "completion"),
    [
        ({"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 30}}, 100),
        ({"total_tokens": 140, "completion_tokens_details": {"reasoning_tokens": 30}}, 130),
        ({"completion_tokens_details": {"reasoning_tokens": 30}}, 100),
        ({"completion_tokens_details": {"reasoning_tokens": 300}}, 400),
        ({"thoughtsTokenCount": 30}, 130),
        ({"thoughtsTokenCount": 30, "totalTokenCount": 110}, 100),
        ({"total_tokens": 110, "reasoning_tokens": 30, "citation_tokens": 5}, 135),
    ],
)
def test_reasoning_is_in_the_completion_once(more, completion):
    assert read_usages([openai_usage(10, 100, **more)]).completion[0] == completion


@pytest.mark.parametrize(
    ("usage", "words"),
    [
        ({"prompt_tokens": -1}, "not a whole number"),
        ({"prompt_tokens": 1.5}, "not a whole number"),
        ({"prompt_tokens": "1,500"}, "not a whole number"),
        ({"prompt_tokens": [5]}, "not a whole number"),
        ({"prompt_tokens": 10**400}, "is over"),
        ({"prompt_tokens_details": {"cached_tokens": 6}}, "more cached"),
        ({"words": 5}, "no prompt_tokens or input_tokens"),
        ("[5]", "not an object"),
    ],
)
def test_bad_usage(usage, words):
    assert words in read_usages([openai_usage(), usage]).faults[1]


def step(kind, fresh, written, **more):
    return claude_usage(fresh, written, type=kind, **more)


def modality(name, count):
    return [{"modality": name, "tokenCount": count}]


@pytest.mark.parametrize(
    ("model", "usage", "cost"),
    [
        (
            "claude-sonnet-4-5",
            claude_usage(
                2000, iterations=[step("message", 2000, 100), step("compaction", 100_000, 3000)]
            ),
            0.3525,
        ),
        (
            "claude-haiku-4-5",
            claude_usage(iterations=[step("advisor_message", 1000, 100, model="claude-opus-4-5")]),
            0.009,
        ),
        ("gemini-2.5-flash", openai_usage(total_tokens=3100), 0.00555),
        ("gpt-4o", openai_usage(10_000, cached_tokens=8000), 0.016),
        (
            "claude-sonnet-4-5",
            claude_usage(
                cache_creation_input_tokens=300, cache_creation={"ephemeral_1h_input_tokens": 100}
            ),
            0.00585,
        ),
        (
            "claude-sonnet-4-5",
            claude_usage(server_tool_use={"web_search_requests": 2, "web_fetch_requests": 1}),
            0.0245,
        ),
        ("claude-sonnet-4-6", claude_usage(inference_geo="us"), 0.00495),
        ("claude-sonnet-4-5", claude_usage(inference_geo="us"), 0.0045),
        (
            "gemini-2.5-flash",
            {"promptTokenCount": 1000, "promptTokensDetails": modality("AUDIO", 1000)},
            0.001,
        ),
        (
            "gemini-2.5-flash-image",
            {
                "promptTokenCount": 0,
                "candidatesTokenCount": 1000,
                "candidatesTokensDetails": modality("IMAGE", 1000),
            },
            0.03,
        ),
        ("openai/gpt-4o", openai_usage(cost=0.02, is_byok=False), 0.02),
        (
            "openai/gpt-4o",
            openai_usage(cost=0.001, is_byok=True, cost_details={"upstream_inference_cost": 0.02}),
            0.021,
        ),
        ("grok-4", openai_usage(cost_in_usd_ticks=5 * 10**7), 0.005),
        ("gpt-4o", openai_usage(cost=0, cost_in_usd_ticks=0, queue_time=0.2, never_seen=0), 0.0035),
    ],
)
def test_each_figure_is_priced_by_its_meaning(bill, model, usage, cost):
    billed = bill([{"model": model, "usage": usage}])
    assert (billed.costs, billed.reasons) == ([cost], [])


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"usage": openai_usage(video_tokens_extra=5000)}, "video_tokens_extra"),
        ({"usage": openai_usage(details=[{"deep": {"new": "7"}}])}, "details.deep.new"),
        (openai_usage(video_tokens=5000, max_tokens=5), "video_tokens"),
        ({"usage": openai_usage(prompt_tokens_details={"audio_tokens": 5})}, "no rate for audio"),
        ({"usage": openai_usage(total_tokens=3100)}, "total_tokens"),
        ({"usage": claude_usage(iterations=[step("new", 1, 1)])}, "iteration of type new"),
    ],
)
def test_a_figure_with_no_price_makes_an_estimate(bill, caplog, record, words):
    billed = bill([{"model": "gpt-4o"} | record])
    assert billed.rows["estimated"] == [True]
    (reason,) = billed.reasons
    assert words in reason
    assert (words in caplog.text) == reason.startswith("unread")


def write_table(table, path):
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    else:
        pq.write_table(table, path)


def random_row(rng, is_flat):
    usage = openai_usage(rng.randrange(1000, 300_000), rng.choice([0, 7, None]))
    usage |= rng.choice([{}, {"cached_tokens": 900}, {"odd_tokens": 1}, {"total_tokens": 400_000}])
    row = {"model": rng.choice(["gpt-5.4", "deepseek-v4-pro", "claude-sonnet-4-6", "house", ""])}
    row |= rng.choice(
        [{}, {"status": 500}, {"provider": "azure"}, {"cost": 0.5}, {"service_tier": "flex"}]
    )
    row |= rng.choice([{}, {"timestamp": 1794276000}, {"created_at": WHEN}, {"created_at": "soon"}])
    if is_flat:
        return row | usage
    usage |= rng.choice(
        [
            {},
            {"inference_geo": "us"},
            {"cost": 0.25},
            {"prompt_tokens_details": {"audio_tokens": 5}},
        ]
    )
    response = {"model": "gpt-4o", "usage": usage, "created": 1794276001}
    response |= rng.choice([{}, {"choices": []}])
    return row | rng.choice([{"usage": usage}, {"response": response}])


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_reading_by_the_column_equals_reading_row_by_row(tmp_path, monkeypatch, suffix):
    rng = random.Random(3)
    path = tmp_path / f"in.{suffix}"
    records = [random_row(rng, suffix == "csv" or rng.random() < 0.3) for _ in range(4000)]
    if suffix == "jsonl":
        write(path, records)
    else:
        table = pa.Table.from_struct_array(pa.array(records))
        write_table(table, path)
    read_by_row = []
    calls = OwnLog.calls

    def recording_calls(log, row):
        read_by_row.append(row)
        return calls(log, row)

    monkeypatch.setattr(OwnLog, "calls", recording_calls)
    by_column = tokmill.chat(path, on_bad_row="skip")
    assert len(read_by_row) < len(records) / 2
    monkeypatch.setattr("tokmill.traffic.column_calls.read_usage_rows", lambda *_: None)
    by_row = tokmill.chat(path, on_bad_row="skip")
    assert by_column.rows.to_pylist() == by_row.rows.to_pylist()
    for name in ("totals", "shapes", "days", "cost_by_kind", "first_rejections"):
        assert by_column.summary[name] == by_row.summary[name]


def test_more_cache_than_prompt_is_a_slip_unless_a_provider_said_so(bill):
    row = {
        "model": "gpt-4o",
        "usage": openai_usage(200, prompt_tokens_details={"cached_tokens": 800}),
    }
    billed = bill([row, row | {"provider": "azure"}], on_bad_row="skip")
    assert (billed.costs, billed.reasons) == ([None, 0.0025], ["more cached tokens than prompt"])


def test_audio_that_is_logged_beside_the_prompt():
    usage = openai_usage(9, total_tokens=484, prompt_tokens_details={"audio_tokens": 375})
    read = read_usages([usage])
    assert (read.prompt[0], read.completion[0], read.parts["input_audio"][0]) == (384, 100, 375)


@pytest.mark.parametrize(("written", "cost"), [(0, 0.0045), (100, 0.012)])
def test_a_declined_attempt_is_billed_if_it_wrote(bill, written, cost):
    steps = [
        step("message", 1000, written, model="claude-opus-4-5"),
        step("fallback_message", 1000, 100, model="claude-sonnet-4-5"),
    ]
    billed = bill([{"model": "claude-sonnet-4-5", "usage": claude_usage(iterations=steps)}])
    assert (billed.costs, billed.reasons) == ([cost], [])


@pytest.mark.parametrize("kind", ["csv", "parquet", "memory"])
def test_no_column_of_counts_goes_unread(tmp_path, kind):
    table = pa.table({"model": ["gpt-4o"], "prompt_tokens": [10], "Video_Tokens": [5]})
    source = table
    if kind != "memory":
        source = tmp_path / f"a.{kind}"
        write_table(table, source)
    (estimate,) = tokmill.chat(source).summary["estimates"]
    assert estimate["reason"] == "unread usage key: Video_Tokens"


@pytest.mark.parametrize(
    ("more", "prompt", "words"),
    [
        ({"cache_read_input_tokens": 800, "total_tokens": 1100}, 1000, "inside the input"),
        ({"cache_read_input_tokens": 8000, "total_tokens": 1100}, 9000, None),
        ({"cacheReadInputTokenCount": 800, "total_tokens": 1100}, 1800, None),
        ({"input_cached_tokens": 800, "total_tokens": 1900}, 1800, "beside the input"),
        ({"input_cached_tokens": 8000, "total_tokens": 9100}, 9000, None),
        ({"total_tokens": 1050}, 1000, "below its parts"),
    ],
)
def test_a_total_that_contradicts_the_keys_decides_or_is_marked(bill, more, prompt, words):
    billed = bill([{"model": "gpt-5", "usage": claude_usage(**more)}])
    assert billed.totals["logged_prompt_tokens"] == prompt
    assert [words in reason for reason in billed.reasons] == ([True] if words else [])


@pytest.mark.parametrize(
    "usage",
    [
        {"inputTokens": {"total": 1000, "noCache": 200, "cacheRead": 800}, "outputTokens": 100},
        {
            "inputTokens": 1000,
            "inputTokenDetails": {"noCacheTokens": 200, "cacheReadTokens": 800},
            "outputTokens": 100,
            "outputTokenDetails": {"textTokens": 60, "reasoningTokens": 40},
        },
        claude_usage(
            cache_read_tokens=800,
            tool_calls=2,
            details={"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 100},
        ),
        claude_usage(cached_tokens=800, requests=1, request_usage_entries=[claude_usage()]),
        {"tokens_in": 1000, "tokens_out": 100, "cached_tokens": 800},
    ],
)
def test_the_spellings_of_libraries(usage):
    read = read_usages([usage])
    assert (read.prompt[0], read.cache_read[0], read.completion[0]) == (1000, 800, 100)
    assert (read.faults, read.unread) == ({}, [])


@pytest.mark.parametrize(
    ("value", "is_marked"),
    [
        *((-5, False), (-(10**400), False), ("-inf", False), ("nan", False), (True, False)),
        *((1e308, True), (10**400, True), ("1e999", True), (1e-320, True)),
    ],
    ids=lambda value: str(value)[:10],
)
@pytest.mark.parametrize("key", ["odd_tokens", "odd_cost"])
def test_an_absurd_figure_under_an_unknown_key_changes_no_cost(bill, key, value, is_marked):
    billed = bill([{"model": "gpt-4o", "usage": openai_usage(**{key: value})}])
    assert (billed.costs, bool(billed.reasons)) == ([0.0035], is_marked)


def test_blocks_that_are_added_together_give_what_each_gives_alone():
    rng = random.Random(0)
    odd_values = [None, -1, 2.5, 10**400, "7", " ", "many", [3], {}, {"total": 4}, True]

    def block(depth):
        fields = {"input_tokens": rng.randrange(99), "service_tier": rng.choice(["flex", " "])}
        if depth and rng.random() < 0.5:
            fields["details"] = block(depth - 1)
        if rng.random() < 0.02:
            fields[rng.choice(list(fields))] = rng.choice(odd_values)
        return fields

    def contents(figures):
        found = {
            (int(index), path, number)
            for path, indices, numbers in figures.columns()
            for index, number in zip(indices, numbers, strict=True)
            if index not in figures.faults
        }
        labels = figures.labels("service_tier")
        return figures.faults, found, set(labels.get("flex", ())) - set(figures.faults)

    for _ in range(100):
        blocks = [rng.choice([block(12), block(2), None, '{"input_tokens": 1}']) for _ in range(30)]
        alone = Figures(len(blocks))
        for index, usage in enumerate(blocks):
            alone.add(index, usage)
        together = Figures(len(blocks))
        together.add_all(dict(enumerate(blocks)))
        assert contents(together) == contents(alone)
