"""A damaged file is named, mended from Airflow, and what could not be is said."""

import shutil
from random import Random

import pytest
from deltalake import DeltaTable

import opskit
from opskit.cli import main
from opskit.support.errors import StoreError
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.commands import ROOT
from tests.helpers.compare import assert_same
from tests.store.faults import (
    HARMS,
    assert_agrees,
    bookkeeping_files,
    data_files,
    empty,
    flip_a_bit,
    read_directly,
)

MONDAY = ago(24 * (14 + ago(0).day_of_week)).normalize()


@pytest.fixture
def db(store):
    """Three runs in one week. The first was cleared, and only the store still has its first try."""
    db = AirflowDb("2.5").dag(schedule="@daily")
    keys = [db.run(MONDAY.replace(hour=hour)) for hour in (1, 2, 3)]
    db.insert("slot_pool", pool="default_pool", slots=8)
    opskit.load(days=30)
    db.rerun(keys[0], ago(0.02))
    opskit.load(days=30)
    return db


@pytest.mark.parametrize("harm", [flip_a_bit, *(pytest.param(harm, marks=pytest.mark.slow) for harm in HARMS[:3])])
def test_a_damaged_file_is_named_with_its_remedy_which_works(db, store, harm, capsys):
    before = opskit.load(store)
    [file] = data_files(store, "task_instances")
    harm(file, Random(0))
    with pytest.raises(StoreError, match=f"{file.name}.*Run `opskit sync`"):
        opskit.load(store)
    assert main(["sync"]) == 0
    assert file.name in (said := capsys.readouterr().out)
    assert "nothing is lost" in said
    assert_same(opskit.load(store), before)
    assert DeltaTable(store / "opskit_task_instances").to_pyarrow_dataset().count_rows() == 3


@pytest.mark.parametrize(
    "table", ["runs", *(pytest.param(t, marks=pytest.mark.slow) for t in ("dags", "tasks", "coverage", "pools"))]
)
def test_a_load_mends_any_table_whose_rows_airflow_still_has(db, store, table):
    before = opskit.load(store)
    empty(data_files(store, table)[0])
    assert "nothing is lost" in str(opskit.load(days=2).coverage)
    assert_same(after := opskit.load(store), before)
    assert (after.coverage.since, after.coverage.is_complete) == (before.coverage.since, True)


@pytest.mark.parametrize(
    ("table", "loss"),
    [
        ("runs", "1 of its 3 rows of runs from the week of {week} (etl {run})"),
        ("task_instances", "1 of its 3 rows of task instances from the week of {week} (etl {run})"),
        ("other_attempts", "1 of its 1 row of other attempts from the week of {week}"),
    ],
)
def test_what_airflow_no_longer_has_is_said_to_be_lost(db, store, table, loss, capsys):
    [(run_id,)] = db.sql("select run_id from dag_run where id = 2")
    for name in ("dag_run", "task_instance"):
        db.sql(f"delete from {name} where run_id = ?", run_id)
    assert main(["sync"]) == 0
    flip_a_bit(file := data_files(store, table)[0], Random(0))
    left = file.read_bytes()
    assert main(["sync"]) != 0
    loss = loss.format(week=f"{MONDAY:%Y-%m-%d}", run=run_id)
    assert loss in " ".join(capsys.readouterr().out.split())
    assert (store / "opskit_damaged" / file.relative_to(store)).read_bytes() == left
    assert main(["sync"]) == 0
    assert_agrees(h := opskit.load(days=30), read_directly(days=30))
    assert loss in str(h.coverage)


def test_nothing_is_dropped_while_airflow_cannot_be_read(db, store):
    empty(data_files(store, "runs")[0])
    db.sql("alter table dag_run rename to hidden")
    assert main(["sync"]) != 0
    db.sql("alter table hidden rename to dag_run")
    assert len(opskit.load(days=30).runs) == 3


def test_a_store_of_format_2_that_was_already_damaged_is_mended(store):
    shutil.unpack_archive(ROOT / "tests/samples/store-format-2.zip", store)
    empty(file := data_files(store, "tasks")[0])
    with pytest.raises(StoreError, match=file.name):
        opskit.load(store)
    AirflowDb().dag()
    assert main(["sync", "--same-airflow"]) != 0
    assert len(opskit.load(store).attempts) == 36


def test_a_store_beyond_mending_says_what_to_do(db, store):
    for file in [*store.glob("opskit_manifest/_delta_log/*.json"), store / "opskit_spare/manifest.json"]:
        empty(file)
    with pytest.raises(StoreError, match=r"opskit_manifest/_delta_log cannot be read.*Restore the store"):
        opskit.load()


@pytest.mark.slow
@pytest.mark.parametrize("flips", [2, pytest.param(150, marks=pytest.mark.slow)])
def test_no_harm_to_a_log_or_the_manifest_changes_a_row_or_stops_a_sync(db, store, flips):
    chance, before = Random(flips), opskit.load(store)
    db.run(ago(0.01), "running")
    shutil.copytree(store, "sound")
    for _ in range(flips):
        shutil.rmtree(store)
        shutil.copytree("sound", store)
        file = chance.choice(bookkeeping_files(store)[-2:] + bookkeeping_files(store))
        (harm := chance.choice([*HARMS, *[flip_a_bit] * 8]))(file, chance)
        assert_same(opskit.load(store), before)
        assert main(["sync"]) == 0, (file, harm)
        assert len(opskit.load(store).attempts) == len(before.attempts) + 1
