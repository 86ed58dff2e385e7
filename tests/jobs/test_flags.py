"""These tests give a flag more than once."""

import pytest

from tests.files import write_jsonl


@pytest.fixture
def path(tmp_path):
    return write_jsonl(tmp_path / "a.jsonl", ["a", "b", "c"])


def test_the_last_value_counts_with_a_warning(count, path):
    ran = count(path, "--head", 1, "--head=2")
    assert ran.summary["rows"] == 2
    assert ran.stderr == "--head is given twice. Only the last counts: 2\n"


def test_the_same_value_twice_gets_no_warning(count, path):
    ran = count(path, "--head", 2, "--head", 2, "--on-bad-row", "skip", "--on-bad-row", "skip")
    assert ran.summary["rows"] == 2
    assert not ran.stderr


def test_a_job_that_reads_one_column_refuses_two(tokmill_cli, path):
    tokmill_cli("tokenize", path, "-c", "a", "--column", "b").refused(2, "once for each")


def test_a_field_cannot_be_mapped_to_two_columns(tokmill_cli, path):
    ran = tokmill_cli("chat", path, "--map", "model=a", "--map", "Model = b")
    ran.refused(2, "two paths for model: a and b")
