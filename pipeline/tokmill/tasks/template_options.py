"""The jobs that use a chat template share these options.

This is imported for `--help`, so it imports nothing heavy.
"""

from typing import Any

from tokmill.base import options
from tokmill.base.errors import UsageError
from tokmill.prompts.template_choice import GivenArguments, TemplateChoice, read_arguments


class _Arguments(options.Option[GivenArguments | None, tuple[str, ...]]):
    """The values of a mapping keep their types, so this option reads all of its values at once."""

    def _read_several(self, given: Any) -> tuple[str, ...]:
        return read_arguments(given)


class TemplateOptions(options.Options):
    heading = "Chat template"

    chat_template: options.OptionalText = options.path(
        "FILE",
        "Use this template in place of the tokenizer's own: a Jinja file, or a JSON file that has "
        "a chat_template.",
    )
    template_arg: options.Option[GivenArguments | None, tuple[str, ...]] = _Arguments(
        "Set a variable of the template, as in enable_thinking=false. VALUE is JSON, or else text. "
        "A row's own chat_template_kwargs win.",
        read_arguments,
        default=(),
        metavar="KEY=VALUE",
        repeats=True,
    )

    def deciding_results(self) -> dict[str, Any]:
        """Leave the file's path out. Its contents decide, and a job stores their fingerprint."""
        deciding = super().deciding_results()
        del deciding["chat_template"]
        return deciding

    def template_choice(self) -> TemplateChoice:
        """Read the file of --chat-template. A job does so once, as it may be a pipe."""
        try:
            return TemplateChoice.read(self.chat_template, self.template_arg)
        except ValueError as error:
            raise UsageError(f"--chat-template: {error}.") from None

    def refuse_template_options(self, reason: str) -> None:
        """Refuse these options in a run that uses no template. `reason` follows the flag."""
        if self.chat_template or self.template_arg:
            flag = "--chat-template" if self.chat_template else "--template-arg"
            raise UsageError(f"{flag} {reason}.")
