import collections
import functools
import json
import pickle
import random
import re
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmill
from demo import drafts_data
from tests.naive import drafters as naive
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.spec import EarlierRun, Inputs
from tokmill.serving.advice import engines_for
from tokmill.serving.engines import Engine
from tokmill.serving.replay import METRICS, replay_drafts
from tokmill.serving.specs import parse_specs
from tokmill.tasks.drafts import DraftsOptions
from tokmill_jobs import terminal
from tokmill_jobs.report.page import write_report

PAIRS = ("--prompt-column", "prompt", "--reply-column", "reply")
SPECS = ("suffix:history=3", "vllm-ngram:min=1..2,max=3", "llamacpp-mod:n=2,min=1,max=4", "ceiling")
SWEEP = tuple(f"--drafter={spec}" for spec in SPECS)


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=7)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def id_rows(count, seed=0):
    rng = random.Random(seed)
    return [
        {name: rng.choices(range(4), k=rng.randrange(30)) for name in ("prompt", "reply")}
        | {"task": rng.choice(["a", "b", None])}
        for _ in range(count)
    ]


def by_library(rows):
    return replay_drafts(
        *(pa.array([r[name] for r in rows]) for name in ("prompt", "reply")), SPECS
    )


def sums(entries):
    return [[entry[metric] for metric in METRICS] for entry in entries]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_each_file_is_one_servers_traffic(tokmill_cli, tmp_path, suffix):
    files = {f"{n}.{suffix}": id_rows(100, n) for n in range(2)}
    paths = [write(tmp_path / name, rows) for name, rows in files.items()]
    options = (*PAIRS, *SWEEP, "--json", "--workers=3", "--keep=task", "-o", tmp_path / "out")
    summary = tokmill_cli("drafts", *paths, *options).summary
    stored = pq.read_table(tmp_path / "out/rows").to_pylist()
    for name, rows in files.items():
        expected = by_library(rows).to_pylist()
        for row in expected:
            place = row.pop("request")
            row |= {"_file": name, "_row": place, "_status": "ok", "turn": 0}
            row["task"] = rows[place]["task"]
        assert [row for row in stored if row["_file"] == name] == expected
    assert "totals" not in summary
    assert [entry["drafter"] for entry in summary["drafters"]] == [r["drafter"] for r in stored[:5]]
    assert sums(summary["drafters"]) == [
        [sum(row[metric] for row in stored[number::5]) for metric in METRICS] for number in range(5)
    ]
    assert (summary["rows"], summary["requests"], summary["shards"]["computed"]) == (200, 200, 2)
    assert "(suffix, llamacpp-mod) took each input file as one server" in summary["notes"][0]


def test_groups_have_the_figures_of_their_rows_alone(tokmill_cli, tmp_path):
    rows, options = id_rows(60), (*PAIRS, "--drafter=hf-lookup:k=2|4", "--json")
    path = write(tmp_path / "all.parquet", [*rows, {"task": "empty"}])
    groups = tokmill_cli("drafts", path, *options, "--group-by=task").summary["groups"]
    assert [group["key"]["task"] for group in groups] == ["a", "b", "empty", None]
    empty = groups.pop(2)
    assert (empty["pays"], empty["best"], sums(empty["drafters"])) == (None, [], [[0] * 5] * 2)
    for group in groups:
        own = [row for row in rows if row["task"] == group["key"]["task"]]
        alone = tokmill_cli("drafts", write(tmp_path / "own.jsonl", own), *options).summary
        assert all(alone[name] == group[name] for name in group.keys() - {"key", "share"})
        twin = naive.HfLookup(max=2, k=2)
        steps = [step for row in own for step in naive.steps_of(twin, row["prompt"], row["reply"])]
        lengths = collections.Counter(accepted for drafted, accepted in steps if drafted)
        assert group["drafters"][0]["accepted_lengths"] == [lengths[n] for n in range(3)]


def test_text_gives_what_its_ids_give_and_a_line_may_have_either(tokmill_cli, tmp_path):
    encode = tokmill.get_encoding("cl100k_base").encode_ordinary
    texts = [
        {"prompt": "say <|endoftext|> é twice", "reply": "<|endoftext|> é <|endoftext|> é"}
    ] * 2
    as_ids = [{name: encode(text) for name, text in row.items()} for row in texts]
    files = {
        "t.parquet": texts,
        "t.jsonl": texts,
        "i.parquet": as_ids,
        "m.jsonl": [texts[0], as_ids[1]],
    }
    got = [
        tokmill_cli("drafts", write(tmp_path / name, rows), *PAIRS, *SWEEP, "--json", "-t", "gpt-4")
        for name, rows in files.items()
    ]
    assert got[0].summary["drafters"][0]["accepted"] > 0
    assert all(ran.summary["drafters"] == got[0].summary["drafters"] for ran in got)


@pytest.mark.parametrize(
    ("suffix", "bad"),
    [("parquet", [1, -100]), ("parquet", [None]), ("parquet", [2**31])]
    + [("jsonl", bad) for bad in ([-1], [1.5], [True], [[1]], ["1"], [2**64], 0, {"a": 1})],
    ids=str,
)
def test_bad_and_null_rows_are_counted_and_not_remembered(tokmill_cli, tmp_path, suffix, bad):
    good = id_rows(6)
    odd = [{"prompt": bad, "reply": good[3]["reply"]}, {"prompt": None, "reply": good[3]["reply"]}]
    path = write(tmp_path / f"log.{suffix}", [*good[:3], *odd, *good[3:]])
    tokmill_cli("drafts", path, *PAIRS, *SWEEP).refused(1, path, "row 3", "prompt", "token id")
    options = (*PAIRS, *SWEEP, "--json", "--on-bad-row=skip", "-o", tmp_path / "out")
    summary = tokmill_cli("drafts", path, *options).summary
    assert [summary[name] for name in ("rows", "null_rows", "rejected_rows")] == [8, 1, 1]
    stored = pq.read_table(tmp_path / "out/rows").to_pylist()
    left_out = [(row["_status"], row["drafter"], row["steps"]) for row in stored[15:17]]
    assert left_out == [("rejected", None, None), ("null", None, None)]
    assert sums(stored[:15] + stored[17:]) == sums(by_library(good).to_pylist())


def test_another_price_ranks_again_without_a_new_replay(tokmill_cli, tmp_path):
    path = write(tmp_path / "log.parquet", id_rows(50))
    options = (*PAIRS, "--drafter=vllm-ngram:min=1,max=2,k=1|9", "--drafter=ceiling", "--json")

    def ranked(price):
        out = ("-o", tmp_path / "out")
        return tokmill_cli("drafts", path, *options, *out, "--verify-cost", price).summary

    free, dear = ranked(0), ranked(1)
    assert dear["shards"] == {"computed": 0, "reused": 1}
    assert [[e["rank"] for e in s["drafters"]] for s in (free, dear)] == [
        [2, 1, None],
        [1, 2, None],
    ]
    assert (free["pays"], dear["pays"], free["notes"]) == (True, False, [])
    flag, config = shlex.split(free["best"][0]["settings"])
    assert (flag, json.loads(config)) == (
        "--speculative-config",
        {
            "method": "ngram",
            "num_speculative_tokens": 9,
            "prompt_lookup_min": 1,
            "prompt_lookup_max": 2,
        },
    )
    tokmill_cli("drafts", path, *PAIRS, "-o", tmp_path / "out").refused(2, "drafters")


def test_the_search_on_the_demo_data(tmp_path):
    drafts_data.write(tmp_path)
    options = {"prompt_column": "prompt", "reply_column": "reply", "out": tmp_path / "out"}
    run = functools.partial(tokmill.drafts, tmp_path / "replies.parquet", **options)
    result = run(group_by="task")
    summary = result.summary
    edit, explain, written = (group["best"][0]["estimated_speedup"] for group in summary["groups"])
    assert edit > written > explain
    advised = {choice["engine"]: choice["drafter"] for choice in summary["recommended"]}
    assert set(advised) == {"vLLM 0.36", "llama.cpp", "SGLang", "transformers", "node-llama-cpp"}
    assert advised["vLLM 0.36"].startswith(("vllm-suffix", "vllm-ngram-gpu"))
    old = {best["drafter"].partition(":")[0] for best in summary["best"] if best["old"]}
    assert old == {"suffix", "vllm-ngram"}

    shown = terminal.rendered(result.typed_summary).splitlines()
    assert all(words in shown[0] for words in ("tokens per step", "break-even", "assumption"))
    assert len(shown) <= 34
    assert max(map(len, shown)) <= 100
    details = terminal.rendered(result.typed_summary, is_verbose=True)
    assert all(words in details for words in ("As vLLM reports", "one server", "edit"))

    page = write_report(tmp_path / "out").read_text("utf-8")
    assert page.index("First, measure your server") < page.index("The setting to paste")
    assert not any(
        entry["drafter"] in page.partition("Options and")[2] for entry in summary["drafters"]
    )

    again = run(group_by="task", step_cost={1: 26, 2: 54, 9: 169, 49: 388}).summary
    assert again["shards"] == {"computed": 0, "reused": 1}
    assert "chosen for another cost" in again["caveats"][-1]


@pytest.mark.parametrize("cost", [{"verify_cost": 0.01}, {"step_cost": "1=10,3=11,4=19,30=40"}])
def test_the_search_finds_what_a_whole_grid_finds(tmp_path, cost):
    drafts_data.write(tmp_path)
    options = {"prompt_column": "prompt", "reply_column": "reply", "engine": "transformers"}
    run = functools.partial(tokmill.drafts, tmp_path / "replies.parquet", **options, **cost)
    (found,) = run().summary["recommended"]
    (best,) = run(drafter="hf-lookup:max=1..12,k=1..64").summary["recommended"]
    assert found["estimated_speedup"] > 0.99 * best["estimated_speedup"]


def test_each_step_is_charged_by_its_own_size(tmp_path):
    rows = id_rows(40)
    options = {"prompt_column": "prompt", "reply_column": "reply", "step_cost": "1=2, 3=8,5=6"}
    path = write(tmp_path / "log.jsonl", rows)
    summary = tokmill.drafts(path, drafter="hf-lookup:k=4|6", **options).summary
    times = {0: 2, 1: 5, 2: 8, 3: 7, 4: 6, 5: 7, 6: 8}  # by the size of the draft
    for entry, k in zip(summary["drafters"], (4, 6), strict=True):
        twin = naive.HfLookup(max=2, k=k)
        steps = [step for row in rows for step in naive.steps_of(twin, row["prompt"], row["reply"])]
        time = sum(times[drafted] for drafted, _ in steps)
        assert entry["estimated_speedup"] == pytest.approx(2 * entry["tokens"] / time)
        assert entry["extrapolated"] == (k == 6)
    assert summary["recommended"][0]["drafter"] == "hf-lookup:max=2,k=4"


def test_at_its_break_even_cost_a_setting_gains_nothing(tmp_path):
    path = write(tmp_path / "log.jsonl", id_rows(40))
    run = functools.partial(tokmill.drafts, path, prompt_column="prompt", reply_column="reply")
    cost = run(drafter="hf-lookup").summary["drafters"][0]["break_even_verify_cost"]
    (entry,) = run(drafter="hf-lookup", verify_cost=cost).summary["drafters"]
    assert entry["estimated_speedup"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("engine", "ranked", "flags"),
    [
        ("vllm", ["vllm-suffix"], "suffix_decoding_corpus_tokens"),
        ("vLLM@0.33.2", ["suffix"], "suffix_decoding_min_token_prob"),
        ("llama.cpp@b9222", ["llamacpp-mod"], "--spec-type ngram-mod"),
        ("sglang", [], None),
    ],
)
def test_an_engine_ranks_only_what_its_version_runs(tokmill_cli, tmp_path, engine, ranked, flags):
    path = write(tmp_path / "log.jsonl", id_rows(9))
    drafters = (f"--drafter={name}" for name in ("suffix", "vllm-suffix", "llamacpp-mod"))
    arguments = ("drafts", path, *PAIRS, *drafters, "--engine", engine)
    summary = tokmill_cli(*arguments, "--json").summary
    assert [e["drafter"].partition(":")[0] for e in summary["drafters"] if e["rank"]] == ranked
    assert [flags in choice["settings"] for choice in summary["recommended"]] == [True] * len(
        ranked
    )
    assert ("reset_after=3" in summary["drafters"][2]["drafter"]) == ("9222" in engine)
    assert ("no drafter that SGLang runs" in tokmill_cli(*arguments).stdout) == (not ranked)


def test_only_a_chain_in_llama_cpps_order_has_flags():
    chain = "llamacpp-simple:n=3,m=4+llamacpp-mod:n=2,min=1,max=4"
    good, turned = parse_specs([chain, "+".join(reversed(chain.split("+")))])
    assert (bool(engines_for(good, None)), engines_for(turned, None)) == (True, [])
    assert good.drafter.engine_settings(good.values, Engine("llama.cpp")) == (
        "--spec-type ngram-simple,ngram-mod --spec-ngram-simple-size-n 3 "
        "--spec-ngram-simple-size-m 4 --spec-ngram-mod-n-match 2 --spec-ngram-mod-n-min 1 "
        "--spec-ngram-mod-n-max 4"
    )


def test_build_9222_reads_the_keys_of_k4v_from_the_flags_of_map_k():
    old = Engine("llama.cpp", (9222,))
    alone, both = parse_specs(["llamacpp-map-k4v:n=3", "llamacpp-map-k+llamacpp-map-k4v"], old)
    flags = [alone.drafter.engine_settings(alone.values, one) for one in (old, Engine(old.name))]
    assert flags[0].startswith("--spec-type ngram-map-k4v --spec-ngram-map-k-size-n 3 ")
    assert flags[1].startswith("--spec-type ngram-map-k4v --spec-ngram-map-k4v-size-n 3 ")
    assert not both.runs_on(old)


def test_an_optimistic_replay_is_advised_only_when_it_is_alone(tmp_path):
    copies = [{"prompt": [*range(n, n + 60)], "reply": [*range(n, n + 40)]} for n in range(3)]
    path, hopeful = write(tmp_path / "a.jsonl", copies), "llamacpp-map-k:n=2,m=8"
    run = functools.partial(tokmill.drafts, path, prompt_column="prompt", reply_column="reply")
    for specs in ([hopeful], [hopeful, "llamacpp-simple:n=2,m=2"]):
        summary = run(drafter=specs).summary
        assert summary["drafters"][0]["rank"] == 1
        assert summary["recommended"][0]["drafter"].startswith(specs[-1])
        assert "figures for ngram-map are too high" in summary["caveats"][0]


def test_a_long_spec_is_shown_by_the_keys_that_differ(tokmill_cli, tmp_path):
    path = write(tmp_path / "a.jsonl", id_rows(9))
    shown = tokmill_cli("drafts", path, *PAIRS, "--drafter=sglang-ngram:max_breadth=2,k=3").stdout
    assert " sglang-ngram:k=3,max_breadth=2 " in shown


def test_repeats_that_do_not_count_teach_no_drafter(tokmill_cli, tmp_path):
    rows = [row | {"id": number} for number, row in enumerate(id_rows(20))]
    arguments = ("drafts", write(tmp_path / "a.jsonl", rows + rows[:9]), *PAIRS, "--unique-by=id")
    tokmill_cli(*arguments, "--drafter=vllm-suffix").refused(2, "--unique-by", "vllm-suffix")
    tokmill_cli(*arguments, "--engine=sglang").refused(2, "--unique-by", "sglang-ngram")
    summary = tokmill_cli(*arguments, "--engine=vllm", "--json").summary
    assert summary["caveats"][-1].endswith("to replay vllm-suffix.")
    specs = (f"--drafter={entry['drafter']}" for entry in summary["drafters"])
    clean = tokmill_cli("drafts", write(tmp_path / "b.jsonl", rows), *PAIRS, *specs, "--json")
    assert sums(summary["drafters"]) == sums(clean.summary["drafters"])


def test_it_says_that_memory_starts_afresh_in_each_file(tokmill_cli, tmp_path):
    paths = [write(tmp_path / f"{name}.jsonl", id_rows(5)) for name in "ab"]
    for count in (1, 2):
        shown = tokmill_cli("drafts", *paths[:count], *PAIRS, "--drafter=vllm-suffix").stdout
        assert ("afresh in each of 2 files" in shown) == ("afresh" in shown) == (count == 2)


def test_a_sample_starves_only_drafters_that_remember(tmp_path):
    options = {"prompt_column": "prompt", "reply_column": "reply", "sample": 0.5}
    run = functools.partial(tokmill.drafts, write(tmp_path / "a.jsonl", id_rows(40)), **options)
    assert "saw only the sample" in run(drafter="vllm-suffix").summary["caveats"][0]
    assert run(drafter="hf-lookup").summary["caveats"] == []


def test_a_folder_says_that_it_was_searched_for_another_engine(tmp_path):
    options = {"prompt_column": "prompt", "reply_column": "reply", "out": tmp_path / "out"}
    run = functools.partial(tokmill.drafts, write(tmp_path / "a.jsonl", id_rows(9)), **options)
    assert run(engine="transformers").summary["caveats"] == []
    assert "chosen for another engine" in run().summary["caveats"][-1]


def test_it_says_when_the_best_is_at_the_edge_or_within_noise(tokmill_cli, tmp_path):
    copies = [{"prompt": [*range(n, n + 40)], "reply": [*range(n, n + 40)]} for n in range(30)]
    arguments = (
        "drafts",
        write(tmp_path / "a.jsonl", copies),
        *PAIRS,
        "--drafter=hf-lookup:k=1..3",
    )
    (choice,) = tokmill_cli(*arguments, "--json").summary["recommended"]
    assert (choice["at_edge"], choice["runner_up"]["within_noise"]) == ({"k": "highest"}, False)
    assert "at the edge, with the highest k" in tokmill_cli(*arguments).stdout
    path = write(tmp_path / "b.jsonl", id_rows(200))  # random, so a longer match is no better
    shown = tokmill_cli("drafts", path, *PAIRS, "--drafter=hf-lookup:max=1|2,k=1").stdout
    assert re.search(r"the runner-up, max=\d, is within noise", shown)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_limits_and_a_draft_models_ids_come_from_columns(tokmill_cli, tmp_path, suffix):
    row = {"prompt": [9], "reply": [1, 2, 3, 4, 5, 6, 7], "small": [0, 2, 3, 0, 5, 6, 7]}
    rows = [row | {"most": 6}, row | {"most": None}, row | {"most": 0}, row | {"small": [1]}]
    options = ("--drafter=draft-model:k=3", "--draft-column=small", "--max-tokens=most")
    arguments = ("drafts", write(tmp_path / f"log.{suffix}", rows), *PAIRS, *options)
    summary = tokmill_cli(*arguments, "--on-bad-row=skip", "--draft-cost=0.2", "--json").summary
    assert sums(summary["drafters"]) == [[6 + 7, 3 + 3, 2 + 2, 4 + 6, 3 + 5]]
    assert summary["drafters"][0]["estimated_speedup"] == pytest.approx(13 / (6 + 0.25 * 10))
    reasons = [rejection["reason"] for rejection in summary["first_rejections"]]
    assert "most is 0" in reasons[0]
    assert "small has 1 ids, and the reply has 7" in reasons[1]


def test_it_says_when_speculation_would_not_pay(tokmill_cli, tmp_path):
    rows = [
        {"prompt": [n], "reply": list(range(9 * n, 9 * n + 9)), "g": f"[red]\x1b{n}"}
        for n in range(50)
    ]
    options = ("--group-by=g", "--verbose", "--engine=transformers")
    shown = tokmill_cli("drafts", write(tmp_path / "a.jsonl", rows), *PAIRS, *options).stdout
    assert "Speculation would not pay" in shown
    assert "prompt_lookup" not in shown
    assert "40 largest of 50 groups" in shown
    assert r"[red]\x1b1" in shown


@pytest.mark.parametrize(
    "rows", [[], [{"prompt": None, "reply": None}], [{"prompt": [], "reply": []}]]
)
@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_no_reply_at_all(tokmill_cli, tmp_path, rows, suffix):
    path = tmp_path / f"log.{suffix}"
    if rows or suffix == "jsonl":
        write(path, rows)
    else:
        pq.write_table(pa.table({"prompt": pa.array([], "str"), "reply": pa.nulls(0)}), path)
    ran = tokmill_cli("drafts", path, *PAIRS, *SWEEP, "-o", tmp_path / "out")
    assert (ran.status, "no reply to replay" in ran.stdout) == (0, True)


def test_a_bound_alone_and_a_budget(tokmill_cli, tmp_path):
    path = write(tmp_path / "log.jsonl", [{"prompt": [1, 2], "reply": [1, 2, 3]}])
    arguments = ("drafts", path, *PAIRS, "--drafter=ceiling:k=1..3")
    assert tokmill_cli(*arguments, "--budget=reply_tokens=3").status == 0
    assert tokmill_cli(*arguments, "--budget=reply_tokens=2").status == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((), ("not conversations", "--prompt-column")),
        (PAIRS[:2], ("go together",)),
        ((*PAIRS[:3], "answer"), ("no column answer", "--reply-column")),
        ((*PAIRS[:3], "score"), ("double", "token ids")),
        (("-c", "prompt"), ("not conversations",)),
        ((*PAIRS, "-c", "prompt"), ("--column is for conversations",)),
        ((*PAIRS, "--turns=all"), ("--turns all is for conversations",)),
        ((*PAIRS, "--drafter=input-lookup:scope=last-user"), ("last-user is for conversations",)),
        ((*PAIRS, "--drafter=ngram"), ("--drafter", "vllm-ngram")),
        ((*PAIRS, "--verify-cost=nan"), ("--verify-cost",)),
        ((*PAIRS, "--verify-cost=-1"), ("--verify-cost",)),
        ((*PAIRS, "--step-cost=2=3,4=5"), ("--step-cost", "1 token")),
        ((*PAIRS, "--step-cost=1=3,4=nan"), ("--step-cost", "4=nan")),
        ((*PAIRS, "--step-cost=1:3"), ("--step-cost", "1=26")),
        ((*PAIRS, "--step-cost=1=3,4=5", "--verify-cost=0"), ("Give one",)),
        ((*PAIRS, "--engine=tgi"), ("--engine", "sglang")),
        ((*PAIRS, "--engine=llama.cpp@5000"), ("no drafter of llama.cpp 5000", "is 9222")),
        ((*PAIRS, "--max-tokens=0"), ("--max-tokens", "1 or more")),
        ((*PAIRS, "--max-tokens=most"), ("no column most", "--max-tokens")),
        ((*PAIRS, "--drafter=draft-model"), ("needs --draft-column",)),
    ],
)
def test_bad_usage(tokmill_cli, tmp_path, options, words):
    path = write(tmp_path / "log.parquet", [{"prompt": [1], "reply": [1], "score": 0.5}])
    tokmill_cli("drafts", path, *options).refused(2, *words)


def test_the_job_travels_to_a_cluster():
    job = DraftsOptions(inputs="a.jsonl", drafter=SPECS).job()
    spec = job.bind(Inputs([]), EarlierRun())
    copy = pickle.loads(pickle.dumps(BoundJob(job, spec)))
    assert copy.job.bind(Inputs([]), EarlierRun()).resolved_options == spec.resolved_options
