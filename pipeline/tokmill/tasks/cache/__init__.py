"""This module has the options of `cache`, and its function. The work starts in job.py."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from tokmill.base import options
from tokmill.base.errors import UsageError, quoted
from tokmill.runner.function import job_function
from tokmill.runner.options import RunOptions
from tokmill.tasks.common_options import column_option, map_option, shape_option, tokenizer_option
from tokmill.tasks.template_options import TemplateOptions

if TYPE_CHECKING:
    from tokmill.runner.job import Job

DEFAULT_BLOCK_SIZES = {"vllm": 16, "sglang": 1}  # Its keys are the self-hosted policies.

_PLAIN_NUMBER = r"\d{1,15}(?:\.\d{1,9})?"
_GROUPED_NUMBER = r"\d{1,3}(?:[,_]\d{3}){1,4}"
_CAPACITY = rf"(?P<number>{_PLAIN_NUMBER}|{_GROUPED_NUMBER}) ?(?P<suffix>[kmb]?)"
_POWERS_OF_TEN = {"": 0, "k": 3, "m": 6, "b": 9}
_LARGEST_CAPACITY = 10**15


def _parse_capacity(text: str) -> int:
    if match := re.fullmatch(_CAPACITY, text.strip().lower()):
        number = Decimal(match["number"].replace(",", ""))
        tokens = number.scaleb(_POWERS_OF_TEN[match["suffix"]])
        if tokens % 1 == 0 and tokens <= _LARGEST_CAPACITY:
            return int(tokens)
    raise ValueError(f"takes a number of tokens, such as 250000 or 1.5M, not {quoted(text)}")


class CacheOptions(TemplateOptions, RunOptions):
    """Estimate from logs what prefix caching would save, and find what breaks it.

    Reads logged calls, conversations, Mooncake traces, or --prompt-column.
    """

    job_name = "cache"
    examples = (
        "tokmill cache requests.jsonl --tokenizer Qwen/Qwen3-8B --capacity 500k",
        "tokmill cache logs/ --policy anthropic --time-column timestamp --excerpts",
    )

    policy: options.Text = options.choice(
        (*DEFAULT_BLOCK_SIZES, "openai", "anthropic"),
        "Whose cache to replay the requests through.",
        default="vllm",
        decides_results=False,  # Both self-hosted policies can replay the same stored ids.
    )
    capacity: options.Several[int] = options.repeatable(
        options.text(
            "TOKENS",
            "The size of a self-hosted cache, as in 500k. If several are given, rows and totals "
            "are for the first. By default, there is no limit.",
            parse=_parse_capacity,
            decides_results=False,
        )
    )
    block_size: options.OptionalInteger = options.integer(
        "N",
        "The tokens in a block of a self-hosted cache, and of a trace. By default, 16 for vllm, 1 "
        "for sglang, and 512 in a trace.",
        least=1,
        most=1 << 20,
    )
    partition_by: options.Several[str] = options.repeatable(
        options.text("COL", "Give each value of COL its own cache. Each model always has its own.")
    )
    ttl: options.OptionalText = options.text(
        "TIME", "How long a hosted cache keeps a prefix if the request does not say, as in 10m."
    )
    column: options.OptionalText = column_option(
        "The column of requests or conversations, if it is not recognised."
    )
    shape: options.OptionalText = shape_option()
    map: options.Option[Mapping[str, Any] | str | list[str], tuple[str, ...]] = map_option(
        "request, usage or time"
    )
    prompt_column: options.OptionalText = options.text(
        "COL", "A column of prompts, as text or as lists of token ids, to read in place of calls."
    )
    reply_column: options.OptionalText = options.text(
        "COL", "A column of the replies to those prompts."
    )
    turns: options.Text = options.choice(
        ("last", "all"),
        "Which assistant turns of a conversation to replay as requests.",
        default="last",
    )
    model: options.OptionalText = options.text(
        "NAME", "The model of every row, whatever the row says.", short="-m"
    )
    tokenizer: options.Text = tokenizer_option(
        "A self-hosted model's tokenizer, whose chat template frames conversations",
        default="o200k_base",
    )
    models: options.OptionalText = options.path(
        "FILE", "A TOML file of your own aliases and prices.", decides_results=False
    )
    excerpts: options.Switch = options.switch(
        "Quote the prompts where they break the cache. The quotes also go into the stored summary "
        "and the report.",
        decides_results=False,
    )
    trace: options.OptionalText = options.path(
        "FILE",
        "Write the requests as a Mooncake trace, which holds no text.",
        decides_results=False,
    )

    @property
    def is_hosted(self) -> bool:
        return self.policy not in DEFAULT_BLOCK_SIZES

    def check(self) -> None:
        super().check()
        if self.is_hosted and self.capacity:
            raise UsageError(
                f"--capacity is for --policy vllm or sglang, since {self.policy} states no size "
                "for its cache. Leave it out, or change the policy."
            )
        if not self.is_hosted and self.ttl:
            raise UsageError(
                f"--ttl is for --policy openai or anthropic, since nothing expires in the cache of "
                f"{self.policy}. Leave it out, or change the policy."
            )
        if self.is_hosted:
            self.refuse_template_options(
                f"is for --policy vllm or sglang, since {self.policy} has a framing of its own"
            )
        if self.prompt_column:
            self.refuse_template_options("is for logs, and cannot go with --prompt-column")
        if self.reply_column and not self.prompt_column:
            raise UsageError("--reply-column needs a --prompt-column.")
        flags_for_logs = {
            "--column": self.column,
            "--shape": self.shape,
            "--map": self.map,
            "--turns all": self.turns == "all",
        }
        for flag, is_given in flags_for_logs.items():
            if is_given and self.prompt_column:
                raise UsageError(f"{flag} is for logs, and cannot go with --prompt-column.")
        if self.sample:
            raise UsageError(
                "--sample would leave out the requests that fill the cache for the others. "
                "Use --head, --where or --since."
            )

    def job(self) -> "Job":
        from tokmill.tasks.cache.job import Cache

        return Cache(self)


cache = job_function(CacheOptions)
