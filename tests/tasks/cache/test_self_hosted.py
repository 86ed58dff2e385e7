import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmill
from tests.files import write_jsonl
from tests.naive import caches as naive
from tests.serving.caches.test_policies import made_up
from tests.tasks.cache.small_logs import START, column, logged_call, message, words
from tokmill.runner.runner import run
from tokmill.serving.caches.analysis.stream import Stream
from tokmill.tasks.cache import CacheOptions

ID_COLUMNS = {"prompt_column": "prompt", "reply_column": "reply"}
QUESTION = message("user", words(0, 100))  # A prompt of it has 96 tokens in whole blocks.


def rows_of(requests):
    return [
        {"tenant": partition, "prompt": prompt, "reply": reply, "at": START + second}
        for second, (partition, prompt, reply) in enumerate(requests)
    ]


@pytest.mark.parametrize(("policy", "twin"), [("vllm", naive.vllm), ("sglang", naive.sglang)])
def test_files_are_one_stream_in_the_order_of_time(tmp_path, small_shards, policy, twin):
    requests = made_up(1, 60)
    rows = rows_of(requests)
    odd_backwards = slice(None, None, -2)
    even = slice(None, None, 2)
    write_jsonl(tmp_path / "a.jsonl", rows[odd_backwards])
    pq.write_table(pa.Table.from_pylist(rows[even]), tmp_path / "b.parquet")
    options = {"policy": policy, "block_size": 2, "partition_by": "tenant", "keep": "at"}
    options |= ID_COLUMNS

    result = tokmill.cache(
        tmp_path, time_column="at", capacity=[30, 12], group_by="tenant", **options
    )
    by_time = result.rows.sort_by("at")
    assert by_time["reusable_tokens"].to_pylist() == naive.reusable(requests)
    assert by_time["cached_tokens"].to_pylist() == twin(requests, 2, 30)
    at_30 = sum(twin(requests, 2, 30))
    at_12 = sum(twin(requests, 2, 12))
    listed = [(hits["capacity"], hits["cached_tokens"]) for hits in result.summary["capacities"]]
    assert listed == [(30, at_30), (12, at_12)]
    assert sum(result.groups["cached_tokens"].to_pylist()) == at_30

    without_times = tokmill.cache(tmp_path, **options)
    in_order_of_files = requests[odd_backwards] + requests[even]
    assert column(without_times, "reusable_tokens") == naive.reusable(in_order_of_files)


def test_two_models_and_two_salts_never_share(tmp_path):
    rows = [logged_call(0, model, QUESTION) for model in ("a", "b", "A")]
    rows += [logged_call(0, "a", QUESTION, cache_salt=salt) for salt in ("x", "y", "x")]
    result = tokmill.cache(write_jsonl(tmp_path / "a.jsonl", rows))
    assert column(result, "cached_tokens") == [0, 0, 96, 0, 0, 96]

    table = pa.table({"prompt": [words(0, 40)] * 3, "model": ["a", "b", "a"]})
    assert column(tokmill.cache(table, prompt_column="prompt"), "reusable_tokens") == [0, 0, 40]


def test_a_file_or_a_nested_field_can_be_a_partition(tmp_path):
    rows = [logged_call(0, "m", QUESTION, user=user) for user in ("a", "b", "a")]
    write_jsonl(tmp_path / "a.jsonl", rows)
    write_jsonl(tmp_path / "b.jsonl", [row | {"host": "b"} for row in rows])  # so it is no copy
    result = tokmill.cache(tmp_path, partition_by=["_file", "request.user"])
    assert column(result, "cached_tokens") == [0, 0, 96, 0, 0, 96]


def test_a_turn_reuses_the_reply_before_it(tmp_path):
    roles = ["user", "assistant", "user", "assistant"]
    messages = [message(role, words(seed, 50)) for seed, role in enumerate(roles)]
    result = tokmill.cache(write_jsonl(tmp_path / "a.jsonl", [{"messages": messages}]), turns="all")
    assert column(result, "prompt_tokens") == [58, 168]
    assert column(result, "reusable_tokens") == [0, 109]


def test_a_prefix_ends_at_another_image(tmp_path):
    system = message("system", words(0, 50))
    rows = []
    for url in ("a", "b", "a"):
        parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Hi"}]
        rows.append(logged_call(0, "m", system, {"role": "user", "content": parts}))
    result = tokmill.cache(write_jsonl(tmp_path / "a.jsonl", rows))
    whole_prompt = column(result, "prompt_tokens")[0]
    assert column(result, "reusable_tokens") == [0, 55, whole_prompt]


def test_rows_that_do_not_count_fill_no_cache(tmp_path):
    rows = [
        {"id": 0, "prompt": [1, 2, 3]},
        {"id": 1, "prompt": None},
        {"id": 2, "prompt": [7, 8, -1]},
        {"id": 3, "prompt": [7, 8, 9]},
        {"id": 0, "prompt": [1, 2, 3]},
        {"id": 1, "prompt": []},
    ]
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    with pytest.raises(tokmill.DataError, match=r"a\.jsonl: row 2: .*not a token id"):
        tokmill.cache(path, prompt_column="prompt")
    result = tokmill.cache(path, prompt_column="prompt", on_bad_row="skip", unique_by="id")
    assert column(result, "reusable_tokens") == [None, None, None, 0, 0, 0]
    assert column(result, "_status")[::2] == ["duplicate", "rejected", "ok"]


def test_a_rerun_replays_new_files_and_capacities_with_the_stored_shards(tmp_path):
    requests = [request._replace(partition=0) for request in made_up(2)]
    rows = rows_of(requests)
    inputs = tmp_path / "in"
    options = {"out": tmp_path / "out", "block_size": 1, "time_column": "at", **ID_COLUMNS}
    write_jsonl(inputs / "a.jsonl", rows[20:])
    tokmill.cache(inputs, **options)

    write_jsonl(inputs / "b.jsonl", rows[:20])
    for policy, twin, computed in [("vllm", naive.vllm, 1), ("sglang", naive.sglang, 0)]:
        summary = tokmill.cache(inputs, capacity=20, policy=policy, **options).summary
        assert summary["shards"]["computed"] == computed
        assert summary["totals"]["cached_tokens"] == sum(twin(requests, 1, 20))


def test_more_new_tokens_than_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tokmill.serving.caches.tree.MOST_NEW_IDS", 10)
    rows = [{"prompt": [1] * 10}] * 5 + [{"prompt": [2]}]
    with pytest.raises(tokmill.DataError, match=r"a\.jsonl: row 5: .*limit of 10 tokens.*--since"):
        tokmill.cache(write_jsonl(tmp_path / "a.jsonl", rows), prompt_column="prompt")


def test_real_agent_traffic(reference_data):
    path = reference_data / "drafts" / "agent.parquet"
    of_ids = tokmill.cache(path, prompt_column="prompt_ids", reply_column="reply_ids")
    assert of_ids.summary["totals"]["cached_tokens"] == 1_479_056  # as a set of block hashes gives
    assert column(tokmill.cache(path), "reusable_tokens") == column(of_ids, "reusable_tokens")


def test_served_ids_come_before_a_template_and_another_count_is_marked(tmp_path):
    def with_served_ids(prompt_ids):
        choice = {"message": message("assistant", "Yes"), "token_ids": [9, 9]}
        response = {"choices": [choice], "prompt_token_ids": prompt_ids}
        return logged_call(0, "m", message("user", "Hi")) | {"response": response}

    def one_token_logged_as(tokens):
        return {"request": {"model": "m", "prompt": "Hi"}, "usage": {"prompt_tokens": tokens}}

    rows = [
        with_served_ids([1, 2, 3]),
        with_served_ids([1, 2, 3, 9, 9, 4]),
        one_token_logged_as(1),
        one_token_logged_as(5),
    ]
    result = tokmill.cache(write_jsonl(tmp_path / "a.jsonl", rows), policy="sglang")
    assert column(result, "cached_tokens") == [0, 5, 0, 0]
    assert column(result, "estimated") == [False, False, False, True]


def test_a_log_of_its_own_layout_is_mapped(tmp_path):
    row = {"call": {"sent": {"model": "m", "messages": [QUESTION]}}}
    path = write_jsonl(tmp_path / "a.jsonl", [row, row])
    assert column(tokmill.cache(path, map={"request": "call.sent"}), "cached_tokens") == [0, 96]


@pytest.mark.parametrize("policy", ["vllm", "openai", "anthropic"])
def test_a_clusters_workers_can_be_sent_the_job(demo_data, policy):
    job = CacheOptions(inputs=demo_data / "agents.jsonl", policy=policy).job()
    sent_job = pickle.loads(pickle.dumps(job))
    expected = run(job, returns_rows=True).summary["totals"]
    assert run(sent_job, returns_rows=True).summary["totals"] == expected


def test_memory_does_not_follow_the_ids_that_repeat(tmp_path, monkeypatch):
    allocated = []  # by Arrow, once the stream has read its small columns
    build_tree = Stream._build_tree

    def measure_and_build_tree(stream):
        allocated.append(pa.total_allocated_bytes())
        return build_tree(stream)

    monkeypatch.setattr(Stream, "_build_tree", measure_and_build_tree)
    all_ids = pa.repeat(pa.scalar(7, pa.int32()), 10**7)
    prompts = pa.FixedSizeListArray.from_arrays(all_ids, 10**5)
    pq.write_table(pa.table({"ids": prompts}), tmp_path / "a.parquet", row_group_size=10)
    before = pa.total_allocated_bytes()
    tokmill.cache(tmp_path / "a.parquet", prompt_column="ids")
    assert max(allocated) - before < prompts.nbytes / 4
