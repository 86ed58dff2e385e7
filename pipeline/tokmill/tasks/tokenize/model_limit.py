"""This module finds how many tokens a model reads at once, so that pieces can be held to that."""

import contextlib

import numpy as np

from tokmill.bpe.encoding import Encoding
from tokmill.inputs.timestamps import SECOND
from tokmill.tasks.tokenize import TokenizeOptions


def warnings_about_limit(options: TokenizeOptions, encoding: Encoding, now: int) -> list[str]:
    """Warn if pieces may be too long for the model. `now` is as `Times` has them."""
    if options.overflow != "split" or not options.max_tokens:
        return []
    limit = _limit_in_config(encoding) or _published_limit(options.tokenizer, encoding, now)
    if limit is None or options.max_tokens <= limit:
        return []
    return [
        f"--max-tokens {options.max_tokens} is over the {limit:,} tokens that this model reads, "
        f"so it may refuse a piece or cut it short. Give --max-tokens {limit} or less."
    ]


def _limit_in_config(encoding: Encoding) -> int | None:
    from tokmill.prompts.template_files import read_template_files  # only --overflow split needs it

    any_template = {"default": ""}  # so that the model need have none
    with contextlib.suppress(ValueError):
        files = read_template_files(encoding.folder, encoding.embedded_config, any_template)
        return files.max_length
    return None


def _published_limit(name: str, encoding: Encoding, now: int) -> int | None:
    if name.lower() == encoding.name.lower():  # An encoding or a file keeps its own name.
        return None
    from tokmill.prices.input_price import input_price  # most runs name no model

    price = input_price(name, np.ones(1, np.int64), now // SECOND)
    return price.window if price else None
