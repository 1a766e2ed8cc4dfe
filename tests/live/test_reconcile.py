"""A store agrees with a real Airflow after a wrong clock, a restore from a backup, and a replica's delay."""

import shutil
import signal
from contextlib import contextmanager

import pandas as pd
import psycopg
import pytest

import opskit
from opskit.sources.database import reader
from opskit.store import reconcile
from tests.helpers.airflow_db import AirflowDb, ago
from tests.lab import postgres
from tests.lab.mysql import mariadb
from tests.lab.processes import LAB, Daemon, free_port, run, wait_for
from tests.store.faults import assert_agrees, read_directly

pytestmark = [pytest.mark.live, pytest.mark.slow]

DAG_ID = "reconciled"
_DAG = """
import pathlib
from airflow import DAG
from airflow.decorators import task

with DAG("reconciled", schedule=None):

    @task
    def load():
        assert not pathlib.Path({fault!r}).exists()

    load()
"""


@pytest.fixture
def fault(airflow, viewer, tmp_path):
    """Deploys the DAG, whose task fails while the returned file exists."""
    file = airflow.home / f"dags/{DAG_ID}.py"
    file.write_text(_DAG.format(fault=str(tmp_path / "fault")))
    airflow.command("dags", "reserialize")
    yield tmp_path / "fault"
    file.unlink()
    with airflow.client() as admin:
        admin.delete(f"/dags/{DAG_ID}")


def wait_until_ended(airflow):
    still_open = "select 1 from dag_run where dag_id = %s and state in ('queued', 'running')"
    wait_for("the runs to end", lambda: not airflow.sql(still_open, DAG_ID), 300)


def play(airflow, runs=1):
    run_ids = airflow.trigger(*[DAG_ID] * runs)
    wait_until_ended(airflow)
    return run_ids


def poll(airflow, monkeypatch, *, judged=True):
    """Syncs one store over REST and another from the database."""
    kept = []
    for name, source in (("rest", airflow.url), ("database", airflow.database_url)):
        monkeypatch.setenv("OPSKIT_STORE", name)
        kept.append(opskit.load(source).only(DAG_ID))
        if judged:
            assert_agrees(kept[-1], read_directly(source).only(DAG_ID))
    return kept


def test_a_clock_that_is_ahead_and_then_a_restore(airflow, fault, monkeypatch, tmp_path):
    monkeypatch.setattr(reconcile, "FEW_ROWS", 1)  # so that Airflow is asked for tallies too
    play(airflow, 3)
    poll(airflow, monkeypatch)
    with monkeypatch.context() as patch:
        true_now = pd.Timestamp.now
        patch.setattr(pd.Timestamp, "now", lambda tz=None: true_now(tz) + pd.Timedelta(hours=1))
        for h in poll(airflow, patch, judged=False):
            assert h.health.status[h.health.component == "scheduler"].item() == "healthy"
            assert "1 h ahead of Airflow's" in str(h.coverage)
    fault.touch()
    failed = play(airflow, 3)[-1]
    for h in poll(airflow, monkeypatch):
        assert h.runs.state.tolist() == ["success"] * 3 + ["failed"] * 3

    run(postgres._program("pg_dump"), "-f", tmp_path / "backup.sql", postgres.url(airflow.database))
    fault.unlink()
    airflow.clear(DAG_ID, failed)
    wait_until_ended(airflow)
    play(airflow)
    for h in poll(airflow, monkeypatch):
        assert h.runs.state.tolist()[-2:] == ["success", "success"]

    airflow.stop_workers()
    postgres.replace_database(airflow.database)
    run(postgres._program("psql"), "-q", "-f", tmp_path / "backup.sql", postgres.url(airflow.database))
    airflow.start_workers()
    for h in poll(airflow, monkeypatch, judged=False):
        assert h.runs[["state", "is_deleted"]].to_numpy().tolist()[-2:] == [["failed", False], ["success", True]]
        assert h.attempts.state[h.attempts.run_id == failed].tolist() == ["failed", "success"]
        assert opskit.findings(h).query("kind == 'failed'").status.tolist() == ["new"]
    poll(airflow, monkeypatch)


@contextmanager
def standby_of(airflow):
    """Yields the URL of a streaming replica."""
    data, server, port = LAB / "postgres-standby", Daemon("postgres-standby"), free_port()
    shutil.rmtree(data, ignore_errors=True)
    data.mkdir(mode=0o700)
    if postgres._OWNER:
        shutil.chown(data, postgres._OWNER)
    as_owner = {"user": postgres._OWNER, "cwd": "/"}
    run(postgres._program("pg_basebackup"), "-d", postgres.url(""), "-D", data, "-R", "-N", "-c", "fast", **as_owner)
    # By default, a standby that is catching up cancels the queries in its way.
    options = ["-p", port, "-h", "127.0.0.1", "-k", data, "-c", "max_standby_streaming_delay=-1"]
    server.start(postgres._program("postgres"), "-D", data, *options, **as_owner)
    url = f"postgresql://airflow@127.0.0.1:{port}/{airflow.database}"
    try:
        wait_for("the standby", lambda: psycopg.connect(url).close() is None, ignoring=[psycopg.OperationalError])
        yield url
    finally:
        server.stop(signal.SIGINT)
        shutil.rmtree(data)


def test_a_replica_that_is_behind_is_called_that_and_a_dead_scheduler_still_shows(airflow, fault, monkeypatch):
    monkeypatch.setenv("OPSKIT_STORE", "store")
    monkeypatch.setattr(reader, "_SILENT_AFTER", pd.Timedelta(seconds=25))

    def scheduler_in(h):
        return h.health.status[h.health.component == "scheduler"].item()

    with standby_of(airflow) as url, psycopg.connect(url, autocommit=True) as standby:
        wait_for("a heartbeat", lambda: scheduler_in(read_directly(url)) == "healthy")
        assert opskit.load(url).coverage.is_complete
        standby.execute("select pg_wal_replay_pause()")
        fault.touch()
        [failed] = play(airflow)
        [spot] = wait_for("the delay to show", lambda: opskit.load(url).coverage.blind_spots)
        assert "replica" in spot.reason
        assert scheduler_in(opskit.load(url)) == "healthy"

        standby.execute("select pg_wal_replay_resume()")
        wait_for("the standby to catch up", lambda: failed in set(read_directly(url).runs.run_id))
        assert_agrees(opskit.load(url).only(DAG_ID), read_directly(url).only(DAG_ID))

        airflow.stop_workers()
        try:
            wait_for("the silence to show", lambda: scheduler_in(read_directly(url)) == "unhealthy")
            assert read_directly(url).coverage.is_complete
        finally:
            airflow.start_workers()


def test_mariadb_is_compared_by_its_tallies_and_a_read_only_one_may_be_behind(monkeypatch):
    monkeypatch.setenv("OPSKIT_STORE", "store")
    monkeypatch.setattr(reconcile, "FEW_ROWS", 1)
    db = AirflowDb().dag()
    for hours in range(2, 8):
        db.run(ago(hours))
    with mariadb() as (port, root):
        root.execute("create database airflow")
        root.execute("use airflow")
        for table, columns in db._tables.items():
            root.execute(f"create table {table} ({', '.join(f'`{name}` {_type_of(name)}' for name in columns)})")
            rows = db.sql(f"select * from {table}")
            root.executemany(f"insert into {table} values ({', '.join(['%s'] * len(columns))})", rows)
        root.execute("create table job (job_type text, latest_heartbeat datetime(6))")
        root.execute("insert into job values ('SchedulerJob', utc_timestamp() - interval 10 minute)")
        url = f"mysql://root@127.0.0.1:{port}/airflow"
        assert "unhealthy" in set(opskit.load(url).health.status)
        root.execute("update dag_run set end_date = end_date + interval 1 second where id = 5")
        assert_agrees(opskit.load(url), read_directly(url))

        root.execute("set global read_only = on")
        h = opskit.load(url)
        assert set(h.health.status) == {"healthy"}
        assert "replica, and its newest change is 10 min" in str(h.coverage)


def _type_of(column):
    if column.endswith(("_date", "_at", "_dttm", "_end", "_after", "updated", "timestamp")):
        return "datetime(6)"
    return "int" if column in ("id", "try_number", "max_tries", "map_index", "is_paused", "is_active") else "text"
