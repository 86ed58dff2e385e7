"""Every job and every family of tokenizer runs from the wheel, after `tokmill compile`.

The figures must equal the checkout's, which the other tests check against the oracles.
"""

import datetime as dt
import json
import os
import shlex
import stat
import textwrap

import pyarrow as pa
import pytest
import unicodedata2

import tokmill
from demo.tour import TOUR
from tests import files, oracles, texts
from tests.bpe.test_model_files import scored_gguf
from tests.bpe.test_open_models import ENGINES
from tests.installed.environments import Environment, lowest_pins
from tests.released.test_folders import assert_kept
from tokmill.jit import cpus

pytestmark = pytest.mark.skipif(
    not os.environ.get("TOKMILL_TEST_INSTALLS"), reason="`make test-installed` runs these"
)

PRICED = ("chat", "cache")
MISTRAL = "mistral/mistral_common/data/"
DOCUMENTS = [
    *texts.real_documents(2),
    *texts.random_texts(4, 200, longest=30),
    unicodedata2.normalize("NFD", "한국어 글자, tiếng Việt, Ångström"),
    "a\u0295b \u2605\u2605\u260e",  # Unicode 17 puts these in other classes than 16 does
]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param([], id="newest", marks=pytest.mark.xdist_group("newest")),
        pytest.param(lowest_pins(), id="lowest", marks=pytest.mark.xdist_group("lowest")),
    ],
)
def installed(request, tmp_path_factory):
    """Return an environment whose cache has code only for a level, as if from another machine."""
    folder = tmp_path_factory.mktemp("installed")
    environment = Environment(folder, request.param)
    ran = environment.run("tokmill", "compile", "--cpu", cpus.usual_level().name, cwd=folder)
    assert ran.returncode == 0, ran.stderr
    return environment


def test_anyone_can_read_the_cache(installed):
    assert stat.S_IMODE(installed.cache.stat().st_mode) == 0o755
    assert all(path.stat().st_mode & stat.S_IROTH for path in installed.cache.iterdir())


@pytest.mark.parametrize("job", TOUR)
def test_every_job_and_its_report(job, installed, demo_data, tmp_path, tokmill_cli, monkeypatch):
    arguments = [job, *shlex.split(TOUR[job].arguments)]
    out = tmp_path / "from-wheel"
    cached_before = set(installed.cache.iterdir())
    summary = installed.summary(*arguments, "--out", out, cwd=demo_data)
    assert set(installed.cache.iterdir()) == cached_before  # so it may as well be read-only
    report = ["report", out]
    rerun = [*arguments, "--out", out]
    for command in (report, rerun):
        ran = installed.run("tokmill", *command, cwd=demo_data)
        assert (ran.returncode, ran.stderr) == (0, "")

    monkeypatch.chdir(demo_data)
    expected = tokmill_cli(*arguments, "--out", tmp_path / "from-checkout", "--json").summary
    assert summary["rows"] == expected["rows"] > 0
    if job in PRICED:  # the installed prices may be any
        counts = {name: total for name, total in expected["totals"].items() if "usd" not in name}
        assert_kept(counts, summary["totals"])
    else:
        assert_kept(files.figures(expected), summary)


def test_every_family_of_tokenizer(installed, open_tokenizers, tmp_path):
    ranks = oracles.fill_tiktoken_cache() / "cl100k_base.tiktoken"
    specs = [
        *tokmill.list_encoding_names(),
        *(str(open_tokenizers / name) for name in ENGINES),
        str(open_tokenizers / MISTRAL / "tekken_240911.json"),
        str(open_tokenizers / MISTRAL / "tokenizer.model.v1"),
        str(scored_gguf(tmp_path / "model.gguf")),
        f"{ranks}:cl100k",
        str(with_an_unknown_pattern(open_tokenizers / "qwen3", tmp_path / "other.json")),
    ]
    (tmp_path / "job.json").write_text(json.dumps([specs, DOCUMENTS]))
    program = textwrap.dedent("""
        import json, pathlib, sys, tokmill
        specs, documents = json.loads(pathlib.Path("job.json").read_text())
        for encoding in map(tokmill.load_encoding, specs):
            print(json.dumps([encoding.engine.name, encoding.encode_arrow(documents).to_pylist()]))
        assert "numba" not in sys.modules
    """)
    ran = installed.run("python", "-c", program, cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr
    engines = set()
    for spec, line in zip(specs, ran.stdout.splitlines(), strict=True):
        installed_engine, installed_ids = json.loads(line)
        in_checkout = tokmill.load_encoding(spec)
        assert installed_engine == in_checkout.engine.name, spec
        assert installed_ids == in_checkout.encode_arrow(DOCUMENTS).to_pylist(), spec
        engines.add(installed_engine)
    assert engines == {"kernels", "regex", "tokenizers"}


def with_an_unknown_pattern(model, path):
    """Copy a model's tokenizer.json, with a split pattern that the scanner does not know."""
    config = json.loads((model / "tokenizer.json").read_bytes())
    pattern = r"\p{Han}+|\p{Lowercase_Letter}+|\p{Extended_Pictographic}+|\p{N}{1,2}|\s+"
    config["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = pattern
    path.write_text(json.dumps(config))
    return path


def test_every_kind_of_input_and_a_time_zone(installed, tmp_path):
    import deltalake
    from pyarrow import csv, feather

    next_day_in_berlin = dt.datetime(2026, 3, 1, 23, 30, tzinfo=dt.UTC)
    row = {"text": "hello world", "at": next_day_in_berlin.isoformat(), "team": "a b"}
    table = pa.Table.from_pylist([row])
    files.write_parquet(tmp_path / "a.parquet", table)
    files.write_jsonl(tmp_path / "a.jsonl.zst", table.to_pylist())
    (tmp_path / "a.json").write_text(json.dumps(table.to_pylist()))
    csv.write_csv(table, tmp_path / "a.csv")
    feather.write_feather(table, tmp_path / "a.arrow")
    settings = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(tmp_path / "t", table, partition_by="team", configuration=settings)
    inputs = [path.name for path in tmp_path.iterdir()]
    groups = ["--group-by", "team", "--group-by", "at:day", "--timezone", "Europe/Berlin"]
    summary = installed.summary("count", *inputs, *groups, cwd=tmp_path)
    assert files.by_key(summary) == {("a b", "2026-03-02"): 2 * 6}  # 2 tokens in each input


def test_a_cluster(installed, tmp_path):
    files.write_jsonl(tmp_path / "a.jsonl", ["hello world"])
    program = textwrap.dedent("""
        import distributed, tokmill
        settings = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
        with distributed.LocalCluster(n_workers=1, dashboard_address=None, **settings) as cluster:
            print(tokmill.count("a.jsonl", scheduler=cluster.scheduler_address).summary["totals"])
    """)
    ran = installed.run("python", "-c", program, cwd=tmp_path)
    assert ran.stdout == "{'tokens': 2, 'bytes': 11}\n", ran.stderr
