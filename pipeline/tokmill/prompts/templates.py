"""An open model's own chat template, rendered in Jinja's sandbox as transformers renders it."""

import datetime as dt
import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokmill.calls.conversations import reasoning_of
from tokmill.calls.json_values import Object, expect, parsed

# What a template sees when it reads the clock, so that a count does not depend on the day.
TODAY = dt.datetime(2025, 1, 1)

# transformers writes 1e30 where a model's length is not set.
_LONGEST_REAL_LENGTH = 10**9


class ChatTemplate:
    """The template in a tokenizer's folder. ValueError if it has none, or one that is not valid."""

    def __init__(self, folder: Path) -> None:
        try:
            config = _settings(folder / "tokenizer_config.json")
            self._sources = _template_files(folder) or _listed_templates(config)
            if "added_tokens_decoder" not in config:  # older folders name their tokens apart
                config |= _settings(folder / "special_tokens_map.json")
        except (OSError, UnicodeDecodeError) as error:
            raise ValueError(f"the chat template in {folder} cannot be read: {error}") from None
        if "default" not in self._sources:
            raise ValueError(
                f"{folder} has no chat template, in chat_template.jinja or tokenizer_config.json"
            )
        self._tokens = _named_tokens(config)
        length = config.get("model_max_length")
        is_set = isinstance(length, int) and 0 < length <= _LONGEST_REAL_LENGTH
        self.max_length: int | None = length if is_set else None
        contents = json.dumps([self._sources, self._tokens], sort_keys=True)
        self.fingerprint = hashlib.sha256(contents.encode()).hexdigest()
        _compiled(self._sources["default"])

    def render(
        self,
        messages: Sequence[Object],
        *,
        tools: Sequence[Object] | None = None,
        add_generation_prompt: bool,
    ) -> str:
        """The prompt as text. ValueError if the template refuses the messages, or fails."""
        name = "tool_use" if tools is not None and "tool_use" in self._sources else "default"
        template = _compiled(self._sources[name])
        try:
            return template.render(
                self._tokens,
                messages=[_with_reasoning_names(message) for message in messages],
                tools=tools,
                documents=None,
                add_generation_prompt=add_generation_prompt,
            )
        except Exception as error:  # a template is a program, and can raise anything
            raise ValueError(f"the chat template failed: {error}") from None


def _settings(path: Path) -> Object:
    return expect(parsed(path.read_bytes(), str(path)), dict, str(path)) if path.exists() else {}


def _template_files(folder: Path) -> dict[str, str]:
    paths = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    paths["default"] = folder / "chat_template.jinja"
    return {name: path.read_text("utf-8-sig") for name, path in paths.items() if path.exists()}


def _listed_templates(config: Object) -> dict[str, str]:
    listed = config.get("chat_template") or []
    if isinstance(listed, str):
        return {"default": listed}
    entries = [
        expect(one, dict, "a chat_template") for one in expect(listed, list, "chat_template")
    ]
    return {str(one.get("name")): expect(one.get("template"), str, "template") for one in entries}


def _named_tokens(config: Object) -> dict[str, str]:
    """`bos_token` and its like, each stored as text or as an object with that content."""
    extra = config.get("extra_special_tokens")
    named = {name: value for name, value in config.items() if name.endswith("_token")}
    named |= extra if isinstance(extra, dict) else {}
    texts = {name: v.get("content") if isinstance(v, dict) else v for name, v in named.items()}
    return {name: text for name, text in texts.items() if isinstance(text, str)}


def _with_reasoning_names(message: Object) -> Object:
    """Templates read the reasoning under one of these two."""
    if (reasoning := reasoning_of(message)) is None:
        return message
    return {"thinking": reasoning, **message, "reasoning_content": reasoning}


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and adds nothing to it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **layout: Any) -> str:
    """Jinja's own filter would escape HTML and sort the keys."""
    chosen = {name: layout[name] for name in ("separators", "sort_keys") if name in layout}
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **chosen)


@functools.lru_cache(maxsize=16)
def _compiled(source: str) -> jinja2.Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals.update(raise_exception=_refuse, strftime_now=lambda form: TODAY.strftime(form))
    try:
        return sandbox.from_string(source)
    except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
        raise ValueError(f"the chat template is not valid Jinja: {error}") from None
