import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from tests import apart, oracles

apart.use(apart.FROZEN_PRICES)
if not os.environ.get("TOKMILL_TEST_OWN_TOKENIZERS"):
    apart.use(apart.TRANSFORMERS)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Tests leave the user's own cache alone.
os.environ.setdefault("TOKMILL_CACHE_DIR", str(oracles.BUILD / "test-cache"))


class Ran(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def summary(self):
        assert self.status in (0, 3), self.stderr
        return json.loads(self.stdout)

    def refused(self, status, *words):
        """Check for that status, and for one line of error that has all these words."""
        assert self.status == status, self.stderr
        (line,) = [line for line in self.stderr.splitlines() if line.startswith("Error: ")]
        assert all(str(word) in line for word in words), line
        assert "Traceback" not in self.stderr


@pytest.fixture
def tokmill_cli():
    """Runs the command in this process. An exception that would be a traceback fails the test."""
    from tokmill_jobs.cli import cli

    def run(*arguments):
        result = CliRunner().invoke(cli, [str(a) for a in arguments], catch_exceptions=False)
        return Ran(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture(scope="session")
def reference_data():
    """The folder of other people's requests and replies, which is not part of the project."""
    folder = os.environ.get("TOKMILL_REFERENCE_DATA")
    if not folder:
        pytest.skip("TOKMILL_REFERENCE_DATA does not name the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def open_tokenizers():
    """A folder for each open model, by the names in tests/fetch_tokenizers.py."""
    folder = os.environ.get("TOKMILL_TEST_TOKENIZERS")
    if not folder:
        pytest.skip("TOKMILL_TEST_TOKENIZERS is not set; `make test-all` fetches the tokenizers")
    return Path(folder)


@pytest.fixture
def count(tokmill_cli, tmp_path, monkeypatch):
    """`tokmill count --json`, run from the test's own folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: tokmill_cli("count", *arguments, "--json")


@pytest.fixture
def small_shards(monkeypatch):
    """Many shards and batches from little data."""
    monkeypatch.setattr("tokmill.inputs.formats.parquet.SHARD_ROWS", 100)
    monkeypatch.setattr("tokmill.runner.bound_job.BATCH_ROWS", 7)


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    from demo.data import write_all

    folder = tmp_path_factory.mktemp("demo")
    write_all(folder)
    return folder
