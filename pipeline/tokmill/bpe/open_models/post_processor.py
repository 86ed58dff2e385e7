"""This module reads which tokens the `post_processor` of a tokenizer.json puts around a text."""

from typing import Any

from tokmill.bpe.open_models.json_sections import steps_of
from tokmill.bpe.wrapping import Wrapping


def wrapping_of(post_processor: dict[str, Any] | None) -> Wrapping:
    """Return what all the steps add. Each wraps what the steps before it have made."""
    whole = Wrapping()
    for step in map(_wrapping_of_step, steps_of(post_processor)):
        whole = Wrapping(step.start + whole.start, whole.end + step.end)
    return whole


def _wrapping_of_step(step: dict[str, Any]) -> Wrapping:
    if step["type"] in ("BertProcessing", "RobertaProcessing"):
        _, cls_id = step["cls"]
        _, sep_id = step["sep"]
        return Wrapping((cls_id,), (sep_id,))
    if step["type"] == "TemplateProcessing":
        return _wrapping_of_template(step)
    return Wrapping()


def _wrapping_of_template(template: dict[str, Any]) -> Wrapping:
    start: list[int] = []
    end: list[int] = []
    side = start
    for item in template["single"]:
        if "SpecialToken" in item:
            name = item["SpecialToken"]["id"]
            side.extend(template["special_tokens"][name]["ids"])  # a name may stand for several
        else:  # This is the place of the text.
            side = end
    return Wrapping(tuple(start), tuple(end))
