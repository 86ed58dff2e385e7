"""`tokenize` warns of pieces that a model cannot read, and of a mix that mixes nothing."""

import shutil
from pathlib import Path

import pytest

from tests.files import write_jsonl
from tests.oracles import ROOT
from tests.training.models import write_model


@pytest.fixture
def tokenize(tokmill_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("web", "code"):
        write_jsonl(Path(f"data/{name}/{name}.jsonl"), [name])
    return lambda *more: tokmill_cli("tokenize", *more, "-o", "out", "--overwrite")


@pytest.mark.parametrize(("model", "limit"), [("model", 512), ("text-embedding-3-small", 8192)])
def test_pieces_over_the_limit_of_the_model(tokenize, model, limit):
    write_model(Path("model"), model_max_length=512)
    command = ("data", "-t", model)
    too_long = f"--max-tokens={limit + 1}"
    assert f"over the {limit:,} tokens" in tokenize(*command, too_long, "--overflow=split").stderr
    assert not tokenize(*command, f"--max-tokens={limit}", "--overflow=split").stderr
    assert not tokenize(*command, too_long).stderr


def test_a_mix_of_one_source(tokenize):
    said = tokenize("data/web", "data/code", "--mix=_dir").stderr
    assert "only one source, '.'" in said
    assert "their parent folder" in said
    assert not tokenize("data", "--mix=_dir").stderr
    assert not tokenize("data", "--mix=_dir", "--share=web=1", "--share=code=0").stderr


def test_pieces_are_not_counted_if_old_rows_lack_their_count(tokmill_cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/released/format-2/tokenize", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("in/a.jsonl").unlink()
    flags = ("--keep=id", "--eos", "--max-tokens=4", "--overflow=split", "--missing=keep")
    summary = tokmill_cli("tokenize", "in", *flags, "-o", "out", "--json").summary
    assert summary["outdated_rows"]
    assert "pieces" not in summary["totals"]
