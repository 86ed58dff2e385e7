"""A tokenizer as the kernels run it, whichever file it was read from."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from tokmill.bpe import unicode
from tokmill.bpe.byte_level import patterns
from tokmill.bpe.encoding import engine_for_splits
from tokmill.bpe.engine import Engine, KernelEngine
from tokmill.bpe.kernels.joins import NO_JOINS, Joins
from tokmill.bpe.kernels.split import without_pattern
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.bpe.preparing import normal_forms
from tokmill.bpe.preparing.engine import PreparedEngine
from tokmill.bpe.preparing.normalizing import NormalForm
from tokmill.bpe.preparing.steps import Steps
from tokmill.bpe.tables import Tables, cached_tables

NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}


class UnsupportedError(Exception):
    """Names a feature that the kernels do not implement."""


class Description(NamedTuple):
    vocabulary: Vocabulary
    steps: Steps
    splits: Sequence[patterns.Split] = ()
    joins: Joins = NO_JOINS  # in place of the splits


class Facts(NamedTuple):
    """What else a file says of its tokenizer."""

    fingerprint: str
    start_token: str | None = None
    end_token: str | None = None


class Loaded(NamedTuple):
    engine: Engine
    special_ids: dict[str, int]
    facts: Facts


def load_described(source_hash: str, read: Callable[[], tuple[Description, Facts]]) -> Loaded:
    """`read` is called only if the disk cache has nothing for `source_hash`."""

    def build() -> Tables:
        (vocabulary, steps, splits, joins), facts = read()
        settings = msgspec.json.encode((steps, splits, joins.odd_symbol, facts))
        others: dict[str, np.ndarray] = {
            "settings": np.frombuffer(settings, np.uint8),
            "joined_pairs": joins.pairs,
            "joined_kinds": joins.kinds,
        }
        return Tables(vocabulary, others | normal_forms.tables_of(steps.normal_form).by_name())

    vocabulary, others = cached_tables(source_hash + unicode.VERSION, build)
    steps, splits, odd_symbol, facts = msgspec.json.decode(
        others["settings"].data, type=tuple[Steps, list[patterns.Split], int, Facts]
    )
    joins = Joins(others["joined_pairs"], others["joined_kinds"], odd_symbol)
    if len(joins.pairs):
        inner: Engine = KernelEngine(vocabulary, without_pattern(joins))
    else:
        inner = engine_for_splits(vocabulary, splits)

    @functools.cache
    def dropping() -> Engine:
        from tokmill.bpe.matching.engine import RegexEngine

        return RegexEngine(vocabulary, splits, steps.dropped_bytes, steps.dropped_bytes_divide)

    form = NormalForm.taken_from(others)
    engine = PreparedEngine(inner, steps, form, dropping if steps.dropped_bytes else None)
    return Loaded(engine, {t.content: t.id for t in steps.added_tokens if t.special}, facts)
