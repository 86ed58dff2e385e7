"""`drafts` replays the right rows, adds them up, and refuses what it cannot replay."""

import collections
import csv
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmill
from tests.naive import drafters as naive
from tests.tasks.drafts_logs import (
    PAIR_FLAGS,
    counts_of,
    drafter_flags,
    naive_steps,
    random_pairs,
    replay_pairs,
    write_log,
)
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.spec import EarlierRun, Inputs
from tokmill.serving.replay import METRICS, replay_drafts
from tokmill.tasks.drafts import DraftsOptions

SPECS = ("suffix:history=3", "vllm-ngram:min=1..2,max=3", "llamacpp-mod:n=2,min=1,max=4", "ceiling")
SETTING_COUNT = 5  # One of the specs has a range of two values.
REPLAY_FLAGS = (*PAIR_FLAGS, *drafter_flags(SPECS))


def rows_by_library(rows):
    """Replay the rows as one server's traffic, without the job."""
    prompts = pa.array([row["prompt"] for row in rows])
    replies = pa.array([row["reply"] for row in rows])
    return replay_drafts(prompts, replies, SPECS).to_pylist()


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_each_file_is_one_servers_traffic(tokmill_cli, tmp_path, suffix):
    rows_by_file = {f"{seed}.{suffix}": random_pairs(100, seed) for seed in range(2)}
    paths = [write_log(tmp_path / name, rows) for name, rows in rows_by_file.items()]
    options = ("--json", "--workers=3", "--keep=task", "-o", tmp_path / "out")
    summary = tokmill_cli("drafts", *paths, *REPLAY_FLAGS, *options).summary

    stored = pq.read_table(tmp_path / "out/rows").to_pylist()
    for name, rows in rows_by_file.items():
        expected = rows_by_library(rows)
        for row in expected:
            index = row.pop("request")
            row |= {"_file": name, "_row": index, "_status": "ok", "turn": 0}
            row["task"] = rows[index]["task"]
        assert [row for row in stored if row["_file"] == name] == expected

    assert "totals" not in summary
    assert len(summary["drafters"]) == SETTING_COUNT
    for number, entry in enumerate(summary["drafters"]):
        rows_of_setting = stored[number::SETTING_COUNT]
        assert entry["drafter"] == rows_of_setting[0]["drafter"]
        for metric in METRICS:
            assert entry[metric] == sum(row[metric] for row in rows_of_setting)
    assert (summary["rows"], summary["requests"], summary["shards"]["computed"]) == (200, 200, 2)
    assert "(suffix, llamacpp-mod) took each input file as one server" in summary["notes"][0]


def test_groups_have_the_figures_of_their_rows_alone(tokmill_cli, tmp_path):
    rows = random_pairs(60)
    options = (*PAIR_FLAGS, "--drafter=hf-lookup:k=2|4", "--json")
    path = write_log(tmp_path / "all.parquet", [*rows, {"task": "empty"}])
    groups = tokmill_cli("drafts", path, *options, "--group-by=task").summary["groups"]
    assert [group["key"]["task"] for group in groups] == ["a", "b", "empty", None]

    empty = groups.pop(2)
    assert (empty["pays"], empty["best"]) == (None, [])
    assert counts_of(empty["drafters"]) == [[0, 0, 0, 0, 0], [0, 0, 0, 0, 0]]

    for group in groups:
        rows_of_group = [row for row in rows if row["task"] == group["key"]["task"]]
        path = write_log(tmp_path / "group.jsonl", rows_of_group)
        alone = tokmill_cli("drafts", path, *options).summary
        for name in group.keys() - {"key", "share"}:
            assert alone[name] == group[name]
        steps = naive_steps(naive.HfLookup(max=2, k=2), rows_of_group)
        lengths = collections.Counter(accepted for drafted, accepted in steps if drafted)
        assert group["drafters"][0]["accepted_lengths"] == [lengths[0], lengths[1], lengths[2]]


def test_text_gives_what_its_ids_give_and_a_line_may_have_either(tokmill_cli, tmp_path):
    encode = tokmill.get_encoding("cl100k_base").encode_ordinary
    as_text = {"prompt": "say <|endoftext|> é twice", "reply": "<|endoftext|> é <|endoftext|> é"}
    as_ids = {name: encode(text) for name, text in as_text.items()}
    rows_by_file = {
        "text.parquet": [as_text, as_text],
        "text.jsonl": [as_text, as_text],
        "ids.parquet": [as_ids, as_ids],
        "mixed.jsonl": [as_text, as_ids],
    }
    figures = []
    for name, rows in rows_by_file.items():
        path = write_log(tmp_path / name, rows)
        ran = tokmill_cli("drafts", path, *REPLAY_FLAGS, "--json", "-t", "gpt-4")
        figures.append(ran.summary["drafters"])
    assert figures[0][0]["accepted"] > 0
    assert all(of_file == figures[0] for of_file in figures)


@pytest.mark.parametrize(
    ("suffix", "bad_prompt"),
    [("parquet", bad) for bad in ([1, -100], [None], [2**31])]
    + [("jsonl", bad) for bad in ([-1], [1.5], [True], [[1]], ["1"], [2**64], 0, {"a": 1})],
    ids=str,
)
def test_bad_and_null_rows_are_counted_and_not_remembered(
    tokmill_cli, tmp_path, suffix, bad_prompt
):
    good = random_pairs(6)
    next_reply = good[3]["reply"]  # A drafter that learnt it would then guess it whole.
    bad_row = {"prompt": bad_prompt, "reply": next_reply}
    null_row = {"prompt": None, "reply": next_reply}
    path = write_log(tmp_path / f"log.{suffix}", [*good[:3], bad_row, null_row, *good[3:]])
    tokmill_cli("drafts", path, *REPLAY_FLAGS).refused(1, path, "row 3", "prompt", "token id")

    options = ("--json", "--on-bad-row=skip", "-o", tmp_path / "out")
    summary = tokmill_cli("drafts", path, *REPLAY_FLAGS, *options).summary
    assert (summary["rows"], summary["null_rows"], summary["rejected_rows"]) == (8, 1, 1)

    stored = pq.read_table(tmp_path / "out/rows").to_pylist()
    start = 3 * SETTING_COUNT
    end = start + 2
    left_out = [(row["_status"], row["drafter"], row["steps"]) for row in stored[start:end]]
    assert left_out == [("rejected", None, None), ("null", None, None)]
    assert counts_of(stored[:start] + stored[end:]) == counts_of(rows_by_library(good))


def test_repeats_that_do_not_count_teach_no_drafter(tokmill_cli, tmp_path):
    rows = [row | {"id": number} for number, row in enumerate(random_pairs(20))]
    with_repeats = write_log(tmp_path / "a.jsonl", rows + rows[:9])
    arguments = ("drafts", with_repeats, *PAIR_FLAGS, "--unique-by=id")
    tokmill_cli(*arguments, "--drafter=vllm-suffix").refused(2, "--unique-by", "vllm-suffix")
    tokmill_cli(*arguments, "--engine=sglang").refused(2, "--unique-by", "sglang-ngram")

    summary = tokmill_cli(*arguments, "--engine=vllm", "--json").summary
    assert summary["caveats"][-1].endswith("to replay vllm-suffix.")
    same_settings = drafter_flags(entry["drafter"] for entry in summary["drafters"])
    without_repeats = write_log(tmp_path / "b.jsonl", rows)
    clean = tokmill_cli("drafts", without_repeats, *PAIR_FLAGS, *same_settings, "--json").summary
    assert counts_of(summary["drafters"]) == counts_of(clean["drafters"])


def test_it_says_that_memory_starts_afresh_in_each_file(tokmill_cli, tmp_path):
    first = write_log(tmp_path / "a.jsonl", random_pairs(5))
    second = write_log(tmp_path / "b.jsonl", random_pairs(5))

    def shown(*arguments):
        return tokmill_cli("drafts", *arguments, *PAIR_FLAGS).stdout

    assert "afresh in each of 2 files" in shown(first, second, "--drafter=vllm-suffix")
    assert "afresh" not in shown(first, "--drafter=vllm-suffix")
    assert "afresh" not in shown(first, second, "--drafter=hf-lookup")


def test_a_sample_starves_only_drafters_that_remember(tmp_path):
    path = write_log(tmp_path / "a.jsonl", random_pairs(40))
    remembering = replay_pairs(path, sample=0.5, drafter="vllm-suffix").summary
    assert "saw only the sample" in remembering["caveats"][0]
    assert replay_pairs(path, sample=0.5, drafter="hf-lookup").summary["caveats"] == []


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_limits_and_a_draft_models_ids_come_from_columns(tokmill_cli, tmp_path, suffix):
    row = {"prompt": [9], "reply": [1, 2, 3, 4, 5, 6, 7], "small": [0, 2, 3, 0, 5, 6, 7]}
    good_rows = [row | {"most": 6}, row | {"most": None}]
    bad_rows = [row | {"most": 0}, row | {"small": [1]}]
    path = write_log(tmp_path / f"log.{suffix}", good_rows + bad_rows)
    drafter = ("--drafter=draft-model:k=3", "--draft-column=small", "--draft-cost=0.2")
    options = ("--max-tokens=most", "--on-bad-row=skip", "--json")
    summary = tokmill_cli("drafts", path, *PAIR_FLAGS, *drafter, *options).summary

    # Each count is the first row's plus the second's.
    assert counts_of(summary["drafters"]) == [[6 + 7, 3 + 3, 2 + 2, 4 + 6, 3 + 5]]
    assert summary["drafters"][0]["estimated_speedup"] == pytest.approx(13 / (6 + 0.25 * 10))
    reasons = [rejection["reason"] for rejection in summary["first_rejections"]]
    assert "most is 0" in reasons[0]
    assert "small has 1 ids, and the reply has 7" in reasons[1]


@pytest.mark.parametrize(
    "rows", [[], [{"prompt": None, "reply": None}], [{"prompt": [], "reply": []}]]
)
@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_no_reply_at_all(tokmill_cli, tmp_path, rows, suffix):
    path = tmp_path / f"log.{suffix}"
    if rows or suffix == "jsonl":
        write_log(path, rows)
    else:  # With no rows, Parquet has only the columns that it is given.
        pq.write_table(pa.table({"prompt": pa.array([], "str"), "reply": pa.nulls(0)}), path)
    ran = tokmill_cli("drafts", path, *REPLAY_FLAGS, "-o", tmp_path / "out")
    assert ran.status == 0
    assert "no reply to replay" in ran.stdout


def test_a_bound_alone_and_a_budget(tokmill_cli, tmp_path):
    path = write_log(tmp_path / "log.jsonl", [{"prompt": [1, 2], "reply": [1, 2, 3]}])
    arguments = ("drafts", path, *PAIR_FLAGS, "--drafter=ceiling:k=1..3")
    assert tokmill_cli(*arguments, "--budget=reply_tokens=3").status == 0
    assert tokmill_cli(*arguments, "--budget=reply_tokens=2").status == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((), ("not conversations", "--prompt-column")),
        (("--prompt-column=prompt",), ("go together",)),
        (
            ("--prompt-column=prompt", "--reply-column=answer"),
            ("no column answer", "--reply-column"),
        ),
        (("--prompt-column=prompt", "--reply-column=score"), ("double", "token ids")),
        (("-c", "prompt"), ("not conversations",)),
        ((*PAIR_FLAGS, "-c", "prompt"), ("--column is for conversations",)),
        ((*PAIR_FLAGS, "--turns=all"), ("--turns all is for conversations",)),
        (
            (*PAIR_FLAGS, "--drafter=input-lookup:scope=last-user"),
            ("last-user is for conversations",),
        ),
        ((*PAIR_FLAGS, "--drafter=ngram"), ("--drafter", "vllm-ngram")),
        ((*PAIR_FLAGS, "--verify-cost=nan"), ("--verify-cost",)),
        ((*PAIR_FLAGS, "--verify-cost=-1"), ("--verify-cost",)),
        ((*PAIR_FLAGS, "--step-cost=2=3,4=5"), ("--step-cost", "1 token")),
        ((*PAIR_FLAGS, "--step-cost=1=3,4=nan"), ("--step-cost", "4=nan")),
        ((*PAIR_FLAGS, "--step-cost=1:3"), ("--step-cost", "1=26")),
        ((*PAIR_FLAGS, "--step-cost=1=3,4=5", "--verify-cost=0"), ("Give one",)),
        ((*PAIR_FLAGS, "--engine=tgi"), ("--engine", "sglang")),
        ((*PAIR_FLAGS, "--engine=llama.cpp@5000"), ("no drafter of llama.cpp 5000", "is 9222")),
        ((*PAIR_FLAGS, "--max-tokens=0"), ("--max-tokens", "1 or more")),
        ((*PAIR_FLAGS, "--max-tokens=most"), ("no column most", "--max-tokens")),
        ((*PAIR_FLAGS, "--drafter=draft-model"), ("needs --draft-column",)),
    ],
)
def test_bad_usage(tokmill_cli, tmp_path, options, words):
    path = write_log(tmp_path / "log.parquet", [{"prompt": [1], "reply": [1], "score": 0.5}])
    tokmill_cli("drafts", path, *options).refused(2, *words)


def test_the_job_travels_to_a_cluster():
    job = DraftsOptions(inputs="a.jsonl", drafter=SPECS).job()
    spec = job.bind(Inputs([]), EarlierRun())
    copy = pickle.loads(pickle.dumps(BoundJob(job, spec)))
    assert copy.job.bind(Inputs([]), EarlierRun()).resolved_options == spec.resolved_options


def test_a_group_with_the_name_of_a_figure_does_not_replace_it_in_the_csv(tmp_path):
    table = pa.table({"prompt": [[1, 2, 3]], "reply": [[1, 2, 3, 4]], "tokens": ["many"]})
    columns = {"prompt_column": "prompt", "reply_column": "reply"}
    tokmill.drafts(table, **columns, drafter="ceiling", group_by="tokens", csv=tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert (row["tokens"], row["totals.tokens"]) == ("many", "4")
