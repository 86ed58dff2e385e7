"""These tests bill logs that have a row for each event of a stream."""

import base64
import itertools
import json

import pyarrow as pa
import pytest

import tokmill
from tests.calls.logs import WHEN, chat_response, claude_usage, openai_usage, write
from tokmill.calls.streams import events_of

# Each of these streams has 1,000 tokens in and 100 out.


def chunk(name, delta=None, finish=None, **more):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    fields = {"id": name, "object": "chat.completion.chunk", "model": "gpt-4o"}
    return fields | {"choices": choices} | more


def chat(name):
    return [
        chunk(name, {"role": "assistant", "content": ""}),
        chunk(name, {"content": "Nile"}),
        chunk(name, {}, "stop"),
        chunk(name, usage=openai_usage()),
    ]


def chat_with_running_usage(name):
    counts = (0, 60, 100, 100)
    pairs = zip(chat(name), counts, strict=True)
    return [event | {"usage": openai_usage(1000, count)} for event, count in pairs]


def responses(name):
    response = {"id": name, "object": "response", "model": "gpt-4o", "status": "in_progress"}
    done = response | {"status": "completed", "usage": claude_usage()}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_text.delta", "delta": "Nile"},
        {"type": "response.completed", "response": done},
    ]


def anthropic(name):
    message = {"id": name, "model": "claude-sonnet-4-5", "usage": claude_usage(written=1)}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_delta", "index": 0, "delta": {"text": "Nile"}},
        {"type": "ping"},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 100},
        },
        {"type": "message_stop"},
    ]


def gemini(name):
    def piece(tokens, **more):
        return {
            "candidates": [{"content": {"parts": [{"text": "Nile"}]}, **more}],
            "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": tokens},
            "modelVersion": "gemini-2.5-flash",
            "responseId": name,
        }

    return [piece(10), piece(60), piece(100, finishReason="STOP")]


def gemini_without_ids(_):
    return gemini(None)


def converse(_):
    return [
        {"messageStart": {"role": "assistant"}},
        {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "Nile"}}},
        {"messageStop": {"stopReason": "end_turn"}},
        {"metadata": {"usage": {"inputTokens": 1000, "outputTokens": 100}}},
    ]


def cohere(name):
    return [
        {"type": "message-start", "id": name, "delta": {"message": {"role": "assistant"}}},
        {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": "Nile"}}}},
        {"type": "message-end", "delta": {"usage": {"billed_units": claude_usage()}}},
    ]


def ollama(_):
    piece = {"model": "llama3", "created_at": WHEN, "message": {"content": "Nile"}, "done": False}
    return [piece, piece, piece | {"done": True, "prompt_eval_count": 1000, "eval_count": 100}]


WITH_IDS = (chat, chat_with_running_usage, responses, gemini)
STREAMS = (*WITH_IDS, anthropic, gemini_without_ids, converse, cohere, ollama)
WRAPPINGS = (
    lambda event: event,
    lambda event: event | {"timestamp": WHEN},
    lambda event: {"event": event.get("type"), "data": event},
    lambda event: {"event": event.get("type", "message"), "data": json.dumps(event)},
    lambda event: {"ts": WHEN, "event": event},
    lambda event: {"timestamp": WHEN, "chunk": event},
    lambda event: {"timestamp": WHEN, "response": event},
    lambda event: {"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}},
)


def tokens_of(totals):
    return totals["calls"], totals["logged_prompt_tokens"], totals["logged_completion_tokens"]


def marks_of(totals):
    return totals["estimated_cost_rows"] + totals["unpriced_rows"]


@pytest.mark.parametrize("stream", STREAMS)
def test_a_stream_is_one_call_however_it_is_wrapped(bill, stream):
    events = stream("a") + stream("a") + stream("b")
    files = [[wrap(event) for event in events] for wrap in WRAPPINGS]
    billed = bill(*files)
    calls = 3 * len(files)
    assert tokens_of(billed.totals) == (calls, 1000 * calls, 100 * calls)
    assert (billed.shapes, billed.reasons) == (["stream-events"], [])
    assert billed.summary["duplicate_rows"] == 0


@pytest.mark.parametrize(
    ("stream", "cost"),
    [(chat, 0.0035), (responses, 0.0035), (anthropic, 0.0045), (gemini, 0.00055)],
)
def test_the_cost_of_a_stream(bill, stream, cost):
    assert float(bill(stream("a")).cost) == cost


def test_columns_beside_the_events(bill):
    beside = {"model": "global.anthropic.claude-sonnet-4-5-20250929-v1:0", "user": "ann"}
    rows = [
        {"event": name, "data": data} | beside
        for event in converse("")
        for name, data in event.items()
    ]
    billed = bill(rows)
    assert (billed.costs[-1], billed.rows["_user"][-1]) == (0.0045, "ann")


def interleaved(*streams):
    return [event for events in itertools.zip_longest(*streams) for event in events if event]


@pytest.mark.parametrize("stream", STREAMS)
def test_streams_that_overlap(bill, stream):
    tagged = [[{"request_id": name, "data": event} for event in stream(name)] for name in "abc"]
    billed = bill(interleaved(*tagged))
    assert (tokens_of(billed.totals), billed.reasons) == ((3, 3000, 300), [])
    if stream in WITH_IDS:
        billed = bill(interleaved(stream("a"), stream("b"), anthropic("c")))
        assert (tokens_of(billed.totals), billed.reasons) == ((3, 3000, 300), [])


def test_streams_that_overlap_without_ids_are_marked(bill):
    assert marks_of(bill(interleaved(anthropic("a"), anthropic("b"))).totals)


@pytest.mark.parametrize("stream", STREAMS)
def test_a_stream_that_is_cut_short_is_marked(bill, stream):
    cut = stream("a")[:2]
    totals = bill(cut, model="gpt-4o").totals
    assert (totals["calls"], marks_of(totals)) == (1, 1)
    if stream is not ollama:  # Nothing shows where its streams start.
        assert bill(cut + stream("a") + cut).totals["calls"] == 3


def test_a_stream_without_usage_is_unpriced(bill):
    assert bill(chat("a")[:-1] + chat("a")[:-1]).totals["unpriced_rows"] == 2


def test_a_stream_that_is_cut_short_in_one_row_is_marked(bill):
    rows = [{"response": stream("a")[:2]} for stream in (gemini, chat_with_running_usage)]
    assert bill(rows).totals["at_least_rows"] == 2


@pytest.mark.parametrize("stream", STREAMS)
def test_streams_across_batches(bill, small_shards, stream):
    events = [event for number in range(40) for event in stream(str(number % 3))]
    assert tokens_of(bill(events).totals) == (40, 40_000, 4000)


@pytest.mark.parametrize("stream", STREAMS)
def test_a_log_that_grows_in_mid_stream(tmp_path, stream):
    events = stream("a")
    events.append(stream("a")[0])
    for length in range(1, len(events) + 1):
        log = write(tmp_path / "log.jsonl", events[:length])
        totals = tokmill.chat(log, out=tmp_path / "out", missing="keep").summary["totals"]
        assert totals["calls"] == (2 if length == len(events) else 1)
        if length == len(events) - 1:
            assert (tokens_of(totals), totals["estimated_cost_rows"]) == ((1, 1000, 100), 0)


def test_whole_responses_each_count(bill):
    whole = [gemini("a")[-1], chat_response(id="a"), chat("a")[-1], responses("a")[-1]]
    abridged = gemini(None)[0] | {"usageMetadata": whole[0]["usageMetadata"]}
    rows = [row for row in [*whole, abridged] for _ in range(2)]
    for log in (rows, rows + anthropic("b")):
        billed = bill(log)
        assert billed.totals["logged_prompt_tokens"] == 10_000 + 1000 * (log is not rows)
        assert billed.reasons == []


def test_recorded_streams_with_a_row_for_each_event(reference_data, bill):
    path = reference_data / "calls/recorded.jsonl.zst"
    rows = []
    wanted = []
    for line in pa.input_stream(path).read().splitlines():
        recording = json.loads(line)
        events = events_of(recording["response"])
        expected = recording["expected"]
        if events and expected.get("prompt_tokens"):
            rows += events
            wanted.append((expected["prompt_tokens"], expected["completion_tokens"]))
    calls = bill(rows).rows
    tokens = zip(calls["logged_prompt_tokens"], calls["logged_completion_tokens"], strict=True)
    assert [pair for pair, count in zip(tokens, calls["calls"], strict=True) if count] == wanted


def test_chunks_that_are_read_as_whole_responses_are_marked(bill):
    assert bill(gemini("a"), shape="gemini").totals["estimated_cost_rows"] == 2


def test_streams_in_files_that_share_their_first_rows(bill):
    whole = converse("")
    totals = bill(whole, whole, whole[:2], model="amazon.nova-pro-v1:0").totals
    assert (tokens_of(totals), totals["unpriced_rows"]) == ((3, 2000, 200), 1)


def test_a_stream_with_two_choices(bill):
    def second(event):
        return event | {"choices": [event["choices"][0] | {"index": 1}]}

    *pieces, usage = chat("a")
    billed = bill([*pieces, *map(second, pieces), usage])
    assert (tokens_of(billed.totals), billed.reasons) == ((1, 1000, 100), [])


@pytest.mark.parametrize("stream", STREAMS)
def test_events_with_values_of_any_type(bill, stream):
    """A row may be refused, but nothing else may go wrong."""
    rows = []
    for value in (None, 7, "x", [], [7], {"a": [1]}, [{"index": [1], "delta": 7}]):
        for position, event in enumerate(stream("a")):
            for name in event:
                events = stream("a")
                events[position] = event | {name: value}
                rows += events
    assert bill(rows, on_bad_row="skip").totals["calls"]


def test_chunks_that_have_the_message_so_far(bill):
    def piece(tokens, finish):
        said = {"role": "assistant", "content": "Nile"}
        choice = {"delta": said, "message": said, "finish_reason": finish}
        return chat_response(usage=openai_usage(1000, tokens), id="a") | {"choices": [choice]}

    billed = bill([piece(10, None), piece(60, None), piece(100, "stop"), piece(100, "stop")])
    assert (tokens_of(billed.totals), billed.reasons) == ((2, 2000, 200), [])
