"""A store keeps what Airflow's pools, import errors and health were."""

import pandas as pd
import pytest

import opskit
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.compare import assert_same
from tests.helpers.web import Reply
from tests.store.test_upgrade import before_there_was

pytestmark = pytest.mark.usefixtures("store")


def test_a_pool_has_a_past_row_only_when_its_size_changed(clock):
    db = AirflowDb().dag()
    db.insert("slot_pool", pool="default_pool", slots=8)
    first = opskit.load().as_of
    clock.advance(minutes=5)
    db.run(ago(0), "running")
    assert opskit.load().past_pools.empty
    clock.advance(minutes=5)
    db.sql("update slot_pool set slots = 2")
    h = opskit.load()
    assert list(h.past_pools) == [*h.pools, "replaced_at"]
    assert h.past_pools[["pool", "slots", "replaced_at"]].to_numpy().tolist() == [["default_pool", 8, h.as_of]]
    assert_same(saved := opskit.load(h.save("pools")), h, ["past_pools"])
    assert (saved.at(first).pools.slots.item(), saved.pools.slots.item()) == (8, 2)
    assert saved.at(first).past_pools.empty


@pytest.mark.slow
def test_a_pools_flag_is_a_change_but_neither_a_new_column_nor_a_failed_reading_is(serve):
    fake = serve()
    pool = fake.replies["/pools"]["pools"][0]
    with before_there_was(pools="include_deferred"):
        opskit.load(fake.url)
    fake.fault = lambda request: request.path.endswith("/pools") and Reply(502, {})
    assert opskit.load(fake.url).pools.empty
    fake.fault = lambda request: None
    assert opskit.load(fake.url).past_pools.empty
    pool["include_deferred"] = True
    assert opskit.load(fake.url).past_pools.include_deferred.tolist() == [False]


@pytest.fixture
def evening(clock):
    """A healthy Airflow, half an hour before midnight."""
    clock.true_time = clock.true_time.normalize() + pd.Timedelta("23:30:00")
    db = AirflowDb().dag()
    db.run(ago(5))
    return db


def break_a_file(db):
    db.insert("import_error", filename="/dags/broken.py", timestamp=ago(0), stacktrace="SyntaxError: no")


def yesterday(clock, db):
    clock.advance(hours=1)
    db.sql("update import_error set timestamp = ?", ago(0))  # as every parse does
    return opskit.Report.daily(day="yesterday")


def test_a_past_day_is_not_healthy_if_nobody_looked_at_its_import_errors(evening, clock, monkeypatch):
    monkeypatch.delenv("OPSKIT_STORE")
    break_a_file(evening)
    report = yesterday(clock, evening)
    assert report.verdict.level == "unknown"
    assert opskit.Report(opskit.load().at(report.history.as_of)).verdict.level == "unknown"


@pytest.mark.parametrize("is_mended_since", [False, True])
def test_a_past_day_has_the_import_error_that_the_store_knew(evening, clock, is_mended_since):
    break_a_file(evening)
    opskit.load()
    if is_mended_since:
        evening.sql("delete from import_error")
    report = yesterday(clock, evening)
    assert report.findings.kind.tolist() == ["import_error"]
    assert report.verdict.level == "action"


def test_a_past_day_that_the_store_watched_is_healthy_despite_a_later_error(evening, clock):
    opskit.load()
    break_a_file(evening)
    assert yesterday(clock, evening).verdict.level == "healthy"


def test_a_past_day_after_the_last_sync_is_not_healthy(evening, clock):
    opskit.load()
    clock.advance(hours=6)
    assert yesterday(clock, evening).verdict.level == "unknown"


@pytest.mark.slow
def test_a_scheduler_that_was_down_is_so_at_that_moment(serve, clock):
    fake = serve()
    scheduler = fake.replies["/monitor/health"]["scheduler"]
    scheduler["status"] = "unhealthy"
    then = opskit.load(fake.url).as_of
    scheduler["status"] = "healthy"
    clock.advance(seconds=20)
    h = opskit.load(fake.url)
    assert ["unhealthy" in set(opskit.findings(one).kind) for one in (h.at(then), h)] == [True, False]
