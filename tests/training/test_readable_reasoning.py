"""Reasoning that a provider gives in blocks or items is learnt like any other."""

import pytest

from tests.training.test_providers_rows import QUESTION, REPLY, TEMPLATE


def reasoning_item(**fields):
    return {"type": "reasoning", "id": "rs_1", **fields}


SUMMARY = [{"type": "summary_text", "text": "Long"}, {"type": "summary_text", "text": "Wet"}]
FULL_TEXT = [{"type": "reasoning_text", "text": "Long\n\nWet"}]
PIECES = [{"type": "reasoning.text", "text": text, "index": 0} for text in ("Long\n", "\nWet")]
BLOCKS = [{"type": "thinking", "thinking": text, "signature": "x"} for text in ("Long", "Wet")]
TEXT_PART = {"type": "text", "text": "Nile"}


@pytest.mark.parametrize(
    "reply",
    [
        [REPLY | {"reasoning_details": PIECES}],
        [REPLY | {"reasoning_details": PIECES, "reasoning": "Long\n\nWet"}],
        [REPLY | {"reasoning_details": [{"type": "reasoning.summary", "summary": "Long\n\nWet"}]}],
        [REPLY | {"thinking_blocks": BLOCKS}],
        [REPLY | {"content": [reasoning_item(summary=SUMMARY, content=[]), TEXT_PART]}],
        [reasoning_item(summary=SUMMARY, encrypted_content="x"), REPLY],
        [reasoning_item(summary=[{"text": "Brief"}], content=FULL_TEXT), REPLY],
    ],
)
def test_readable_reasoning_reaches_the_template(labelled, reply):
    [row] = labelled([{"request": {"input": [QUESTION, *reply]}}], TEMPLATE)
    assert row["learnt"] == ["(Long\n\nWet)Nile<|im_end|>"]
    assert labelled.summary["notes"] == {}


def test_a_mask_on_a_reasoning_item_holds(labelled):
    items = [QUESTION, reasoning_item(summary=SUMMARY, weight=0), REPLY]
    [row] = labelled([{"request": {"input": items}}], TEMPLATE)
    assert "Long" in row["text"]
    assert "Long" not in "".join(row["learnt"])
    assert "Nile" in "".join(row["learnt"])
