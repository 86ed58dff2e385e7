"""These tests give `chat` the ways in which a user's own log holds requests, replies and usage."""

from decimal import Decimal

import pytest

from tests.prompts.samples import QUESTION, TIDES, having, said, t, tool
from tests.tasks.test_chat import REPLY, USAGE, chat, logged, models_file, write  # noqa: F401
from tokmill.prompts.counting import count_request

# ruff: noqa: F811
FULL = Decimal("0.0035")  # the cost of USAGE on gpt-4o
SNAPSHOT = Decimal("0.0065")  # its cost on gpt-4o-2024-05-13
ASKED = {"model": "gpt-4o", "messages": [QUESTION]}
OURS = 7 + t(QUESTION["content"])  # our count of ASKED
RESULT = {"custom_id": "1", "response": {"body": {"model": "gpt-4o-2024-08-06", "usage": USAGE}}}

both_formats = pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])


def price(prompt, completion):
    """Return the cost of so many tokens on gpt-4o."""
    return prompt * Decimal("2.5e-6") + completion * Decimal("1e-5")


@both_formats
@pytest.mark.parametrize(
    ("record", "options", "cost"),
    [
        (RESULT, [], FULL / 2),
        ({"model": "gpt-4o", "usage": USAGE}, [], FULL),
        ({"response": {"model": "gpt-4o", "usage": USAGE}}, [], FULL),
        ({"model": "gpt-4o", **USAGE}, [], FULL),
        ({"model": "gpt-4o", "spent": USAGE}, ["--usage-column", "spent"], FULL),
        ({"model": "gpt-4o", "usage": {"total_tokens": 1100}}, [], None),
    ],
)
def test_files_of_usage_alone(chat, suffix, record, options, cost):
    summary, got = chat([record], *options, suffix=suffix)
    assert (got["cost_usd"], got["prompt_tokens"]) == ([cost], [None])
    assert summary["totals"]["uncounted_rows"] == 1


@both_formats
@pytest.mark.parametrize(
    ("record", "options", "status", "words"),
    [
        (ASKED | {"usage": USAGE}, ["-c", "mesages"], 2, "The columns are: model, messages"),
        ({"said": "Hi", "response": "Hello"}, [], 2, "Name one with --column"),
        # One column that a tool's log has too does not make it that tool's.
        ({"payload": ASKED | {"usage": USAGE}}, [], 2, "payload.usage"),
        ({"sessionId": "a", "spent": USAGE}, [], 2, "--column or --map"),
        ({"event_id": "a", "custom_id": "b", "spend": 3}, [], 2, "--column or --map"),
        ({"input": "1 2"}, [], 2, "no column request"),
        ({"input": "1200", "output": "3"}, [], 1, "--map prompt_tokens=input"),
        ({"instruction": "Add", "input": "1 2"}, ["-c", "input"], 1, "Alpaca"),
        ({"instructions": "Add", "input": "1 2", "output": "3"}, [], 1, "--column input"),
        ({"input_tokens": [5, 6]}, [], 1, "neither a request nor usage"),
    ],
)
def test_files_of_neither(tokmill_cli, tmp_path, suffix, record, options, status, words):
    path = write(tmp_path / f"in{suffix}", [record])
    tokmill_cli("chat", path, "-m", "gpt-4o", *options).refused(status, words)


@both_formats
def test_a_batch_result_joined_to_its_request(chat, suffix):
    records = [RESULT | ASKED, RESULT | {"request": ASKED}, RESULT | ASKED | {"custom_id": None}]
    _, got = chat(records, suffix=suffix)
    assert got["cost_usd"] == [FULL / 2, FULL / 2, FULL]


@both_formats
def test_usage_is_priced_as_the_model_that_answered(chat, models_file, suffix):
    old = "gpt-4o-2024-05-13"
    answered = {"usage": USAGE, "response": {"model": old}}
    records = [
        ASKED | answered,
        {"request": ASKED} | answered,
        {"model": "gpt-4o"} | answered,
        ASKED | answered | {"model": old, "response": {"model": "gpt-4o"}},
        ASKED | answered | {"response": {"model": "not-known"}},
        ASKED | answered | {"usage": None},
    ]
    summary, got = chat(records, suffix=suffix)
    assert got["cost_usd"] == [*[SNAPSHOT] * 4, FULL, price(OURS, 0)]
    assert got["model"] == [*[old] * 4, "gpt-4o", "gpt-4o"]
    assert summary["totals"]["estimated_cost_rows"] == 2

    _, with_model = chat(records[:1], "-m", "gpt-4o", suffix=suffix)
    assert with_model["cost_usd"] == [FULL]
    own = models_file("[models.gpt-4o]\ninput-price = 1\noutput-price = 0")
    _, with_own_price = chat(records[:1], *own, suffix=suffix)
    assert with_own_price["cost_usd"] == [Decimal("0.001")]


@both_formats
def test_a_system_column_beside_messages(chat, suffix):
    _, got = chat([ASKED | {"system": "Be brief"}, ASKED], suffix=suffix)
    assert got["prompt_tokens"] == [OURS + 4 + t("Be brief"), OURS]


@both_formats
@pytest.mark.parametrize(
    ("response", "replies"),
    [
        ({"choices": [{"message": REPLY}] * 2}, 2),
        ({"output": [said("assistant", [{"type": "output_text", "text": "At six."}])]}, 1),
        ("At six.", 1),
    ],
)
def test_a_reply_without_usage(chat, suffix, response, replies):
    finished = ASKED | {"messages": [QUESTION, said("assistant", "No")]}
    records = [ASKED, {"request": ASKED}, finished, ASKED | {"usage": USAGE}]
    _, got = chat([record | {"response": response} for record in records], suffix=suffix)
    cost = price(OURS, replies * t("At six."))
    assert got["cost_usd"] == [cost, cost, price(OURS, 1), FULL]
    assert got["estimated"] == [True, True, False, False]


@both_formats
def test_usage_in_part_or_in_columns(chat, suffix):
    records = [
        logged("gpt-4o", {"total_tokens": 1100}),
        logged("gpt-4o", {"total_tokens": 1100, "prompt_tokens": 1000}),
        ASKED | USAGE,
        ASKED | {"input_tokens": 1000, "output_tokens": 100, "cached_tokens": 800},
        ASKED | {"prompt_tokens": float("nan")},
    ]
    _, got = chat(records, suffix=suffix)
    cached = FULL - Decimal("0.001")
    assert got["cost_usd"] == [price(OURS, 1100 - OURS), FULL, FULL, cached, price(OURS, 0)]
    assert got["estimated"] == [True, False, False, False, False]
    _, with_token_ids = chat([ASKED | {"prompt_tokens": [5, 6]}], suffix=suffix)
    assert with_token_ids["cost_basis"] == ["counted"]


@both_formats
@pytest.mark.parametrize("options", [[], ["-c", "input"]])
@pytest.mark.parametrize("sent", ["[1, 2]", [QUESTION, REPLY]])
def test_a_responses_body_as_the_row(chat, suffix, options, sent):
    layout = {"format": {"type": "json_schema", "name": "a", "schema": {"type": "object"}}}
    bare = {"model": "gpt-4o", "input": sent}
    brief = bare | {"instructions": "Be brief"}
    bodies = [bare, brief, brief | {"tools": [TIDES], "text": layout}]
    _, got = chat(bodies, *options, suffix=suffix)
    tokens = got["prompt_tokens"]
    assert tokens == [count_request(body).tokens for body in bodies]
    assert tokens[1] - tokens[0] == 4 + t("Be brief")


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-oss-20b"])
def test_schemas_that_polars_filled_with_nulls(chat, model):
    port = {"type": "string"}
    schemas = [having(port=port), having(port=port | {"description": None, "enum": None}, day=None)]
    _, got = chat([ASKED | {"tools": [tool(schema)]} for schema in schemas], "-m", model)
    assert got["prompt_tokens"][0] == got["prompt_tokens"][1] > OURS


def test_no_model_anywhere(tokmill_cli, tmp_path):
    path = write(tmp_path / "in.jsonl", [{"messages": [QUESTION]}])
    tokmill_cli("chat", path).refused(1, "line 1: --model is needed")


@pytest.mark.parametrize("row", ["2026-03-01T01:00:00Z,gpt-4o,400,0", "gpt-4o;400;0"])
@pytest.mark.parametrize("rows", [1, 2])
def test_a_csv_log_that_has_lost_its_header_is_refused(tokmill_cli, tmp_path, row, rows):
    (tmp_path / "app.csv.1").write_text("model,prompt_tokens,completion_tokens\ngpt-4o,400,0\n")
    (tmp_path / "app.csv").write_text(f"{row}\n" * rows)
    tokmill_cli("chat", tmp_path).refused(1, "app.csv: has no header")
