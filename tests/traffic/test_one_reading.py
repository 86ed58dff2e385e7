"""One log gives the same calls, repeats, failures and prices in every job that reads calls."""

import json
from decimal import Decimal

import pytest

import tokmill
from tests.calls.test_mutations import SAMPLES, name_of
from tests.traffic import logs
from tests.traffic.logs import SHAPES
from tests.training.models import write_model
from tokmill.calls.shape import all_shapes

JOBS = ("chat", "cache", "drafts", "tokenize", "logprobs")
COMMON_FIELDS = ("_provider", "_shape", "_project", "_session", "_user")
FAILED = 4  # the number of the call that fails


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def run(model, tmp_path):
    """Run a job on the test's folder of logs."""
    own_options = {
        "chat": {},
        "cache": {"policy": "openai"},
        "drafts": {"drafter": "hf-lookup"},
        "tokenize": {"tokenizer": model, "labels": "last"},
        "logprobs": {},
    }

    def run(job, **options):
        return getattr(tokmill, job)(tmp_path / "logs", **own_options[job] | options)

    return run


@pytest.fixture
def write(tmp_path):
    def write(**files):
        (tmp_path / "logs").mkdir(exist_ok=True)
        for name, records in files.items():
            lines = "".join(json.dumps(record) + "\n" for record in records)
            (tmp_path / "logs" / f"{name}.jsonl").write_text(lines)

    return write


def rows_with(result, status):
    """Return the input rows that have this status, each with its first output row."""
    found = {}
    for row in result.rows.to_pylist():
        if row["_status"] == status:
            found.setdefault((row["_file"].rpartition("/")[2], row["_row"]), row)
    return found


def answered(result):
    return {place: row for place, row in rows_with(result, "ok").items() if row.get("calls", 1)}


def test_every_shape_has_a_log_here():
    with_samples = {sample.parent.name for sample in SAMPLES}
    assert {shape.name for shape in all_shapes()} <= SHAPES.keys() | with_samples


@pytest.mark.parametrize(
    "sample", [path for path in SAMPLES if path.parent.name not in SHAPES], ids=name_of
)
def test_a_sample_of_each_other_shape_reads_alike_in_chat_and_cache(sample):
    calls = answered(tokmill.chat(sample))
    requests = answered(tokmill.cache(sample, tokenizer="o200k_base"))
    assert requests
    assert requests.keys() <= calls.keys()
    for place, row in requests.items():
        assert [row[field] for field in COMMON_FIELDS] == [
            calls[place][field] for field in COMMON_FIELDS
        ]


@pytest.mark.parametrize("name", SHAPES)
def test_a_log_of_each_shape_reads_alike_in_every_job(name, write, run):
    shape = SHAPES[name]
    first = [shape.record(number, False) for number in (1, 1, 2)]
    second = [shape.record(number, False) for number in (2, 3)]
    if shape.has_failures:
        second.append(shape.record(FAILED, True))
    # `logprobs` refuses a log with no logprobs at all, so each log ends with a call that has some.
    last = [logs.plain(5, False)]
    write(a=shape.heading() + first, b=shape.heading() + second, c=last)

    bill = run("chat", **shape.options)
    calls = answered(bill)
    repeats = rows_with(bill, "duplicate").keys()
    assert len(calls) == shape.distinct_calls + len(last)
    assert bill.summary["totals"]["free_rows"] == shape.has_failures
    assert {row["_shape"] for (file, _), row in calls.items() if file != "c.jsonl"} == {name}

    for job in JOBS[1:]:
        # A call with no text is a bad row to `tokenize`, and a null row to the other two.
        result = run(job, on_bad_row="skip", **shape.options)
        is_usable = {"cache": True, "logprobs": shape.has_logprobs}.get(job, shape.has_text)
        expected = calls.keys() if is_usable else {("c.jsonl", 0)}
        assert answered(result).keys() == expected, job
        has_only_totals = name == "codex-exec"  # which are no calls to learn from
        if job == "tokenize" and not (is_usable or has_only_totals):
            assert rows_with(result, "rejected").keys() == (calls.keys() | repeats) - expected
        else:
            assert rows_with(result, "duplicate").keys() == repeats, job
            assert not rows_with(result, "rejected"), job
        for place, row in answered(result).items():
            assert [row[field] for field in COMMON_FIELDS] == [
                calls[place][field] for field in COMMON_FIELDS
            ], job


def prompts_cost(bill):
    by_kind = bill.summary["cost_by_kind"]
    return sum(Decimal(str(by_kind[kind])) for kind in ("input", "cache_reads", "cache_writes"))


@pytest.mark.parametrize("name", [name for name, shape in SHAPES.items() if shape.has_text])
def test_a_log_of_each_shape_costs_the_same_in_chat_and_cache(name, write, run):
    shape = SHAPES[name]
    write(a=[shape.record(number, False) for number in (1, 1, 2)])
    cost = run("cache", **shape.options).summary["totals"]["no_cache_cost_usd"]
    assert Decimal(str(cost)) == prompts_cost(run("chat", **shape.options)) > 0


def opus_call(model="claude-opus-4-6", answered_by="claude-opus-4-6", **labels):
    usage = {"input_tokens": 100_000, "output_tokens": 0, **labels}
    request = {"model": model, "max_tokens": 1, "messages": logs.messages(1)}
    response = logs.claude_response() | {"model": answered_by, "usage": usage}
    return {"timestamp": logs.WHEN, "request": request, "response": response}


@pytest.mark.parametrize(
    ("record", "options", "cost"),
    [
        (opus_call(), {}, 0.5),
        (opus_call(inference_geo="us"), {}, 0.55),
        (opus_call(service_tier="batch"), {}, 0.25),
        (opus_call(speed="fast"), {}, None),
        (opus_call(answered_by="opus-in-house"), {}, 0.5),
        (opus_call(model="claude-haiku-4-5"), {}, 0.5),
        (opus_call() | {"provider": "groq"}, {"model": "claude-haiku-4-5"}, 0.1),
    ],
)
def test_whatever_changes_a_price_in_chat_changes_it_in_cache(write, run, record, options, cost):
    write(a=[record])
    (of_chat,) = run("chat", **options).rows["cost_usd"].to_pylist()
    (of_cache,) = run("cache", policy="anthropic", **options).rows["no_cache_cost_usd"].to_pylist()
    assert of_chat == of_cache == (cost and Decimal(str(cost)))


def test_a_makers_price_at_another_host_is_an_estimate_in_chat_and_cache(write, run):
    write(a=[{"request": logs.request(1), "url": "http://gpu-7/v1/chat", "response": "Nile"}])
    reason = "maker's price, at a host with no known prices"
    assert {"reason": reason, "rows": 1} in run("chat").summary["cost_estimates"]
    assert run("cache").summary["estimate_reasons"] == {reason: 1}


def test_five_rows_that_log_three_calls(write, run, tmp_path):
    write(a=[logs.litellm(n, False) for n in (1, 1, 2)], b=[logs.litellm(n, False) for n in (2, 3)])
    assert run("chat").summary["totals"]["calls"] == 3
    assert run("cache").summary["totals"]["requests"] == 3
    assert run("logprobs").summary["totals"]["tokens"] == 3
    assert run("tokenize", out=tmp_path / "out").summary["token_files"][0]["sequences"] == 3
    for drafters in ("hf-lookup", "suffix", ["hf-lookup:k=2|3", "suffix"]):
        summary = run("drafts", drafter=drafters).summary
        assert (summary["requests"], summary["duplicate_rows"]) == (3, 2)
        assert {entry["tokens"] for entry in summary["drafters"]} == {summary["reply_tokens"]}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("failed_first", [True, False])
def test_a_failed_try_never_displaces_the_answered_one(write, run, job, failed_first):
    write(a=[logs.plain(1, failed_first)], b=[logs.plain(1, not failed_first)])
    result = run(job, map="id=call")
    assert list(answered(result)) == [("b.jsonl" if failed_first else "a.jsonl", 0)]
    assert result.summary["duplicate_rows"] == 1


@pytest.mark.parametrize("job", ["cache", "drafts", "logprobs"])
def test_a_copy_without_its_text_never_displaces_one_with_it(write, run, job):
    redacted = logs.litellm(1, False) | {"messages": None, "response": None} | logs.usage()
    write(a=[logs.litellm(1, False)], b=[redacted])
    assert list(answered(run(job))) == [("a.jsonl", 0)]


def test_no_token_of_a_displaced_copy_is_scored(write, run):
    longer = logs.litellm(1, False)
    longer["response"]["choices"][0]["logprobs"]["content"] *= 3
    write(a=[longer], b=[logs.litellm(1, False)])
    assert run("logprobs").summary["totals"]["tokens"] == 1


@pytest.mark.parametrize("job", JOBS)
def test_a_parent_run_counts_only_without_its_child(write, run, job):
    child = logs.langsmith(2, False) | {"parent_run_id": "1"}
    write(a=[logs.langsmith(1, False)], b=[child])
    assert list(answered(run(job))) == [("b.jsonl", 0)]


def test_a_drafter_that_remembers_learns_no_repeat(write, run):
    def call(number, **more):
        record = logs.langsmith(number, False) | more
        record["outputs"]["choices"][0]["message"]["content"] = "one two three four five six seven"
        return record

    write(a=[call(1), call(2, parent_run_id="1"), call(2, parent_run_id="1")])
    summary = run("drafts", drafter="suffix").summary
    assert (summary["requests"], summary["drafters"][0]["accepted"]) == (1, 0)


def test_a_datasets_error_column_costs_no_training_text(write, run):
    about_a_bug = logs.conversation(1, False) | {"error": "TypeError"}
    write(a=[about_a_bug, logs.conversation(2, True)])
    assert run("tokenize").rows["_status"].to_pylist() == ["ok", "null"]


@pytest.mark.parametrize("job", JOBS)
def test_the_common_fields_group_and_choose_rows(write, run, job):
    users = ["ann", "bo", "ann"]
    write(a=[logs.plain(n, False) | {"user": user} for n, user in enumerate(users)])
    groups = run(job, group_by=["_user", "_provider", "_shape"]).groups.to_pylist()
    assert [(g["_user"], g["_provider"], g["_shape"], g["rows"]) for g in groups] == [
        ("ann", "openai", "openai-chat", 2),
        ("bo", "openai", "openai-chat", 1),
    ]
    assert list(answered(run(job, where="_user=bo"))) == [("a.jsonl", 1)]


@pytest.mark.parametrize(
    ("columns", "provider"),
    [
        ({}, "openai"),
        ({"provider": "Azure"}, "azure"),
        ({"url": "https://api.groq.com/openai/v1/chat/completions"}, "groq"),
        ({"url": "http://me:secret@gpu-7:8000/v1/chat/completions?key=secret"}, "gpu-7"),
        ({"_provider": "mine"}, "mine"),
    ],
)
def test_the_provider_is_the_seller_or_else_the_host(write, run, columns, provider):
    write(a=[logs.plain(1, False) | columns])
    assert run("chat").rows["_provider"].to_pylist() == [provider]


def test_a_cache_can_be_partitioned_by_a_common_field(write, run):
    request = {"model": logs.MODEL, "messages": [{"role": "user", "content": "river " * 2000}]}
    write(a=[{"request": request, "user": user} for user in ("ann", "bo", "ann")])
    hits = run("cache", partition_by="_user").rows["cached_tokens"].to_pylist()
    assert [tokens > 0 for tokens in hits] == [False, False, True]


@pytest.mark.parametrize("job", JOBS)
def test_map_and_shape_work_in_every_job(write, run, job):
    write(a=[{"sent": logs.request(1), "got": logs.response(), "run_type": "llm", "extra": {}}])
    mapped = {"request": "sent", "response": "got"}
    assert len(answered(run(job, map=mapped, shape="plain"))) == 1
    with pytest.raises(tokmill.UsageError, match="no column gott"):
        run(job, map=mapped | {"usage": "gott"})
    with pytest.raises(tokmill.UsageError, match="Did you mean litellm"):
        run(job, shape="litelm")


@pytest.mark.parametrize("job", JOBS[:-1])
def test_a_prompt_and_its_completion_can_be_mapped(write, run, job):
    write(a=[{"model": logs.MODEL, "q": logs.question(1), "a": "Nile"}])
    assert len(answered(run(job, map={"prompt": "q", "completion": "a"}))) == 1


def test_plain_text_takes_no_map(write, tmp_path):
    write(a=[{"text": "Nile"}])
    with pytest.raises(tokmill.UsageError, match="--labels"):
        tokmill.tokenize(tmp_path / "logs", map="prompt=text")
