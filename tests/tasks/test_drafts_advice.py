"""`drafts` searches for settings, charges their steps, and advises on each engine."""

import json
import re
import shlex

import pytest

from demo import drafts_data
from tests.naive import drafters as naive
from tests.tasks.drafts_logs import (
    PAIR_FLAGS,
    drafter_flags,
    naive_steps,
    random_pairs,
    replay_pairs,
    write_log,
)
from tokmill.serving.advice import engines_for
from tokmill.serving.engines import Engine
from tokmill.serving.specs import parse_specs
from tokmill_jobs import terminal
from tokmill_jobs.report.page import write_report


@pytest.fixture
def demo_replies(tmp_path):
    drafts_data.write(tmp_path)
    return tmp_path / "replies.parquet"


def name_of(entry):
    return entry["drafter"].partition(":")[0]


def copying_pairs(count, prompt_length):
    """Return rows whose reply copies the first 40 tokens of its prompt."""
    prompts = [list(range(start, start + prompt_length)) for start in range(count)]
    return [{"prompt": prompt, "reply": prompt[:40]} for prompt in prompts]


def flags_on(engine, setting):
    return setting.drafter.engine_settings(setting.values, engine)


def test_another_cost_ranks_again_without_a_new_replay(tokmill_cli, tmp_path):
    path = write_log(tmp_path / "log.parquet", random_pairs(50))
    arguments = ("drafts", path, *PAIR_FLAGS, "-o", tmp_path / "out")
    drafters = drafter_flags(["vllm-ngram:min=1,max=2,k=1|9", "ceiling"])
    free = tokmill_cli(*arguments, *drafters, "--json", "--verify-cost=0").summary
    dear = tokmill_cli(*arguments, *drafters, "--json", "--verify-cost=1").summary

    assert dear["shards"] == {"computed": 0, "reused": 1}
    assert [entry["rank"] for entry in free["drafters"]] == [2, 1, None]
    assert [entry["rank"] for entry in dear["drafters"]] == [1, 2, None]
    assert (free["pays"], dear["pays"], free["notes"]) == (True, False, [])

    flag, config = shlex.split(free["best"][0]["settings"])
    assert flag == "--speculative-config"
    assert json.loads(config) == {
        "method": "ngram",
        "num_speculative_tokens": 9,
        "prompt_lookup_min": 1,
        "prompt_lookup_max": 2,
    }
    # A search cannot take over a folder whose settings were given.
    tokmill_cli(*arguments).refused(2, "drafters")


def test_the_search_on_the_demo_data(demo_replies, tmp_path):
    out = tmp_path / "out"
    result = replay_pairs(demo_replies, out=out, group_by="task")
    summary = result.summary
    edit, explain, written = (group["best"][0]["estimated_speedup"] for group in summary["groups"])
    assert edit > written > explain
    advised = {choice["engine"]: choice["drafter"] for choice in summary["recommended"]}
    assert set(advised) == {"vLLM 0.36", "llama.cpp", "SGLang", "transformers", "node-llama-cpp"}
    assert advised["vLLM 0.36"].startswith(("vllm-suffix", "vllm-ngram-gpu"))
    assert {name_of(best) for best in summary["best"] if best["old"]} == {"suffix", "vllm-ngram"}

    lines = terminal.rendered(result.typed_summary).splitlines()
    assert all(words in lines[0] for words in ("tokens per step", "break-even", "assumption"))
    assert len(lines) <= 34
    assert max(map(len, lines)) <= 100
    details = terminal.rendered(result.typed_summary, is_verbose=True)
    assert all(words in details for words in ("As vLLM reports", "one server", "edit"))

    page = write_report(out).read_text("utf-8")
    assert page.index("First, measure your server") < page.index("The setting to paste")
    _, _, listed_options = page.partition("Options and")
    assert not any(entry["drafter"] in listed_options for entry in summary["drafters"])

    curve = {1: 26, 2: 54, 9: 169, 49: 388}
    again = replay_pairs(demo_replies, out=out, group_by="task", step_cost=curve).summary
    assert again["shards"] == {"computed": 0, "reused": 1}
    assert "chosen for another cost" in again["caveats"][-1]


@pytest.mark.parametrize("cost", [{"verify_cost": 0.01}, {"step_cost": "1=10,3=11,4=19,30=40"}])
def test_the_search_finds_what_a_whole_grid_finds(demo_replies, cost):
    def advised_speedup(**options):
        summary = replay_pairs(demo_replies, engine="transformers", **cost, **options).summary
        (choice,) = summary["recommended"]
        return choice["estimated_speedup"]

    assert advised_speedup() > 0.99 * advised_speedup(drafter="hf-lookup:max=1..12,k=1..64")


def test_a_folder_says_that_it_was_searched_for_another_engine(tmp_path):
    path = write_log(tmp_path / "a.jsonl", random_pairs(9))
    out = tmp_path / "out"
    assert replay_pairs(path, out=out, engine="transformers").summary["caveats"] == []
    assert "chosen for another engine" in replay_pairs(path, out=out).summary["caveats"][-1]


def test_each_step_is_charged_by_its_own_size(tmp_path):
    rows = random_pairs(40)
    path = write_log(tmp_path / "log.jsonl", rows)
    summary = replay_pairs(path, drafter="hf-lookup:k=4|6", step_cost="1=2, 3=8,5=6").summary

    time_by_draft_length = {0: 2, 1: 5, 2: 8, 3: 7, 4: 6, 5: 7, 6: 8}
    for entry, k in zip(summary["drafters"], (4, 6), strict=True):
        steps = naive_steps(naive.HfLookup(max=2, k=k), rows)
        time = sum(time_by_draft_length[drafted] for drafted, _ in steps)
        time_without_drafts = time_by_draft_length[0] * entry["tokens"]
        assert entry["estimated_speedup"] == pytest.approx(time_without_drafts / time)
    assert [entry["extrapolated"] for entry in summary["drafters"]] == [False, True]
    assert summary["recommended"][0]["drafter"] == "hf-lookup:max=2,k=4"


def test_at_its_break_even_cost_a_setting_gains_nothing(tmp_path):
    path = write_log(tmp_path / "log.jsonl", random_pairs(40))
    (entry,) = replay_pairs(path, drafter="hf-lookup").summary["drafters"]
    cost = entry["break_even_verify_cost"]
    (entry,) = replay_pairs(path, drafter="hf-lookup", verify_cost=cost).summary["drafters"]
    assert entry["estimated_speedup"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("engine", "ranked", "flag"),
    [
        ("vllm", ["vllm-suffix"], "suffix_decoding_corpus_tokens"),
        ("vLLM@0.33.2", ["suffix"], "suffix_decoding_min_token_prob"),
        ("llama.cpp@b9222", ["llamacpp-mod"], "--spec-type ngram-mod"),
        ("sglang", [], None),
    ],
)
def test_an_engine_ranks_only_what_its_version_runs(tokmill_cli, tmp_path, engine, ranked, flag):
    path = write_log(tmp_path / "log.jsonl", random_pairs(9))
    drafters = drafter_flags(["suffix", "vllm-suffix", "llamacpp-mod"])
    arguments = ("drafts", path, *PAIR_FLAGS, *drafters, "--engine", engine)
    summary = tokmill_cli(*arguments, "--json").summary
    assert [name_of(entry) for entry in summary["drafters"] if entry["rank"]] == ranked
    assert len(summary["recommended"]) == len(ranked)
    assert all(flag in choice["settings"] for choice in summary["recommended"])

    mod_has_old_defaults = "reset_after=3" in summary["drafters"][2]["drafter"]
    assert mod_has_old_defaults == ("9222" in engine)
    says_that_none_runs = "no drafter that SGLang runs" in tokmill_cli(*arguments).stdout
    assert says_that_none_runs == (not ranked)


def test_only_a_chain_in_llama_cpps_order_has_flags():
    simple = "llamacpp-simple:n=3,m=4"
    mod = "llamacpp-mod:n=2,min=1,max=4"
    in_order, backwards = parse_specs([f"{simple}+{mod}", f"{mod}+{simple}"])
    assert engines_for(in_order, None)
    assert engines_for(backwards, None) == []
    assert flags_on(Engine("llama.cpp"), in_order) == (
        "--spec-type ngram-simple,ngram-mod --spec-ngram-simple-size-n 3 "
        "--spec-ngram-simple-size-m 4 --spec-ngram-mod-n-match 2 --spec-ngram-mod-n-min 1 "
        "--spec-ngram-mod-n-max 4"
    )


def test_build_9222_reads_the_keys_of_k4v_from_the_flags_of_map_k():
    old = Engine("llama.cpp", (9222,))
    alone, both = parse_specs(["llamacpp-map-k4v:n=3", "llamacpp-map-k+llamacpp-map-k4v"], old)
    old_flags = flags_on(old, alone)
    new_flags = flags_on(Engine("llama.cpp"), alone)
    assert old_flags.startswith("--spec-type ngram-map-k4v --spec-ngram-map-k-size-n 3 ")
    assert new_flags.startswith("--spec-type ngram-map-k4v --spec-ngram-map-k4v-size-n 3 ")
    assert not both.runs_on(old)


def test_an_optimistic_replay_is_advised_only_when_it_is_alone(tmp_path):
    path = write_log(tmp_path / "a.jsonl", copying_pairs(3, prompt_length=60))
    optimistic = "llamacpp-map-k:n=2,m=8"
    slower = "llamacpp-simple:n=2,m=2"
    for specs, advised in [([optimistic], optimistic), ([optimistic, slower], slower)]:
        summary = replay_pairs(path, drafter=specs).summary
        assert summary["drafters"][0]["rank"] == 1
        assert summary["recommended"][0]["drafter"].startswith(advised)
        assert "figures for ngram-map are too high" in summary["caveats"][0]


def test_a_long_spec_is_shown_by_the_keys_that_differ(tokmill_cli, tmp_path):
    path = write_log(tmp_path / "a.jsonl", random_pairs(9))
    ran = tokmill_cli("drafts", path, *PAIR_FLAGS, "--drafter=sglang-ngram:max_breadth=2,k=3")
    assert " sglang-ngram:k=3,max_breadth=2 " in ran.stdout


def test_it_says_when_the_best_is_at_the_edge(tokmill_cli, tmp_path):
    path = write_log(tmp_path / "a.jsonl", copying_pairs(30, prompt_length=40))
    arguments = ("drafts", path, *PAIR_FLAGS, "--drafter=hf-lookup:k=1..3")
    (choice,) = tokmill_cli(*arguments, "--json").summary["recommended"]
    assert choice["at_edge"] == {"k": "highest"}
    assert choice["runner_up"]["within_noise"] is False
    assert "at the edge, with the highest k" in tokmill_cli(*arguments).stdout


def test_it_says_when_the_runner_up_is_within_noise(tokmill_cli, tmp_path):
    """In random text, a longer match predicts no better than a short one."""
    path = write_log(tmp_path / "a.jsonl", random_pairs(200))
    shown = tokmill_cli("drafts", path, *PAIR_FLAGS, "--drafter=hf-lookup:max=1|2,k=1").stdout
    assert re.search(r"the runner-up, max=\d, is within noise", shown)


def test_it_says_when_speculation_would_not_pay(tokmill_cli, tmp_path):
    # No reply repeats a token. The names of the groups hold markup and a control character.
    rows = [
        {"prompt": [n], "reply": list(range(9 * n, 9 * n + 9)), "team": f"[red]\x1b{n}"}
        for n in range(50)
    ]
    path = write_log(tmp_path / "a.jsonl", rows)
    options = ("--group-by=team", "--verbose", "--engine=transformers")
    shown = tokmill_cli("drafts", path, *PAIR_FLAGS, *options).stdout
    assert "Speculation would not pay" in shown
    assert "prompt_lookup" not in shown
    assert "40 largest of 50 groups" in shown
    assert r"[red]\x1b1" in shown
