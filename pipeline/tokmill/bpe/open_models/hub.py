"""A model's tokenizer files from the Hugging Face hub."""

import contextlib
import logging
from pathlib import Path

from tokmill.bpe.open_models.formats import FILE_NAMES

_OPTIONAL_FILES = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
_TEMPLATES = "additional_chat_templates/*.jinja"
_log = logging.getLogger(__name__)


def download(spec: str) -> Path:
    """The tokenizer's file of `owner/name` or `owner/name@revision`, with the others beside it.

    What is in the hub's cache is used as it is: a scheduled job needs no network, and its
    tokenizer does not change under it.
    """
    try:
        import huggingface_hub as hub
    except ImportError:
        raise ValueError(f"{spec} is not a file. A hub id needs tokmill's `hub` extra.") from None
    repository, _, revision = spec.partition("@")

    def in_cache(name: str, revision: str | None) -> object:
        """A path, or a mark that the model has no such file, or None if that is not known."""
        return hub.try_to_load_from_cache(repository, name, revision=revision)

    def fetch(name: str, revision: str | None) -> Path | None:
        if (cached := in_cache(name, revision)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        try:
            return Path(hub.hf_hub_download(repository, name, revision=revision))
        except hub.errors.LocalEntryNotFoundError:  # the hub cannot be reached
            raise
        except hub.errors.EntryNotFoundError:
            return None

    try:
        if not (path := next(filter(None, (fetch(n, revision or None) for n in FILE_NAMES)), None)):
            raise FileNotFoundError(f"it has none of {', '.join(FILE_NAMES)}")
        commit = path.parent.name
        # The files that are asked for by name come last, so that they mark a whole download.
        if any(in_cache(name, commit) is None for name in _OPTIONAL_FILES):
            patterns = [_TEMPLATES, path.name]  # the library warns if no file matches
            try:
                with contextlib.suppress(hub.errors.LocalEntryNotFoundError):
                    hub.snapshot_download(repository, revision=commit, allow_patterns=patterns)
            except hub.errors.HfHubHTTPError:  # some mirrors serve files, but list none
                _log.warning(
                    "The hub does not list the files of %s. If it has any in "
                    "additional_chat_templates, download the model's folder and give that.",
                    repository,
                )
            for name in _OPTIONAL_FILES:
                with contextlib.suppress(hub.errors.LocalEntryNotFoundError):
                    fetch(name, commit)
    except Exception as error:  # the hub's HTTP client has errors of its own, by version
        cause = " ".join(str(error).split()[:40])
        raise ValueError(f"{spec} is not a file, and the hub did not give it: {cause}") from None
    return path
