"""These tests run `chat` as a command: its counts, limits, options and stored prices."""

import json
import pickle
import random
import shutil
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from demo import chat_data
from tests.oracles import ROOT
from tests.prompts.samples import (
    QUESTION,
    TIDES,
    TOOL_TURNS,
    calling,
    having,
    result,
    said,
    t,
    tool,
)
from tokmill.calls.call import Call
from tokmill.prices import price_book
from tokmill.prompts.counting import count_request
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.spec import EarlierRun, Inputs
from tokmill_jobs.commands import job_command

REPLY = said("assistant", "At six.")
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}


def write(path, records):
    """Write the records as Parquet or as JSON lines, whichever the path's name says."""
    if path.suffix == ".parquet":
        names = dict.fromkeys(name for record in records for name in record)
        table = pa.table({name: [record.get(name) for record in records] for name in names})
        pq.write_table(table, path)
    else:
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def logged(model, usage=USAGE, **fields):
    """Return a row with a request of one question, and its usage."""
    return {"request": {"model": model, "messages": [QUESTION]}, "usage": usage, **fields}


def cost_of(ran):
    assert ran.status == 0, ran.stderr
    return json.loads(ran.stdout, parse_float=Decimal)["totals"]["cost_usd"]


@pytest.fixture
def chat(tokmill_cli, tmp_path):
    """Give a function that runs the job on some records, and returns its summary and its rows."""

    def run(records, *options, suffix=".jsonl"):
        out = tmp_path / "out"
        shutil.rmtree(out, ignore_errors=True)
        path = write(tmp_path / f"in{suffix}", records)
        summary = tokmill_cli("chat", path, "--json", "--out", out, *options).summary
        return summary, pq.read_table(out / "rows").sort_by("_row").to_pydict()

    return run


@pytest.fixture
def models_file(tmp_path):
    """Give a function that writes a models file, and returns the arguments that name it."""

    def written(text):
        (tmp_path / "models.toml").write_text(text)
        return "--models", tmp_path / "models.toml"

    return written


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_every_shape_of_input(chat, suffix):
    other = tool(having(day={"type": "integer"}), "moon")
    sharegpt = [
        {"from": "human", "value": QUESTION["content"]},
        {"from": "gpt", "value": "At six."},
    ]
    records = [
        {"model": "gpt-4o", "messages": [QUESTION, REPLY]},
        {"model": "gpt-4o", "conversations": sharegpt},
        {"model": "gpt-4o", "messages": [*TOOL_TURNS, REPLY], "tools": [TIDES]},
        {"model": "gpt-4o", "messages": [QUESTION], "tools": [other]},
        {"request": {"model": "gpt-5", "messages": [QUESTION, REPLY]}},
        {"body": json.dumps({"model": "o3", "input": QUESTION["content"]})},
        {"model": "gpt-4o"},
    ]
    summary, got = chat(records, suffix=suffix)
    asked = t(QUESTION["content"])
    replied = t("At six.")
    with_tools = [
        count_request({"messages": messages, "tools": [offered]}, model="gpt-4o").tokens
        for messages, offered in [(TOOL_TURNS, TIDES), ([QUESTION], other)]
    ]
    whole = 12 + asked + replied
    assert got["prompt_tokens"] == [7 + asked, 7 + asked, *with_tools, whole, 6 + asked, None]
    assert got["completion_tokens"] == [replied, replied, replied, 0, 0, 0, None]
    assert got["model"] == [*["gpt-4o"] * 4, "gpt-5", "o3", None]
    assert got["cost_usd"][0] == Decimal("2.5e-6") * (7 + asked) + Decimal("1e-5") * replied
    assert (got["cost_basis"][0], summary["null_rows"]) == ("counted", 1)


def random_conversation(rng):
    roles = ["system", "developer", "user", "user", "assistant", "Assistant"]
    return [said(rng.choice(roles), "é word" * rng.randrange(9)) for _ in range(rng.randint(1, 7))]


@pytest.mark.parametrize("rules", ["billed", "cookbook", "golc"])
def test_plain_conversations_match_the_general_path(chat, monkeypatch, rules):
    rng = random.Random(1)
    models = ["gpt-4o", "gpt-5", "o3", "o1-mini", "gpt-3.5-turbo-0301"]
    conversations = [random_conversation(rng) for _ in range(400)]
    conversations[7] = None
    conversations[9] = TOOL_TURNS  # This is the only one that is not plain.
    records = [{"model": rng.choice(models), "messages": messages} for messages in conversations]
    options = ("--rules", rules, "--context-window", 50, "--reserve", 10)
    general_summary, general = chat(records, *options)

    read_by_row = []
    request = Call.request

    def recording_request(call):
        read_by_row.append(call)
        return request(call)

    monkeypatch.setattr(Call, "request", recording_request)
    plain_summary, plain = chat(records, *options, suffix=".parquet")
    assert len(read_by_row) == 1
    assert plain | {"_file": None} == general | {"_file": None}
    assert plain_summary["estimates"] == general_summary["estimates"]
    assert {None, 0, 1, 2, 3} <= set(plain["drop_turns"])


@pytest.mark.parametrize(
    "message",
    [
        said("Human", "Hi"),
        said("observation", "Hi"),
        said("system", "Hi") | {"tools": '[{"name": "f"}]'},
    ],
)
def test_other_names_and_keys_count_the_same_by_column(chat, message):
    records = [{"model": "gpt-4o", "messages": [message, QUESTION, said("bot", "Nile")]}]
    _, general = chat(records)
    _, plain = chat(records, suffix=".parquet")
    assert plain | {"_file": None} == general | {"_file": None}


def test_drop_turns_keeps_the_system_prompt_and_whole_calls(chat):
    system = said("system", "Be brief.")
    calls = calling(("a", "f", "{}"), ("b", "g", "{}"))
    turns = [QUESTION, calls, result("a", "1"), result("b", "2"), REPLY, QUESTION]

    def size(dropped):
        return count_request([system, *turns[dropped:]], model="gpt-4o").tokens

    for window, drops in [
        (size(0), 0),
        (size(0) - 1, 1),
        (size(1) - 1, 4),
        (size(5), 5),
        (9, None),
    ]:
        _, got = chat([{"messages": [system, *turns]}], "-m", "gpt-4o", "--context-window", window)
        assert got["drop_turns"] == [drops]
        assert (got["remaining_tokens"], got["over_context"]) == ([window - size(0)], [drops != 0])


def test_the_input_limit_is_not_the_window(chat):
    _, got = chat([logged("gpt-5")], "--reserve", 1000)
    assert got["remaining_tokens"] == [272_000 - 1000 - got["prompt_tokens"][0]]


def test_open_models(chat, open_tokenizers):
    from transformers import AutoTokenizer

    folder = open_tokenizers / "gemma3"
    long = said("user", "word " * 40)
    conversations = [[long, REPLY, QUESTION, REPLY], [said("user", "a <end_of_turn>"), REPLY]]
    records = [{"messages": messages} for messages in conversations]
    summary, got = chat(records, "-t", folder, "--context-window", 40)
    apply = AutoTokenizer.from_pretrained(folder).apply_chat_template
    for row, messages in enumerate(conversations):
        prompt = len(apply(messages[:-1], add_generation_prompt=True)["input_ids"])
        assert got["prompt_tokens"][row] == prompt
        assert got["completion_tokens"][row] == len(apply(messages)["input_ids"]) - prompt
    assert got["drop_turns"] == [2, 0]  # Gemma's template wants the user to speak first
    assert (summary["totals"]["control_token_rows"], got["cost_usd"]) == (1, [None, None])


def test_a_model_name_that_is_not_utf8(tokmill_cli, tmp_path, open_tokenizers):
    path = write(tmp_path / "in.jsonl", [{"messages": [QUESTION]}])
    ran = tokmill_cli("chat", path, "-t", open_tokenizers / "qwen3", "-m", "caf\udce9")
    assert ran.status == 0
    assert "caf?" in ran.stdout


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_logged_usage_sets_the_cost_and_never_the_count(chat, suffix):
    ours = 7 + t(QUESTION["content"])
    anthropic = {"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 100}
    records = [
        logged("gpt-4.1", USAGE | {"prompt_tokens_details": {"cached_tokens": 800}}),
        logged("gpt-4.1", None, response={"usage": {"prompt_tokens": ours}}),
        logged("claude-sonnet-4-5", anthropic),
        logged("claude-sonnet-4-5", None),
    ]
    summary, got = chat(records, suffix=suffix)
    assert got["prompt_tokens"] == [ours, ours, None, None]
    assert got["logged_prompt_tokens"] == [1000, ours, 1000, None]
    assert got["cached_tokens"] == [800, 0, 800, None]
    assert got["cost_usd"] == [Decimal("0.0016"), ours * Decimal("2e-6"), Decimal("0.00234"), None]
    assert got["cost_basis"] == ["logged", "logged", "logged", "unpriced"]
    assert summary["models"][1]["against_logged"] == {
        "rows": 2,
        "exact_rows": 1,
        "logged_tokens": 1000 + ours,
        "difference": ours - 1000,
        "absolute_difference": 1000 - ours,
    }


def test_usage_without_its_request_is_priced(chat):
    summary, got = chat([{"model": "gpt-4o", "request": None, "usage": USAGE}, {"model": "gpt-4o"}])
    assert (got["cost_usd"], got["_status"]) == ([Decimal("0.0035"), None], ["ok", "null"])
    assert summary["totals"]["uncounted_rows"] == 1


def test_a_system_column_beside_sharegpt(chat):
    asked = {"from": "human", "value": "Hi"}
    system = {"from": "system", "value": "Be very brief"}
    records = [{"conversations": turns, "system": "Hush"} for turns in ([asked], [system, asked])]
    _, got = chat(records, "-m", "gpt-4o", suffix=".parquet")
    assert got["prompt_tokens"] == [12 + t("Hush"), 12 + t("Be very brief")]


def test_dates_and_services(chat):
    times = ["2025-06-09T23:59:59Z", "2025-06-10", None]
    records = [logged("o3", time=time) for time in times]
    records.append(
        {"custom_id": "1", "body": records[0]["request"], "usage": USAGE, "time": times[1]}
    )
    records.append(logged("o3", service_tier="flex", time="2026-11-01"))
    _, got = chat(records, "--time-column", "time", "--price-date", "2025/5/1")
    # The price of o3 fell on 2025-06-10.
    before = Decimal("0.014")
    after = Decimal("0.0028")
    assert got["cost_usd"] == [before, after, before, after / 2, after / 2]
    _, as_batch = chat(records[:1], "--batch")
    assert as_batch["cost_usd"] == [after / 2]


def test_an_unknown_model_with_no_usage_is_a_bad_row(tokmill_cli, tmp_path):
    path = write(tmp_path / "log.jsonl", [logged("gpt-4o"), logged("house-model", usage=None)])
    tokmill_cli("chat", path).refused(1, "log.jsonl", "house-model", "alias", "--fallback-model")


@pytest.mark.parametrize(
    "record",
    [
        logged("gpt-7-nova"),
        {"model": "gpt-7-nova", "usage": USAGE},
        {"model": "gpt-7-nova", **USAGE},
    ],
)
def test_a_new_model_with_usage_is_unpriced(tokmill_cli, tmp_path, record):
    path = write(tmp_path / "log.jsonl", [logged("gpt-4o"), record])
    ran = tokmill_cli("chat", path)
    assert ran.status == 0
    assert "cost at least $0.003500" in ran.stdout
    assert "leaves out 1 call to gpt-7-nova" in ran.stdout
    assert tokmill_cli("chat", path, "--budget", "cost_usd=100").status == 3


def test_unknown_models(tokmill_cli, tmp_path, chat):
    records = [logged("gpt-4o"), logged("house-model")]
    path = write(tmp_path / "log.jsonl", records)
    tokmill_cli("chat", path, "--model", "gpt4o").refused(2, "gpt4o", "Did you mean gpt-4o")
    summary, got = chat(records, "--fallback-model", "gpt-4o")
    assert (got["estimated"], got["cost_basis"]) == ([False, True], ["logged", "unpriced"])
    assert summary["estimates"] == [{"reason": "fallback model", "rows": 1}]
    ran = tokmill_cli("chat", path, "--fallback-model", "gpt-4o", "--budget", "cost_usd=100")
    assert ran.status == 3
    assert "unknown for 1 row" in ran.stderr
    assert "cost at least $0.003500" in ran.stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--price-date", "2026"], "write it as 2026-01-31"),
        (["--price-date", "01/02/2026"], "day first or month first"),
        (["--model", "openai/" * 5000], "over 500 characters"),
        (["--context-window", 10, "--reserve", 10], "no room"),
        (["--fallback-model", "claude-sonnet-4-5"], "--fallback-model"),
    ],
)
def test_bad_options(tokmill_cli, tmp_path, options, words):
    path = write(tmp_path / "log.jsonl", [logged("gpt-4o")])
    tokmill_cli("chat", path, *options).refused(2, words)


def test_the_example_models_file(chat):
    records = [logged(name) for name in ("Support-Bot", "reports-gpt-4.1", "house-model")]
    _, got = chat(records, "--models", ROOT / "configs/models.toml")
    ours = 7 + t(QUESTION["content"])
    assert got["cost_usd"] == [Decimal("0.00021"), Decimal("0.00252"), Decimal("0.00026")]
    assert got["remaining_tokens"] == [128_000 - ours, 200_000 - ours, 32_768 - 1000]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[models]\na = "b"\nb = "a"', "circle"),
        ('[models]\na = "gpt4o"', "'gpt4o' is not known"),
        ("[models.a]\ninput_price = 1", "both input-price and output-price"),
        ("[models.a]\ninput-price = nan", "not a number"),
        ("[models.a]\ncontext-widow = 1", "Did you mean context-window"),
        ("[models.gpt-4.1]\ncontext-window = 1", "in quotes"),
        ('[models.a]\ntokenizer = "./none"', "model a: tokenizer"),
    ],
)
def test_bad_models_files(tokmill_cli, tmp_path, models_file, text, words):
    path = write(tmp_path / "log.jsonl", [logged("gpt-4o")])
    tokmill_cli("chat", path, *models_file(text)).refused(2, "models.toml", words)


def test_stored_costs_change_only_with_reprice(tokmill_cli, tmp_path, models_file, monkeypatch):
    records = [logged("gpt-4o"), logged("mine")]
    path = write(tmp_path / "log.jsonl", records)

    def run(price, *options):
        own = models_file(f"[models.mine]\ninput-price = '{price}'\noutput-price = 0")
        return tokmill_cli("chat", path, "-o", tmp_path / "out", "--json", *own, *options)

    assert cost_of(run(1, "--price-date", "2026-01-01")) == Decimal("0.0045")
    published = price_book.published_prices()
    upgraded = published | {"openai/gpt-4o": published["openai/gpt-4"]}
    monkeypatch.setattr(price_book, "published_prices", lambda: upgraded)
    write(path, records * 2)  # The two new calls cost $0.036 and $0.002.
    kept = run(2)
    assert cost_of(kept) == Decimal("0.0425")
    assert kept.summary["prices"]["outdated"] == ["gpt-4o", "mine"]
    assert "--reprice" in kept.stderr
    assert not run(2).stderr
    repriced = run(2, "--reprice")
    assert cost_of(repriced) == Decimal("0.076")
    assert repriced.summary["prices"]["outdated"] == []
    assert cost_of(run(3)) == Decimal("0.076")


def test_totals_do_not_depend_on_sharding(tokmill_cli, tmp_path):
    rng = random.Random(2)
    sizes = [{"prompt_tokens": rng.randrange(10**6), "completion_tokens": 7} for _ in range(300)]
    records = [logged(rng.choice(["gpt-4o-mini", "gpt-5.4"]), usage) for usage in sizes]
    parts = [write(tmp_path / f"{n}.parquet", records[n::7]) for n in range(7)]
    whole = tokmill_cli("chat", write(tmp_path / "all.jsonl", records), "--json", "--workers", 1)
    split = tokmill_cli("chat", *parts, "--json", "--workers", 3)
    assert cost_of(whole) == cost_of(split) > 0
    assert whole.summary["models"] == split.summary["models"]


def test_bad_rows_cost_only_themselves(tokmill_cli, tmp_path):
    texts = pa.array([b"fine", b"caf\xe9", b"fine"]).view(pa.string())
    structs = pa.StructArray.from_arrays([pa.array(["user"] * 3), texts], ["role", "content"])
    messages = pa.ListArray.from_arrays([0, 1, 2, 3, 3], structs)
    table = pa.table({"messages": messages, "model": ["gpt-4o", "gpt-4o", "mine", "gpt-4o"]})
    pq.write_table(table, tmp_path / "in.parquet")
    summary = tokmill_cli("chat", tmp_path / "in.parquet", "--json", "--on-bad-row", "skip").summary
    reasons = [rejection["reason"] for rejection in summary["first_rejections"]]
    assert summary["totals"]["prompt_tokens"] == 8
    assert "UTF-8" in reasons[0]
    assert "'mine'" in reasons[1]
    assert "no messages" in reasons[2]


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_no_rows(tokmill_cli, tmp_path, suffix):
    path = write(tmp_path / f"in{suffix}", [{"messages": [QUESTION]}])
    if suffix == ".parquet":
        pq.write_table(pq.read_table(path)[:0], path)
    else:
        path.write_text("")
    assert "0 requests cost $0.00." in tokmill_cli("chat", path).stdout


def test_the_job_can_be_sent_to_a_cluster():
    arguments = ["in.jsonl", "--models", str(ROOT / "configs/models.toml"), "-t", "gpt-4o"]
    command = job_command("chat")
    job = command.invocation(command.make_context("chat", arguments).params).job
    spec = job.bind(Inputs([]), EarlierRun())
    copy = pickle.loads(pickle.dumps(BoundJob(job, spec)))
    for other in (copy.spec, copy.job.bind(Inputs([]), EarlierRun())):
        assert (other.resolved_options, other.revision) == (spec.resolved_options, spec.revision)


def test_the_nightly_job(tokmill_cli, tmp_path):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    chat_data.write(tmp_path / "configs/data")
    assert tokmill_cli("run", tmp_path / "configs/nightly-cost.toml").status == 0
    summary = json.loads((tmp_path / "configs/results/nightly-cost/summary.json").read_text())
    assert list(summary["groups"][0]["key"]) == ["time:day", "team", "model"]
    assert summary["totals"]["unpriced_rows"] == 0
    assert summary["totals"]["cost_usd"] > 0


def test_grouping_by_a_model_that_only_the_body_names(chat):
    summary, _ = chat([logged("o3"), logged("gpt-4o"), logged("o3")], "--group-by", "model")
    rows_by_model = {group["key"]["model"]: group["rows"] for group in summary["groups"]}
    assert rows_by_model == {"gpt-4o": 1, "o3": 2}


@pytest.mark.parametrize("call_id", ["call_0", None])
def test_drop_turns_where_ids_repeat_or_are_missing(chat, call_id):
    exchange = [QUESTION, calling((call_id, "f", "{}")), REPLY, result(call_id, "1")]
    turns = [*exchange, *exchange, QUESTION]
    window = count_request(turns[2:], model="gpt-4o").tokens
    _, got = chat([{"messages": turns}], "-m", "gpt-4o", "--context-window", window)
    assert got["drop_turns"] == [4]


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_an_empty_model_gives_way_to_the_response(chat, suffix):
    record = {"model": "", "response": {"model": "gpt-5", "usage": USAGE}, "usage": "null"}
    records = [record | {"messages": messages} for messages in ([QUESTION], None)]
    _, got = chat(records, "--fallback-model", "gpt-4o", suffix=suffix)
    assert (got["model"], got["cost_usd"]) == (["gpt-5"] * 2, [Decimal("0.00225")] * 2)


def test_a_batch_result_without_its_request_and_in_bytes(chat):
    response = json.dumps({"body": {"model": "gpt-4o", "usage": USAGE}}).encode()
    _, got = chat([{"custom_id": "1", "body": None, "response": response}], suffix=".parquet")
    assert got["cost_usd"] == [Decimal("0.00175")]


def test_the_realtime_models_have_small_windows(chat):
    _, got = chat([logged("gpt-4o-realtime-preview"), logged("gpt-4o-mini-realtime-preview")])
    prompt = got["prompt_tokens"][0]
    assert got["remaining_tokens"] == [32000 - prompt, 16000 - prompt]
