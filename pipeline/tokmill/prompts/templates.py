"""An open model's own chat template, rendered in Jinja's sandbox as transformers renders it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokmill.calls.content.conversations import REASONING, reasoning_of
from tokmill.calls.json_values import Object, expect, parsed
from tokmill.prompts.sandbox import Pieces, Written, compiled
from tokmill.prompts.stencils import Stencil

# transformers writes 1e30 where a model's length is not set.
_LONGEST_REAL_LENGTH = 10**9
_MOST_STENCILS, _LONGEST_STENCIL = 512, 200


class ChatTemplate:
    """The template in a tokenizer's folder. ValueError if it has none, or one that is not valid."""

    def __init__(self, folder: Path, embedded_config: Object | None = None) -> None:
        """A GGUF file has its own config, and then nothing in the folder counts."""
        try:
            config = embedded_config or _settings(folder / "tokenizer_config.json")
            self._sources = _listed_templates(config) if embedded_config else _found(folder, config)
            if not embedded_config and "added_tokens_decoder" not in config:
                config |= _settings(folder / "special_tokens_map.json")  # as older folders have
        except (OSError, UnicodeDecodeError) as error:
            raise ValueError(f"the chat template in {folder} cannot be read: {error}") from None
        if "default" not in self._sources:
            raise ValueError(
                f"the GGUF file in {folder} has no chat template"
                if embedded_config
                else f"{folder} has no chat template, in chat_template.jinja or "
                "tokenizer_config.json"
            )
        self._tokens = _named_tokens(config)
        length = config.get("model_max_length")
        is_set = isinstance(length, int) and 0 < length <= _LONGEST_REAL_LENGTH
        self.max_length: int | None = length if is_set else None
        contents = json.dumps([self._sources, self._tokens], sort_keys=True)
        self.fingerprint = hashlib.sha256(contents.encode()).hexdigest()
        self._stencils: dict[tuple[Any, ...], Stencil | None] = {}
        compiled(self._sources["default"])

    def render(self, messages: Sequence[Object], **settings: Any) -> str:
        """The text of `write`."""
        return self.write(messages, **settings).text

    def write(
        self,
        messages: Sequence[Object],
        *,
        tools: Sequence[Object] | None = None,
        add_generation_prompt: bool,
        keywords: Mapping[str, Any] = {},
    ) -> Written:
        """ValueError if the template refuses the messages, or fails. Each round of a loop over
        them has that message's place for its item, and any other round None.
        """
        if (
            tools is None
            and not keywords
            and (stencil := self._stencil(messages, add_generation_prompt))
        ):
            written = stencil.filled([message["content"] for message in messages])
            if written:
                return written
        return self._run(messages, tools, add_generation_prompt, keywords).joined()

    def _stencil(self, messages: Sequence[Object], asks: bool) -> Stencil | None:
        """For messages with only a role and text. A template may go by the order of the two."""
        names = tuple(messages[0]) if messages else ()
        if names not in (("role", "content"), ("content", "role")):
            return None
        for message in messages:
            if tuple(message) != names or type(message["content"]) is not str:
                return None
        roles = [message["role"] for message in messages]
        if (key := (asks, names, *roles)) not in self._stencils:
            if len(self._stencils) >= _MOST_STENCILS or len(roles) > _LONGEST_STENCIL:
                return None

            def run(texts: list[Any]) -> Pieces:
                plain = [m | {"content": text} for m, text in zip(messages, texts, strict=True)]
                return self._run(plain, None, asks, {})

            self._stencils[key] = Stencil.traced(len(roles), run)
        return self._stencils[key]

    def _run(
        self,
        messages: Sequence[Object],
        tools: Sequence[Object] | None,
        add_generation_prompt: bool,
        keywords: Mapping[str, Any],
    ) -> Pieces:
        name = "tool_use" if tools is not None and "tool_use" in self._sources else "default"
        program, own = compiled(self._sources[name]), list(map(_for_template, messages))
        texts, rounds, generated = program.run(
            {
                **self._tokens,
                "documents": None,
                **keywords,
                "messages": own,
                "tools": None if tools is None else list(tools),
                "add_generation_prompt": add_generation_prompt,
            }
        )
        places = {id(message): place for place, message in enumerate(own)}
        rounds = [(places.get(id(item)), start) for item, start in rounds]
        return Pieces(texts, rounds, generated if program.has_generation_tags else [])


def _settings(path: Path) -> Object:
    return expect(parsed(path.read_bytes(), str(path)), dict, str(path)) if path.exists() else {}


def _found(folder: Path, config: Object) -> dict[str, str]:
    return (
        _template_files(folder)
        or _listed_templates(config)
        or _listed_templates(_settings(folder / "chat_template.json"))
    )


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


def _for_template(message: Object) -> Object:
    """A copy. Templates read the reasoning under one of two names."""
    if message.keys().isdisjoint(REASONING) or (reasoning := reasoning_of(message)) is None:
        return dict(message)
    return {"thinking": reasoning, **message, "reasoning_content": reasoning}
