"""Every call says which project, session and user it belongs to, and which shape it had."""

import json
import uuid
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from tests.calls.logs import ASKED, WHEN, chat_response, claude_response, openai_usage, server_sent
from tokmill.calls.by_column.usage_rows import read_usage_rows
from tokmill.calls.reader import CallReader
from tokmill.calls.usage import Figures
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.cells.json import JsonCells

USAGE = {"model": "gpt-4o", "usage": openai_usage()}


def json_batch(rows):
    lines = [json.dumps(row).encode() for row in rows]
    offsets = np.cumsum([0, *map(len, lines)])
    return Batch(JsonCells(np.frombuffer(b"".join(lines), np.uint8), offsets[:-1], offsets[1:]))


def callers_of_rows(reader, batch):
    every_row = np.ones(len(batch), bool)
    fields = ("project", "session", "user")
    return SimpleNamespace(**{name: reader.callers(batch, name, every_row) for name in fields})


def callers_of_calls(rows, **options):
    """Return each call's own project, session and user, or else those of its row."""
    reader = CallReader(**options)
    batch = json_batch(rows)
    of_rows = callers_of_rows(reader, batch)
    found = [
        (
            call.shape,
            call.project or of_rows.project[index].as_py(),
            call.session or of_rows.session[index].as_py(),
            call.user or of_rows.user[index].as_py(),
        )
        for index, call in reader.calls(batch)
    ]
    assert not batch.rejections
    return found


def otlp(attributes):
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def codex(kind, **payload):
    return {"timestamp": WHEN, "type": kind, "payload": payload}


SPAN = {"gen_ai.usage.input_tokens": "9", "session.id": "s", "user.id": "u"}
SERVICE = {"service.name": "p"}
GENERATION = {"type": "GENERATION", "usageDetails": {"input": 9}}
LITELLM = {"call_type": "acompletion", "model": "gpt-4o", "prompt_tokens": 9}
RUN = {"run_type": "llm", "trace_id": "t", "prompt_tokens": 9, "session_id": "p"}
TOKEN_COUNT = codex("event_msg", type="token_count", info={"last_token_usage": {"input_tokens": 9}})
CREATED = {"event_id": "1", "type": "session.created", "session": {"id": "s", "model": "m"}}
DONE = {"event_id": "2", "type": "response.done", "response": {"usage": {"input_tokens": 9}}}
CLAUDE_LINE = {"type": "assistant", "message": claude_response()}
BUCKET = {"start_time": 1794312000, "end_time": 1794398400}
OPENAI_RESULT = {"input_tokens": 9, "project_id": "p", "user_id": "u"}

LOGS = [
    ([CLAUDE_LINE | {"cwd": "p", "sessionId": "s"}], ("claude-code", "p", "s", None)),
    ([CLAUDE_LINE | {"session_id": "s"}], ("claude-code", None, "s", None)),
    (
        [{"modelUsage": {"m": {"inputTokens": 9}}, "session_id": "s"}],
        ("claude-code", None, "s", None),
    ),
    (
        [
            codex("session_meta", id="s", cwd="p", forked_from_id="parent"),
            codex("session_meta", id="parent", cwd="other"),
            TOKEN_COUNT,
        ],
        ("codex", "p", "s", None),
    ),
    (
        [codex("session_meta", id="s", cwd="old"), codex("turn_context", cwd="p"), TOKEN_COUNT],
        ("codex", "p", "s", None),
    ),
    (
        [
            {"type": "thread.started", "thread_id": "s"},
            {"type": "turn.completed", "usage": {"input_tokens": 9, "cached_input_tokens": 0}},
        ],
        ("codex-exec", None, "s", None),
    ),
    (
        [GENERATION | {"project_id": "p", "session_id": "s", "user_id": "u"}],
        ("langfuse", "p", "s", "u"),
    ),
    (
        [{"observations": [GENERATION], "projectId": "p", "sessionId": "s", "userId": "u"}],
        ("langfuse", "p", "s", "u"),
    ),
    (
        [RUN | {"extra": {"metadata": {"thread_id": "s", "user_id": "u"}}}],
        ("langsmith", "p", "s", "u"),
    ),
    (
        [
            LITELLM
            | {"response_cost": 1, "metadata": {"user_api_key_team_alias": "p"}, "end_user": "u"}
        ],
        ("litellm", "p", None, "u"),
    ),
    (
        [
            LITELLM
            | {"spend": 1, "request_id": "r", "team_id": "p", "session_id": "s"}
            | {"user": "u", "end_user": "other"}
        ],
        ("litellm-spendlogs", "p", "s", "u"),
    ),
    (
        [
            {"request_created_at": WHEN, "request_user_id": "u"}
            | {"request_properties": {"Helicone-Session-Id": "s"}}
        ],
        ("helicone", None, "s", "u"),
    ),
    (
        [
            {
                "resourceSpans": [
                    {
                        "resource": {"attributes": otlp(SERVICE)},
                        "scopeSpans": [{"spans": [{"attributes": otlp(SPAN)}]}],
                    }
                ]
            }
        ],
        ("opentelemetry", "p", "s", "u"),
    ),
    (
        [{"name": "chat", "spanId": "1", "attributes": SPAN, "resource": {"attributes": SERVICE}}],
        ("opentelemetry", "p", "s", "u"),
    ),
    (
        [
            {
                "traceID": "t",
                "spans": [
                    {"processID": "1", "tags": [{"key": k, "value": v} for k, v in SPAN.items()]}
                ],
                "processes": {"1": {"serviceName": "p"}},
            }
        ],
        ("opentelemetry", "p", "s", "u"),
    ),
    (
        [
            {"schemaType": "ModelInvocationLog", "modelId": "m"}
            | {"accountId": "p", "identity": {"arn": "u"}}
        ],
        ("bedrock-logs", "p", None, "u"),
    ),
    ([BUCKET | {"results": [OPENAI_RESULT]}], ("openai-usage", "p", None, "u")),
    (
        [BUCKET | OPENAI_RESULT | {"start_time_iso": WHEN, "end_time_iso": WHEN}],
        ("openai-usage-table", "p", None, "u"),
    ),
    (
        [{"starting_at": WHEN, "results": [{"output_tokens": 9, "workspace_id": "p"}]}],
        ("anthropic-usage", "p", None, None),
    ),
    (
        [{"usage_date_utc": WHEN, "usage_type": "standard", "workspace": "p"}],
        ("anthropic-usage-table", "p", None, None),
    ),
    ([CREATED, DONE], ("openai-realtime-events", None, "s", None)),
    ([{"response": server_sent(CREATED, DONE)}], ("openai-realtime", None, "s", None)),
    ([{"request": {"messages": ASKED, "user": "u"}}], ("openai-chat", None, None, "u")),
    (
        [{"request": {"input": "Hi", "conversation": "s", "safety_identifier": "u"}}],
        ("openai-responses", None, "s", "u"),
    ),
    (
        [{"response": USAGE | {"object": "response", "conversation": {"id": "s"}, "user": "u"}}],
        ("openai-responses", None, "s", "u"),
    ),
    (
        [{"custom_id": "1", "params": {"messages": ASKED, "metadata": {"user_id": "u"}}}],
        ("anthropic-batch", None, None, "u"),
    ),
]


@pytest.mark.parametrize(("rows", "expected"), LOGS, ids=[expected[0] for _, expected in LOGS])
def test_each_shape_fills_in_what_its_log_says(rows, expected):
    ((_, call),) = CallReader().calls(json_batch(rows))
    assert (call.shape, call.project, call.session, call.user) == expected


def test_a_langsmith_project_is_not_taken_for_a_session():
    assert callers_of_calls([RUN, USAGE | {"session_id": "s"}]) == [
        ("langsmith", "p", None, None),
        ("usage-table", None, "s", None),
    ]


def test_the_first_column_with_a_value_counts():
    rows = [
        USAGE | {"project": "a", "project_id": "b", "sessionId": "s", "user": "", "user_id": 7},
        USAGE | {"project": {"name": "a"}, "project_id": "b", "metadata": {"user_id": "u"}},
        USAGE,
    ]
    assert callers_of_calls(rows) == [
        ("usage-table", "a", "s", "7"),
        ("usage-table", "b", None, "u"),
        ("usage-table", None, None, None),
    ]


def test_numbers_become_text_and_other_values_null():
    values = ["é", 7, -7, 7.0, 1.5, 2**70, float("nan"), True, [1], {"id": 1}, "", None]
    batch = json_batch([{"user": value} for value in values])
    users = callers_of_rows(CallReader(), batch).user
    assert users.to_pylist() == ["é", "7", "-7", "7", "1.5", str(2**70), *[None] * 6]
    assert not batch.rejections


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array(["a", None]).dictionary_encode(), ["a", None]),
        (pa.array(["a", ""], pa.string_view()), ["a", None]),
        (pa.array([b"a", b"caf\xe9"]), ["a", None]),
        (pa.array([7, None], pa.uint8()), ["7", None]),
        (pa.array([7.0, float("nan")]), ["7", None]),
        (pa.array([Decimal(7), None]), ["7", None]),
        (pa.array([bytes(16), None], pa.uuid()), [str(uuid.UUID(int=0)), None]),
        (pa.array([{"id": 1}, None]), [None, None]),
        (pa.array([2**62, 0], pa.timestamp("s")), [None, None]),
        (pa.nulls(2), [None, None]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_a_column_of_any_type_is_read_and_rejects_nothing(column, expected):
    batch = Batch(ArrowCells(pa.record_batch({"user_id": column})))
    callers = callers_of_rows(CallReader(), batch)
    assert callers.user.to_pylist() == expected
    assert callers.project.to_pylist() == [None, None]
    assert {array.type for array in vars(callers).values()} == {pa.string()}
    assert not batch.rejections


def test_a_mapped_column_comes_before_all_else_and_leaves_the_shapes_on():
    line = CLAUDE_LINE | {"cwd": "/repo", "sessionId": "s", "git": {"branch": "main"}}
    paths = {"project": "git.branch"}
    assert "git.branch" in CallReader(paths=paths).columns
    assert callers_of_calls([line, USAGE | {"project": "p"}], paths=paths) == [
        ("claude-code", "main", "s", None),
        ("usage-table", None, None, None),
    ]


def test_a_column_that_holds_the_prompt_names_no_user():
    rows = [{"user": "Name a river.", "assistant": "Nile"}]
    paths = {"prompt": "user", "completion": "assistant"}
    assert callers_of_calls(rows, paths=paths) == [("prompt-completion", None, None, None)]


def test_rows_that_are_read_by_column_have_the_shape_that_they_have_by_row():
    rows = [
        USAGE,
        USAGE | {"id": "1", "object": "response"},
        {"model": "gpt-4o", "prompt_tokens": 9},
        chat_response(),
        {"response": chat_response()},
        {"response": USAGE},
        {"response": USAGE | {"object": "response"}},
    ]
    reader = CallReader()
    batch = json_batch(rows)
    by_column = {}

    def take(call, indices):
        by_column.update(dict.fromkeys(indices.tolist(), call.shape))

    is_own = reader.is_own_log(batch)
    read_usage_rows(reader.fields(batch), reader.own_log, is_own, Figures(len(rows)), take)
    assert by_column == {index: call.shape for index, call in reader.calls(batch)}
    assert set(by_column.values()) == {"usage-table", "openai-chat", "openai-responses"}
