"""This module defines OpenAI's encodings, whose tables ship in `data/`."""

import gzip
from importlib import resources
from typing import NamedTuple

from tokmill.base.errors import did_you_mean
from tokmill.bpe.byte_level.engines import engine_for_pattern
from tokmill.bpe.byte_level.patterns import PATTERNS
from tokmill.bpe.encoding import Encoding, fingerprint_of
from tokmill.bpe.model_names import encoding_name_for_model
from tokmill.bpe.tables import Tables, cached_tables, parse_ranks, vocabulary_from_ranks

# The SHA-256 of each uncompressed table, as tiktoken pins it.
TABLE_HASHES = {
    "r50k_base": "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930",
    "p50k_base": "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069",
    "cl100k_base": "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
    "o200k_base": "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
}


class _Definition(NamedTuple):
    table: str
    pattern: str
    specials: dict[str, int]  # without their `<|` and `|>`


def _fill_in_middle(first_id: int) -> dict[str, int]:
    return {"fim_prefix": first_id, "fim_middle": first_id + 1, "fim_suffix": first_id + 2}


_GPT2 = {"endoftext": 50256}
_CL100K = {"endoftext": 100257, **_fill_in_middle(100258), "endofprompt": 100276}
_O200K = {"endoftext": 199999, "endofprompt": 200018}
_HARMONY = {
    "startoftext": 199998,
    "return": 200002,
    "constrain": 200003,
    "channel": 200005,
    "start": 200006,
    "end": 200007,
    "message": 200008,
    "call": 200012,
}
_RESERVED = {
    f"reserved_{id_}": id_ for id_ in range(200000, 201088) if id_ not in _HARMONY.values()
}

_DEFINITIONS = {
    "gpt2": _Definition("r50k_base", "r50k", _GPT2),
    "r50k_base": _Definition("r50k_base", "r50k", _GPT2),
    "p50k_base": _Definition("p50k_base", "r50k", _GPT2),
    "p50k_edit": _Definition("p50k_base", "r50k", _GPT2 | _fill_in_middle(50281)),
    "cl100k_base": _Definition("cl100k_base", "cl100k", _CL100K),
    "o200k_base": _Definition("o200k_base", "o200k", _O200K),
    "o200k_harmony": _Definition("o200k_base", "o200k", _O200K | _HARMONY | _RESERVED),
}

_loaded: dict[str, Encoding] = {}


def list_encoding_names() -> list[str]:
    """Return the names that `get_encoding` takes."""
    return list(_DEFINITIONS)


def get_encoding(encoding_name: str) -> Encoding:
    """Return one of OpenAI's encodings. Nothing is downloaded."""
    if not isinstance(encoding_name, str):
        raise ValueError(f"Expected a string in get_encoding, got {type(encoding_name)}")
    if encoding_name not in _DEFINITIONS:
        raise ValueError(
            f"Unknown encoding {encoding_name}.{did_you_mean(encoding_name, _DEFINITIONS, most=3)} "
            f"The encodings are {', '.join(_DEFINITIONS)}."
        )
    if encoding_name not in _loaded:
        # Threads that race may each load it, but all get the first one's.
        _loaded.setdefault(encoding_name, _load(encoding_name))
    return _loaded[encoding_name]


def encoding_for_model(model_name: str) -> Encoding:
    """Return the encoding of one of OpenAI's models. Raise KeyError for an unknown name."""
    return get_encoding(encoding_name_for_model(model_name))


def read_table(table: str) -> bytes:
    """Return the content of one of the rank files in the package."""
    path = resources.files("tokmill.bpe") / f"data/{table}.tiktoken.gz"
    return gzip.decompress(path.read_bytes())


def _load(name: str) -> Encoding:
    definition = _DEFINITIONS[name]

    def build() -> Tables:
        ranks = parse_ranks(read_table(definition.table))
        return Tables(vocabulary_from_ranks(ranks), others={})

    table_hash = TABLE_HASHES[definition.table]
    vocabulary = cached_tables(table_hash, build).vocabulary
    regex = PATTERNS[definition.pattern].regex
    specials = {f"<|{token}|>": id_ for token, id_ in definition.specials.items()}
    return Encoding._from_engine(
        name,
        engine_for_pattern(vocabulary, regex),
        special_tokens=specials,
        fingerprint=fingerprint_of(table_hash, regex, specials),
        pat_str=regex,
        reload=(get_encoding, (name,)),
    )
