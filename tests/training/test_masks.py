"""Every mask reaches the labels, or makes a bad row, or is counted in the notes."""

import pandas as pd
import pytest

import tokmill
from tests.prompts.samples import QUESTION, calling, said
from tests.training.models import CHATML, TAGGED, dialogue, write_model

RIVER = dialogue("Name a river.", "The Nile.", "Another?", "The Po.")
BOTH = ["The Nile.<|im_end|>", "The Po.<|im_end|>"]
MASKS = [
    *({name: 0} for name in ("weight", "loss_weight", "loss_scale", "loss_mask", "step_loss_mask")),
    *({name: False} for name in ("train", "training", "trainable", "loss", "label", "kto_tag")),
    *({"masked": True}, {"Train": "False"}, {"lossMask": "0"}, {"weight": 0.0}, {"train": "no"}),
]


def part(text, **mask):
    return {"type": "text", "text": text, **mask}


@pytest.mark.parametrize("template", [TAGGED, CHATML], ids=["tags", "no tags"])
def test_on_a_message(labelled, template):
    rows = [[RIVER[0], RIVER[1] | mask, *RIVER[2:]] for mask in MASKS]
    assert [row["learnt"] for row in labelled(rows, template)] == [BOTH[1:]] * len(MASKS)
    assert labelled.summary["notes"] == {}


@pytest.mark.parametrize("template", [TAGGED, CHATML], ids=["tags", "no tags"])
def test_on_a_part(labelled, template):
    rows = [
        [RIVER[0], said("assistant", [part("Paris.", **mask), part(" Nile.")])] for mask in MASKS
    ]
    made = labelled(rows, template)
    assert [row["learnt"] for row in made] == [[" Nile.<|im_end|>"]] * len(MASKS)
    assert "Paris. Nile." in made[0]["text"]


@pytest.mark.parametrize("labels", ["assistant", "last", "all"])
def test_on_a_row(labelled, labels):
    rows = [{"messages": RIVER} | mask for mask in MASKS]
    rows += [{"prompt": "A river?", "completion": "Paris."} | mask for mask in MASKS]
    rows += [{"instruction": "A river?", "output": "Paris."} | mask for mask in MASKS]
    rows += [{"request": {"messages": RIVER[:1]}, "response": "Paris."} | mask for mask in MASKS]
    labelled(rows, labels=labels, bos=True, eos=True)
    totals = labelled.summary["totals"]
    assert (totals["tokens"], totals["unlabelled_rows"]) == (0, len(rows))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_on_a_row_of_a_table(tmp_path, suffix):
    frame = pd.DataFrame({"prompt": "A river?", "completion": ["Nile", "Paris", "Po"]})
    frame["label"] = [True, False, None]
    path = tmp_path / f"set.{suffix}"
    getattr(frame, f"to_{suffix}")(path, index=False)
    model = write_model(tmp_path / "model")
    rows = tokmill.tokenize(path, tokenizer=model, labels="assistant").rows
    assert rows["dropped"].to_pylist() == [False, True, False]

    getattr(frame.assign(use_for_loss=True), f"to_{suffix}")(path, index=False)
    with pytest.raises(tokmill.DataError, match="'use_for_loss' of the row looks like a mask"):
        tokmill.tokenize(path, tokenizer=model, labels="assistant")


def test_in_a_messages_metadata(labelled):
    rows = [
        [RIVER[0], RIVER[1] | {"metadata": about}, *RIVER[2:]]
        for about in ({"train": False}, {"loss": 0})
    ]
    assert [row["learnt"] for row in labelled(rows)] == [BOTH[1:], BOTH]


def test_beside_a_nested_column(labelled):
    rows = [{"data": {"messages": RIVER, "label": label}} for label in (True, False)]
    assert [row["learnt"] for row in labelled(rows, column="data.messages")] == [BOTH, []]


@pytest.mark.parametrize("values", [[0, 0, 0, 1], [False, True], "[0, 1]"])
def test_a_rows_list_goes_by_message_or_by_reply(labelled, values):
    assert labelled([{"messages": RIVER, "loss_mask": values}])[0]["learnt"] == BOTH[1:]


def test_a_token_across_the_edge_of_a_masked_part_has_no_label(labelled):
    reply = said("assistant", [part("The Ni", train=False), part("le is")])
    (row,) = labelled([[RIVER[0], reply]])
    assert row["learnt"] == [" is<|im_end|>"]


def test_a_masked_part_that_is_repeated_is_told_from_its_copy(labelled):
    reply = said("assistant", [part(" Nile"), part(" Nile", train=False), part(" Nile river")])
    assert labelled([[RIVER[0], reply]])[0]["learnt"] == [" Nile", " Nile river<|im_end|>"]


def test_a_reply_of_only_masked_parts_does_not_teach_its_end(labelled):
    reply = said("assistant", [part("The", train=False), part(" Nile.", weight=0)])
    assert labelled([[RIVER[0], reply, *RIVER[2:]]])[0]["learnt"] == BOTH[1:]


def test_offsets_include_their_end_and_mask_the_rest(labelled):
    details = [
        {"begin_offset": 3, "end_offset": 15, "train": True},
        {"begin_offset": 8, "end_offset": 10, "train": False},
    ]
    reply = said("assistant", "The Nile is a long river", train_detail=details)
    assert labelled([[RIVER[0], reply]])[0]["learnt"] == [" Nile", " a", "<|im_end|>"]


def test_on_a_tool_call(labelled):
    reply = calling(("a", "tides", {"port": "Brest"}), content="The Nile")
    reply["tool_calls"][0]["train"] = False
    as_part = {"type": "tool_use", "name": "tides", "input": {"port": "Brest"}, "train": False}
    rows = [[QUESTION, reply], [QUESTION, said("assistant", [part("The Nile"), as_part])]]
    assert [row["learnt"] for row in labelled(rows)] == [["The Nile"]] * 2


def test_on_one_of_two_tool_calls(labelled):
    rows = []
    for masked in (0, 1):
        reply = calling(("a", "tides", {"hour": 6}), ("b", "winds", {"hour": 7}))
        reply["tool_calls"][masked]["train"] = False
        rows.append([QUESTION, reply])
    assert [row["learnt"] for row in labelled(rows)] == [
        ['<call>winds{"hour": 7}</call><|im_end|>'],
        ['<call>tides{"hour": 6}</call>'],
    ]


@pytest.mark.parametrize(
    ("reply", "learnt"),
    [
        (said("assistant", [part("<think>Hm.</think>", loss=False), part("Po")]), []),
        (said("assistant", [part("<think>\n\n</think>\n\n", loss=False), part("Po")]), []),
        (
            said("assistant", "Po", reasoning_content=[part("Paris?", train=False), part(" No")]),
            ["<think>\n", " No\n</think>\n\n"],
        ),
        (
            said("assistant", [{"type": "thinking", "thinking": "Paris", "train": False}, "Po"]),
            ["<think>\n", "\n</think>\n\n"],
        ),
    ],
)
def test_on_reasoning(labelled, open_tokenizers, reply, learnt):
    (row,) = labelled([[RIVER[0], reply]], folder=open_tokenizers / "qwen3")
    assert "".join(row["learnt"]) == "".join(learnt) + "Po<|im_end|>"


@pytest.mark.parametrize(
    "item",
    [
        said("assistant", "I look.", reasoning_content="Paris", weight=0),
        said("assistant", [{"type": "thinking", "thinking": "Paris", "train": False}, "I look."]),
    ],
)
def test_on_the_reasoning_of_an_item_that_is_joined_to_a_call(labelled, item):
    call = {"type": "function_call", "call_id": "a", "name": "tides", "arguments": "{}"}
    template = CHATML.replace("{{ m.content or", "{{ m.reasoning_content }} {{ m.content or")
    (row,) = labelled([{"request": {"input": [QUESTION, item, call]}}], template)
    assert "Paris" in row["text"]
    assert "Paris" not in "".join(row["learnt"])
    assert "<call>tides" in "".join(row["learnt"])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"no_loss": True}, "'no_loss' of .* looks like a mask"),
        ({"shouldTrain": 0}, "'shouldTrain' of .* looks like a mask"),
        ({"no_grad": True}, "'no_grad' of .* looks like a mask"),
        ({"is_target": False}, "'is_target' of .* looks like a mask"),
        ({"labels": [False]}, "'labels' of .* looks like a mask"),
        ({"mask": "User"}, "'mask' of .* looks like a mask"),
        ({"token_weights": [0, 1]}, "'token_weights' of .* looks like a mask"),
        ({"turn_weight": 0.5}, "'turn_weight' of .* looks like a mask"),
        ({"weight": "heavy"}, "'weight' of .* is not true, false or a weight"),
        ({"weight": -1}, "'weight' of .* is not true, false or a weight"),
        ({"loss_mask": [0, 1, 1]}, "the mask 'loss_mask' "),
        ({"label": 0}, "'label' of .* is 0, which may mark a bad reply or be a class"),
    ],
)
def test_what_may_be_a_mask_is_refused_until_it_is_ignored(labelled, fields, words):
    rows = [
        {"messages": RIVER} | fields,
        [*RIVER[:3], RIVER[3] | fields],
        [*RIVER[:3], said("assistant", [part("The Po.", **fields)])],
    ]
    for row in rows:
        with pytest.raises(tokmill.DataError, match=f"{words}.*--ignore-key"):
            labelled([row])
    assert [row["learnt"] for row in labelled(rows, ignore_key=list(fields))] == [BOTH] * 3


def test_columns_that_are_no_masks(labelled):
    others = [
        *({"label": "rivers"}, {"label": 2}, {"label": True}, {"weight": None}, {"train": True}),
        *({"train_loss": 1.7}, {"training_stage": "sft"}, {"constraint": True}),
        *({"attention_mask": [1, 1]}, {"labels": [0, 2]}, {"target": 0}),
        *({"skip_prompt_formatting": False}, {"in_gsm8k_train": False}),
    ]
    made = labelled([{"messages": RIVER} | fields for fields in others])
    assert [row["learnt"] for row in made] == [BOTH] * len(others)
    assert labelled.summary["notes"] == {}


def test_what_labels_cannot_hold_is_counted(labelled):
    rows = [[RIVER[0], RIVER[1] | {"weight": 0.5}], [RIVER[0] | {"train": True}, RIVER[1]]]
    assert [row["learnt"] for row in labelled(rows)] == [BOTH[:1]] * 2
    assert labelled.summary["notes"] == {"weights_rounded": 1, "masks_overruled": 1}


def test_all_tokens_have_labels_unless_a_reply_is_bad(labelled):
    rows = [[RIVER[0], RIVER[1] | mask] for mask in ({"weight": 0}, {"label": False})]
    weighted, bad = labelled(rows, labels="all")
    assert weighted["learnt"] == [weighted["text"]]
    assert bad["dropped"]
    assert labelled.summary["notes"] == {"masks_overruled": 1}
