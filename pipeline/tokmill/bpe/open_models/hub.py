"""A model's tokenizer files from the Hugging Face hub."""

import contextlib
from pathlib import Path

_OPTIONAL_FILES = ("tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")


def download(spec: str) -> Path:
    """The tokenizer.json of `owner/name` or `owner/name@revision`.

    What is in the hub's cache is used as it is: a scheduled job needs no network, and its
    tokenizer does not change under it.
    """
    try:
        import huggingface_hub as hub
    except ImportError:
        raise ValueError(f"{spec} is not a file. A hub id needs tokmill's `hub` extra.") from None
    repository, _, revision = spec.partition("@")

    def fetch(name: str, revision: str | None) -> Path | None:
        cached = hub.try_to_load_from_cache(repository, name, revision=revision)
        if cached is None:
            return Path(hub.hf_hub_download(repository, name, revision=revision))
        return Path(cached) if isinstance(cached, str) else None  # else it is known to be absent

    try:
        if not (path := fetch("tokenizer.json", revision or None)):
            raise FileNotFoundError("it has no tokenizer.json")
        for name in _OPTIONAL_FILES:
            with contextlib.suppress(hub.errors.EntryNotFoundError):
                fetch(name, path.parent.name)  # the folder is named for its commit
    except Exception as error:  # the hub's HTTP client has errors of its own, by version
        cause = " ".join(str(error).split()[:40])
        raise ValueError(f"{spec} is not a file, and the hub did not give it: {cause}") from None
    return path
