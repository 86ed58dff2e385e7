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
from tests.tasks.test_logprobs import DRAFT, MAIN, TOKENS

LOG_P, LOG_Q = (special.log_softmax(one.astype(float), axis=1) for one in (MAIN, DRAFT))
OWN = LOG_P[range(60), TOKENS]
RANKS = (OWN[:, None] <= LOG_P).sum(axis=1)
REPLIES = range(25), range(25, 60)


def entries(places, k=5, logprobs=LOG_P, tokens=TOKENS):
    def entry(place, id_):
        text = f"t{id_}"
        return {"token": text, "logprob": logprobs[place, id_], "bytes": list(text.encode())}

    return [
        entry(at, tokens[at])
        | {"top_logprobs": [entry(at, id_) for id_ in np.argsort(-logprobs[at])[:k]]}
        for at in places
    ]


def chat(some):
    choice = {"index": 0, "message": {"content": "x"}, "logprobs": {"content": some}}
    return {"object": "chat.completion", "model": "m", "choices": [choice]}


def completion(some):
    tops = [{t["token"]: t["logprob"] for t in [e, *e["top_logprobs"]]} for e in some]
    lists = {
        "tokens": ["first", *(e["token"] for e in some)],
        "token_logprobs": [None, *(e["logprob"] for e in some)],
        "top_logprobs": [None, *tops],
    }
    return {"choices": [{"text": "x", "logprobs": lists}]}


def gemini(some):
    def candidate(entry):
        return {"token": entry["token"], "logProbability": entry["logprob"]}

    result = {
        "chosenCandidates": list(map(candidate, some)),
        "topCandidates": [{"candidates": list(map(candidate, e["top_logprobs"]))} for e in some],
    }
    return {"candidates": [{"logprobsResult": result}]}


def ollama(some):
    return {"model": "m", "response": "x", "done": False, "logprobs": some}


def llama_cpp(some):
    return {"content": "x", "completion_probabilities": some}


def responses_api(some):
    parts = [{"type": "output_text", "logprobs": part} for part in (some[:3], some[3:])]
    return {"object": "response", "output": [{"type": "reasoning"}, {"content": parts}]}


def streamed(body):
    return lambda some: {"response": "".join(f"data: {json.dumps(body([e]))}\n\n" for e in some)}


def litellm(some):
    ids = {"id": f"call {len(some)}", "call_type": "acompletion", "response_cost": 0.1}
    return ids | {"model": "m", "messages": [], "response": chat(some), "status": "success"}


LAYOUTS = {
    **{
        body.__name__: body for body in (chat, completion, gemini, ollama, llama_cpp, responses_api)
    },
    **{f"{body.__name__} stream": streamed(body) for body in (chat, gemini, ollama, llama_cpp)},
    "logged": lambda some: {"request": {"logprobs": True}, "response": chat(some)},
    "as text": lambda some: {"response": json.dumps(chat(some))},
    "batch": lambda some: {"custom_id": "a", "response": {"status_code": 200, "body": chat(some)}},
    "litellm": litellm,
    # These rows have the columns of a dataset too.
    "llama.cpp with its prompt": lambda some: llama_cpp(some) | {"prompt": "x"},
    "ollama with its prompt": lambda some: ollama(some) | {"prompt": "x"},
    "llama.cpp stream with its prompt": lambda some: streamed(llama_cpp)(some) | {"prompt": "x"},
    "prompt and completion": lambda some: {"prompt": "x", "completion": "y", "logprobs": some},
    "alpaca": lambda some: {"instruction": "x", "output": "y", "logprobs": {"content": some}},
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
    summary = logprobs([{"other": 1}, *(LAYOUTS[layout](entries(r)) for r in REPLIES)]).summary
    assert (summary["rows"], summary["null_rows"], summary["scored_rows"]) == (3, 1, 60)
    expected = {
        "perplexity": math.exp(-OWN.mean()),
        "top1_accuracy": (RANKS == 1).mean(),
        "top_k_accuracy": (RANKS <= 5).mean(),
        "top_k_mass": np.exp(np.sort(LOG_P)[:, -5:]).sum(axis=1).mean(),
    }
    assert {name: summary[name] for name in expected} == close_to(expected)
    assert logprobs.rows()["rank"] == [None, *(r if r <= 5 else None for r in RANKS)]
    assert logprobs.rows()["token_text"][1:] == [f"t{id_}" for id_ in TOKENS]
    assert "mean_entropy" not in summary


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
@pytest.mark.parametrize("column", ["a.choices.0.logprobs.content", "a.choices.0.logprobs", "a"])
def test_a_column_can_name_any_level(logprobs, name, column):
    summary = logprobs([{"a": chat(entries(r))} for r in REPLIES], "-c", column, name=name).summary
    assert summary["perplexity"] == close_to(math.exp(-OWN.mean()))


def test_choices_groups_budgets_and_the_report(logprobs, tokmill_cli):
    both = chat(entries(REPLIES[0]))
    both["choices"] += chat(entries(REPLIES[1]))["choices"]
    records = [both, chat(entries(range(4))) | {"model": "n"}]
    ran = logprobs(records, "--group-by", "model", "--budget", "perplexity=1", name="in.parquet")
    assert ran.status == 3
    expected = [math.exp(-OWN.mean()), math.exp(-OWN[:4].mean())]
    assert [group["perplexity"] for group in ran.summary["groups"]] == close_to(expected)
    assert logprobs.rows()["choice"] == [0] * 25 + [1] * 35 + [0] * 4
    assert logprobs.rows()["position"] == [*range(25), *range(35), *range(4)]
    assert tokmill_cli("report", "out").status == 0
    assert "Lower bound of the entropy" in Path("out/report.html").read_text()


def test_a_call_that_a_tool_logged_twice_counts_once(logprobs):
    summary = logprobs([litellm(entries(r)) for r in (*REPLIES, REPLIES[0])]).summary
    assert (summary["duplicate_rows"], summary["scored_rows"]) == (1, 60)


@pytest.mark.parametrize("layout", [chat, llama_cpp, ollama])
def test_rows_with_one_mapped_id_count_once(logprobs, layout):
    records = [layout(entries(reply)) | {"call": reply.start} for reply in (*REPLIES, REPLIES[0])]
    summary = logprobs(records, "--map", "id=call").summary
    assert (summary["duplicate_rows"], summary["scored_rows"]) == (1, 60)


@pytest.mark.parametrize("k", [0, 1, 5, 20, 70])
def test_bounds_hold_and_meet_at_the_whole_vocabulary(logprobs, k):
    records = [{"response": chat(entries(r, k)), "b": chat(entries(r, k, LOG_Q))} for r in REPLIES]
    summary = logprobs(records, "--against", "b", "--vocab-size", 70).summary
    rows = {name: np.array(values) for name, values in logprobs.rows().items() if "_at_" in name}
    p, q = np.exp(LOG_P), np.exp(LOG_Q)
    entropy, kl = special.entr(p).sum(axis=1), special.rel_entr(p, q).sum(axis=1)
    gaps = np.array(
        [
            entropy - rows["entropy_at_least"],
            rows["entropy_at_most"] - entropy,
            kl - rows["kl_at_least"],
        ]
    )
    assert gaps.min() > -1e-9
    assert gaps.mean(axis=1).max() < {0: 2, 1: 2, 5: 0.4, 20: 0.05, 70: 1e-9}[k]
    assert summary["against_perplexity"] == close_to(math.exp(-LOG_Q[range(60), TOKENS].mean()))
    agreement = close_to((p.argmax(1) == q.argmax(1)).mean()) if k else None
    assert summary["top1_agreement"] == agreement
    assert (summary["top1_accuracy"] is None, summary["top_k_mass"] is None) == (k < 1, k < 5)


def test_replies_are_compared_only_while_their_contexts_are_the_same(logprobs):
    other = np.where(np.arange(60) == 9, (TOKENS + 1) % 70, TOKENS)
    record = {"response": chat(entries(range(60))), "b": chat(entries(range(60), 5, LOG_P, other))}
    summary = logprobs([record], "--against", "b").summary
    assert (summary["totals"]["compared_tokens"], summary["against_perplexity"]) == (10, None)
    assert (summary["mean_kl_at_least"], summary["top1_agreement"]) == (0, 1)
    assert "Only 10 of 60 tokens were compared" in summary["warnings"][0]


def test_the_sampled_token_that_vllm_lists_first_is_given_no_rank_from_that(logprobs):
    some = entries(range(60), 3)
    for entry in some:
        others = [one for one in entry["top_logprobs"] if one["token"] != entry["token"]]
        entry["top_logprobs"] = [{k: entry[k] for k in ("token", "logprob")}, *others[:2]]
    summary = logprobs([chat(some)], "--top-k", 2).summary
    assert logprobs.rows()["rank"] == [rank if rank <= 2 else None for rank in RANKS]
    assert summary["top_k_accuracy"] == close_to((RANKS <= 2).mean())


@pytest.mark.parametrize("spelt", [-9999.0, None, -math.inf])
def test_a_token_too_unlikely_for_a_logprob_is_marked(logprobs, spelt):
    some = [{"token": "a", "logprob": -1}, {"token": "b", "logprob": spelt}]
    ran = logprobs([chat(some)], "--budget", "perplexity=100")
    assert (ran.summary["perplexity"], logprobs.rows()["logprob"]) == (math.e, [-1, None])
    assert (ran.status, ran.summary["over_budget"][0]["unknown_rows"]) == (3, 1)
    assert "leaves out 1 tokens" in ran.stderr


def test_tokens_that_llama_cpp_did_not_log_get_a_warning(logprobs):
    records = [chat(entries(range(14))) | {"timings": {"predicted_n": n}} for n in (24, 15, 14)]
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
    records = [bad, chat(entries(range(60)))]
    logprobs(records).refused(1, "in.jsonl", "row 0", words)
    summary = logprobs(records, "--on-bad-row", "skip").summary
    assert (summary["rejected_rows"], summary["scored_rows"]) == (1, 60)


def test_what_does_not_fit_a_log(logprobs):
    logprobs([chat(None)]).refused(2, "no response has logprobs")
    logprobs([{"logprobs": [-0.5, -1.0]}]).refused(2, "there is no column logits")
    logprobs([chat(entries([0]))], "--against", "in.jsonl").refused(2, "Join the two logs")
    logprobs([chat(entries([0]))], "--temperature", 2).refused(2, "--temperature is for logits")
    logprobs([chat(entries([0]))], "--budget", "mean_entropy=1").refused(2, "mean_entropy_at_least")


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
@pytest.mark.parametrize("option", [("--map", "id=call"), ("--shape", "plain")])
def test_options_for_logs_are_refused_with_logits(logprobs, name, option):
    records = [{"call": "a", "logits": [0.5, 1.5], "scores": [0.5, 1.5]}]
    refusal = f"{option[0]} is for logged responses"
    logprobs(records, *option, name=name).refused(2, refusal)
    logprobs(records, *option, "--column", "scores", name=name).refused(2, refusal)


def test_a_shape_that_finds_no_logprobs_is_refused(logprobs):
    records = [{"response": chat(entries([0]))}]
    logprobs(records, "--shape", "litellm").refused(2, "no response has logprobs")


def test_recorded_calls(tokmill_cli, reference_data, tmp_path):
    """Of OpenAI's Responses API, streamed and not, and of Gemini."""
    log = reference_data / "calls/recorded.jsonl.zst"
    summary = tokmill_cli("logprobs", log, "--group-by", "api", "--json").summary
    scored = {g["key"]["api"]: g["scored_rows"] for g in summary["groups"] if g["scored_rows"]}
    assert scored == {"openai-responses": 18, "vertex-generate": 8}
