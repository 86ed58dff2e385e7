import json

import pyarrow as pa
import pytest

import tokmill
from tests.files import write_jsonl
from tests.tasks.cache.small_logs import column


def trace_rows(all_hashes):
    """Return a row of two whole blocks for each pair of hashes."""
    return [{"hash_ids": hashes, "input_length": 1024} for hashes in all_hashes]


@pytest.fixture
def write_trace(tmp_path):
    """Write the trace of three prompts. The second parts from the others after 600 tokens."""

    def write(block_size):
        prompt = list(range(1100))
        parted = prompt[:600] + [5] * 500
        table = pa.table({"prompt": [prompt, parted, prompt], "reply": [[1], [], [2, 3]]})
        trace = tmp_path / "trace.jsonl"
        tokmill.cache(
            table, prompt_column="prompt", reply_column="reply", trace=trace, block_size=block_size
        )
        return trace

    return write


def test_a_trace_numbers_the_prompts_blocks(write_trace):
    lines = [json.loads(line) for line in write_trace(None).read_text().splitlines()]
    common = {"timestamp": 0, "input_length": 1100}
    assert lines[1] == common | {"output_length": 0, "hash_ids": [0, 3, 4]}
    assert lines[2] == common | {"output_length": 2, "hash_ids": [0, 1, 2]}


@pytest.mark.parametrize(("block_size", "shared_tokens"), [(None, 512), (64, 576)])
def test_a_written_trace_is_an_input(write_trace, tmp_path, block_size, shared_tokens):
    trace = write_trace(block_size)
    copy = tmp_path / "copy.jsonl"
    result = tokmill.cache(trace, trace=copy, time_column="timestamp")
    assert column(result, "reusable_tokens") == [0, shared_tokens, 1100]
    assert copy.read_text() == trace.read_text()


def test_a_traces_replies_take_up_room(tmp_path):
    line = {"timestamp": 0, "input_length": 1025, "output_length": 0, "hash_ids": [1, -2, 2**62]}
    other = {"timestamp": 5, "input_length": 9, "output_length": 503, "hash_ids": [2**32 + 1]}
    path = write_jsonl(tmp_path / "a.jsonl", [line, other, line])
    result = tokmill.cache(path, capacity=1024)
    assert column(result, "cached_tokens") == [0, 0, 512]
    assert result.summary["capacity_for"]["99%"] == 1536
    with pytest.raises(tokmill.DataError, match=r"row 0: .*not one for each block of 16"):
        tokmill.cache(path, block_size=16)


def test_rows_of_a_trace_can_be_chosen(tmp_path):
    rows = trace_rows([[1, 2], [3, 4], [1, 5], [3, 4]])
    numbered_rows = [row | {"n": number} for number, row in enumerate(rows)]
    path = write_jsonl(tmp_path / "a.jsonl", [*numbered_rows, {}])
    assert column(tokmill.cache(path), "reusable_tokens") == [0, 0, 512, 1024, None]
    assert column(tokmill.cache(path, head=3), "reusable_tokens") == [0, 0, 512]
    assert column(tokmill.cache(path, where="n>0"), "reusable_tokens") == [0, 0, 1024]


def test_a_traces_hashes_can_be_unsigned_or_text(tmp_path):
    hashes = [[2**64 - 1, 5], ["18446744073709551615", "5"], [-1, "ab"], [-1, "ab"], [-1, "ac"]]
    result = tokmill.cache(write_jsonl(tmp_path / "a.jsonl", trace_rows(hashes)))
    assert column(result, "reusable_tokens") == [0, 1024, 512, 1024, 512]


@pytest.mark.parametrize(
    ("fields", "fault"),
    [({"hash_ids": [1, None]}, "not a list"), ({"block_tokens": [9]}, "own size")],
)
def test_a_row_that_is_not_of_mooncakes_format_is_bad(tmp_path, fields, fault):
    (row,) = trace_rows([[2**64 - 1, 5]])
    with pytest.raises(tokmill.DataError, match=f"row 0: .*{fault}"):
        tokmill.cache(write_jsonl(tmp_path / "a.jsonl", [row | fields]))
