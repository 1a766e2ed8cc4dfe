import pandas as pd
import pytest

import opskit
from opskit.store import earlier
from tests.helpers.airflow_db import AirflowDb, ago

MIDNIGHT = ago(24).floor("D")


@pytest.fixture(autouse=True)
def at_noon(clock):
    clock.true_time = MIDNIGHT + pd.Timedelta(hours=12)


def day(number):
    return MIDNIGHT - pd.Timedelta(days=number)


@pytest.fixture
def kept(monkeypatch, tmp_path):
    """Sixty days, of which one failed, one failed in a green run and two have no run. Gives those that failed."""
    monkeypatch.setenv("OPSKIT_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("OPSKIT_SOURCE", str(tmp_path / "airflow.db"))
    db = AirflowDb("3.1").dag("etl", "0 0 * * *").graph("etl", {"load": {}}, catchup=True).dag("latest", "0 0 * * *")
    failed = []
    for number in range(60, -1, -1):
        if number not in (30, 31):
            key = db.run(day(number), "failed" if number in (50, 40) else "success")
            failed += [key] * (number in (50, 40))
    db.run(day(50), "failed", "latest")
    db.sql("update dag_run set state = 'success' where dag_id = 'etl' and run_id = ?", failed[1]["run_id"])
    opskit.load(days=70)
    return db, failed


def spans(h):
    found = opskit.gaps(h).query("dag_id == 'etl'")
    return list(zip((MIDNIGHT - found.first_due_at).dt.days, found.runs, strict=True))


@pytest.mark.slow
def test_an_old_gap_stays_until_it_is_filled(kept, monkeypatch):
    db, failed = kept
    whole, parts, read_tasks = opskit.gaps(opskit.load(days=70)).query("matters"), [], earlier.read_tasks
    monkeypatch.setattr(
        earlier, "read_tasks", lambda s, wanted, where: parts.extend(wanted) or read_tasks(s, wanted, where)
    )
    h = opskit.load(days=3)
    assert len(parts) == 3  # one for each failed run
    assert h.runs.due_at.min() >= day(4)
    assert spans(h) == [(50, 1), (40, 1), (31, 2)]
    assert list(opskit.gaps(h).query("matters").rerun) == list(whole.rerun)
    assert opskit.findings(h).query("dag_id == 'etl'").kind.tolist() == ["gap"]
    assert spans(opskit.load(h.save("incident"))) == spans(h)
    assert list(opskit.load(h.only("latest").save("other")).earlier.since) == ["latest"]
    assert sum(len(trace.x) for trace in opskit.plot_gaps(h, "etl").data) == 51

    db.rerun(failed[0], ago(0.02))
    h = opskit.load(days=3)
    assert spans(h) == [(40, 1), (31, 2)]
    assert spans(h.at(ago(0.5))) == [(50, 1), (40, 1), (31, 2)]


@pytest.mark.slow
def test_db_clean_makes_no_gap_and_ends_none(kept):
    kept[0].clean(day(10))
    h = opskit.load(days=70)
    assert spans(h) == spans(h := opskit.load(days=3)) == [(50, 1), (40, 1), (31, 2)]
    assert all(commands[0].startswith("airflow backfill create") for commands in opskit.gaps(h).query("matters").rerun)


@pytest.fixture
def store(monkeypatch, tmp_path):
    monkeypatch.setenv("OPSKIT_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("OPSKIT_SOURCE", str(tmp_path / "airflow.db"))
    return AirflowDb("3.1").dag("etl", "0 0 * * *").graph("etl", {"load": {}}, catchup=False)


def open_trouble(h):
    found = opskit.incidents(h).query("status != 'recovered'")
    return found[["kind", "since", "summary", "failed_runs", "changed", "rerun", "key"]].astype(str).to_dict("records")


@pytest.mark.parametrize("days", [1, 7, 15])
def test_a_long_failure_has_its_true_start_count_and_commands_in_any_window(store, days):
    for number in range(40, -1, -1):
        store.run(day(number), "failed" if number <= 20 else "success")
    [whole] = open_trouble(opskit.load(days=50))
    h = opskit.load(days=days)
    assert open_trouble(h) == [whole] == open_trouble(opskit.load(h.save("incident")))
    assert whole["failed_runs"] == "21"
    assert len(h.runs) == days
    assert open_trouble(opskit.load(opskit.load(days=15).save("longer"), days=days)) == [whole]


def test_a_failure_is_never_recovered_without_a_success(store):
    for number in range(40, -1, -1):
        key = store.run(day(number), "failed" if number == 30 else "success")
        if number < 30:
            store.sql("update task_instance set state = 'skipped' where run_id = ?", key["run_id"])
    [whole] = open_trouble(opskit.load(days=50))
    assert whole["kind"] == "failed"
    assert open_trouble(opskit.load(days=15)) == [whole]


def test_an_old_failure_that_passed_before_the_window_is_not_brought_back(store):
    for number in range(40, -1, -1):
        key = store.run(day(number), "failed" if number == 30 else "success")
        if number < 30 and number != 20:
            store.sql("update task_instance set state = 'skipped' where run_id = ?", key["run_id"])
    opskit.load(days=50)
    assert opskit.incidents(opskit.load(days=15)).query("kind == 'failed'").empty


def test_runs_that_have_been_missing_since_before_the_window_are_all_counted(store):
    for number in range(40, 20, -1):
        store.run(day(number), "success")
    [whole] = [one for one in open_trouble(opskit.load(days=50)) if one["kind"] == "missing_run"]
    assert "21 runs" in whole["summary"]
    assert whole in open_trouble(opskit.load(days=7))
    assert whole in open_trouble(opskit.load(days=7, latest_runs=True))
