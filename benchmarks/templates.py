"""This suite checks that nothing vanishes under any chat template of a folder. It times nothing."""

import logging
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.harness import folder_from, print_table
from tests import apart

_CONVERSATIONS = 400
_OPTIONS = {
    "`--labels assistant`": {"labels": "assistant"},
    "`--labels last --turns all`": {"labels": "last", "turns": "all"},
}
_FATES = ("whole", "noted", "refused")


def run(samples: int) -> None:
    paths = sorted(folder_from("TOKMILL_TEST_TEMPLATES").glob("*.jinja"))
    apart.use(apart.TRANSFORMERS)  # The small model is trained with its `tokenizers`.
    from tests.training import marked_words

    logging.getLogger("tokmill").setLevel(logging.ERROR)
    fates: dict[str, Counter[str]] = {flags: Counter() for flags in _OPTIONS}
    for seed, path in enumerate(paths):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            model = marked_words.model_with(path.read_text("utf-8"), folder / "model")
            for flags, options in _OPTIONS.items():
                found, _ = marked_words.check(model, folder, _CONVERSATIONS, seed, **options)
                fates[flags] += found
    rows = [[flags, *(f"{found[fate]:,}" for fate in _FATES)] for flags, found in fates.items()]
    title = f"{_CONVERSATIONS} conversations of marked words under each of {len(paths)} templates"
    print_table(title, ["flags", *_FATES], rows)
