"""These tests run `logprobs` on logged responses."""

import json
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import special

from tests import files
from tests.logits.rows import close_to
from tests.tasks.logprobs_inputs import DRAFT, MAIN, TOKENS, at_tokens

LOG_P = special.log_softmax(MAIN.astype(float), axis=1)
LOG_Q = special.log_softmax(DRAFT.astype(float), axis=1)
TOKEN_LOGPROBS = at_tokens(LOG_P)
RANKS = (TOKEN_LOGPROBS[:, None] <= LOG_P).sum(axis=1)
REPLIES = (range(25), range(25, 60))  # the rows of the logits that each reply has


def entries_of(rows, top_k=5, logprobs=LOG_P, tokens=TOKENS):
    """Return some rows as the entries of Chat Completions."""

    def token(row, id_):
        text = f"t{id_}"
        return {"token": text, "logprob": logprobs[row, id_], "bytes": list(text.encode())}

    entries = []
    for row in rows:
        top = [token(row, id_) for id_ in np.argsort(-logprobs[row])[:top_k]]
        entries.append(token(row, tokens[row]) | {"top_logprobs": top})
    return entries


# Each of these functions lays entries out as some API or tool does.


def chat(entries):
    choice = {"index": 0, "message": {"content": "x"}, "logprobs": {"content": entries}}
    return {"object": "chat.completion", "model": "m", "choices": [choice]}


def completion(entries):
    """The older API lists the sampled token too, and has no logprob for an echoed first token."""
    tops = []
    for entry in entries:
        tops.append({token["token"]: token["logprob"] for token in [entry, *entry["top_logprobs"]]})
    lists = {
        "tokens": ["first", *(entry["token"] for entry in entries)],
        "token_logprobs": [None, *(entry["logprob"] for entry in entries)],
        "top_logprobs": [None, *tops],
    }
    return {"choices": [{"text": "x", "logprobs": lists}]}


def gemini(entries):
    def candidate(entry):
        return {"token": entry["token"], "logProbability": entry["logprob"]}

    def top_of(entry):
        return {"candidates": list(map(candidate, entry["top_logprobs"]))}

    result = {
        "chosenCandidates": list(map(candidate, entries)),
        "topCandidates": list(map(top_of, entries)),
    }
    return {"candidates": [{"logprobsResult": result}]}


def ollama(entries):
    return {"model": "m", "response": "x", "done": False, "logprobs": entries}


def llama_cpp(entries):
    return {"content": "x", "completion_probabilities": entries}


def responses_api(entries):
    parts = [{"type": "output_text", "logprobs": part} for part in (entries[:3], entries[3:])]
    return {"object": "response", "output": [{"type": "reasoning"}, {"content": parts}]}


def streamed(layout):
    """Return a layout that has an event of `layout` for each entry."""

    def stream(entries):
        events = (f"data: {json.dumps(layout([entry]))}\n\n" for entry in entries)
        return {"response": "".join(events)}

    return stream


def litellm(entries):
    ids = {"id": f"call {len(entries)}", "call_type": "acompletion", "response_cost": 0.1}
    return ids | {"model": "m", "messages": [], "response": chat(entries), "status": "success"}


LAYOUTS = {
    "chat": chat,
    "completion": completion,
    "gemini": gemini,
    "ollama": ollama,
    "llama.cpp": llama_cpp,
    "responses": responses_api,
    "chat stream": streamed(chat),
    "gemini stream": streamed(gemini),
    "ollama stream": streamed(ollama),
    "llama.cpp stream": streamed(llama_cpp),
    "list of events": lambda entries: {"response": [chat([entry]) for entry in entries]},
    "entries alone": lambda entries: {"response": entries},
    "logged": lambda entries: {"request": {"logprobs": True}, "response": chat(entries)},
    "as text": lambda entries: {"response": json.dumps(chat(entries))},
    "batch": lambda entries: {
        "custom_id": "a",
        "response": {"status_code": 200, "body": chat(entries)},
    },
    "litellm": litellm,
    # These rows have the columns of a dataset too.
    "llama.cpp with its prompt": lambda entries: llama_cpp(entries) | {"prompt": "x"},
    "ollama with its prompt": lambda entries: ollama(entries) | {"prompt": "x"},
    "llama.cpp stream with its prompt": lambda entries: (
        streamed(llama_cpp)(entries) | {"prompt": "x"}
    ),
    "prompt and completion": lambda entries: {
        "prompt": "x",
        "completion": "y",
        "logprobs": entries,
    },
    "alpaca": lambda entries: {"instruction": "x", "output": "y", "logprobs": {"content": entries}},
}


@pytest.fixture
def logprobs(tokmill_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(records, *options, name="in.jsonl"):
        if name.endswith(".parquet"):
            pq.write_table(pa.Table.from_pylist(records), name)
        else:
            Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tokmill_cli("logprobs", name, "--json", "-o", "out", "--overwrite", *options)

    run.rows = lambda: files.stored_rows(Path("out")).to_pydict()
    return run


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(logprobs, layout):
    records = [LAYOUTS[layout](entries_of(reply)) for reply in REPLIES]
    summary = logprobs([{"other": 1}, *records]).summary
    assert (summary["rows"], summary["null_rows"], summary["scored_rows"]) == (3, 1, 60)
    expected = {
        "perplexity": math.exp(-TOKEN_LOGPROBS.mean()),
        "top1_accuracy": (RANKS == 1).mean(),
        "top_k_accuracy": (RANKS <= 5).mean(),
        "top_k_mass": np.exp(np.sort(LOG_P)[:, -5:]).sum(axis=1).mean(),
    }
    assert {name: summary[name] for name in expected} == close_to(expected)
    assert logprobs.rows()["rank"] == [None, *(rank if rank <= 5 else None for rank in RANKS)]
    assert logprobs.rows()["token_text"][1:] == [f"t{id_}" for id_ in TOKENS]
    assert "mean_entropy" not in summary


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
@pytest.mark.parametrize("column", ["a.choices.0.logprobs.content", "a.choices.0.logprobs", "a"])
def test_a_column_can_name_any_level(logprobs, name, column):
    records = [{"a": chat(entries_of(reply))} for reply in REPLIES]
    summary = logprobs(records, "-c", column, name=name).summary
    assert summary["perplexity"] == close_to(math.exp(-TOKEN_LOGPROBS.mean()))


def test_choices_groups_budgets_and_the_report(logprobs, tokmill_cli):
    two_choices = chat(entries_of(REPLIES[0]))
    two_choices["choices"] += chat(entries_of(REPLIES[1]))["choices"]
    records = [two_choices, chat(entries_of(range(4))) | {"model": "n"}]
    ran = logprobs(records, "--group-by", "model", "--budget", "perplexity=1", name="in.parquet")
    assert ran.status == 3
    expected = [math.exp(-TOKEN_LOGPROBS.mean()), math.exp(-TOKEN_LOGPROBS[:4].mean())]
    assert [group["perplexity"] for group in ran.summary["groups"]] == close_to(expected)
    assert logprobs.rows()["choice"] == [0] * 25 + [1] * 35 + [0] * 4
    assert logprobs.rows()["position"] == [*range(25), *range(35), *range(4)]
    assert tokmill_cli("report", "out").status == 0
    assert "Lower bound of the entropy" in Path("out/report.html").read_text()


def test_a_call_that_a_tool_logged_twice_counts_once(logprobs):
    summary = logprobs([litellm(entries_of(reply)) for reply in (*REPLIES, REPLIES[0])]).summary
    assert (summary["duplicate_rows"], summary["scored_rows"]) == (1, 60)


@pytest.mark.parametrize("layout", [chat, llama_cpp, ollama])
def test_rows_with_one_mapped_id_count_once(logprobs, layout):
    records = [
        layout(entries_of(reply)) | {"call": reply.start} for reply in (*REPLIES, REPLIES[0])
    ]
    summary = logprobs(records, "--map", "id=call").summary
    assert (summary["duplicate_rows"], summary["scored_rows"]) == (1, 60)


@pytest.mark.parametrize("options", [(), ("--column", "response")])
def test_a_failed_call_is_a_null_row(logprobs, options):
    records = [{"status": status, "response": chat(entries_of([0]))} for status in (200, 500)]
    logprobs(records, *options)
    assert logprobs.rows()["_status"] == ["ok", "null"]


@pytest.mark.parametrize(
    ("top_k", "widest_mean_gap"), [(0, 2), (1, 2), (5, 0.4), (20, 0.05), (70, 1e-9)]
)
def test_bounds_hold_and_meet_at_the_whole_vocabulary(logprobs, top_k, widest_mean_gap):
    records = [
        {"response": chat(entries_of(reply, top_k)), "b": chat(entries_of(reply, top_k, LOG_Q))}
        for reply in REPLIES
    ]
    summary = logprobs(records, "--against", "b", "--vocab-size", 70).summary
    rows = logprobs.rows()
    p = np.exp(LOG_P)
    q = np.exp(LOG_Q)
    entropy = special.entr(p).sum(axis=1)
    kl = special.rel_entr(p, q).sum(axis=1)
    gaps = np.array(
        [
            entropy - rows["entropy_at_least"],
            rows["entropy_at_most"] - entropy,
            kl - rows["kl_at_least"],
        ]
    )
    assert gaps.min() > -1e-9
    assert gaps.mean(axis=1).max() < widest_mean_gap
    assert summary["against_perplexity"] == close_to(math.exp(-at_tokens(LOG_Q).mean()))
    agreement = close_to((p.argmax(1) == q.argmax(1)).mean()) if top_k else None
    assert summary["top1_agreement"] == agreement
    assert (summary["top1_accuracy"] is None) == (top_k < 1)
    assert (summary["top_k_mass"] is None) == (top_k < 5)


def test_replies_are_compared_only_while_their_contexts_are_the_same(logprobs):
    other_tokens = TOKENS.copy()
    other_tokens[9] = (TOKENS[9] + 1) % 70
    record = {
        "response": chat(entries_of(range(60))),
        "b": chat(entries_of(range(60), tokens=other_tokens)),
    }
    summary = logprobs([record], "--against", "b").summary
    assert (summary["totals"]["compared_tokens"], summary["against_perplexity"]) == (10, None)
    assert (summary["mean_kl_at_least"], summary["top1_agreement"]) == (0, 1)
    assert "Only 10 of 60 tokens were compared" in summary["warnings"][0]


def test_the_sampled_token_that_vllm_lists_first_is_given_no_rank_from_that(logprobs):
    entries = entries_of(range(60), 3)
    for entry in entries:
        sampled = {"token": entry["token"], "logprob": entry["logprob"]}
        others = [token for token in entry["top_logprobs"] if token["token"] != entry["token"]]
        entry["top_logprobs"] = [sampled, *others[:2]]
    summary = logprobs([chat(entries)], "--top-k", 2).summary
    assert logprobs.rows()["rank"] == [rank if rank <= 2 else None for rank in RANKS]
    assert summary["top_k_accuracy"] == close_to((RANKS <= 2).mean())


@pytest.mark.parametrize("logged_value", [-9999.0, None, -math.inf])
def test_a_token_too_unlikely_for_a_logprob_is_marked(logprobs, logged_value):
    entries = [{"token": "a", "logprob": -1}, {"token": "b", "logprob": logged_value}]
    ran = logprobs([chat(entries)], "--budget", "perplexity=100")
    assert (ran.summary["perplexity"], logprobs.rows()["logprob"]) == (math.e, [-1, None])
    assert (ran.status, ran.summary["over_budget"][0]["unknown_rows"]) == (3, 1)
    assert "leaves out 1 tokens" in ran.stderr


def test_tokens_that_llama_cpp_did_not_log_get_a_warning(logprobs):
    records = [chat(entries_of(range(14))) | {"timings": {"predicted_n": n}} for n in (24, 15, 14)]
    assert "leave out 10 generated tokens" in logprobs(records).stderr


def test_numbers_as_a_table_spells_them(logprobs):
    logprobs([chat([{"token": "1", "id": 7.0, "logprob": "-0.5"}])])
    assert (logprobs.rows()["token_text"], logprobs.rows()["logprob"]) == (["1"], [-0.5])


def test_parts_of_characters_are_told_apart(logprobs):
    top = [{"token": "\ufffd", "bytes": [n], "logprob": -2.0} for n in (200, 201)]
    logprobs([chat([top[1] | {"top_logprobs": top}])])
    assert logprobs.rows()["rank"] == [2]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (chat([{"token": "a", "logprob": 3.5}]), "cannot be read"),
        (chat([{"token": "a", "logprob": math.nan}]), "cannot be read"),
        (chat([{"token": "a"}]), "logprob"),
        (chat("text"), "not a list but 'text'"),
        (chat([{"logprob": 0, "top_logprobs": [{"logprob": 0}] * 2}]), "add up to 2"),
        (llama_cpp([{"token": "a", "prob": 0.5}]), "post_sampling_probs"),
        ({"choices": [{"logprobs": {"scores": [1]}}]}, "layout that is not known"),
        ({"logprobs": {"tokens": ["a"], "token_logprobs": [-1, -1]}}, "different lengths"),
    ],
)
def test_bad_rows(logprobs, bad, words):
    records = [bad, chat(entries_of(range(60)))]
    logprobs(records).refused(1, "in.jsonl", "row 0", words)
    summary = logprobs(records, "--on-bad-row", "skip").summary
    assert (summary["rejected_rows"], summary["scored_rows"]) == (1, 60)


def test_what_does_not_fit_a_log(logprobs):
    logprobs([chat(None)]).refused(2, "no response has logprobs")
    logprobs([{"logprobs": [-0.5, -1.0]}]).refused(2, "there is no column logits")
    logprobs([chat(entries_of([0]))], "--against", "in.jsonl").refused(2, "Join the two logs")
    logprobs([chat(entries_of([0]))], "--temperature", 2).refused(2, "--temperature is for logits")
    logprobs([chat(entries_of([0]))], "--budget", "mean_entropy=1").refused(
        2, "mean_entropy_at_least"
    )


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
@pytest.mark.parametrize("option", [("--map", "id=call"), ("--shape", "plain")])
def test_options_for_logs_are_refused_with_logits(logprobs, name, option):
    records = [{"call": "a", "logits": [0.5, 1.5], "scores": [0.5, 1.5]}]
    refusal = f"{option[0]} is for logged responses"
    logprobs(records, *option, name=name).refused(2, refusal)
    logprobs(records, *option, "--column", "scores", name=name).refused(2, refusal)


def test_a_shape_that_finds_no_logprobs_is_refused(logprobs):
    records = [{"response": chat(entries_of([0]))}]
    logprobs(records, "--shape", "litellm").refused(2, "no response has logprobs")


def test_recorded_calls(tokmill_cli, reference_data, tmp_path):
    """The calls with logprobs are to OpenAI's Responses API, streamed and not, and to Gemini."""
    log = reference_data / "calls/recorded.jsonl.zst"
    summary = tokmill_cli("logprobs", log, "--group-by", "api", "--json").summary
    groups = [group for group in summary["groups"] if group["scored_rows"]]
    scored = {group["key"]["api"]: group["scored_rows"] for group in groups}
    assert scored == {"openai-responses": 18, "vertex-generate": 8}
