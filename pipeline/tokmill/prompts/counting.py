"""`count_request`, and the choice of a renderer for a model or a tokenizer."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokmill.base.errors import did_you_mean
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.loading import load_encoding
from tokmill.bpe.model_names import base_model_name, known_models
from tokmill.bpe.registry import get_encoding
from tokmill.calls.content.requests import read_request
from tokmill.calls.json_values import Object, expect, parsed, refusing_deep_nesting, shown
from tokmill.prompts.openai.billed import BilledRenderer
from tokmill.prompts.openai.families import OpenAiModel, openai_model
from tokmill.prompts.openai.formulas import FORMULAS
from tokmill.prompts.openai.harmony import HarmonyRenderer
from tokmill.prompts.renderer import Renderer

RULES = ("billed", *FORMULAS)

_HARMONY = "o200k_harmony"
# Whose framing an encoding gets when no model is known.
_TYPICAL_MODELS = {"cl100k_base": "gpt-4"}


@dataclass(frozen=True)
class RequestCount:
    """The prompt tokens of a request. `reasons` says why they are an estimate, if they are."""

    tokens: int
    reasons: tuple[str, ...] = ()

    @property
    def estimated(self) -> bool:
        return bool(self.reasons)


def count_request(
    request: Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | bytes,
    *,
    model: str | None = None,
    tokenizer: Encoding | str | os.PathLike[str] | None = None,
    rules: str = "billed",
) -> RequestCount:
    """Count a Chat Completions or Responses body, or a list of messages. All of it is prompt.

    `model` takes the place of the body's own. An open model's `tokenizer` brings its chat
    template. ValueError names what is wrong with a request, or a model that is not known.
    """
    if rules not in RULES:
        raise ValueError(f"rules is {shown(rules)}, and must be one of {', '.join(RULES)}")
    with refusing_deep_nesting():
        body = as_body(request)
        model = model or body.get("model")
        name = None if model is None else expect(model, str, "the model")
        if not (renderer := renderer_for(name, tokenizer, rules)):
            raise ValueError(
                f"{unknown_model(name)} Give a known one with model=, "
                "or an open model's tokenizer with tokenizer=."
            )
        read = read_request(body)
        reasons = {*renderer.reasons, *read.unknowns}
        return RequestCount(renderer.prompt_tokens(read, reasons), tuple(sorted(reasons)))


def as_body(request: Any) -> Object:
    request = parsed(request, "the request")
    if isinstance(request, list | tuple):
        return {"messages": list(request)}
    return dict(request) if isinstance(request, Mapping) else expect(request, dict, "the request")


def unknown_model(name: str | None) -> str:
    if name is None:
        return "no model is named."
    known = [model for model in known_models() if openai_model(model)]
    return f"the model {shown(name)} is not known.{did_you_mean(name.lower(), known, most=3)}"


def renderer_for(
    model: str | None, tokenizer: Encoding | str | os.PathLike[str] | None, rules: str
) -> Renderer | None:
    """None if neither names a tokenizer. ValueError if the tokenizer cannot count requests."""
    if isinstance(tokenizer, str | os.PathLike):
        spec = os.fspath(tokenizer)
        encoding = load_encoding(tokenizer)
        return renderer_for(spec if openai_model(spec) else model, encoding, rules)
    hosted = openai_model(model or "")
    is_harmony = base_model_name(model or "").startswith("gpt-oss")
    if not (tokenizer or hosted or is_harmony):
        return None

    if rules in FORMULAS:
        encoding = tokenizer or get_encoding(hosted.family.encoding if hosted else _HARMONY)
        limit = hosted.input_limit if hosted else None
        return FORMULAS[rules](encoding, limit, is_0301="turbo-0301" in (model or "").lower())
    if tokenizer:
        return renderer_of(tokenizer, hosted)
    return BilledRenderer(hosted) if hosted else HarmonyRenderer(_HARMONY)


def renderer_of(encoding: Encoding, hosted: OpenAiModel | None = None) -> Renderer:
    """ValueError if an open model's tokenizer has no chat template."""
    if encoding.folder:
        from tokmill.prompts.templated import TemplateRenderer  # Jinja takes a while to import

        return TemplateRenderer(encoding, encoding.folder)
    if encoding.name == _HARMONY:
        return HarmonyRenderer(encoding)
    if hosted:
        return BilledRenderer(hosted, encoding)
    typical = openai_model(_TYPICAL_MODELS.get(encoding.name, "gpt-4o"))
    assert typical
    renderer = BilledRenderer(typical, encoding)
    renderer.input_limit, renderer.reasons = None, ("framing of another model",)
    return renderer
