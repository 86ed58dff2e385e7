"""This module reads a tokenizer's chat templates, from the files where transformers keeps them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tokmill.base.errors import quoted
from tokmill.calls.json_values import Object, expect, parsed

# transformers writes 1e30 where a model's length is not set.
_LONGEST_REAL_LENGTH = 10**9
_MAX_FILE_CHARACTERS = 16 << 20  # A config that lists its added tokens can have some megabytes.
_JINJA_TAG = re.compile(r"\{[{%]")
_START_OF_JSON_OBJECT = re.compile(r'\s*\{\s*"')


class TemplateFiles(NamedTuple):
    sources: dict[str, str]  # Jinja source by name; one is always called "default"
    named_tokens: dict[str, str]  # `bos_token` and its like, which a template has as variables
    max_length: int | None  # the model's context, if the config gives it


def read_template_files(
    folder: Path | None, embedded_config: Object | None, given_sources: Mapping[str, str]
) -> TemplateFiles:
    """Read the templates in a tokenizer's folder. Raise ValueError if there is no default one.

    A GGUF file has a config embedded in it, and then nothing in its folder is read. Any
    `given_sources` take the place of all of the tokenizer's templates, which may then be faulty.
    """
    if embedded_config or not folder:
        config = embedded_config or {}
        sources = dict(given_sources) or _templates_in_config(config)
        if "default" not in sources:
            raise ValueError(f"the GGUF file in {folder} has no chat template")
    else:
        config, sources = _read_folder(folder, given_sources)
    return TemplateFiles(sources, _named_tokens(config), _max_length(config))


def read_given_templates(path: Path) -> dict[str, str]:
    """Read the templates in a Jinja file, a JSON config or a model's folder, by name.

    Raise ValueError if there is no default one.
    """
    if _JINJA_TAG.search(str(path)):
        raise ValueError(f"{quoted(str(path))} is a template's text. Give a file that has it")
    try:
        if path.is_dir():
            _, sources = _read_folder(path, {})
            return sources
        text = _read_text(path)
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None

    is_json = path.suffix.lower() == ".json"
    if is_json or (_START_OF_JSON_OBJECT.match(text) and '"chat_template"' in text):
        sources = _templates_in_config(expect(parsed(text, str(path)), dict, str(path)))
        if "default" not in sources:
            raise ValueError(f"{path} has no chat_template, or none that is named default")
        return sources
    if not _JINJA_TAG.search(text):
        raise ValueError(f"{path} is no chat template, since it has no Jinja in it")
    return {"default": text}


def _read_text(path: Path) -> str:
    """Read a file without its byte order mark, and with each line ending as a newline."""
    with path.open(encoding="utf-8-sig") as file:
        text = file.read(_MAX_FILE_CHARACTERS + 1)
    if len(text) > _MAX_FILE_CHARACTERS:
        raise ValueError(f"{path} is too large to be a chat template or a tokenizer's config")
    return text


def _read_folder(folder: Path, given_sources: Mapping[str, str]) -> tuple[Object, dict[str, str]]:
    """Return a folder's config and its templates."""
    try:
        config = _read_json(folder / "tokenizer_config.json")
        sources = (
            dict(given_sources)
            or _templates_in_jinja_files(folder)
            or _templates_in_config(config)
            or _templates_in_config(_read_json(folder / "chat_template.json"))
        )
        if "added_tokens_decoder" not in config:  # An older folder keeps its named tokens apart.
            config |= _read_json(folder / "special_tokens_map.json")
    except (OSError, UnicodeDecodeError) as error:
        raise ValueError(f"the chat template in {folder} cannot be read: {error}") from None
    if "default" not in sources:
        raise ValueError(
            f"{folder} has no chat template, in chat_template.jinja or tokenizer_config.json"
        )
    return config, sources


def _read_json(path: Path) -> Object:
    """Return the object in a JSON file, or an empty one if there is no such file."""
    if not path.exists():
        return {}
    return expect(parsed(path.read_bytes(), str(path)), dict, str(path))


def _templates_in_jinja_files(folder: Path) -> dict[str, str]:
    paths = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    paths["default"] = folder / "chat_template.jinja"
    return {name: _read_text(path) for name, path in paths.items() if path.exists()}


def _templates_in_config(config: Object) -> dict[str, str]:
    """Read `chat_template`, which is either one template or a list of named ones."""
    given = config.get("chat_template") or []
    if isinstance(given, str):
        return {"default": given}
    sources = {}
    for item in expect(given, list, "chat_template"):
        entry = expect(item, dict, "a chat_template")
        sources[str(entry.get("name"))] = expect(entry.get("template"), str, "template")
    return sources


def _named_tokens(config: Object) -> dict[str, str]:
    given = {name: value for name, value in config.items() if name.endswith("_token")}
    extra = config.get("extra_special_tokens")
    if isinstance(extra, dict):
        given |= extra
    tokens = {}
    for name, value in given.items():
        # A token is stored as its text, or as an object that has the text for its content.
        text = value.get("content") if isinstance(value, dict) else value
        if isinstance(text, str):
            tokens[name] = text
    return tokens


def _max_length(config: Object) -> int | None:
    length = config.get("model_max_length")
    if isinstance(length, int) and 0 < length <= _LONGEST_REAL_LENGTH:
        return length
    return None
