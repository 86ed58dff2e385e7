"""A chat template turns an open model's messages into text, here just as in transformers."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.conversations import REASONING, reasoning_of
from tokmill.calls.json_values import Object
from tokmill.prompts.budget.limits import OverLimit, RunawayTemplateError
from tokmill.prompts.outlines import Outline, outline_of, with_texts
from tokmill.prompts.sandbox import Join, OutputPieces, TemplateOutput, compile_template
from tokmill.prompts.stencils import Stencil
from tokmill.prompts.template_choice import NO_CHOICE, TemplateChoice
from tokmill.prompts.template_files import read_template_files
from tokmill.prompts.template_variables import Variables

_MAX_STENCILS = 512
_MAX_MESSAGES_IN_STENCIL = 200

# gpt-oss is an open model whose encoding is built in. Its own folder has this in its config.
_BUILT_IN_CONFIGS = {
    "o200k_harmony": {
        "bos_token": "<|startoftext|>",
        "eos_token": "<|return|>",
        "pad_token": "<|endoftext|>",
        "model_max_length": 131_072,
    }
}


class ChatTemplate:
    def __init__(
        self,
        folder: Path | None,
        embedded_config: Object | None = None,
        choice: TemplateChoice = NO_CHOICE,
    ) -> None:
        """Load the template in a tokenizer's folder, or in the config that a GGUF file embeds.

        Raise ValueError if there is none, if it is not valid, or if it does not take the choice's
        arguments.
        """
        files = read_template_files(folder, embedded_config, dict(choice.sources))
        self.arguments = choice.argument_values()  # A request's own keywords win over these.
        self._origin = choice.path or f"of {folder}"
        self._sources = files.sources
        self._named_tokens = files.named_tokens
        self.max_length = files.max_length
        contents = json.dumps(
            [files.sources, files.named_tokens, *choice.arguments], sort_keys=True
        )
        self.fingerprint = hashlib.sha256(contents.encode()).hexdigest()
        self._stencils: dict[tuple[Any, ...], Stencil | None] = {}
        # This only checks the template. Its compiled form cannot be pickled, so it is not kept.
        compile_template(self._sources["default"])
        if self.arguments:
            self._variables().check(self.arguments)

    @classmethod
    def of(cls, encoding: Encoding, choice: TemplateChoice = NO_CHOICE) -> "ChatTemplate":
        """Load an encoding's template, or the chosen one. Raise ValueError if that cannot be."""
        if encoding.folder:
            return cls(encoding.folder, encoding.embedded_config, choice)
        if not choice:
            raise ValueError(f"{encoding.name} has no chat template")
        if encoding.name not in _BUILT_IN_CONFIGS:
            raise ValueError(
                f"a chat template needs the tokenizer of an open model, and {encoding.name} is none"
            )
        if not choice.sources:
            raise ValueError(f"{encoding.name} has no chat template, so give it one too")
        return cls(None, _BUILT_IN_CONFIGS[encoding.name], choice)

    @property
    def variables(self) -> frozenset[str]:
        """Return the names that the template reads from outside, with or without tools."""
        return self._variables().names

    def _variables(self) -> Variables:
        sources = (self.source_of(None), self.source_of([]))
        return Variables.joined(compile_template(source).variables for source in sources)

    def source_of(self, tools: Sequence[Object] | None) -> str:
        """Return the Jinja source that `write` runs when it is given these tools."""
        if tools is not None and "tool_use" in self._sources:
            return self._sources["tool_use"]
        return self._sources["default"]

    def render(self, messages: Sequence[Object], **settings: Any) -> str:
        """Return just the text that `write` gives."""
        return self.write(messages, **settings).text

    def write(
        self,
        messages: Sequence[Object],
        *,
        tools: Sequence[Object] | None = None,
        add_generation_prompt: bool,
        keywords: Mapping[str, Any] = {},
    ) -> TemplateOutput:
        """Return the template's output. Raise ValueError if it refuses the messages, or fails.

        In the output, the item of a loop's iteration is the index of its message, or None if the
        iteration was for anything but a message.

        A template that passes a limit raises RunawayTemplateError, which is to stop the run.
        """
        if tools is None:
            output = self._from_stencil(messages, add_generation_prompt, keywords)
            if output:
                return output
        return self._run(messages, tools, add_generation_prompt, keywords).joined()

    def stencil_for(self, messages: Sequence[Object]) -> Stencil | None:
        """Return the stencil that `write` would try for just these messages, if there is one."""
        outline = outline_of(messages, {})
        return self._stencil(outline, messages, False, {}) if outline else None

    def _from_stencil(
        self, messages: Sequence[Object], add_generation_prompt: bool, keywords: Mapping[str, Any]
    ) -> TemplateOutput | None:
        """Fill in the stencil for this conversation's outline, if there is one that serves."""
        outline = outline_of(messages, keywords)
        if not outline:
            return None
        stencil = self._stencil(outline, messages, add_generation_prompt, keywords)
        return stencil.fill(outline.texts) if stencil else None

    def _stencil(
        self,
        outline: Outline,
        messages: Sequence[Object],
        add_generation_prompt: bool,
        keywords: Mapping[str, Any],
    ) -> Stencil | None:
        key = (add_generation_prompt, *outline.fixed)
        if key not in self._stencils:
            if len(self._stencils) >= _MAX_STENCILS or len(messages) > _MAX_MESSAGES_IN_STENCIL:
                return None

            def run_with_texts(texts: list[Any], join: Join) -> OutputPieces:
                replaced = with_texts(messages, texts)
                return self._run(replaced, None, add_generation_prompt, keywords, join)

            self._stencils[key] = Stencil.trace(len(outline.texts), run_with_texts)
        return self._stencils[key]

    def _run(
        self,
        messages: Sequence[Object],
        tools: Sequence[Object] | None,
        add_generation_prompt: bool,
        keywords: Mapping[str, Any],
        join: Join = "".join,
    ) -> OutputPieces:
        """Run the template in Jinja."""
        template = compile_template(self.source_of(tools))
        copies = list(map(_copy_for_template, messages))
        variables = {
            **self._named_tokens,
            "documents": None,
            **self.arguments,
            **keywords,
            "messages": copies,
            "tools": None if tools is None else list(tools),
            "add_generation_prompt": add_generation_prompt,
        }
        try:
            output = template.run(variables, join)
        except OverLimit as excess:
            raise RunawayTemplateError(
                f"the chat template {self._origin} was stopped, since it {excess} for one "
                "conversation. It seems to loop or grow without end. Mend it, or give another to "
                "--chat-template."
            ) from None
        # Each copy is a distinct object, so its identity tells which message a loop was at.
        indices = {id(message): index for index, message in enumerate(copies)}
        iterations = [(indices.get(id(item)), start) for item, start in output.iterations]
        generation_bounds = output.generation_bounds if template.has_usable_generation_tags else []
        return OutputPieces(output.texts, iterations, generation_bounds)


def _copy_for_template(message: Object) -> Object:
    """Copy a message, with any reasoning under both of the names that templates look for."""
    if message.keys().isdisjoint(REASONING):
        return dict(message)
    reasoning = reasoning_of(message)
    if reasoning is None:
        return dict(message)
    return {"thinking": reasoning, **message, "reasoning_content": reasoning}
