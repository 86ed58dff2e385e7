"""These tests check what a first run compiles, and what `tokmill compile` refuses.

The tests in tests/installed/ run that command whole.
"""

import errno
import json
import os
import pty
import subprocess
import sys

from tests.files import write_jsonl
from tests.oracles import ROOT
from tokmill.jit import disk_cache
from tokmill.serving.specs import known_drafters, parse_specs
from tokmill.tasks import cache_filling


def test_a_first_bill_from_usage_shows_progress_and_never_makes_an_encoder(tmp_path):
    usage = {"prompt_tokens": 400, "completion_tokens": 0}
    rows = [{"model": model, "usage": usage} for model in ("gpt-4o", "gpt-oss-120b")]
    command = [sys.executable, "-m", "tokmill_jobs", "chat", "--json"]
    env = os.environ | {"TOKMILL_CACHE_DIR": str(tmp_path / "cache"), "TERM": "xterm"}
    screen, terminal = pty.openpty()
    log = write_jsonl(tmp_path / "a.jsonl", rows)
    process = subprocess.Popen([*command, log], stdout=subprocess.PIPE, stderr=terminal, env=env)
    os.close(terminal)
    shown = all_that_is_shown(screen)
    assert json.loads(process.communicate()[0])["totals"]["logged_prompt_tokens"] == 800
    assert b"Compiling kernels" in shown
    assert b" steps" in shown
    stored = {path.name.partition("-")[0] for path in (tmp_path / "cache").iterdir()}
    assert "index_members" in stored
    assert not stored & {"tables", "add_merges", "encode_rows", "encode_text"}


def all_that_is_shown(screen):
    shown = b""
    try:
        while chunk := os.read(screen, 1 << 16):
            shown += chunk
    except OSError:  # Linux raises this once the other end of the terminal is closed
        pass
    os.close(screen)
    return shown


def test_every_drafter_and_every_marked_kernel_is_among_what_is_compiled():
    kernels = cache_filling.entry_points()
    keys = {kernel.key() for kernel in kernels}
    settings = parse_specs([*known_drafters(), "llamacpp-simple+llamacpp-mod"])
    assert {setting.loop.key() for setting in settings} <= keys

    sources = (path.read_text("utf-8") for path in (ROOT / "pipeline").rglob("*.py"))
    marked = sum(source.count("\n@entry_point\n") for source in sources)
    module_level = [kernel for kernel in kernels if "<locals>" not in kernel.__qualname__]
    assert len(module_level) == marked


def test_compile_refuses_a_cpu_that_no_run_would_look_for(tokmill_cli):
    tokmill_cli("compile", "--cpu", "pentium9").refused(2, "pentium9", "native")


def test_compile_fails_where_it_cannot_write(tokmill_cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TOKMILL_CACHE_DIR", str(tmp_path / "file/cache"))
    tokmill_cli("compile").refused(1, "cannot write", tmp_path / "file/cache", "to a folder")


def test_compile_fails_if_the_disk_fills_up(tokmill_cli, tmp_path, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("TOKMILL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk_cache, "replacing", full)
    kernels = [kernel for kernel in cache_filling.entry_points() if kernel.__name__ == "find_lines"]
    monkeypatch.setattr(cache_filling, "entry_points", lambda: kernels)
    tokmill_cli("compile").refused(1, "No space left")
