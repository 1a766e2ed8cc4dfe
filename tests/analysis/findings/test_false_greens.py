"""Trouble that must never read as healthy, and causes that must never be guessed."""

import subprocess
import sys

import pandas as pd
import pytest

import opskit
from opskit import Sla
from opskit.cli import main
from opskit.history import BlindSpot, Window
from tests.helpers.scenario import Scenario, at, minutes

SINCE = "2026-01-01 00:00"


def good_days(*chains, **columns):
    s = Scenario().dag("etl", "0 2 * * *", *chains, **columns)
    for day in range(7, 15):
        s.simple_run(f"2026-01-{day:02} 02:00")
    return s


def test_a_green_run_whose_task_has_no_state_is_a_finding_and_meets_no_sla():
    h, slas = (
        good_days().run("02:00", "02:00:05").task("load").history("04:00", SINCE),
        [Sla("etl", finish_within="1h")],
    )
    last = opskit.sla_status(h, slas).iloc[-1]
    assert (last.status, last.reason) == ("missed", "load never ran, although the run shows success")
    [incident] = opskit.incidents(h, slas).itertuples()
    assert (incident.kind, incident.task_id, incident.severity) == ("hidden_failure", "load", "critical")
    assert incident.summary == "etl: load never finished, yet the run shows success."


@pytest.mark.parametrize("has_past", [True, False])
def test_a_green_run_with_no_tasks_is_a_finding_about_its_dag(has_past):
    s = good_days().simple_run("02:00") if has_past else Scenario().dag(starts_at=at("2030-01-01 00:00"))
    h = s.run("03:00", "03:00:01", run_type="manual", logical_date="03:00").history("04:00", SINCE)
    [finding] = opskit.findings(h).itertuples()
    assert (finding.kind, finding.dag_id) == ("hidden_failure", "etl")
    assert finding.summary == "etl: no task ran in 1 run, yet the run shows success."


def test_a_green_run_whose_only_task_was_removed_did_no_work():
    s = good_days(catchup=True).run("02:00", "02:00:05")
    h = s.task("old", state="removed").history("04:00", SINCE)
    assert opskit.findings(h).summary.item() == "etl: no task ran in 1 run, yet the run shows success."
    assert opskit.gaps(h).reason.item() == "no task ran."
    assert opskit.sla_status(h, [Sla("etl", finish_within="1h")]).status.iloc[-1] != "met"
    assert opskit.findings(s.task("load", "02:00", "02:00:05").history("04:00", SINCE)).empty


def test_a_run_whose_tasks_were_cleaned_away_is_unknown_and_no_failure():
    h = Scenario().dag().run("01:00", "01:10").simple_run("02:00").history("04:00")
    [finding] = opskit.findings(h).itertuples()
    assert (finding.kind, finding.dag_id) == ("blind_spot", "etl")


def test_a_task_stopped_by_no_failure_is_named_and_no_cause_is_guessed():
    s = Scenario().dag("etl", None, "first >> middle >> a_last").run("02:00", "02:10", "failed")
    s.task("first", "02:00", "02:05").task("middle", state="upstream_failed").task("a_last", state="upstream_failed")
    [incident] = opskit.incidents(s.history("03:00")).itertuples()
    assert incident.task_id == "middle"
    assert incident.summary == "etl: middle is marked upstream_failed, though no task failed. Why is not on record."


def test_a_failed_run_whose_tasks_could_not_be_read_is_given_no_cause():
    h = (
        Scenario()
        .dag()
        .run("02:00", "02:10", "failed")
        .history("03:00", blind_spots=[BlindSpot("task_instances", "503")])
    )
    for table in (opskit.findings(h), opskit.incidents(h)):
        assert (
            table.query("kind == 'failed'").summary.item() == "etl: 1 run failed, and which task did could not be read."
        )


@pytest.mark.parametrize("is_paused", [True, False])
@pytest.mark.parametrize("parsed_at", [None, "2021-03-01 02:30"])
def test_a_source_whose_newest_record_is_years_old_is_not_healthy(is_paused, parsed_at):
    s = Scenario().dag(is_paused=is_paused, last_parsed_at=at(parsed_at)).simple_run("2021-03-01 02:00")
    report = opskit.Report(s.history("04:00"))
    assert report.verdict == ("unknown", "Not fully checked: 1 blind spot")
    assert "1 Mar 2021" in report.findings.summary.item()


def test_a_living_airflow_whose_dags_seldom_run_is_healthy():
    s = Scenario().dag(last_parsed_at=at("03:59")).simple_run("2025-10-01 02:00")
    assert opskit.Report(s.history("04:00")).verdict.level == "healthy"


def test_doctor_fails_while_the_scheduler_is_dead(fake, monkeypatch, capsys):
    monkeypatch.setenv("OPSKIT_SOURCE", fake.url)
    assert main(["doctor"]) == 0
    fake.replies["/health" if fake.major == "2" else "/monitor/health"]["scheduler"]["status"] = "unhealthy"
    assert main(["doctor"]) == 1
    assert "failed  airflow   The scheduler is unhealthy" in capsys.readouterr().out


@pytest.mark.parametrize("has_intervals", [True, False])
@pytest.mark.parametrize("run_type", ["backfill", "manual"])
def test_a_run_for_the_very_interval_fills_it_and_closes_its_miss(has_intervals, run_type):
    def logical(day):
        return f"2026-01-{day - has_intervals} 02:00"

    s, slas = Scenario().dag("etl", "0 2 * * *"), [Sla("etl", finish_within="1h")]
    for day in (11, 12, 13):
        s.simple_run(f"2026-01-{day} 02:00", logical_date=logical(day))
    s.simple_run("05:00", run_type=run_type, logical_date=logical(15))
    [incident] = opskit.incidents(s.history("06:00", SINCE)).itertuples()
    assert incident.summary.startswith("etl missed its run of 14 Jan 02:00 UTC")

    h = s.simple_run("06:00", run_type=run_type, logical_date=logical(14)).history("07:00", "2026-01-11 00:00")
    assert list(opskit.expected_runs(h).status) == ["ran"] * 5
    assert list(opskit.sla_status(h, slas).status) == ["met"] * 3 + ["missed"] * 2
    assert set(opskit.findings(h, slas).status) == {"recovered"}


@pytest.mark.parametrize("schedule", ["0 * * * *", "*/5 * * * *", "30 2 * * *"])
@pytest.mark.parametrize("then", ["00:00", "00:00:01", "00:02", "00:05"])
def test_the_first_minutes_of_a_history_can_be_judged(schedule, then):
    h = Scenario().dag("etl", schedule).simple_run("00:00", 1).history("04:00", "00:00")
    assert "missing_run" not in set(opskit.findings(h.at(at(then)), [Sla("etl", finish_within="1h")]).kind)


def test_a_count_that_the_look_back_cut_short_is_not_given_as_exact():
    s = Scenario().dag("etl", "* * * * *", next_due_at=at("2025-01-01 00:00"))
    h = s.dag("other").simple_run("02:00").history("04:00", "2025-01-01 00:00")
    assert opskit.findings(h).summary.item().startswith("etl missed at least 25,00")


@pytest.mark.slow
def test_a_reader_that_stops_early_gets_no_traceback(monkeypatch):
    monkeypatch.setenv("OPSKIT_SOURCE", "demo")
    command = [sys.executable, "-m", "opskit", "status"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as status:
        status.stdout.close()
        assert (status.stderr.read(), status.wait()) == (b"", 141)


@pytest.mark.parametrize(("delay", "kinds"), [(5, ["stuck"]), (120, [])])
def test_a_retry_that_is_long_overdue_is_stuck(delay, kinds):
    s = Scenario().dag().define("load", retries=3, retry_delay=minutes(delay)).run("02:00")
    assert list(opskit.findings(s.task("load", "02:00", "02:10", "up_for_retry").history("04:00")).kind) == kinds


@pytest.mark.parametrize("task", [None, "load"])
def test_a_sensor_that_gave_up_softly_has_not_met_a_deadline(task):
    s = Scenario().dag("etl", None, "wait >> load").define("wait", operator="S3KeySensor").run("02:00", "03:00")
    h = s.task("wait", "02:00", "03:00", "skipped").task("load", None, "03:00", "skipped").history("08:00")
    [row] = opskit.sla_status(h, opskit.Sla("etl", task, finish_within="4h")).itertuples()
    assert (row.status, row.reason) == ("missed", "wait gave up waiting, although the run shows success")


@pytest.mark.parametrize(("now", "is_told"), [("03:04", False), ("05:04", True)])
def test_a_task_that_a_busy_pool_never_serves_is_stuck(now, is_told):
    s = Scenario().dag("daily", None).run("02:00").task("load", state="scheduled", pool="wh").dag("busy", None)
    *done, running = pd.date_range(at("01:50"), at(now), freq="10min")
    for due in done:
        s.run(due, due + minutes(10)).task("load", due, due + minutes(10), pool="wh")
    h = s.run(running).task("load", running, pool="wh").history(now, pools=[{"pool": "wh", "slots": 1}])
    told = ["Pool wh is held by busy, with 1 waiting for up to 3 h 4 min: daily.load."]
    assert list(opskit.findings(h).summary) == told * is_told


def test_a_hung_task_and_the_pool_that_it_fills_are_one_incident_from_the_first():
    s = Scenario().dag("hog", None)
    for due in ("00:00", "00:30", "01:00"):
        s.run(due, at(due) + minutes(1)).task("load", due, at(due) + minutes(1), pool="wh")
    s.run("02:00").task("load", "02:00", pool="wh")
    s.dag("etl", None).run("02:15").task("load", state="scheduled", pool="wh")
    keys = [
        list(opskit.incidents(s.history(now, pools=[{"pool": "wh", "slots": 1}])).key) for now in ("02:20", "03:00")
    ]
    assert keys == [["stuck:::pool wh"]] * 2


@pytest.mark.parametrize(("error", "incidents"), [("ImportError: cannot import name 'REGION'", 1), ("KeyError: 0", 2)])
def test_two_broken_files_are_one_incident_if_their_error_names_a_module(error, incidents):
    files = [{"file": name, "error": error} for name in ("a.py", "b.py")]
    assert (
        len(opskit.incidents(Scenario().dag().simple_run("02:00").history("03:00", import_errors=files))) == incidents
    )


@pytest.mark.parametrize(("catchup", "kinds"), [(True, ["gap"]), (False, [])])
def test_a_pause_does_not_make_old_news_of_data_that_is_missing(catchup, kinds):
    s = Scenario().dag("etl", "0 2 * * *", catchup=catchup, is_paused=True).simple_run("2026-01-10 02:00")
    s.simple_run("2026-01-11 02:00", state="failed").dag("busy").simple_run("2026-01-30 02:00")
    assert list(opskit.findings(s.history("2026-01-30 20:30", "2026-01-10 00:00")).kind) == kinds


@pytest.mark.parametrize("manual_runs", [0, 1, 3])
@pytest.mark.parametrize("since", ["2025-12-31 00:00", "2026-01-10 00:00"])
def test_a_monthly_run_stays_missing_past_the_window_and_whatever_is_run_by_hand(manual_runs, since):
    s = Scenario().dag("etl", "0 2 1 * *", next_due_at=at("2026-01-01 02:00")).simple_run("2025-12-01 02:00")
    for hour in range(manual_runs):
        s.simple_run(f"1{hour}:00", run_type="manual")
    h = s.history("20:30", "2025-11-30 00:00").within(Window(at(since), latest_runs=True))
    [missing] = opskit.findings(h).query("kind == 'missing_run'").itertuples()
    assert (missing.severity, missing.since) == ("critical", at("2026-01-01 02:00"))


@pytest.mark.parametrize("days_apart", [7, 30])
@pytest.mark.parametrize(("last_minutes", "kind"), [(300, "sla_miss"), (0.05, "no_work")])
def test_a_dag_that_runs_seldom_is_judged_in_the_15_days_that_a_check_reads(days_apart, last_minutes, kind):
    s = Scenario().dag("etl", pd.Timedelta(days=days_apart).to_pytimedelta())
    for number in range(12, -1, -1):
        s.simple_run(at("02:00") - pd.Timedelta(days=number * days_apart), 40 if number else last_minutes)
    h = s.history("09:00", "2025-01-01 00:00").within(Window(at("2025-12-31 09:00"), latest_runs=True))
    h = h.relabelled(slas=(opskit.Sla("*", finish_within="usual"),))
    assert kind in set(opskit.findings(h).kind)


def test_an_owner_and_a_tag_that_share_no_dag_are_refused():
    h = Scenario().dag("a", owner="finance").dag("b", owner="ml", tags=["prod"]).history("10:00")
    with pytest.raises(opskit.OpskitError, match="both the owner 'finance' and the tag 'prod'"):
        opskit.Report(h, owner="finance", tag="prod")
