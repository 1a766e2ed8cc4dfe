import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import opskit
from opskit.cli import main
from opskit.history.formats import FORMAT
from opskit.history.schema import RUN_TABLES
from opskit.store import delta, parquet
from opskit.support.errors import InputError, SourceError
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.commands import ROOT
from tests.helpers.compare import assert_same
from tests.helpers.scenario import minutes
from tests.helpers.web import Reply
from tests.store.faults import read_directly

DAY = 24


@pytest.mark.slow
def test_it_answers_as_the_source_does_and_polls_with_get(fake, store):
    first = opskit.load(fake.url)
    fake.requests.clear()
    again = opskit.load(fake.url)
    assert fake.major == "2" or not [r for r in fake.requests if r.path.endswith("/list")]
    assert not [r for r in fake.requests if "five_tasks" in str(r) and "taskInstances" in r.path]
    direct = read_directly(fake.url)
    fake.stop()
    for h in (first, again, opskit.load(store)):
        assert_same(h, direct)


def test_a_wider_load_after_a_narrow_one_fetches_the_rest(store):
    db = AirflowDb().dag().dag("other")
    for days in (1, 20, 50, 100):
        db.run(ago(days * DAY))
        db.run(ago(days * DAY), dag_id="other")
    assert len(opskit.load(days=2, dags="etl").runs) == 1
    assert opskit.load(store).coverage.dags == ("etl",)
    assert len(opskit.load(days=30).runs) == 4
    assert_same(opskit.load(days=120), read_directly(db.path, days=120))


@pytest.mark.parametrize("version", ["1.10", "2.5", "3.1"])
def test_an_old_run_that_is_cleared_keeps_its_first_life(store, version):
    db = AirflowDb(version).dag()
    key = db.run(due := ago(20 * DAY))
    opskit.load(days=30)
    db.rerun(key, ago(0.02), "failed")
    for _ in range(2):
        h = opskit.load(days=30)
        assert h.attempts[["try_number", "state"]].to_numpy().tolist() == [[1, "success"], [2, "failed"]]
    assert list(h.at(due + minutes(60)).runs.state) == ["success"]
    assert opskit.sla_status(h, [opskit.Sla("etl", finish_within="1h")]).status.item() == "met"


def test_marks_and_backfills_of_old_dates_are_caught(store):
    db = AirflowDb().dag()
    db.run(ago(20 * DAY), "failed")
    opskit.load(days=30)
    db.sql("update task_instance set state = 'success', updated_at = ?", ago(0))
    db.run(ago(400 * DAY))
    db.sql(
        "update dag_run set run_type = 'backfill', queued_at = ?1, start_date = ?1, end_date = ?1 where id = 2", ago(0)
    )
    h = opskit.load(days=30)
    assert sorted(h.runs.run_type) == ["backfill", "scheduled"]
    assert set(h.task_instances.state) == {"success"}
    assert "failed" in set(h.attempts.state)


def test_deleted_rows_are_kept_and_marked(store):
    db = AirflowDb().dag()
    db.run(ago(50), "running")
    for hours in (40, 1):
        db.run(ago(hours))
    opskit.load()
    db.clean(ago(30))
    h = opskit.load()
    assert list(h.runs.is_deleted) == list(h.task_instances.is_deleted) == [True, True, False]
    assert list(h.runs.state) == list(h.attempts.state) == ["unknown", "success", "success"]
    assert opskit.findings(h).empty


def test_db_clean_invents_no_misses_and_takes_nothing_that_was_saved(store, clock):
    clock.true_time = clock.true_time.replace(hour=12)
    db, today = AirflowDb().dag(schedule="@daily"), ago(1).normalize()
    for days in range(61):
        db.run(today - pd.Timedelta(days=days))
    opskit.load(days=45)
    db.sql("delete from dag_run where id between 32 and 60")
    db.sql("delete from task_instance where start_date < ?", today - pd.Timedelta(days=30))
    direct, kept = read_directly(db.path, days=90), opskit.load(days=90)
    assert direct.coverage.since == today - pd.Timedelta(days=30)
    assert "no task records from before" in str(direct.coverage)
    assert len(kept.task_instances) >= 45
    for h in (direct, kept):
        statuses = opskit.sla_status(h, [opskit.Sla("etl", finish_within="2h")]).status
        assert (statuses[0], set(statuses[1:]) - {"pending"}) == ("unknown", {"met"})


def test_what_was_cleaned_during_a_long_pause_is_a_gap_not_a_miss(store, monkeypatch, clock):
    clock.true_time = clock.true_time.replace(hour=12)
    db, today = AirflowDb().dag(schedule="@daily"), ago(1).normalize()
    db.run(today - pd.Timedelta(days=20))
    with monkeypatch.context() as then:
        then.setattr("opskit.store.sync.now", lambda: today - pd.Timedelta(days=19.5))
        opskit.load(days=30)
    db.clean(today)
    for days in range(5):
        db.run(today - pd.Timedelta(days=days))
    h = opskit.load(days=30)
    assert "cleaned away" in str(h.coverage)
    assert "missed" not in set(opskit.sla_status(h, [opskit.Sla("etl", finish_within="2h")]).status)


def test_past_graphs_pauses_and_vanished_dags(store):
    db = AirflowDb().dag().dag("doomed")
    db.run(ago(5))
    before = opskit.load().as_of
    db.graph("etl", {"load": {"downstream_task_ids": ["send"]}, "send": {}})
    db.sql("update dag set is_paused = 1")
    db.sql("delete from dag where dag_id = 'doomed'")
    db.dag("newcomer")
    opskit.load()
    h = opskit.load()
    past = h.at(before)
    assert (h.dag("etl").is_paused, h.dag("doomed").is_active, len(h.edges)) == (True, False, 1)
    assert (past.dag("etl").is_paused, past.dag("doomed").is_active, len(past.edges)) == (False, True, 0)
    assert list(past.dags.dag_id) == list(past.tasks.dag_id) == ["doomed", "etl"]
    assert len(h.past_dags) == 2


@pytest.mark.slow
def test_an_import_error_is_not_dated_from_the_sync_after_one_that_could_not_see_it(serve, store):
    fake = serve()
    errors = fake.replies["/importErrors"]["import_errors"]
    opskit.load(fake.url)
    fake.fault = lambda request: "importErrors" in request.path and Reply(400, {})
    opskit.load(fake.url)
    fake.fault = lambda request: None
    assert opskit.load(fake.url).import_errors.first_seen_at.isna().tolist() == [True] * len(errors) != []

    added = [*errors, errors[0] | {"filename": "/dags/new.py", "import_error_id": 999}]
    reply = Reply(200, {"import_errors": added, "total_entries": len(added)})
    fake.fault = lambda request: "importErrors" in request.path and reply
    assert opskit.load(fake.url).import_errors.dropna(subset="first_seen_at").file.tolist() == ["/dags/new.py"]


def test_what_could_not_be_read_is_asked_for_again(serve, store):
    fake = serve()
    fake.fault = lambda request: "taskInstances" in request.path and "shapes" in str(request) and Reply(400, {})
    assert opskit.load(fake.url).coverage.is_blind("task_instances", "shapes")
    assert not opskit.load(store).coverage.is_complete
    fake.fault = lambda request: None
    assert_same(opskit.load(fake.url), read_directly(fake.url))
    assert opskit.load(store).coverage.is_complete


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.sampled_from(["add", "open", "rerun", "sync"]), st.integers(1, 600)), min_size=4, max_size=10)
)
def test_after_any_changes_it_equals_a_source_that_forgets_nothing(store, steps):
    shutil.rmtree(store, ignore_errors=True)
    Path("airflow.db").unlink(missing_ok=True)
    db, keys = AirflowDb("3.1").dag(), []
    for step, (action, hours) in enumerate(steps):
        if action == "sync":
            opskit.load(days=hours / 24)
        elif action == "rerun" and keys:
            db.rerun(keys[hours % len(keys)], ago(0.05) + pd.Timedelta(seconds=step))
        else:
            key = db.run(ago(hours) + minutes(step), "running" if action == "open" else "success", updated_at=ago(0))
            keys += [key] if action != "open" else []
    assert_same(opskit.load(days=30), read_directly(db.path, days=30), RUN_TABLES)


def test_another_source_is_refused_until_said_to_be_the_same(store, monkeypatch, capsys):
    AirflowDb().dag().run(ago(1))
    assert main(["sync", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["runs_read"] == 1
    monkeypatch.setenv("OPSKIT_SOURCE", shutil.move("airflow.db", "moved.db"))
    with pytest.raises(InputError, match="--same-airflow"):
        opskit.load()
    assert main(["sync", "--same-airflow", "--since", "2020-01-01"]) == 0
    assert len(opskit.load().runs) == 1


_KILLED_AT_A_WRITE = """
import itertools, os, sys
from opskit.cli import main
from opskit.store import delta
writes, write = itertools.count(1), delta._overwrite
def fatal(*arguments):
    table = write(*arguments)
    return os._exit(9) if next(writes) == int(sys.argv[1]) else table
delta._overwrite = fatal
main(["sync"])
"""


def test_a_killed_sync_shows_nothing_and_the_next_carries_on(store):
    db = AirflowDb("2.5").dag()
    key = db.run(ago(30))
    before = opskit.load()
    db.rerun(key, ago(0.02))
    db.run(ago(0.01), "running")
    for write in (1, 2, 3, 4):
        assert subprocess.run([sys.executable, "-c", _KILLED_AT_A_WRITE, str(write)]).returncode == 9
        assert_same(opskit.load(store), before)
    assert list(opskit.load().attempts.try_number) == [1, 2, 1]


@pytest.mark.slow
def test_frequent_syncs_and_readers_at_once_and_it_does_not_grow(store):
    db, done, seen, sizes = AirflowDb().dag(), threading.Event(), [], []
    db.run(ago(0.01), "running")
    opskit.load()

    def read(source):
        while not done.wait(0.2):
            try:
                h = opskit.load(source)
                seen.append(len(h.runs) == len(h.task_instances) > 0)
            except Exception as error:
                seen.append(error)

    readers = [threading.Thread(target=read, args=[source]) for source in (store, None)]
    for reader in readers:
        reader.start()
    for _ in range(8):
        opskit.load()
    done.set()
    for reader in readers:
        reader.join()
    for _ in range(2 * delta.TIDY_EVERY):
        opskit.load()
        sizes.append(len(list(store.rglob("*"))))
    assert set(seen) == {True}
    assert min(sizes[delta.TIDY_EVERY :]) <= min(sizes[: delta.TIDY_EVERY]) + 5 < max(sizes)


def test_a_window_or_a_dag_filter_opens_only_its_own_files(store, monkeypatch):
    db = AirflowDb()
    for dag_id in "abcdef":
        db.dag(dag_id)
        for days in (0.1, 30, 60):
            db.run(ago(days * DAY), dag_id=dag_id)
    opskit.load(days=90)
    opened, read = [], parquet.read_file
    monkeypatch.setattr(parquet, "read_file", lambda file, *a, **k: opened.append(file) or read(file, *a, **k))

    def files(**window):
        opened.clear()
        opskit.load(store, **window)
        return len([file for file in opened if "part=" in file.path])

    assert (files(), files(days=1), files(days=1, dags="a")) == (21, 7, 2)


def test_another_engine_reads_the_tables(store):
    db = AirflowDb().dag()
    db.run(ago(3), "failed")
    opskit.load()
    [manifest] = DeltaTable(store / "opskit_manifest").to_pyarrow_dataset().to_table().to_pylist()
    files = DeltaTable(store / "opskit_runs", version=json.loads(manifest["versions"])["runs"]).file_uris()
    assert duckdb.sql("select state, duration / 6e7 from read_parquet(?)", params=[files]).fetchall() == [
        ("failed", 10)
    ]


def test_a_store_that_is_no_longer_synced_is_not_healthy(store, monkeypatch):
    AirflowDb().dag().run(ago(1))
    opskit.load()
    monkeypatch.setattr("opskit.loading.load.now", lambda: ago(-3))
    assert "last synced" in opskit.findings(opskit.load(store)).summary.item()


@pytest.fixture
def sample(store):
    shutil.unpack_archive(ROOT / "tests/samples/store-format-1.zip", store)
    return store


def test_a_store_in_format_1_opens_whole(sample):
    h = opskit.load(sample)
    assert (len(h.dags), len(h.runs), len(h.task_instances), len(h.past_tasks)) == (1, 3, 3, 1)
    assert list(h.attempts.state) == ["success", "failed", "success", "success"]
    assert list(h.runs.is_deleted) == [True, False, False]


def test_a_newer_store_is_refused(sample):
    manifest = DeltaTable(sample / "opskit_manifest")
    write_deltalake(
        manifest, manifest.to_pyarrow_dataset().to_table().to_pandas().assign(format=FORMAT + 1), mode="overwrite"
    )
    with pytest.raises(SourceError, match="newer opskit"):
        opskit.load(sample)


@pytest.mark.parametrize(
    "files", ["opskit_task_instances/*/*.parquet", "opskit_manifest/_delta_log/*", "opskit_runs/_delta_log/*"]
)
@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:40])])
def test_a_damaged_store_is_refused(sample, files, damage):
    for file in sample.glob(files):
        damage(file)
    with pytest.raises(SourceError, match="damaged"):
        opskit.load(sample)


@pytest.mark.slow
def test_a_dag_that_is_hidden_for_a_while_loses_nothing(serve, store):
    fake = serve()
    opskit.load(fake.url)
    listed, fake.dags[:] = list(fake.dags), [dag for dag in fake.dags if dag["dag_id"] != "overrun"]
    assert not opskit.load(fake.url).dag("overrun").is_active
    fake.dags[:] = listed
    assert_same(opskit.load(fake.url), read_directly(fake.url), RUN_TABLES)


def test_a_run_made_again_under_the_same_id_keeps_both_lives_in_order(store):
    db = AirflowDb().dag()
    db.run(due := ago(3), "failed")
    opskit.load()
    db.clean(ago(0))
    db.run(due, "running", start_date=ago(0.01), queued_dttm=ago(0.01))
    for _ in range(2):
        assert opskit.load().attempts[["try_number", "state"]].to_numpy().tolist() == [[0, "failed"], [1, "running"]]


def hourly_with_a_missed_run():
    db, last = AirflowDb().dag(schedule="0 * * * *"), ago(0).floor("h")
    keys = [db.run(last - pd.Timedelta(hours=hours)) for hours in (9, 8, 7, 6)]
    db.rerun(keys[0], ago(5))
    return db


@pytest.mark.parametrize(
    ("table", "blinded"), [("task_instance_history", "attempts"), ("task_instance", "task_instances")]
)
def test_an_unreadable_table_hides_no_missed_run_and_is_read_once_it_can_be(store, table, blinded):
    db = hourly_with_a_missed_run()
    db.sql(f"alter table {table} rename to hidden")
    for _ in range(2):
        h = opskit.load()
        assert {spot.table for spot in h.coverage.blind_spots} <= {blinded, "attempts", "health"}
        assert h.coverage.is_blind(blinded, "etl")
        assert len(h.runs) == 4
        assert "missing_run" in set(opskit.findings(h).kind)
    db.sql(f"alter table hidden rename to {table}")
    h = opskit.load()
    assert h.coverage.is_complete
    assert_same(h, read_directly(db.path), RUN_TABLES)


@pytest.mark.slow
def test_task_rows_that_cannot_be_read_for_a_while_are_not_taken_for_deleted(store):
    db = AirflowDb().dag().dag("other")
    db.run(ago(1), "running")
    db.run(ago(2), "running", "other")
    opskit.load()
    db.sql("alter table task_instance rename to hidden")
    for table in ("dag_run", "hidden"):
        db.sql(f"update {table} set state = 'failed', end_date = ?", ago(0))
    h = opskit.load()
    assert (set(h.runs.state), h.task_instances.is_deleted.tolist()) == ({"failed"}, [False, False])
    db.sql("alter table hidden rename to task_instance")
    opskit.load(dags="etl")
    assert [opskit.load(store).coverage.is_blind("task_instances", d) for d in ("etl", "other")] == [False, True]
    h = opskit.load()
    assert h.coverage.is_complete
    assert_same(h, read_directly(db.path), RUN_TABLES)
