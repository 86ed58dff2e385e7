"""A job that uses a tokenizer describes it in its summary, in a field named `tokenizer`."""

from typing import TYPE_CHECKING, Self

import msgspec

from tokmill.runner.totals.summary import Summary

if TYPE_CHECKING:
    from tokmill.bpe.encoding import Encoding


class TokenizerDescription(msgspec.Struct, kw_only=True):
    name: str
    engine: str
    engine_reason: str | None  # why a faster engine could not be used
    fingerprint: str  # of the tokenizer's contents

    @classmethod
    def of(cls, encoding: "Encoding") -> Self:
        return cls(
            name=encoding.name,
            engine=encoding.engine.name,
            engine_reason=encoding.engine.reason,
            fingerprint=encoding.fingerprint,
        )


def tokenizer_of(summary: Summary) -> TokenizerDescription | None:
    """Return the tokenizer that any job's summary describes, if it has one."""
    tokenizer = getattr(summary, "tokenizer", None)
    return tokenizer if isinstance(tokenizer, TokenizerDescription) else None
