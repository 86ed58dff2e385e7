"""A ledger keeps under 150 bytes for a call."""

import pytest

from benchmarks import ledger, transcripts

MOST_BYTES = 150


def bytes_for_a_call(tokmill_cli, source, out, *options):
    summary = tokmill_cli("chat", source, "-o", out, *ledger.BILL_FLAGS, *options).summary
    return ledger.bytes_in(out) / summary["totals"]["calls"]


def test_transcripts(tokmill_cli, tmp_path, monkeypatch):
    """These have eleven lines for a call, and most of their files have under ten calls."""
    monkeypatch.setattr(transcripts, "SESSIONS", 30)
    transcripts.write_transcripts(tmp_path / "in")
    assert bytes_for_a_call(tokmill_cli, tmp_path / "in", tmp_path / "out") < MOST_BYTES


@pytest.mark.parametrize("options", [(), ("--map", "id=call")])
def test_rows_of_usage(tokmill_cli, tmp_path, options):
    ledger.write_usage(tmp_path / "in.jsonl", rows=3000)
    assert (
        bytes_for_a_call(tokmill_cli, tmp_path / "in.jsonl", tmp_path / "out", *options)
        < MOST_BYTES
    )
