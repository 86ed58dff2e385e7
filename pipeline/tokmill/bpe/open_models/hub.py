"""This module fetches a model's tokenizer files from the Hugging Face hub."""

import contextlib
import logging
from pathlib import Path
from typing import Any

from tokmill.bpe.open_models.formats import FILE_NAMES

_SIDECARS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
_NAMED_TEMPLATES = "additional_chat_templates/*.jinja"
_MOST_WORDS_OF_A_CAUSE = 40
_log = logging.getLogger(__name__)


def download(spec: str) -> Path:
    """Fetch the tokenizer of `owner/name` or `owner/name@revision`, and return its file's path.

    Its sidecars are put beside it. What is in the hub's cache is used as it is: a scheduled job
    needs no network, and its tokenizer does not change under it.
    """
    try:
        import huggingface_hub
    except ImportError:
        raise ValueError(
            f"{spec} is not a file. If it is a hub id, install tokmill's `hub` extra to fetch it."
        ) from None
    name, _, revision = spec.partition("@")
    repository = _HubRepository(huggingface_hub, name)
    try:
        tokenizer_file = repository.fetch_tokenizer(revision or None)
        repository.fetch_sidecars(tokenizer_file)
    except Exception as error:  # the hub's HTTP client has errors of its own, by version
        cause = " ".join(str(error).split()[:_MOST_WORDS_OF_A_CAUSE])
        raise ValueError(f"{spec} is not a file, and the hub did not give it: {cause}") from None
    return tokenizer_file


class _HubRepository:
    """The library's LocalEntryNotFoundError means that the hub cannot be reached."""

    def __init__(self, hub: Any, name: str) -> None:
        self._hub = hub
        self._name = name

    def fetch_tokenizer(self, revision: str | None) -> Path:
        for file_name in FILE_NAMES:
            if path := self._fetch(file_name, revision):
                return path
        raise FileNotFoundError(f"the model has none of {', '.join(FILE_NAMES)}")

    def fetch_sidecars(self, tokenizer_file: Path) -> None:
        """Fetch the other files from the tokenizer's commit. Offline, make do with the cache."""
        commit = tokenizer_file.parent.name
        # The named templates are fetched first, so a cache that knows of these has them too.
        if all(self._in_cache(file_name, commit) is not None for file_name in _SIDECARS):
            return
        self._fetch_named_templates(tokenizer_file, commit)
        for file_name in _SIDECARS:
            with contextlib.suppress(self._hub.errors.LocalEntryNotFoundError):
                self._fetch(file_name, commit)

    def _fetch_named_templates(self, tokenizer_file: Path, commit: str) -> None:
        patterns = [_NAMED_TEMPLATES, tokenizer_file.name]  # the library warns if no file matches
        try:
            self._hub.snapshot_download(self._name, revision=commit, allow_patterns=patterns)
        except self._hub.errors.LocalEntryNotFoundError:
            pass
        except self._hub.errors.HfHubHTTPError:  # some mirrors serve files, but list none
            _log.warning(
                "The hub would not list the files of %s, so its additional_chat_templates were not "
                "fetched. If it has any, download the model's folder and give its path.",
                self._name,
            )

    def _fetch(self, file_name: str, revision: str | None) -> Path | None:
        """Return the file's path, or None if the model has no such file."""
        cached = self._in_cache(file_name, revision)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None
        try:
            return Path(self._hub.hf_hub_download(self._name, file_name, revision=revision))
        except self._hub.errors.LocalEntryNotFoundError:  # a subclass of the next
            raise
        except self._hub.errors.EntryNotFoundError:
            return None

    def _in_cache(self, file_name: str, revision: str | None) -> object:
        """Return a path, or a mark that the model has no such file, or None if that is unknown."""
        return self._hub.try_to_load_from_cache(self._name, file_name, revision=revision)
