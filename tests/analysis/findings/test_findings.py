import pandas as pd
import pytest

import opskit
from opskit.history import BlindSpot, Source
from tests.helpers.scenario import Scenario, at, minutes


def kinds(h, **options):
    found = opskit.findings(h, **options)
    return list(zip(found.kind, found.status, strict=True))


def test_a_healthy_airflow_has_none():
    h = Scenario().dag().simple_run("02:00").history("04:00")
    assert opskit.findings(h).empty
    assert opskit.Report(h).verdict.text == "All healthy: 1 DAG fine"


def test_casualties_are_folded_into_the_task_that_failed():
    s = (
        Scenario()
        .dag("etl", None, "extract >> load >> publish")
        .define("extract", owner="ingest")
        .run("02:00", "02:10", "failed")
    )
    s.task("extract", "02:00", "02:10", "failed").task("load", state="upstream_failed").task(
        "publish", state="upstream_failed"
    )
    [finding] = opskit.findings(s.history("04:00")).itertuples()
    assert (finding.kind, finding.task_id, finding.owner, finding.since) == ("failed", "extract", "ingest", at("02:10"))
    assert "stopping 2 tasks downstream" in finding.summary
    assert finding.url == "https://airflow.example.com/dags/etl/runs/scheduled__01-15T02%3A00/tasks/extract"


def test_a_hundred_failures_in_a_row_are_one_finding_since_the_first():
    s = Scenario().dag()
    for number in range(100):
        s.simple_run(at("2026-01-10 00:00") + minutes(60 * number), state="failed")
    [finding] = opskit.findings(s.history("04:00", since="2026-01-09 00:00")).itertuples()
    assert (finding.status, finding.since) == ("ongoing", at("2026-01-10 00:10"))
    assert "in 100 runs" in finding.summary


def test_a_weekly_dag_that_failed_on_monday_is_still_failing_on_wednesday():
    h = (
        Scenario()
        .dag()
        .simple_run("2026-01-12 02:00", state="failed")
        .history("2026-01-14 08:00", since="2026-01-01 00:00")
    )
    assert kinds(h, since="2026-01-13 08:00") == [("failed", "ongoing")]


@pytest.mark.parametrize(
    ("run_type", "status"), [("scheduled", "recovered"), ("manual", "recovered"), ("backfill", "new")]
)
def test_what_counts_as_recovery(run_type, status):
    h = Scenario().dag().simple_run("02:00", state="failed").simple_run("03:00", run_type=run_type).history("04:00")
    assert kinds(h) == [("failed", status)]


def test_rerunning_an_older_run_does_not_hide_a_newer_failure():
    s = Scenario().dag().run("01:00", "03:10", started_at="03:00").task("load", "03:00", "03:10")
    assert kinds(s.simple_run("02:00", state="failed").history("04:00")) == [("failed", "new")]


def test_a_recovery_before_the_period_is_left_out():
    h = Scenario().dag().simple_run("02:00", state="failed").simple_run("03:00").history("09:00")
    assert kinds(h, since="2026-01-15 04:00") == []


@pytest.mark.parametrize(("end", "status"), [(None, "new"), ("03:10", "recovered")])
def test_a_cleared_failure_stays_until_the_rerun_succeeds(end, status):
    s = Scenario().dag().run("02:00", end, started_at="03:00").task("load", "02:00", "02:10", "failed")
    assert kinds(s.task("load", "03:00", end, max_tries=1).history("03:15")) == [("failed", status)]


def test_a_retry_is_not_a_failure():
    s = Scenario().dag().define("load", retries=1).run("02:00").task("load", "02:00", "02:10", "up_for_retry")
    assert kinds(s.history("02:11")) == []


def test_a_run_that_timed_out_fails_without_a_task():
    [finding] = opskit.findings(
        Scenario().dag().run("02:00", "03:00", "failed").task("load", state="skipped").history("04:00")
    ).itertuples()
    assert finding.kind == "failed"
    assert pd.isna(finding.task_id)


def test_a_green_run_does_not_hide_a_failed_task():
    s = Scenario().dag("etl", None, "load >> cleanup").run("02:00", "02:10")
    h = s.task("load", "02:00", "02:05", "failed").task("cleanup", "02:05", "02:10").history("04:00")
    assert kinds(h) == [("hidden_failure", "new")]


def test_platform_trouble():
    s = Scenario().dag(file="/opt/airflow/dags/etl.py").simple_run("02:00")
    h = s.history(
        "04:00",
        health=[{"component": "scheduler", "status": "unhealthy", "last_heartbeat_at": at("03:00")}],
        import_errors=[{"file": "etl.py", "error": "SyntaxError: invalid syntax"}],
    )
    found = opskit.findings(h)
    assert list(found.kind) == ["unhealthy", "import_error"]
    assert found.dag_id[1] == "etl"
    assert "fine" not in opskit.Report(h).verdict.text


@pytest.mark.parametrize("h", [
    Scenario().history("04:00"),
    Scenario().dag().history("04:00"),
    Scenario().dag().run("02:00", "02:10").history("04:00"),
    Scenario().dag().simple_run("02:00").history("04:00", blind_spots=[BlindSpot("import_errors", "No permission.")]),
])  # fmt: skip
def test_could_not_look_is_never_healthy(h):
    assert list(opskit.findings(h).kind) == ["blind_spot"]
    assert opskit.Report(h).verdict.text.startswith("Not fully checked")


def test_links_on_airflow_2():
    url = Source("x", "2.11.2", "https://a.example/af").link("etl", "manual__2026-01-15T02:00:00+00:00", "load")
    assert url == "https://a.example/af/dags/etl/grid?dag_run_id=manual__2026-01-15T02%3A00%3A00%2B00%3A00&task_id=load"


def test_a_mapped_task_recovers_although_a_copy_is_skipped():
    s = Scenario().dag().simple_run("02:00", state="failed").run("03:00", "03:10")
    s.task("load", "03:00", "03:10", map_index=0).task("load", end="03:10", state="skipped", map_index=1)
    assert kinds(s.history("04:00")) == [("failed", "recovered")]


def test_a_verdict_on_some_dags_says_so():
    h = Scenario().dag().simple_run("02:00").dag("other").simple_run("02:00", state="failed").history("04:00")
    assert opskit.Report(h.only("etl")).verdict.text == "All healthy: 1 DAG fine (only etl checked)"


def test_a_mapped_task_is_linked_by_its_failed_copy_or_else_by_its_run():
    s = Scenario().dag().run("02:00", "02:10", "failed").task("load", "02:00", "02:10", map_index=0)
    h = s.task("load", "02:00", "02:10", "failed", map_index=1).history("03:00")
    assert opskit.incidents(h).url.item().endswith("/tasks/load/mapped/1")
    assert opskit.findings(h).url.item().endswith("/runs/scheduled__01-15T02%3A00")
