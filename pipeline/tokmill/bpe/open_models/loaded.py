"""This module turns a `Description` into an engine, by way of the disk cache."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from tokmill.bpe import unicode
from tokmill.bpe.byte_level.engines import engine_for_splits
from tokmill.bpe.byte_level.patterns import Split
from tokmill.bpe.description import Description
from tokmill.bpe.engine import EncodingEngine
from tokmill.bpe.kernel_engine import KernelEngine
from tokmill.bpe.kernels.joins import Joins
from tokmill.bpe.kernels.split import without_pattern
from tokmill.bpe.preparing import normal_forms
from tokmill.bpe.preparing.engine import PreparedEngine
from tokmill.bpe.preparing.normalizing import NormalForm
from tokmill.bpe.preparing.steps import Steps
from tokmill.bpe.tables import Tables, cached_tables
from tokmill.bpe.wrapping import Wrapping


class TokenizerFacts(NamedTuple):
    """An `Encoding` needs these from a tokenizer's file, and its engine does not."""

    fingerprint: str
    start_token: str | None = None
    end_token: str | None = None
    wrapping: Wrapping = Wrapping()


class LoadedTokenizer(NamedTuple):
    engine: EncodingEngine
    special_ids: dict[str, int]
    facts: TokenizerFacts


class _CachedSettings(NamedTuple):
    """The disk cache holds only arrays, so these go into one as JSON."""

    steps: Steps
    splits: list[Split]
    odd_symbol: int
    facts: TokenizerFacts


def load_described(
    source_hash: str, describe: Callable[[], tuple[Description, TokenizerFacts]]
) -> LoadedTokenizer:
    """Load a tokenizer. Call `describe` only if the disk cache has nothing for `source_hash`."""
    vocabulary, arrays = cached_tables(
        source_hash + unicode.VERSION, lambda: _as_tables(*describe())
    )
    settings = msgspec.json.decode(arrays["settings"].data, type=_CachedSettings)
    joins = Joins(arrays["joined_pairs"], arrays["joined_kinds"], settings.odd_symbol)
    description = Description(vocabulary, settings.steps, settings.splits, joins)
    engine = _engine_for(description, NormalForm.taken_from(arrays))
    added_tokens = settings.steps.added_tokens
    special_ids = {token.content: token.id for token in added_tokens if token.special}
    return LoadedTokenizer(engine, special_ids, settings.facts)


def _as_tables(description: Description, facts: TokenizerFacts) -> Tables:
    steps = description.steps
    joins = description.joins
    settings = _CachedSettings(steps, list(description.splits), joins.odd_symbol, facts)
    arrays: dict[str, np.ndarray] = {
        "settings": np.frombuffer(msgspec.json.encode(settings), np.uint8),
        "joined_pairs": joins.pairs,
        "joined_kinds": joins.kinds,
        **normal_forms.tables_of(steps.normal_form).by_name(),
    }
    return Tables(description.vocabulary, arrays)


def _engine_for(description: Description, form: NormalForm) -> EncodingEngine:
    vocabulary, steps, splits, joins = description
    inner: EncodingEngine
    if len(joins.pairs):
        inner = KernelEngine(vocabulary, without_pattern(joins))
    else:
        inner = engine_for_splits(vocabulary, splits)
    if not steps.dropped_bytes:
        return PreparedEngine(inner, steps, form)

    # Text with such a byte is rare, so its engine is imported and made only when some comes.
    @functools.cache
    def dropping_engine() -> EncodingEngine:
        from tokmill.bpe.matching.engine import RegexEngine

        return RegexEngine(vocabulary, splits, steps.dropped_bytes, steps.dropped_bytes_divide)

    return PreparedEngine(inner, steps, form, dropping_engine)
