"""`keep_history` frees the disk and changes no answer about the time that is kept."""

import random
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import opskit
from opskit.cli import main
from opskit.config import read_settings
from opskit.diagnosis import Log
from opskit.history.frames import conform
from opskit.history.logs import TryKey
from opskit.store.delta import DeltaStore
from opskit.store.layout import STORED
from opskit.store.logs import StoredLogs
from opskit.support.errors import InputError
from tests.helpers.airflow_db import AirflowDb

MONDAY = pd.Timestamp("2026-06-01", tz="UTC").as_unit("us")
CUTOFF = MONDAY - pd.Timedelta(days=35)
ENDS_AFTER = pd.Timedelta(minutes=10)


@pytest.fixture(autouse=True)
def at_noon(clock, store):
    clock.true_time = MONDAY + pd.Timedelta(hours=12)


def day(number):
    return MONDAY - pd.Timedelta(days=number)


def daily(db, dag_id, states, catchup=False):
    """`states` are by the number of days ago."""
    if not db.sql("select 1 from dag where dag_id = ?", dag_id):
        db.dag(dag_id, "0 0 * * *").graph(dag_id, {"load": {}}, day(200), catchup=catchup)
    for number, state in sorted(states.items(), reverse=True):
        key = db.run(day(number), "failed" if state == "failed" else "success", dag_id)
        task_state = {"hidden": "failed"}.get(state, state)
        db.sql("update task_instance set state = ? where dag_id = ? and run_id = ?", task_state, dag_id, key["run_id"])


def passing(oldest):
    return dict.fromkeys(range(oldest + 1), "success")


def load(keep_days=None, **window):
    return opskit.load(settings=replace(read_settings(), keep_history=keep_days and keep_days * 86400), **window)


def answers(h):
    incidents = opskit.incidents(h)[["kind", "status", "since", "summary", "failed_runs", "rerun", "key"]]
    gaps = opskit.gaps(h).query("matters")[["dag_id", "first_due_at", "runs", "rerun"]]
    return {str(tuple(row)) for table in (incidents, gaps) for row in table.to_numpy()} | set(h.coverage.blind_spots)


def try_of(dag_id, number):
    return TryKey(dag_id, f"scheduled__{day(number).isoformat()}", "load", -1, 1), day(number) + ENDS_AFTER


def stored(store, table):
    """The rows in every file on the disk, whether or not the manifest names it."""
    return pd.concat(map(pd.read_parquet, (store / f"opskit_{table}").glob("part=*/*.parquet")))


def test_old_rows_and_logs_go_and_open_trouble_stays(store, monkeypatch):
    db = AirflowDb("3.1")
    daily(db, "well", passing(56) | {50: "failed"})
    daily(db, "failing", passing(56) | dict.fromkeys(range(41), "failed"))
    daily(db, "gappy", {n: state for n, state in (passing(56) | {50: "failed"}).items() if n != 45}, catchup=True)
    load(days=60)
    logs = StoredLogs(str(store))
    tries = {name: try_of(*name) for name in [("well", 50), ("well", 35), ("failing", 40), ("gappy", 50)]}
    for key, ended_at in tries.values():
        logs.keep(key, ended_at, Log("Traceback", "KeyError: 'id'"))
    before = answers(load(days=15, latest_runs=True))
    assert len(before) == 4  # two incidents and two gaps

    assert answers(load(30, days=15, latest_runs=True)) == before
    old = stored(store, "task_instances").query("ended_at < @CUTOFF")
    days_ago = {dag_id: set((MONDAY - rows.started_at).dt.days) for dag_id, rows in old.groupby("dag_id")}
    assert days_ago == {"failing": {36, 37, 38, 39, 40, 41}, "gappy": {50}}
    assert stored(store, "runs").query("dag_id == 'well'").due_at.min() == CUTOFF
    assert [name for name, one in tries.items() if not logs.find(*one)] == [("well", 50)]
    assert all(any(folder.iterdir()) for folder in store.glob("opskit_*/*/"))

    # Neither a colleague without the setting, nor a thorough sync, nor a new DAG brings the past back.
    kept = len(stored(store, "runs").query("due_at < @CUTOFF"))
    daily(db, "new", passing(56))
    assert main(["sync"]) == 0
    h = load(days=60)
    assert len(stored(store, "runs").query("due_at < @CUTOFF").drop_duplicates(["dag_id", "run_id"])) == kept
    assert (h.coverage.since, h.runs.due_at.min(), h.coverage.blind_spots) == (CUTOFF, CUTOFF, ())
    assert "The store's record starts 27 Apr 2026" in repr(h.coverage)
    with pytest.raises(InputError, match="keep_history"):
        load(days=3, until=day(40))

    # A gap that comes to matter only later is not made of the runs that were dropped.
    Path("opskit.toml").write_text('[[gap]]\ndag = "*"')
    assert "well" not in set(opskit.gaps(load(days=7)).dag_id)

    assert main(["sync", "--since", str(day(60).date())]) == 0
    h = load(days=60)
    assert (len(h.runs), len(h.task_instances), h.coverage.blind_spots) == (4 * 57 - 1, 4 * 57 - 1, ())


def test_nothing_is_dropped_while_a_rule_cannot_be_read(store):
    daily(AirflowDb("3.1"), "etl", {50: "failed"} | passing(3))
    Path("opskit.toml").write_text('keep_history = "30 days"\n[[gap]]\ndags = "etl"')
    assert len(opskit.load(settings=read_settings(skip_bad_rules=True), days=60).runs) == 5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_week_after_week_it_answers_as_a_store_that_keeps_everything(seed, clock, tmp_path):
    chance = random.Random(seed)
    db = AirflowDb("3.1")
    pasts = {}
    for number in range(10):
        spells = chance.choices(["success", "success", "failed", "hidden", "skipped", None], k=110)
        states = [state for state in spells for _ in range(chance.choice([1, 1, 2, 9, 45]))]
        pasts[f"dag_{number}"] = dict(zip(range(110, -1, -1), states, strict=False))
    whole = replace(read_settings(), store=str(tmp_path / "whole"))
    last = 111
    for today in range(70, -1, -14):
        clock.true_time = day(today) + pd.Timedelta(hours=12)
        for number, (dag_id, past) in enumerate(pasts.items()):
            daily(db, dag_id, {n: past[n] for n in range(today, last) if past[n]}, catchup=number % 2 == 0)
        days = 50 if last == 111 else chance.choice([1, 15])
        expected = opskit.load(settings=whole, days=days, latest_runs=True)
        h = load(30, days=days, latest_runs=True)
        if days < 30:
            assert answers(h) == answers(expected)
        last = today
    assert len(load(days=200).runs) < len(opskit.load(settings=whole, days=200).runs) / 2


def test_old_events_go_but_not_the_pause_of_a_dag_that_has_not_run_since(store):
    db = AirflowDb("3.1")
    daily(db, "busy", {55: "success", 50: "success"} | dict.fromkeys(range(30, 40), "success") | passing(2))
    daily(db, "paused", {55: "success"})
    load(days=60)
    tables = DeltaStore(str(store), STORED, keeps_spare=True)
    with tables.writing() as transaction:
        pauses = [{"dag_id": dag_id, "requested_at": day(52), "action": "pause"} for dag_id in ("busy", "paused")]
        transaction.replace("actions", conform(pauses, STORED["actions"]))
        updates = [{"asset": "orders", "updated_at": day(n), "part": str(day(n).date())} for n in (49, 35)]
        transaction.replace("asset_events", conform(updates, STORED["asset_events"]))
        pools = [{"pool": "db", "replaced_at": day(n)} for n in (49, 35)]
        transaction.replace("past_pools", conform(pools, STORED["past_pools"]))
        transaction.publish(transaction.state)
    h = load(30, days=60)
    assert (h.actions.dag_id.tolist(), h.past_pools.replaced_at.tolist()) == (["paused"], [CUTOFF])
    assert stored(store, "asset_events").updated_at.tolist() == [CUTOFF]


@pytest.mark.slow
def test_one_sync_with_the_clock_far_ahead_drops_nothing_that_is_to_be_kept(clock):
    daily(AirflowDb("3.1"), "etl", passing(12))
    load(30, days=15)
    clock.error = pd.Timedelta(days=400)
    load(30, days=15)
    clock.error = pd.Timedelta(0)
    assert len(load(30, days=15).runs) == 13
