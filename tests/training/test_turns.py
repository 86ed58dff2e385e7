"""`--turns all` writes each turn by itself, and all turns of a conversation share a side."""

import hashlib
import json

import pytest

import tokmill
from tests.prompts.samples import said
from tests.training.models import dialogue, oracle_of

RIVER = dialogue("Name a river.", "The Nile.", "Another?", "The Po.", "A third?", "The Ob.")
ALL_TURNS = {"labels": "last", "turns": "all"}


def test_each_turn_is_trained_as_it_was_generated(labelled, open_tokenizers):
    folder = open_tokenizers / "qwen3"
    messages = [
        message | {"reasoning_content": f"Thought {index}."} if index % 2 else message
        for index, message in enumerate(RIVER)
    ]
    made = labelled([messages], folder=folder, **ALL_TURNS)
    oracle = oracle_of(folder)
    for row, index in zip(made, (1, 3, 5), strict=True):
        assert row["input_ids"] == oracle.apply_chat_template(messages[: index + 1])["input_ids"]
        prompt = oracle.apply_chat_template(messages[:index], add_generation_prompt=True)
        assert row["labels"].index(max(row["labels"])) >= len(prompt["input_ids"])
        reply = f"<think>\nThought {index}.\n</think>\n\n{RIVER[index]['content']}<|im_end|>"
        assert row["learnt"] == [reply]
    assert [row["call"] for row in made] == [0, 1, 2]
    assert labelled.summary["notes"] == {}


def test_which_turns_have_a_sequence(labelled):
    rows = [
        [*RIVER[:3], RIVER[3] | {"weight": 0}, *RIVER[4:]],
        [said("assistant", "Hello."), *RIVER[:3]],
        {"request": {"messages": RIVER[:5]}, "response": "The Ob."},
        {"prompt": RIVER[:3], "chosen": "The Po.", "rejected": "Paris."},
        RIVER[:1],
    ]
    made = labelled(rows, **ALL_TURNS)
    learnt = [(row["_row"], "".join(row["learnt"]).removesuffix("<|im_end|>")) for row in made]
    assert learnt == [
        *((0, "The Nile."), (0, "The Ob."), (1, "The Nile."), (2, "The Ob.")),
        *((3, "The Po."), (3, "Paris."), (4, "")),
    ]
    assert labelled.summary["notes"] == {"endings_left_out": 1, "rejected_replies": 1}
    assert labelled.summary["totals"]["unlabelled_rows"] == 1


def test_refusals(labelled):
    with pytest.raises(tokmill.UsageError, match="Give --labels last"):
        labelled([RIVER], labels="all", turns="all")
    with pytest.raises(tokmill.DataError, match="over the limit of 1,000 turns"):
        labelled([RIVER * 400], **ALL_TURNS)


def conversation(number):
    return dialogue(*(f"Text {place} of {number}." for place in range(6)))


def as_log(messages):
    """Log each turn as an application does that rewrites its system prompt and the replies."""
    for index in (1, 3, 5):
        system = said("system", f"It is {index} o'clock.")
        reply = f"Well.\n{messages[index]['content']}"
        yield {"request": {"messages": [system, *messages[:index]]}, "response": reply}


def as_growing_rows(messages):
    for index in (1, 3, 5):
        reply = said("assistant", f"<think>Hm.</think>\n\n{messages[index]['content']}")
        yield [said("system", f"It is {index} o'clock."), *messages[:index], reply]


def as_prompts(messages):
    for index in (1, 3, 5):
        yield {"prompt": messages[:index], "completion": [messages[index]]}


@pytest.mark.parametrize("layout", [as_log, as_growing_rows, as_prompts, lambda turns: [turns]])
def test_all_turns_of_a_conversation_share_a_side(labelled, layout):
    rows = [row for number in range(40) for row in layout(conversation(number))]
    options = ALL_TURNS if len(rows) == 40 else {"labels": "last"}
    sides = [row["split"] for row in labelled(rows, validation=0.5, **options)]
    assert sides[0::3] == sides[1::3] == sides[2::3]
    assert 10 <= sides[0::3].count("val") <= 30


def test_so_do_the_pairs_of_each_turn(labelled):
    turns = [turn for number in range(40) for turn in as_prompts(conversation(number))]
    rows = [
        {"prompt": turn["prompt"], "chosen": turn["completion"], "rejected": "No."}
        for turn in turns
    ]
    sides = [row["split"] for row in labelled(rows, validation=0.5)]
    assert sides == [side for side in sides[::6] for _ in range(6)]
    assert set(sides) == {"train", "val"}


def test_a_question_that_all_conversations_have_does_not_decide(labelled):
    rows = [dialogue("Hi.", f"Hello, number {number}.") for number in range(40)]
    assert {row["split"] for row in labelled(rows, validation=0.5)} == {"train", "val"}


def test_the_sides_of_single_exchanges_never_change(labelled):
    rows = [conversation(number)[:2] for number in range(40)]
    for messages, made in zip(rows, labelled(rows, validation=0.5), strict=True):
        pairs = [[message["role"], message["content"]] for message in messages]
        digest = hashlib.sha256(json.dumps(pairs, separators=(",", ":")).encode()).digest()
        assert made["split"] == ("val" if digest[0] < 128 else "train")
