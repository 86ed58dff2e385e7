"""This module has `count_request`, and chooses the renderer for a model or a tokenizer."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokmill.base.errors import UsageError, did_you_mean
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.loading import load_encoding
from tokmill.bpe.model_names import base_model_name, known_models
from tokmill.bpe.registry import get_encoding
from tokmill.calls.content.requests import read_request
from tokmill.calls.json_values import Object, expect, parsed, refusing_deep_nesting, shown
from tokmill.prompts.budget.limits import RunawayTemplateError
from tokmill.prompts.openai.billed import BilledRenderer
from tokmill.prompts.openai.families import OpenAiModel, openai_model
from tokmill.prompts.openai.formulas import FORMULAS
from tokmill.prompts.openai.harmony import HarmonyRenderer
from tokmill.prompts.renderer import Renderer
from tokmill.prompts.template_choice import (
    NO_CHOICE,
    GivenArguments,
    TemplateChoice,
    read_arguments,
)

_RULES = ("billed", *FORMULAS)
_HARMONY_ENCODING = "o200k_harmony"


@dataclass(frozen=True)
class RequestCount:
    """`tokens` is the size of a request's prompt. `reasons` says why that is an estimate, if so."""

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
    chat_template: str | os.PathLike[str] | None = None,
    template_arg: GivenArguments | None = None,
) -> RequestCount:
    """Count the tokens of a request's body, or of a list of messages. All of it counts as prompt.

    `model` takes the place of the body's own. An open model's `tokenizer` brings its chat
    template. The file `chat_template` takes the place of that, and `template_arg` sets its
    variables. Raise ValueError for a bad request, or for a model that is not known.
    """
    if rules not in _RULES:
        raise ValueError(f"rules is {shown(rules)}, and must be one of {', '.join(_RULES)}")
    choice = _read_choice(chat_template, template_arg)
    with refusing_deep_nesting():
        body = _as_body(request)
        model = model or body.get("model")
        if model is not None:
            expect(model, str, "the model")
        renderer = renderer_for(model, tokenizer, rules, choice)
        if renderer is None:
            raise ValueError(
                f"{unknown_model(model)} Give a known one with model=, "
                "or an open model's tokenizer with tokenizer=."
            )
        prompt = read_request(body)
        reasons = {*renderer.reasons, *prompt.unknowns}
        try:
            tokens = renderer.prompt_tokens(prompt, reasons)
        except RunawayTemplateError as error:
            raise ValueError(str(error)) from None
        return RequestCount(tokens, tuple(sorted(reasons)))


def _read_choice(
    chat_template: str | os.PathLike[str] | None, template_arg: GivenArguments | None
) -> TemplateChoice:
    try:
        arguments = read_arguments(template_arg) if template_arg else ()
    except ValueError as error:
        raise ValueError(f"template_arg {error}") from None
    return TemplateChoice.read(chat_template, arguments)


def _as_body(request: Any) -> Object:
    request = parsed(request, "the request")
    if isinstance(request, list | tuple):
        return {"messages": list(request)}
    if isinstance(request, Mapping):
        request = dict(request)
    return expect(request, dict, "the request")


def unknown_model(name: str | None) -> str:
    """Return a sentence that says a model is missing or unknown, and offers the nearest names."""
    if name is None:
        return "no model is named."
    known = [model for model in known_models() if openai_model(model)]
    return f"the model {shown(name)} is not known.{did_you_mean(name.lower(), known, most=3)}"


def renderer_for(
    model: str | None,
    tokenizer: Encoding | str | os.PathLike[str] | None,
    rules: str,
    choice: TemplateChoice = NO_CHOICE,
) -> Renderer | None:
    """Return the renderer for a model or a tokenizer, or None if neither gives an encoding.

    Raise ValueError if the tokenizer cannot count requests, or not with this choice.
    """
    if isinstance(tokenizer, str | os.PathLike):
        spec = os.fspath(tokenizer)
        if openai_model(spec):  # A tokenizer that is named by its model brings that framing too.
            model = spec
        tokenizer = load_encoding(tokenizer)
    if choice and not tokenizer:
        raise ValueError("a chat template needs the tokenizer of an open model, and none is given")
    if choice and rules in FORMULAS:
        raise ValueError(f"the {rules} rules are a formula, and use no chat template")
    name = model or ""
    hosted = openai_model(name)
    is_gpt_oss = base_model_name(name).startswith("gpt-oss")
    if not (tokenizer or hosted or is_gpt_oss):
        return None

    if rules in FORMULAS:
        encoding_name = hosted.family.encoding if hosted else _HARMONY_ENCODING
        input_limit = hosted.input_limit if hosted else None
        is_0301 = "turbo-0301" in name.lower()
        encoding = tokenizer or get_encoding(encoding_name)
        return FORMULAS[rules](encoding, input_limit, is_0301=is_0301)
    if tokenizer:
        return renderer_of(tokenizer, hosted, choice)
    if hosted:
        return BilledRenderer(hosted)
    return HarmonyRenderer(_HARMONY_ENCODING)


def renderer_of(
    encoding: Encoding, hosted: OpenAiModel | None = None, choice: TemplateChoice = NO_CHOICE
) -> Renderer:
    """Return the renderer for an encoding. `hosted` gives the framing for a built-in one.

    Raise ValueError if an open model's tokenizer has no chat template, or if the choice does not
    go with the encoding.
    """
    if encoding.folder or choice:
        # Jinja takes a while to import.
        from tokmill.prompts.template_renderer import TemplateRenderer

        return TemplateRenderer(encoding, choice)
    if encoding.name == _HARMONY_ENCODING:
        return HarmonyRenderer(encoding)
    if hosted:
        return BilledRenderer(hosted, encoding)
    return _with_typical_framing(encoding)


def check_choice(choice: TemplateChoice, encoding: Encoding | None, rules: str = "billed") -> None:
    """Raise a UsageError that names the flag at fault, if a job cannot use what was chosen."""
    steps = {"--chat-template": choice._replace(arguments=())} if choice.sources else {}
    if choice.arguments:
        steps["--template-arg"] = choice
    for flag, chosen in steps.items():
        try:
            renderer_for(None, encoding, rules, chosen)
        except ValueError as error:
            full_stop = "" if str(error).endswith((".", "?")) else "."
            raise UsageError(f"{flag}: {error}{full_stop}") from None


def _with_typical_framing(encoding: Encoding) -> Renderer:
    """Return a renderer that borrows the framing of a typical model, since none is known."""
    typical = openai_model("gpt-4" if encoding.name == "cl100k_base" else "gpt-4o")
    assert typical
    renderer = BilledRenderer(typical, encoding)
    renderer.input_limit = None
    renderer.reasons = ("framing of another model",)
    return renderer
