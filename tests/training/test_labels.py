"""`tokenize --labels` gives the ids and the labels that transformers does."""

import json
import pickle
import random

import pyarrow.parquet as pq
import pytest

import tokmill
from tests.files import write_jsonl
from tests.prompts.samples import QUESTION, TIDES, calling, result, said
from tests.training.models import CHATML, TAGGED, dialogue, oracle_of, write_model
from tokmill.runner import runner
from tokmill.tasks.tokenize import TokenizeOptions

NO_LOSS = -100
RIVER = dialogue("Name a river.", "The Nile.", "Another?", "The Po.")
CALL = calling(("a1b2c3d4e", "tides", {"port": "Brest"}), content="")
WITH_TOOLS = [QUESTION, CALL, result("a1b2c3d4e", "06:12"), said("assistant", "At 06:12.")]
PIECES = ["Nile", " river", "\n", "\n\n", " ", "é", "e\u0301", "🧭", "assistant", "<|im_end|>", "."]


def random_dialogues(count, pieces=PIECES):
    rng = random.Random(0)
    dialogues = []
    for _ in range(count):
        message_count = 2 * rng.randint(1, 3)
        texts = ["".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(message_count)]
        dialogues.append(dialogue(*texts))
    return dialogues


@pytest.mark.parametrize("template", [TAGGED, CHATML], ids=["tags", "no tags"])
def test_equal_to_the_mask_of_transformers(labelled, tmp_path, template):
    oracle = oracle_of(write_model(tmp_path / "oracle", TAGGED))
    rows = [{"messages": messages} for messages in (RIVER, *random_dialogues(150))]
    rows.append({"messages": WITH_TOOLS, "tools": [TIDES]})
    for row, made in zip(rows, labelled(rows, template), strict=True):
        expected = oracle.apply_chat_template(
            row["messages"], tools=row.get("tools"), return_assistant_tokens_mask=True
        )
        assert made["input_ids"] == expected["input_ids"]
        assert [label != NO_LOSS for label in made["labels"]] == expected["assistant_masks"], row


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("qwen3", "<|im_end|>"),
        ("smollm2", "<|im_end|>"),
        ("llama3_1", "<|eot_id|>"),
        ("gemma3", "<end_of_turn>"),
        ("deepseek_v3", "<｜end▁of▁sentence｜>"),
    ],
)
def test_real_templates(labelled, open_tokenizers, name, end):
    oracle = oracle_of(open_tokenizers / name)
    rows = [[said("system", "Be brief."), *RIVER], *random_dialogues(40, PIECES[:-2])]
    made = labelled(rows, folder=open_tokenizers / name)
    assert [row["input_ids"] for row in made] == oracle.apply_chat_template(rows)["input_ids"]
    thinking = "<think>\n\n</think>\n\n" if name == "qwen3" else ""
    assert made[0]["learnt"] == [f"The Nile.{end}", f"{thinking}The Po.{end}"]
    assert [len(row["learnt"]) for row in made] == [len(row) // 2 for row in rows]


def test_qwen_drops_earlier_thinking_and_learns_its_calls(labelled, open_tokenizers):
    thought = dialogue("A?", "<think>\nFirst.\n</think>\n\nOne.", "B?", "Two.")
    thought[-1]["reasoning_content"] = "Second."
    rows = [thought, {"messages": WITH_TOOLS, "tools": [TIDES]}]
    first, second = labelled(rows, folder=open_tokenizers / "qwen3")
    assert first["learnt"] == ["One.<|im_end|>", "<think>\nSecond.\n</think>\n\nTwo.<|im_end|>"]
    call = '<tool_call>\n{"name": "tides", "arguments": {"port": "Brest"}}\n</tool_call><|im_end|>'
    assert second["learnt"] == [call, "<think>\n\n</think>\n\nAt 06:12.<|im_end|>"]
    oracle = oracle_of(open_tokenizers / "qwen3")
    assert second["input_ids"] == oracle.apply_chat_template(WITH_TOOLS, tools=[TIDES])["input_ids"]


@pytest.mark.parametrize("template", [TAGGED, CHATML], ids=["tags", "no tags"])
def test_which_turns_have_labels(labelled, template):
    assert labelled([RIVER], template, labels="last")[0]["learnt"] == ["The Po.<|im_end|>"]
    (whole,) = labelled([RIVER], template, labels="all")
    assert whole["labels"] == whole["input_ids"]
    weighted = [RIVER[0], RIVER[1] | {"weight": 0}, RIVER[2], RIVER[3] | {"weight": 1}]
    assert labelled([weighted], template)[0]["learnt"] == ["The Po.<|im_end|>"]


def test_start_and_end_tokens(labelled):
    (row,) = labelled([RIVER[:2]], bos=True, eos=True)
    assert row["text"].startswith("<s><|im_start|>user")
    assert row["learnt"] == ["The Nile.<|im_end|>", "</s>"]
    labelled([RIVER], "{{ bos_token }}" + CHATML, bos=True)
    assert labelled.summary["notes"] == {"doubled_bos": 1}


@pytest.mark.parametrize(
    ("template", "learnt"),
    [
        (  # with no end-of-turn token, the next turn's first token stops generation
            "{% for m in messages %}{{ '<s>' if m.role == 'user' else '<pad>' }}{{ m.content }}"
            "{% endfor %}{% if add_generation_prompt %}<pad>{% endif %}",
            ["The Nile.<s>", "The Po."],
        ),
        (  # as Mistral's, which has no header for a reply
            "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
            "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}",
            [" The Nile.</s>", " The Po.</s>"],
        ),
        (  # built as a value, so that no round of the loop writes
            "{% set ns = namespace(text='') %}{% for m in messages %}"
            "{% set ns.text = ns.text + '<s>' + m.role + '\n' + m.content + '</s>' %}{% endfor %}"
            "{{ ns.text }}{% if add_generation_prompt %}<s>assistant\n{% endif %}",
            ["The Nile.</s>", "The Po.</s>"],
        ),
    ],
)
def test_other_kinds_of_template(labelled, template, learnt):
    assert labelled([RIVER], template)[0]["learnt"] == learnt


@pytest.mark.parametrize(
    ("template", "messages", "words"),
    [
        (
            "{{ messages | length }}{{ messages | map(attribute='content') | join('</s>') }}",
            RIVER,
            "message 2, or those before it, differently once others follow",
        ),
        (
            "{% for m in messages %}<s>{{ m.role }} {{ m.content }}</s>{% endfor %}",
            WITH_TOOLS,
            "leaves out the tool call in message 2",
        ),
        (
            "{% for m in messages if m.role != 'system' %}<s>{{ m.content }}</s>{% endfor %}",
            [said("system", "Be brief."), *RIVER],
            "leaves out message 1, whose role is 'system'",
        ),
        (
            "{{ messages | map(attribute='content') | join('</s>') }}",
            RIVER[1:],
            "starts with the assistant's message.* Put a system or user message before it",
        ),
        ("{{ raise_exception('Roles must alternate') }}", RIVER, "Roles must alternate"),
    ],
)
def test_nothing_is_guessed(labelled, template, messages, words):
    with pytest.raises(tokmill.DataError, match=words):
        labelled([messages], template)
    (row,) = labelled([messages], template, on_bad_row="skip")
    assert row["_status"] == "rejected"
    assert row["input_ids"] is None


def test_an_opening_reply_with_no_weight_need_not_be_found(labelled):
    template = "{{ messages | map(attribute='content') | join('') }}"
    (row,) = labelled([[RIVER[1] | {"weight": 0}, *RIVER[2:]]], template)
    assert row["learnt"] == ["The Po."]


def test_every_shape_gives_the_same_ids(labelled):
    asked = "Name a river.\nIn Africa."
    answer = "The Nile."
    user, reply = dialogue(asked, answer)
    shapes = [
        {"messages": [user, reply]},
        {"messages": json.dumps([user, reply])},
        {"conversations": [{"from": "human", "value": asked}, {"from": "gpt", "value": answer}]},
        {"request": {"messages": [user]}, "response": {"choices": [{"message": reply}]}},
        {"request": {"contents": [{"parts": [{"text": asked}]}]}, "response": answer},
        {"instruction": "Name a river.", "input": "In Africa.", "output": answer},
        {"instruction": asked, "input": "", "output": answer},
        {"instruction": "Name a river.", "context": "In Africa.", "response": answer},
        {"prompt": asked, "completion": answer},
        {"prompt": asked, "response": answer},
        {"prompt": [user], "completion": [reply]},
        {"prompt": json.dumps([user]), "completion": json.dumps([reply])},
    ]
    expected, *others = labelled(shapes)
    assert expected["learnt"] == ["The Nile.<|im_end|>"]
    assert [row["labels"] for row in others] == [expected["labels"]] * len(others)
    assert {row["text"] for row in others} == {expected["text"]}


def test_replies_within_a_prompt_have_no_labels(labelled):
    rows = [
        {"prompt": RIVER[:3], "completion": RIVER[3:]},
        {
            "instruction": "Another?",
            "history": [["Name a river.", "The Nile."]],
            "output": "The Po.",
        },
        {"prompt": "A river?", "completion": "Paris.", "label": False},
    ]
    pair, alpaca, bad = labelled(rows)
    assert pair["text"] == alpaca["text"]
    assert pair["learnt"] == ["The Po.<|im_end|>"]
    assert len(alpaca["learnt"]) == 2  # as LLaMA-Factory trains on its history
    assert bad["dropped"]


def test_preference_pairs(labelled, tmp_path):
    rows = [{"prompt": f"River {n}?", "chosen": "Nile", "rejected": "Paris"} for n in range(40)]
    made = labelled(rows, out=tmp_path / "out", validation=0.5)
    assert [row["learnt"] for row in made] == [["Nile<|im_end|>"], ["Paris<|im_end|>"]] * 40
    assert [row["rejected_reply"] for row in made] == [False, True] * 40
    chosen = made[0::2]
    rejected = made[1::2]
    assert [row["split"] for row in chosen] == [row["split"] for row in rejected]
    for split in ("train", "val"):
        written = pq.read_table(tmp_path / f"out/{split}.parquet")["labels"].to_pylist()
        assert written == [row["labels"] for row in chosen if row["split"] == split]
        assert written != []
    only_rejected = labelled(rows, column="rejected", validation=0.5)
    assert [row["labels"] for row in only_rejected] == [row["labels"] for row in rejected]
    assert [row["split"] for row in only_rejected] == [row["split"] for row in rejected]


@pytest.mark.parametrize(
    ("overflow", "row_counts"),
    [
        ("drop", {"dropped_rows": 3, "truncated_rows": 0, "unlabelled_rows": 1}),
        ("truncate", {"dropped_rows": 2, "truncated_rows": 1, "unlabelled_rows": 2}),
    ],
)
def test_lengths(labelled, overflow, row_counts):
    # The first fits, the second is too long, the third has its reply past the limit, and the
    # fourth has no reply.
    rows = [RIVER[:2], RIVER, dialogue("river " * 50, "Nile."), RIVER[:1]]
    whole = labelled(rows)
    limit = whole[0]["tokens"] + 2
    made = labelled(rows, max_tokens=limit, overflow=overflow)
    second = whole[1]["labels"][:limit] if overflow == "truncate" else None
    assert [row["labels"] for row in made] == [whole[0]["labels"], second, None, None]

    totals = labelled.summary["totals"]
    assert {name: totals[name] for name in row_counts} == row_counts
    assert totals["tokens"] == sum(len(row["input_ids"] or []) for row in made)
    all_labels = [label for row in made for label in row["labels"] or []]
    assert totals["label_tokens"] == len(all_labels) - all_labels.count(NO_LOSS)


def test_datasets_loads_it_and_a_collator_takes_it(labelled, tmp_path, monkeypatch):
    import datasets
    from transformers import DataCollatorForSeq2Seq

    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)  # it tells the hub
    folder = write_model(tmp_path / "model")
    sharded = tmp_path / "sharded"
    labelled(random_dialogues(30), folder=folder, out=sharded, validation=0.3, shard_tokens=99)
    splits = datasets.load_dataset(str(sharded), cache_dir=tmp_path / "cache").num_rows
    held_out = labelled.summary["totals"]["validation_rows"]
    assert splits == {"train": 30 - held_out, "validation": held_out}

    out = tmp_path / "out"
    made = labelled([RIVER, RIVER[:1], RIVER[:2]], folder=folder, out=out)
    loaded = datasets.load_dataset(str(out), cache_dir=tmp_path / "cache")["train"]
    assert loaded.column_names == ["input_ids", "labels"]
    batch = DataCollatorForSeq2Seq(oracle_of(folder), return_tensors="np")(list(loaded))
    long, _without_a_reply, short = made
    padding = [NO_LOSS] * (long["tokens"] - short["tokens"])
    assert batch["labels"].tolist() == [long["labels"], short["labels"] + padding]
    assert batch["attention_mask"].sum() == labelled.summary["totals"]["tokens"]


def test_refusals(tokmill_cli, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"messages": RIVER}])
    model = tmp_path / "model"

    def tokenize(*more):
        return tokmill_cli("tokenize", path, "-o", tmp_path / "out", *more)

    tokenize().refused(2, "--labels")
    tokenize("--labels=all").refused(2, "no chat template", "--tokenizer")
    tokenize("--labels=all", "-t", write_model(model), "--format=bin").refused(2, "no place")
    tokenize("--labels=all", "--max-tokens=9", "--overflow=split").refused(2, "drop or truncate")
    assert tokenize("--labels=last", "-t", model).status == 0
    tokenize("--labels=last", "-t", write_model(model, TAGGED)).refused(2, "--overwrite")


def test_the_summary_shows_the_first_conversation(labelled, tmp_path):
    labelled([RIVER[:1], RIVER[:2]], out=tmp_path / "out", excerpts=True)
    shown = [(run["labelled"], run["text"][-22:]) for run in labelled.summary["example"]]
    assert shown == [
        (False, "<|im_start|>assistant\n"),
        (True, "The Nile.<|im_end|>"),
        (False, "\n"),
    ]


def test_what_the_ids_lack_is_noted(labelled):
    image = said("user", [{"type": "image_url", "image_url": {"url": "x"}}])
    rows = [[image, RIVER[1]], dialogue("<image>Who?", "He."), dialogue("A</s>", "B")]
    labelled([*rows, {"messages": RIVER, "tools": [TIDES]}], CHATML.replace("if tools", "if false"))
    expected = {"media_left_out": 2, "special_tokens_in_messages": 1, "tools_left_out": 1}
    assert labelled.summary["notes"] == expected


def test_a_logged_call_teaches_only_its_own_reply_with_last(labelled):
    asked = {"request": {"messages": RIVER[:3]}}
    answered, failed = labelled([asked | {"response": "The Po."}, asked], labels="last")
    assert answered["learnt"] == ["The Po.<|im_end|>"]
    assert failed["dropped"] is True


def test_the_job_can_go_to_a_cluster(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"messages": RIVER}])
    job = TokenizeOptions(inputs=path, tokenizer=write_model(tmp_path / "m"), labels="last").job()
    first = runner.run(job, returns_rows=True).rows
    assert runner.run(pickle.loads(pickle.dumps(job)), returns_rows=True).rows == first
