"""These tests run against an S3 server and a Dask cluster, which they start on loopback."""

import functools
import os
import signal
import socket
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import tokmill
from tests import files, texts
from tests.traffic import logs
from tests.training.models import write_model


@pytest.fixture
def s3(monkeypatch):
    """Give the server's file system, and the query that leads a URI to it."""
    from moto.server import ThreadedMotoServer

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    _, port = server.get_host_and_port()
    query = f"?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
    store, _ = fs.FileSystem.from_uri(f"s3://dummy:secret@bucket{query}&allow_bucket_creation=true")
    store.create_dir("bucket")
    yield store, query
    server.stop()


def test_s3(count, s3, tmp_path):
    store, query = s3

    def put(key, rows):
        with store.open_output_stream(f"bucket/my logs/{key}") as stream:
            stream.write(files.json_lines(rows))

    def run(path, *more):
        return count(f"s3://dummy:secret@bucket/{path}{query}", *more)

    pq.write_table(pa.table({"text": ["a b"]}), "bucket/my logs/team=x/0.parquet", filesystem=store)
    put("team=y/1.jsonl.gz", ["c"])
    put("team=y/2.jsonl", ["d e f"])
    put("_SUCCESS", [])
    options = ("-o", "out", "--group-by", "team")
    assert files.by_key(run("my logs", *options).summary) == {("x",): 2, ("y",): 4}
    assert run("my%20logs/", *options).summary["shards"] == {"computed": 0, "reused": 3}
    put("team=y/2.jsonl", ["defgh"])  # the same size, and maybe the same second
    summary = run("my logs", *options).summary
    assert summary["shards"]["computed"] == 1
    assert files.by_key(summary)[("y",)] == 1 + files.tokens("defgh")
    assert run("my logs/*/*.parquet").summary["rows"] == 1
    run("elsewhere").refused(2, "s3://bucket/elsewhere: no such file")
    assert not any(b"secret" in content for content in files.snapshot(tmp_path / "out").values())


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", processes=True, **settings) as started:
        yield started


@pytest.mark.parametrize("kills_a_worker", [False, True])
def test_a_cluster_gives_the_local_result(count, cluster, tmp_path, small_shards, kills_a_worker):
    documents = texts.random_texts(1, 6000)
    columns = {"text": documents, "team": [len(text) % 3 for text in documents]}
    files.write_parquet(tmp_path / "in/big.parquet", columns, row_group_size=100)
    files.write_jsonl(tmp_path / "in/log.jsonl", ["fine", 5])
    options = ("in", "--group-by", "team", "--on-bad-row", "skip")
    staging = tmp_path / "cluster/_state/staging"
    staged_at_kill = []

    def kill_once_work_has_begun():
        while not (staged := list(staging.glob("*"))):
            time.sleep(0.002)
        worker = next(iter(cluster.workers.values()))
        os.kill(worker.pid, signal.SIGKILL)
        staged_at_kill.extend(staged)

    if kills_a_worker:
        threading.Thread(target=kill_once_work_has_begun, daemon=True).start()
    remote = count(*options, "-o", "cluster", "--scheduler", cluster.scheduler_address).summary
    was_killed_midway = 0 < len(staged_at_kill) < 60
    assert was_killed_midway == kills_a_worker
    assert remote["shards"]["computed"] == 61
    assert files.figures(remote) == files.figures(count(*options, "-o", "local").summary)
    assert files.stored_rows(tmp_path / "cluster") == files.stored_rows(tmp_path / "local")
    assert count(*options, "-o", "cluster").summary["shards"]["computed"] == 0


@pytest.mark.parametrize(
    "choice", [("--unique-by", "id", "--where", "id > 9"), ("--sample", "30%", "--seed", "2")]
)
def test_a_cluster_chooses_the_same_rows(count, cluster, tmp_path, small_shards, choice):
    table = {"id": [n % 700 for n in range(1000)], "text": texts.random_texts(2, 1000)}
    files.write_parquet(tmp_path / "a.parquet", table, row_group_size=100)
    (tmp_path / "b.csv").write_text("id;text\n" + "".join(f"{n};a b\n" for n in range(600, 900)))
    options = ("a.parquet", "b.csv", "--group-by", "_file", *choice)
    local = count(*options).summary
    assert 0 < local["rows"] < 1300
    for stored in ((), ("-o", "out")):
        remote = count(*options, *stored, "--scheduler", cluster.scheduler_address).summary
        assert files.figures(remote) == files.figures(local)


def test_small_files_share_their_parts_on_a_cluster(count, cluster, tmp_path):
    for number in range(20):
        files.write_jsonl(tmp_path / f"in/{number}.jsonl", [f"file {number}", "again", 5])
    options = ("in", "--group-by", "_file", "--unique-by", "text", "--on-bad-row", "skip")
    local = count(*options, "-o", "local").summary
    for stored in ((), ("-o", "out")):
        remote = count(*options, *stored, "--scheduler", cluster.scheduler_address).summary
        assert files.figures(remote) == files.figures(local)
    assert files.stored_rows(tmp_path / "out") == files.stored_rows(tmp_path / "local")
    assert len(list((tmp_path / "out/rows").iterdir())) == 1


def test_failures_on_a_cluster(count, cluster, tmp_path, monkeypatch):
    files.write_jsonl(tmp_path / "a.jsonl", ["fine", 5])
    count("a.jsonl", "--scheduler", cluster.scheduler_address).refused(1, "a.jsonl: row 1")
    with monkeypatch.context() as patch:
        patch.setattr("tokmill.__version__", "0.0.1")
        ran = count("a.jsonl", "--scheduler", cluster.scheduler_address)
        ran.refused(1, "this machine has 0.0.1", "Install the same version")
    monkeypatch.setattr("tokmill.runner.executors._SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        _, port = silent.getsockname()
        ran = count("a.jsonl", "-o", "out", "--scheduler", f"tcp://127.0.0.1:{port}")
        ran.refused(1, "no Dask scheduler answers")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("job", ["chat", "cache", "drafts", "tokenize", "logprobs"])
def test_a_cluster_reads_a_log_as_one_machine_does(job, cluster, tmp_path):
    for name, numbers in (("a", (1, 1, 2)), ("b", (2, 3))):
        records = [logs.litellm(number, False) for number in numbers]
        files.write_jsonl(tmp_path / f"logs/{name}.jsonl", records)
    options = {"group_by": "_provider"}
    if job == "tokenize":
        options |= {"tokenizer": write_model(tmp_path / "model"), "labels": "last"}
    run = functools.partial(getattr(tokmill, job), tmp_path / "logs", **options)

    local = run()
    remote = run(scheduler=cluster.scheduler_address)
    assert remote.summary["duplicate_rows"] == 2
    assert remote.summary["groups"] == local.summary["groups"]
    assert remote.rows.equals(local.rows)
