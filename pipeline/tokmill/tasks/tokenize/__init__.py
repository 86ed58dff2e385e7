"""This module has the options of `tokenize`, and its function. The work is in job.py."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tokmill.base import options
from tokmill.base.errors import UsageError, quoted
from tokmill.runner.function import job_function
from tokmill.runner.options import RunOptions
from tokmill.tasks.common_options import (
    column_option,
    map_option,
    mapped_paths,
    shape_option,
    tokenizer_option,
)
from tokmill.tasks.special_token_options import SpecialTokenOptions
from tokmill.tasks.template_options import TemplateOptions
from tokmill.tasks.tokenize.mix_options import MixOptions

if TYPE_CHECKING:
    from tokmill.runner.job import Job


def _parse_share(text: str) -> float:
    fault = ValueError(f"takes a share between 0 and 1, such as 0.01 or 1%, not {quoted(text)}")
    try:
        share = float(text.removesuffix("%"))
    except ValueError:
        raise fault from None
    if text.endswith("%"):
        share /= 100
    if not 0 < share < 1:
        raise fault
    return share


class TokenizeOptions(MixOptions, TemplateOptions, SpecialTokenOptions, RunOptions):
    """Write the token ids of a text column, or the ids and labels of conversations."""

    job_name = "tokenize"
    examples = (
        "tokmill tokenize corpus/ -t gpt2 --format megatron --eos --shuffle --out tokens",
        "tokmill tokenize chats.jsonl -t Qwen/Qwen3-8B --labels assistant --out sft",
    )

    column: options.Text = column_option(
        "The column of text. With --labels, conversations are found without it.", default="text"
    )
    tokenizer: options.Text = tokenizer_option(default="o200k_base")
    format: options.Text = options.choice(
        ("parquet", "megatron", "bin"),
        "Where the ids go: to a list column in rows/ (parquet), to tokens.bin with the index "
        "tokens.idx (megatron), or to a flat tokens.bin (bin).",
        default="parquet",
    )
    labels: options.OptionalText = options.choice(
        ("assistant", "last", "all"),
        "Read conversations, put them through the tokenizer's chat template, and label the tokens "
        "of each of the assistant's turns, of its last one, or all tokens.",
    )
    turns: options.Text = options.choice(
        ("last", "all"),
        "With all, write a sequence for each of the assistant's turns, which ends with that turn "
        "and labels only it. So each turn's reasoning is trained as it was generated.",
        default="last",
    )
    ignore_key: options.Several[str] = options.repeatable(
        options.text(
            "KEY",
            "A column, or a key of a message, that is neither a mask nor part of the conversation.",
        )
    )
    excerpts: options.Switch = options.switch(
        "Quote the first conversation in the stored summary and the report.",
        decides_results=False,
    )
    shape: options.OptionalText = shape_option()
    map: options.Option[Mapping[str, Any] | str | list[str], tuple[str, ...]] = map_option(
        "messages, prompt or completion"
    )
    max_tokens: options.OptionalInteger = options.integer(
        "N", "The most tokens that a sequence may have, with its special tokens.", least=1
    )
    overflow: options.Text = options.choice(
        ("drop", "truncate", "split"),
        "What becomes of a sequence that is over --max-tokens: it is left out, loses its end, or "
        "is cut into pieces.",
        default="drop",
    )
    overlap: options.Integer = options.integer(
        "N",
        "With --overflow split, start each piece with up to N tokens of the piece before it.",
        least=0,
        default=0,
    )
    validation: options.Option[float | str | None, float | None] = options.text(
        "SHARE",
        "Hold out about this share of the documents for validation. A hash of its contents decides "
        "each one's side.",
        parse=_parse_share,
    )
    shuffle: options.Switch = options.switch(
        "Write the sequences in a random order, which --seed decides.", decides_results=False
    )
    shard_tokens: options.OptionalInteger = options.integer(
        "N",
        "Write numbered files of whole sequences, with at most N tokens each.",
        least=1,
        decides_results=False,
    )

    def check(self) -> None:
        super().check()
        mapped_paths(self.map)  # refuses a malformed one
        if (self.shape or self.map) and not self.labels:
            raise UsageError(
                "--shape and --map are for conversations, which --labels asks for. For plain text, "
                "name its column with --column."
            )
        if not self.labels:
            self.refuse_template_options("is for conversations, which --labels asks for")
        if self.ignore_key and not self.labels:
            raise UsageError("--ignore-key is for conversations, which --labels asks for.")
        if self.turns == "all" and self.labels not in ("last", "assistant"):
            raise UsageError(
                "--turns all writes a sequence for each turn, and labels only that turn. "
                "Give --labels last."
            )
        if self.overflow != "drop" and not self.max_tokens:
            raise UsageError(f"--overflow {self.overflow} needs --max-tokens.")
        if self.overlap and self.overflow != "split":
            raise UsageError("--overlap is for the pieces of --overflow split. Give that too.")
        if self.labels and self.overflow == "split":
            raise UsageError(
                "--overflow split would part a reply from its prompt. With --labels, give drop or "
                "truncate."
            )
        if self.labels and self.format != "parquet":
            raise UsageError(
                f"--format {self.format} has no place for labels, which only parquet can hold. "
                "Leave --format out."
            )

    def parses_special_tokens(self) -> bool:
        """A chat template writes special tokens as text, so --labels always parses them."""
        return bool(self.labels) or super().parses_special_tokens()

    def job(self) -> "Job":
        from tokmill.tasks.tokenize.job import Tokenize

        return Tokenize(self)


tokenize = job_function(TokenizeOptions)
