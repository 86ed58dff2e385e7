"""The jobs that encode a text column share these options about special tokens.

This is imported for `--help`, so it imports nothing heavy.
"""

from tokmill.base import options


class SpecialTokenOptions(options.Options):
    heading = "Special tokens"

    special_tokens: options.Text = options.choice(
        ("text", "parse"),
        "Whether a special token that is spelt out in the text, such as <|im_end|>, is ordinary "
        "text or that token. Text that a chat template wrote needs parse.",
        default="text",
    )
    bos: options.Switch = options.switch("Put the start token before each document.")
    eos: options.Switch = options.switch("Append the end token to each document.")
    # A job stores the ids of these two, since those decide the results however they are named.
    bos_token: options.OptionalText = options.text(
        "TEXT", "Start with this token in place of the usual one.", decides_results=False
    )
    eos_token: options.OptionalText = options.text(
        "TEXT", "Append this token in place of the usual one.", decides_results=False
    )

    def parses_special_tokens(self) -> bool:
        return self.special_tokens == "parse"
