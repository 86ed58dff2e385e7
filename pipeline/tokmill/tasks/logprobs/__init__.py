"""This module has the options of `logprobs`, and its function. The work starts in job.py."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tokmill.base import options
from tokmill.base.errors import UsageError
from tokmill.runner.function import job_function
from tokmill.runner.options import RunOptions
from tokmill.tasks.common_options import (
    column_option,
    map_option,
    mapped_paths,
    shape_option,
    tokenizer_option,
)
from tokmill.tasks.logprobs.dump_names import ColumnOrDump, column_or_dump

if TYPE_CHECKING:
    from tokmill.runner.job import Job


class LogprobsOptions(RunOptions):
    """Score logits or logged logprobs: perplexity, top K, and the KL of a second model."""

    job_name = "logprobs"
    examples = (
        "tokmill logprobs f16.kld --against q4_0.kld --budget mean_kl=0.05",
        "tokmill logprobs dump.safetensors --token-column labels --shift",
    )

    column: options.Text = column_option(
        "The column of logits, or of responses with logprobs.", default="logits"
    )
    shape: options.OptionalText = shape_option()
    map: options.Option[Mapping[str, Any] | str | list[str], tuple[str, ...]] = map_option(
        "response or id"
    )
    token_column: ColumnOrDump = column_or_dump(
        "The id of the token that each row predicts, which is the next token and not the row's "
        "input. Name a column, a .npy file, FILE.safetensors[:TENSOR], or a FOLDER/ with a dump "
        "for each input."
    )
    shift: options.Switch = options.switch(
        "Score each position of a dump on the next token of its sequence. Give this if the tokens "
        "are the model's inputs or labels, as Transformers has them."
    )
    vocab_size: options.OptionalInteger = options.integer(
        "N",
        "Use only the first N logits of both models, and take the rest for padding. For logged "
        "responses, this gives the entropy an upper bound.",
        least=1,
        most=2**31,
    )
    ignore_id: options.OptionalInteger = options.integer(
        "ID", "Count rows with this token id as null, such as the -100 of Transformers' labels."
    )
    against: ColumnOrDump = column_or_dump(
        "The logits of a second model to compare with, such as a draft or a quantized copy: a "
        "column, a dump or a .kld file. For logged responses, the column of that model's responses."
    )
    top_k: options.Integer = options.integer(
        "K", "How many of the most probable tokens to list for each row.", least=0, default=5
    )
    temperature: options.Number = options.number(
        "T", "Divide the logits of both models by this.", default=1.0
    )
    tokenizer: options.OptionalText = tokenizer_option(
        "Add the text of tokens, from this tokenizer"
    )

    def check(self) -> None:
        super().check()
        mapped_paths(self.map)  # refuses two paths for one field
        if self.ignore_id is not None and not self.token_column:
            raise UsageError("--ignore-id needs a --token-column.")
        if self.shift and not self.token_column:
            raise UsageError("--shift needs a --token-column, such as labels or input_ids.")

    def job(self) -> "Job":
        from tokmill.tasks.logprobs.job import LogprobsJob

        return LogprobsJob(self)


logprobs = job_function(LogprobsOptions)
