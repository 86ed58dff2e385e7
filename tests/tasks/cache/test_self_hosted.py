import json
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmill
from tests.naive import caches as naive
from tests.serving.caches.test_policies import made_up
from tests.tasks.cache.traffic import column, logged, said, words, written
from tokmill.runner.runner import run
from tokmill.serving.caches.analysis.stream import Stream
from tokmill.tasks.cache import CacheOptions

IDS = {"prompt_column": "prompt", "reply_column": "reply"}


def rows_of(requests):
    return [
        {"tenant": partition, "prompt": prompt, "reply": reply, "at": 1_790_000_000 + turn}
        for turn, (partition, prompt, reply) in enumerate(requests)
    ]


@pytest.mark.parametrize(("policy", "twin"), [("vllm", naive.vllm), ("sglang", naive.sglang)])
def test_files_are_one_stream_in_the_order_of_time(tmp_path, small_shards, policy, twin):
    requests = made_up(1, 60)
    rows = rows_of(requests)
    written(tmp_path / "a.jsonl", rows[::-2])
    pq.write_table(pa.Table.from_pylist(rows[::2]), tmp_path / "b.parquet")
    options = {"policy": policy, "block_size": 2, "partition_by": "tenant", "keep": "at", **IDS}
    result = tokmill.cache(
        tmp_path, time_column="at", capacity=[30, 12], group_by="tenant", **options
    )
    by_time = result.rows.sort_by("at")
    assert by_time["reusable_tokens"].to_pylist() == naive.reusable(requests)
    assert by_time["cached_tokens"].to_pylist() == twin(requests, 2, 30)
    listed = [(one["capacity"], one["cached_tokens"]) for one in result.summary["capacities"]]
    assert listed == [(size, sum(twin(requests, 2, size))) for size in (30, 12)]
    assert sum(result.groups["cached_tokens"].to_pylist()) == listed[0][1]
    as_stored = requests[::-2] + requests[::2]
    assert column(tokmill.cache(tmp_path, **options), "reusable_tokens") == naive.reusable(
        as_stored
    )


def test_two_models_and_two_salts_never_share(tmp_path):
    asked = said("user", words(0, 100))
    rows = [logged(0, model, asked) for model in ("a", "b", "A")]
    rows += [logged(0, "a", asked, cache_salt=salt) for salt in "xyx"]
    result = tokmill.cache(written(tmp_path / "a.jsonl", rows))
    assert column(result, "cached_tokens") == [0, 0, 96, 0, 0, 96]
    table = pa.table({"prompt": [words(0, 40)] * 3, "model": ["a", "b", "a"]})
    assert column(tokmill.cache(table, prompt_column="prompt"), "reusable_tokens") == [0, 0, 40]


def test_a_turn_reuses_the_reply_before_it_but_not_another_image(tmp_path):
    turns = [said(role, words(n, 50)) for n, role in enumerate(["user", "assistant"] * 2)]
    result = tokmill.cache(written(tmp_path / "a.jsonl", [{"messages": turns}]), turns="all")
    assert column(result, "prompt_tokens") == [58, 168]
    assert column(result, "reusable_tokens") == [0, 109]

    def showing(url):
        parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Hi"}]
        return logged(0, "m", said("system", words(0, 50)), {"role": "user", "content": parts})

    result = tokmill.cache(written(tmp_path / "b.jsonl", map(showing, "aba")))
    assert column(result, "reusable_tokens") == [0, 55, column(result, "prompt_tokens")[0]]


def test_rows_that_do_not_count_fill_no_cache(tmp_path):
    prompts = [[1, 2, 3], None, [7, 8, -1], [7, 8, 9], [1, 2, 3], []]
    path = written(
        tmp_path / "a.jsonl", ({"prompt": p, "id": n % 4} for n, p in enumerate(prompts))
    )
    with pytest.raises(tokmill.DataError, match=r"a\.jsonl: row 2: .*not a token id"):
        tokmill.cache(path, prompt_column="prompt")
    result = tokmill.cache(path, prompt_column="prompt", on_bad_row="skip", unique_by="id")
    assert column(result, "reusable_tokens") == [None, None, None, 0, 0, 0]
    assert column(result, "_status")[::2] == ["duplicate", "rejected", "ok"]


@pytest.mark.parametrize("block_size", [None, 64])
def test_a_trace_has_the_prompts_blocks_and_is_an_input(tmp_path, block_size):
    long = list(range(1100))
    table = pa.table({"prompt": [long, long[:600] + [5] * 500, long], "reply": [[1], [], [2, 3]]})
    trace, size = tmp_path / "trace.jsonl", block_size or 512
    tokmill.cache(table, trace=trace, block_size=block_size, **IDS)
    lines = list(map(json.loads, trace.read_text().splitlines()))
    if not block_size:
        common = {"timestamp": 0, "input_length": 1100}
        assert lines[1] == common | {"output_length": 0, "hash_ids": [0, 3, 4]}
        assert lines[2] == common | {"output_length": 2, "hash_ids": [0, 1, 2]}
    again = tokmill.cache(trace, trace=tmp_path / "again.jsonl", time_column="timestamp")
    assert column(again, "reusable_tokens") == [0, 600 // size * size, 1100]
    assert (tmp_path / "again.jsonl").read_text() == trace.read_text()


def test_a_traces_replies_take_up_room(tmp_path):
    line = {"timestamp": 0, "input_length": 1025, "output_length": 0, "hash_ids": [1, -2, 2**62]}
    other = {"timestamp": 5, "input_length": 9, "output_length": 503, "hash_ids": [2**32 + 1]}
    result = tokmill.cache(written(tmp_path / "a.jsonl", [line, other, line]), capacity=1024)
    assert column(result, "cached_tokens") == [0, 0, 512]
    assert result.summary["capacity_for"]["99%"] == 1536
    with pytest.raises(tokmill.DataError, match=r"row 0: .*not one for each block of 16"):
        tokmill.cache(tmp_path / "a.jsonl", block_size=16)


def test_a_rerun_replays_new_files_and_capacities_with_the_stored_shards(tmp_path):
    requests, inputs = [(0, *request[1:]) for request in made_up(2)], tmp_path / "in"
    inputs.mkdir()
    options = {"out": tmp_path / "out", "block_size": 1, "time_column": "at", **IDS}
    written(inputs / "a.jsonl", rows_of(requests)[20:])
    tokmill.cache(inputs, **options)
    written(inputs / "b.jsonl", rows_of(requests)[:20])
    for policy, computed in ("vllm", 1), ("sglang", 0):
        summary = tokmill.cache(inputs, capacity=20, policy=policy, **options).summary
        assert summary["shards"]["computed"] == computed
        assert summary["totals"]["cached_tokens"] == sum(getattr(naive, policy)(requests, 1, 20))


def test_more_new_tokens_than_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tokmill.serving.caches.tree.MOST_NEW_IDS", 10)
    rows = [{"prompt": [1] * 10}] * 5 + [{"prompt": [2]}]
    with pytest.raises(tokmill.DataError, match=r"a\.jsonl: row 5: .*limit of 10 tokens.*--since"):
        tokmill.cache(written(tmp_path / "a.jsonl", rows), prompt_column="prompt")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--capacity", "8GB"], "number of tokens"),
        (["--capacity", "1k", "--policy", "openai"], "states no size"),
        (["--ttl", "soon", "--policy", "openai"], "such as 5m"),
        (["--sample", "0.5"], "fill the cache"),
        (["--reply-column", "request"], "--prompt-column"),
        (["--partition-by", "tenant"], "tenant"),
        (["--trace", "a.jsonl"], "also an input"),
    ],
)
def test_options_that_cannot_work(tokmill_cli, tmp_path, monkeypatch, arguments, named):
    monkeypatch.chdir(tmp_path)
    written(tmp_path / "a.jsonl", [logged(0, "m", said("user", "Hi"))])
    tokmill_cli("cache", "a.jsonl", *arguments).refused(2, named)


@pytest.mark.parametrize("policy", ["vllm", "sglang", "openai", "anthropic"])
def test_the_terminal_and_the_report(tokmill_cli, tmp_path, policy):
    rows = [
        logged(n, "gpt-4o", said("system", f"It is 10:{n}:00. [red]<b> {words(0, 1500)}"))
        for n in range(10, 14)
    ]
    path, out = written(tmp_path / "a.jsonl", [*rows, {}]), tmp_path / "out"
    options = "--policy", policy, "--group-by", "model", "--excerpts", "--verbose"
    ran = tokmill_cli("cache", path, *options, "--budget", "miss_rate=0.5", "-o", out)
    assert ran.status == 3
    assert "The largest break is system text (a date or a time)" in ran.stdout
    assert "[red]<b>" in ran.stdout
    assert tokmill_cli("report", out).status == 0
    page = (out / "report.html").read_text()
    assert "[red]&lt;b&gt;" in page
    assert ("Hit rate by capacity" in page) == (policy in ("vllm", "sglang"))
    nothing = tokmill_cli("cache", path, "--policy", policy, "--where", "at<0")
    assert "nothing to replay" in nothing.stdout


def test_real_agent_traffic(reference_data):
    path = reference_data / "drafts" / "agent.parquet"
    of_ids = tokmill.cache(path, prompt_column="prompt_ids", reply_column="reply_ids")
    assert of_ids.summary["totals"]["cached_tokens"] == 1_479_056  # as a set of block hashes gives
    assert column(tokmill.cache(path), "reusable_tokens") == column(of_ids, "reusable_tokens")


def test_served_ids_come_before_a_template_and_another_count_is_marked(tmp_path):
    def served(prompt):
        choice = {"message": said("assistant", "Yes"), "token_ids": [9, 9]}
        response = {"choices": [choice], "prompt_token_ids": prompt}
        return logged(0, "m", said("user", "Hi")) | {"response": response}

    rows = [served([1, 2, 3]), served([1, 2, 3, 9, 9, 4])]
    rows += [
        {"request": {"model": "m", "prompt": "Hi"}, "usage": {"prompt_tokens": n}} for n in (1, 5)
    ]
    result = tokmill.cache(written(tmp_path / "a.jsonl", rows), policy="sglang")
    assert column(result, "cached_tokens") == [0, 5, 0, 0]
    assert column(result, "estimated") == [False, False, False, True]


def test_a_file_or_a_nested_field_can_be_a_partition(tmp_path):
    rows = [logged(0, "m", said("user", words(0, 100)), user=name) for name in "aba"]
    for name in "ab":
        written(tmp_path / f"{name}.jsonl", rows)
    result = tokmill.cache(tmp_path, partition_by=["_file", "request.user"])
    assert column(result, "cached_tokens") == [0, 0, 96] * 2


def test_a_log_of_its_own_layout_is_mapped(tmp_path):
    row = {"call": {"sent": logged(0, "m", said("user", words(0, 100)))["request"]}}
    result = tokmill.cache(written(tmp_path / "a.jsonl", [row] * 2), map={"request": "call.sent"})
    assert column(result, "cached_tokens") == [0, 96]


def test_rows_of_a_trace_can_be_chosen(tmp_path):
    hashes = [[1, 2], [3, 4], [1, 5], [3, 4]]
    rows = [{"hash_ids": one, "input_length": 1024, "n": n} for n, one in enumerate(hashes)]
    path = written(tmp_path / "a.jsonl", [*rows, {}])
    assert column(tokmill.cache(path), "reusable_tokens") == [0, 0, 512, 1024, None]
    assert column(tokmill.cache(path, head=3), "reusable_tokens") == [0, 0, 512]
    assert column(tokmill.cache(path, where="n>0"), "reusable_tokens") == [0, 0, 1024]


def test_a_traces_hashes_can_be_unsigned_or_text(tmp_path):
    hashes = [[2**64 - 1, 5], ["18446744073709551615", "5"], [-1, "ab"], [-1, "ab"], [-1, "ac"]]
    rows = [{"hash_ids": one, "input_length": 1024} for one in hashes]
    result = tokmill.cache(written(tmp_path / "a.jsonl", rows))
    assert column(result, "reusable_tokens") == [0, 1024, 512, 1024, 512]
    for odd, named in ({"hash_ids": [1, None]}, "not a list"), ({"block_tokens": [9]}, "own size"):
        with pytest.raises(tokmill.DataError, match=f"row 0: .*{named}"):
            tokmill.cache(written(tmp_path / "a.jsonl", [rows[0] | odd]))


@pytest.mark.parametrize("policy", ["vllm", "openai", "anthropic"])
def test_a_clusters_workers_can_be_sent_the_job(demo_data, policy):
    job = CacheOptions(inputs=demo_data / "agents.jsonl", policy=policy).job()
    here, sent = (
        run(one, returns_rows=True).summary for one in (job, pickle.loads(pickle.dumps(job)))
    )
    assert sent["totals"] == here["totals"]


def test_memory_does_not_follow_the_ids_that_repeat(tmp_path, monkeypatch):
    held, grow = [], Stream._build_tree

    def measured(stream):
        held.append(pa.total_allocated_bytes() - before)
        return grow(stream)

    monkeypatch.setattr(Stream, "_build_tree", measured)
    ids = pa.FixedSizeListArray.from_arrays(pa.repeat(pa.scalar(7, pa.int32()), 10**7), 10**5)
    pq.write_table(pa.table({"ids": ids}), tmp_path / "a.parquet", row_group_size=10)
    before = pa.total_allocated_bytes()
    tokmill.cache(tmp_path / "a.parquet", prompt_column="ids")
    assert max(held) < ids.nbytes / 4
