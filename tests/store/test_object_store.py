import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import pytest

import opskit
from opskit.config import read_settings
from opskit.diagnosis import Log
from opskit.history.logs import TryKey
from opskit.loading.airflows import airflows
from opskit.store import delta, lease
from opskit.store.delta import DeltaStore
from opskit.store.logs import StoredLogs
from opskit.support.errors import StoreError
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.compare import assert_same

_SERVER = """
import sys
from moto.server import ThreadedMotoServer
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
server.stop()
"""


@pytest.fixture(scope="module")
def port():
    """In a process of its own, since delta-rs holds the interpreter's lock during some requests."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", _SERVER], **pipes) as server:
        yield int(server.stdout.readline())


@pytest.fixture
def s3(port, monkeypatch):
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up",
        "OPSKIT_STORE": "s3://airflow",
    }.items():
        monkeypatch.setenv(name, value)
    client = boto3.client("s3")
    client.create_bucket(Bucket="airflow")
    yield client
    for found in client.list_objects_v2(Bucket="airflow").get("Contents", ()):
        client.delete_object(Bucket="airflow", Key=found["Key"])


def test_a_store_on_s3_leaves_its_neighbours_alone(s3, monkeypatch):
    monkeypatch.setattr(delta, "TIDY_EVERY", 3)
    s3.put_object(Bucket="airflow", Key="dags/etl.py", Body=b"code")
    db = AirflowDb("2.5").dag()
    key = db.run(ago(30))
    opskit.load(db.path)
    db.rerun(key, ago(0.02))
    h = opskit.load(db.path)
    assert len(h.attempts) == 2
    assert_same(opskit.load("s3://airflow"), h)
    assert s3.get_object(Bucket="airflow", Key="dags/etl.py")["Body"].read() == b"code"


def test_logs_are_kept_there_too(s3):
    key, ended_at, log = TryKey("etl", "run", "load", -1, 1), ago(1), Log("text", "KeyError")
    logs = StoredLogs("s3://airflow/kept")
    assert logs.find(key, ended_at) is None
    logs.keep(key, ended_at, log)
    assert logs.find(key, ended_at) == log


def count_up(_=None):
    with DeltaStore("s3://airflow", {}).writing() as kept:
        kept.publish({"count": kept.state.get("count", 0) + 1})
        return kept.state["count"]


def test_writers_at_once_take_turns(s3):
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(count_up, range(6))) == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
def test_a_damaged_state_is_set_aside_there_too(s3):
    count_up()
    files = (found["Key"] for found in s3.list_objects_v2(Bucket="airflow", Prefix="opskit_manifest")["Contents"])
    s3.put_object(Bucket="airflow", Key=next(name for name in files if name.endswith(".json")), Body=b"damage")
    with DeltaStore("s3://airflow", {}).writing(lambda snapshot: None) as kept:
        assert (kept.was_damaged, kept.state) == (True, {})
    assert count_up() == 1


def test_a_slow_holder_keeps_the_lock(s3, monkeypatch):
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 3)
    monkeypatch.setattr(delta, "_LOCK_SECONDS", 4)
    with DeltaStore("s3://airflow", {}).writing(), pytest.raises(StoreError, match="Another process has been writing"):
        count_up()
    assert count_up() == 1


_KILLED_WITH_THE_LOCK = """
import os, signal
from opskit.store.lease import Lease
with Lease("s3://airflow/opskit_lock", 1):
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_lock_of_a_killed_holder_lapses(s3, monkeypatch):
    assert subprocess.run([sys.executable, "-c", _KILLED_WITH_THE_LOCK]).returncode == -9
    with monkeypatch.context() as impatient, pytest.raises(StoreError, match="Another process"):
        impatient.setattr(delta, "_LOCK_SECONDS", 0)
        count_up()
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 0.5)
    assert count_up() == 1


@pytest.mark.slow
def test_a_holder_that_slept_through_a_takeover_writes_nothing(s3, monkeypatch):
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 0.5)
    monkeypatch.setattr(lease.Lease, "_keep_renewing", lambda self: None)
    with pytest.raises(StoreError, match="took over"), DeltaStore("s3://airflow", {}).writing() as sleeper:
        count_up()
        sleeper.publish({"count": 100})
    assert count_up() == 2


@pytest.mark.slow
def test_a_renamed_airflow_keeps_its_folder_on_s3(s3):
    AirflowDb().dag().run(ago(3))
    Path("opskit.toml").write_text('[airflow.old]\nsource = "airflow.db"')
    opskit.load()
    Path("opskit.toml").write_text('[airflow.legacy]\nsource = "airflow.db"')
    assert [one.store for one in airflows(read_settings())] == ["s3://airflow/airflows/old"]
