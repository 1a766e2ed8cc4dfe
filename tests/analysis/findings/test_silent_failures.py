"""Trouble that leaves no red square, and causes on the platform that many DAGs share."""

from dataclasses import replace
from random import Random

import pandas as pd
import pytest

import opskit
from opskit.answers.troubles import evidence_of, situation_of
from opskit.cli import main
from opskit.wording.items import item_of
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.idle_fleet import DAY, days_ago, healthy_fleet, with_durations
from tests.helpers.polls import with_errors
from tests.helpers.scenario import Scenario, at, minutes
from tests.helpers.status import status_of

NOW, SINCE = "12:00", "2025-12-31 12:00"


def open_incidents(h, slas=None):
    return opskit.incidents(h, slas).query("status != 'recovered'")


def only_item(h):
    situation = situation_of(evidence_of(h))
    [incident] = situation.still_open
    return item_of(situation, incident)


def paused(outcomes, days_paused, by=None, **dag):
    """A daily DAG that was paused after its last run, beside one that shows that Airflow works."""
    s = Scenario().dag("busy").simple_run("11:00", run_type="manual").dag("etl", "0 2 * * *", is_paused=True, **dag)
    for number, outcome in enumerate(reversed(outcomes)):
        due = days_ago(days_paused + number)
        s.simple_run(due, state="failed" if outcome == "F" else "success", logical_date=due)
    pause = {"dag_id": "etl", "action": "paused", "user": by, "requested_at": days_ago(days_paused) + minutes(11)}
    return s.history(NOW, SINCE, actions=[pause] if by else [])


def test_a_pause_that_costs_a_run_says_who_and_how_to_undo_it():
    item = only_item(paused("PPP", 3, "ops_admin"))
    assert (item.title, item.tone) == ("etl is paused", "warning")
    assert (item.cause, item.impact) == (("ops_admin paused it 12 Jan 02:11 UTC",), ("It has missed 3 runs",))
    assert item.commands == ("airflow dags unpause etl",)
    assert only_item(paused("PPP", 3)).cause == ("Who paused it, and when, is not on record",)


@pytest.mark.parametrize("h", [paused("PPP", 0), paused("PPP", 16), paused("", 3)], ids=["just now", "long ago", "new"])
def test_other_pauses_are_quiet(h):
    assert opskit.findings(h).empty


@pytest.mark.parametrize(("dag", "severity"), [("etl", "critical"), ("e*", "critical"), ("*", "warning")])
def test_a_pause_is_critical_if_an_sla_names_the_dag(dag, severity):
    found = open_incidents(paused("PPP", 2), opskit.Sla(dag, finish_within="1h"))
    assert list(zip(found.kind, found.severity, strict=True)) == [("paused", severity)]


@pytest.mark.parametrize(
    ("by", "days"), [("scheduler", 0), ("scheduler", 3), ("scheduler", 20), ("admin", 3), (None, 3)]
)
def test_a_dag_that_was_failing_when_it_was_paused_stays_one_critical_incident(by, days):
    [found] = open_incidents(paused("PPFFF", days, by)).itertuples()
    assert (found.kind, found.severity, found.failed_runs) == ("failed", "critical", 3)
    assert "paused:etl::" in found.members
    assert found.rerun[-1] == "airflow dags unpause etl"
    assert ("Airflow paused it" in found.effects[0]) == (by == "scheduler")


def test_an_unpaused_dag_owes_nothing_until_its_next_due_time():
    switches = [("paused", days_ago(3) + minutes(20)), ("unpaused", at("11:00"))]
    actions = [{"dag_id": "etl", "action": action, "requested_at": when} for action, when in switches]
    s = Scenario().dag("etl", "0 2 * * *").simple_run(days_ago(4)).simple_run(days_ago(3))
    found = opskit.findings(s.history(NOW, SINCE, actions=actions))
    assert list(zip(found.kind, found.until, strict=True)) == [("paused", at("11:00"))]
    assert "missing_run" in set(opskit.findings(s.history("2026-01-16 12:00", SINCE, actions=actions)).kind)


def test_a_paused_consumer_is_found_once_its_asset_is_updated():
    def fleet(as_of):
        s = Scenario().dag("source").define("load", outlets=["s3://a"]).simple_run("01:00").simple_run("03:00")
        s.dag("etl", schedule_kind="asset", asset_condition='"s3://a"', is_paused=True)
        return s.link(None, "source", "load", "asset").simple_run("01:10", run_type="asset_triggered").history(as_of)

    assert [list(opskit.findings(fleet(as_of)).kind) for as_of in ("03:12", "04:00")] == [[], ["paused"]]


def daily(s, first, last, **columns):
    for day in range(first, last - 1, -1):
        s.simple_run(days_ago(day), logical_date=days_ago(day), **columns)
    return s


def switched(dag_id, action, when):
    return {"dag_id": dag_id, "action": action, "user": "admin", "requested_at": at(when)}


def test_an_old_pause_is_still_a_pause_where_an_sla_expects_the_runs():
    [found] = open_incidents(paused("PPP", 16), opskit.Sla("etl", finish_by="06:00")).itertuples()
    assert (found.kind, found.rerun[-1]) == ("paused", "airflow dags unpause etl")


@pytest.mark.parametrize("run_type", ["manual", "backfill"])
def test_a_paused_dag_that_was_only_tried_by_hand_is_quiet(run_type):
    s = daily(
        Scenario().dag("busy").simple_run("11:00").dag("etl", "0 2 * * *", is_paused=True), 4, 3, run_type=run_type
    )
    assert opskit.findings(s.history(NOW, SINCE)).empty


def test_a_failure_during_a_pause_did_not_lead_to_it():
    s = daily(Scenario().dag("etl", "0 2 * * *", is_paused=True), 5, 3)
    found = open_incidents(s.simple_run("09:00", state="failed", run_type="manual").history(NOW, SINCE))
    assert dict(zip(found.kind, found.since, strict=True)) == {"failed": at("09:10"), "paused": days_ago(2)}


def test_a_pause_is_not_blamed_for_runs_that_were_missed_outside_it():
    def missing(is_paused, *actions):
        s = Scenario().dag("busy").simple_run("11:00").dag("etl", "0 2 * * *", is_paused=is_paused)
        return only_item(daily(s, 5, 3).history(NOW, SINCE, actions=actions))

    assert missing(True, switched("etl", "paused", "01:00")).impact == (
        "It has missed 3 runs, 2 of them before the pause",
    )
    brief = switched("etl", "paused", "2026-01-13 01:00"), switched("etl", "unpaused", "2026-01-13 03:00")
    assert missing(False, *brief).cause == ("no reason is on record",)


def with_consumer(s, first, last, **dag):
    s.dag("report", "Asset", asset_condition='"s3://a"', **dag).link(None, "source", "load", "asset")
    for day in range(first, last - 1, -1):
        s.simple_run(days_ago(day) + minutes(10.05), run_type="asset_triggered")
    return s


def producer(last, **dag):
    s = Scenario().dag("busy").simple_run("11:00").dag("source", "0 2 * * *", **dag)
    return daily(s.define("load", outlets=["s3://a"]), 12, last)


def test_a_consumer_that_seldom_runs_is_found_by_the_updates_since_its_pause():
    s = with_consumer(producer(0), 30, 30, is_paused=True)
    h = s.history(NOW, SINCE, actions=[switched("report", "paused", days_ago(13))])
    assert only_item(h).title == "report is paused"


def skipping(s):
    for day in range(4, -1, -1):
        end = days_ago(day) + minutes(1)
        s.run(days_ago(day), end).task("load", days_ago(day), end, "skipped")
    return s


@pytest.mark.parametrize(
    ("s", "kind"),
    [
        (producer(5, is_paused=True), "paused"),
        (producer(5, is_active=False, last_parsed_at=days_ago(5)), "dag_gone"),
        (producer(5), "missing_run"),
        (producer(5, max_active_runs=1).run(days_ago(4)).task("load", days_ago(4)), "stuck"),
        (skipping(producer(5)), "no_work"),
    ],
)
def test_a_starved_consumer_joins_its_producers_incident(s, kind):
    [found] = open_incidents(with_consumer(s, 12, 5).history(NOW, SINCE)).itertuples()
    assert (found.kind, found.dag_id) == (kind, "source")
    assert "missing_run:report::" in found.members


@pytest.mark.parametrize(
    ("s", "status"),
    [
        (with_consumer(producer(1, is_paused=True), 12, 1), "at_risk"),
        (with_consumer(producer(0), 12, 1, is_paused=True), "at_risk"),
        (with_consumer(producer(0, is_paused=True), 12, 0, is_paused=True), "met"),
    ],
)
def test_a_pause_puts_a_consumers_deadline_at_risk_once_it_has_cost_a_run(s, status):
    h = s.history(NOW, SINCE)
    sla = opskit.Sla("report", finish_by="14:00")
    assert opskit.sla_status(h, sla).status.iloc[-1] == status
    assert list(open_incidents(h, sla).kind) == (["paused"] if status == "at_risk" else [])


@pytest.mark.parametrize(
    ("s", "dag_id", "why"),
    [
        (producer(2, is_paused=True), "source", "the DAG is paused"),
        (with_consumer(producer(0), 12, 1, is_paused=True), "report", "the DAG is paused"),
        (with_consumer(producer(0), 12, 1), "report", "no reason is on record"),
        (with_consumer(producer(0), 12, 0), "report", None),
    ],
)
def test_explain_does_not_pass_off_an_old_run_as_the_latest_that_was_due(s, dag_id, why):
    notes = opskit.explain(s.history(NOW, SINCE), dag_id).notes
    assert notes == ((f"That was its last run. The next is overdue: {why}.",) if why else ())


def test_a_task_that_swallows_its_error_does_no_work():
    h = with_durations([2400, 2220, 2580] * 4 + [5] * 3).history(NOW, SINCE)
    item = only_item(h)
    assert (item.title, item.tone) == ("etl.load seems to do no work", "warning")
    assert item.cause == ("It took 5 s in each of its last 3 runs, against 40 min in the 12 before",)
    assert open_incidents(h.within(opskit.history.Window(at(NOW) - 7 * DAY))).kind.item() == "no_work"


@pytest.mark.parametrize(("is_mapped", "sign"), [(False, "It was skipped"), (True, "It had nothing to map over")])
def test_so_does_one_that_always_ran_and_no_longer_does(is_mapped, sign):
    s = with_durations([600] * 12 + [None]).define("load", is_mapped=is_mapped)
    assert only_item(s.history(NOW, SINCE)).cause[0].startswith(sign)


@pytest.mark.parametrize(
    "seconds",
    [
        pytest.param([600] * 11 + [5, 5, 600], id="the work is back"),
        pytest.param([600] * 10 + [5] * 16, id="the new level has held for two weeks"),
        pytest.param([600, 5, 600, 5, 5, 600, 600, 5, 600, 600, 5, 5, 5], id="a sparse feed"),
        pytest.param([600, None, None, 600, 600, None, 600, None, None, None], id="a branch"),
        pytest.param([600] * 12 + [200] * 3, id="only faster"),
        pytest.param([8] * 12 + [0.5] * 3, id="never long"),
        pytest.param([5] * 10 + [600] + [5] * 4, id="a monthly job"),
    ],
)
def test_other_short_runs_are_quiet(seconds):
    assert "no_work" not in set(opskit.findings(with_durations(seconds).history(NOW, "2025-12-15 00:00")).kind)


def weekdays_then_idle(days):
    """Today is a Thursday."""
    return [600 if ago >= days and days_ago(ago).day_of_week < 5 else 5 for ago in range(14, -1, -1)]


@pytest.mark.parametrize(
    ("seconds", "days"),
    [
        pytest.param([2400] * 10 + [1, 7, 1, 6, 1], 5, id="idle runs of different lengths"),
        pytest.param([2400] * 10 + [5, None, 5, None], 4, id="quick and skipped in turn"),
        pytest.param([600] * 3 + [5] + [600] * 7 + [5] * 4, 4, id="after one holiday"),
        pytest.param([600] * 3 + [5] + [600] * 9 + [5] * 2, None, id="a second holiday"),
        pytest.param(weekdays_then_idle(3), 3, id="a weekday job"),
        pytest.param(weekdays_then_idle(2), None, id="a weekday job on two holidays"),
    ],
)
def test_an_uneven_record_does_not_hide_that_the_work_has_stopped(seconds, days):
    found = opskit.findings(with_durations(seconds).history(NOW, SINCE))
    assert list(found.since.dt.floor("h")) == ([days_ago(days - 1)] if days else [])


@pytest.mark.parametrize(("other_side", "kinds"), [(30, []), (0.1, ["no_work"])])
def test_a_branch_that_takes_its_other_side_at_last_is_quiet_if_that_works(other_side, kinds):
    s = Scenario().dag("etl", None, "pick >> daily", "pick >> monthly").define("pick", operator="BranchPythonOperator")
    for day in range(12, -1, -1):
        chosen, other, length = ("daily", "monthly", 10) if day else ("monthly", "daily", other_side)
        picked = days_ago(day) + minutes(1)
        s.run(days_ago(day), picked + minutes(length)).task("pick", days_ago(day), picked)
        s.task(chosen, picked, picked + minutes(length)).task(other, None, picked, "skipped")
    assert list(open_incidents(s.history(NOW, SINCE)).kind) == kinds


def test_a_first_weekend_is_quiet():
    sunday = at("2026-01-11 02:00")
    s = with_durations([600] * 5 + [5] * 2, last=sunday)
    assert opskit.findings(s.history(sunday + minutes(60), "2026-01-05 00:00")).empty


@pytest.mark.parametrize(("first_day", "is_told"), [("2026-03-01", False), ("2026-03-10", True)])
def test_two_days_of_work_long_ago_may_be_a_monthly_job_if_they_began_the_month(first_day, is_told):
    start, hour = pd.Timestamp(first_day, tz="UTC"), pd.Timedelta(hours=1)
    last = start + (14 * 24 - 1) * hour
    h = with_durations([600] * 48 + [3] * 12 * 24, last=last, every=hour).history(last + minutes(30), start)
    assert ("no_work" in set(opskit.findings(h).kind)) == is_told


def test_the_tasks_and_dags_left_with_nothing_to_do_are_one_incident():
    s = Scenario()
    for dag_id, start in (("mart", 60), ("source", 0)):
        s.dag(dag_id, None, "read >> clean >> write")
        for number in range(12, -1, -1):
            due, length = days_ago(number) + minutes(start), minutes(10 if number > 1 else 0.1)
            s.run(due, due + 3 * length)
            for place, task_id in enumerate(("read", "clean", "write")):
                s.task(task_id, due + place * length, due + (place + 1) * length)
        if dag_id == "mart":
            s.link(None, "source", "write", "asset")
    [found] = open_incidents(s.history(NOW, SINCE)).itertuples()
    assert (found.dag_id, found.task_id, len(found.members)) == ("source", "read", 6)


def test_a_healthy_fleet_with_sparse_feeds_weekends_and_branches_is_quiet():
    assert "no_work" not in set(opskit.findings(healthy_fleet(12, Random(0))).kind)


POOLS = [{"pool": "default_pool", "slots": 128}]


def test_a_pool_that_does_not_exist_is_one_incident():
    s = Scenario().dag("busy").simple_run("07:55", 3)
    for number in range(4):
        s.dag(f"etl_{number}").run("02:00").task("load", state="scheduled", pool="gpu")
    h = s.history("08:00", pools=POOLS)
    item = only_item(h)
    assert (item.title, item.tone) == ("Pool gpu does not exist", "bad")
    assert item.do == ("Create the pool, or correct its name in the DAG.",)
    assert set(opskit.waits(h).reason) == {"pool"}


def test_a_wait_is_judged_by_the_size_that_the_pool_had_then():
    s = Scenario().dag("holder").simple_run("02:00", 30).dag("etl").run("02:00", "02:40").task("load", "02:30", "02:40")
    past = [{"pool": "default_pool", "slots": 1, "replaced_at": at("03:00")}]
    assert list(opskit.waits(s.history("04:00", pools=POOLS, past_pools=past)).reason) == ["pool"]
    assert list(opskit.waits(s.history("04:00", pools=POOLS)).reason) == ["unknown"]


def queued_fleet(dags):
    s = Scenario().dag("other").run("07:00", "07:05").task("load", "07:00", "07:05", queue="default")
    for number in range(dags):
        due = at("02:00") + minutes(5 * number)
        s.dag(f"etl_{number}").run(due).task("load", queued=due, queue="heavy")
    return s


def test_a_queue_that_no_worker_serves_is_one_incident():
    item = only_item(queued_fleet(8).history("08:00"))
    assert item.title == "No worker is taking tasks from queue heavy"
    assert item.cause == (
        "8 tasks of 8 DAGs have been queued since 15 Jan 02:00 UTC, and none has started",
        "In other queues, 1 task started in that time",
    )


def test_a_queue_that_is_served_is_not_blamed():
    s = queued_fleet(2).dag("later").run("06:00", "06:05").task("load", "06:00", "06:05", queue="heavy")
    assert not any("No worker" in summary for summary in open_incidents(s.history("08:00")).summary)


def test_queueing_a_task_anew_does_not_hide_how_long_it_has_waited():
    s = Scenario()
    for dag_id in "ab":
        s.dag(dag_id).run("02:00").task("load", queued="02:11")
    assert only_item(s.history("02:17")).title == "No worker is taking tasks"


def gone_fleet(strays=0, **tables):
    s = Scenario().dag("busy", file="/dags/busy.py").simple_run("07:00")
    for number in range(strays):
        s.dag(f"stray_{number}", file=f"/dags/{number}.py", is_active=False, last_parsed_at=at("03:01"))
        s.simple_run("02:00")
    for number in range(5):
        parsed_at = at("03:00") + pd.Timedelta(seconds=10 * number)
        s.dag(f"mart_{number}", "0 2 * * *", file=f"/dags/marts/{number}.py", is_active=False, last_parsed_at=parsed_at)
        s.simple_run("02:00")
    return s.history("08:00", "01:00", **tables)


def test_dags_that_drop_out_of_parsing_together_are_one_incident():
    item = only_item(gone_fleet())
    assert item.title == "5 DAGs have disappeared"
    assert item.cause == ("5 of 6 DAGs stopped being parsed together, with no import error: all those of marts",)
    down = [{"component": "dag_processor", "status": "unhealthy", "last_heartbeat_at": at("03:01")}]
    assert only_item(gone_fleet(health=down)).headline == "The dag processor is unhealthy"


@pytest.mark.parametrize(("strays", "sizes"), [(1, [1, 5]), (2, [1, 1, 5]), (3, [8])])
def test_a_stray_file_is_not_joined_to_a_folder_that_went_at_that_time(strays, sizes):
    assert sorted(map(len, open_incidents(gone_fleet(strays)).dags)) == sizes


def test_files_with_one_import_error_are_one_incident():
    errors = [{"file": f"/dags/marts/{n}.py", "error": "ModuleNotFoundError: No module named 'lib'"} for n in range(5)]
    assert only_item(gone_fleet(import_errors=errors)).title == "5 files cannot be imported, with one error"


def failing_fleet(apart):
    s = Scenario()
    for number in range(6):
        s.dag(f"etl_{number}")
        for day in range(5, 0, -1):
            s.simple_run(days_ago(day))
        s.simple_run(at("02:00") + minutes(apart * number), state="failed")
    return s.history(NOW, SINCE)


def test_many_failures_at_once_with_no_logs_are_one_incident_that_guesses_nothing():
    assert open_incidents(failing_fleet(2)).shared.item() == (
        "only the time: 6 of the 6 tries that ended 15 Jan 02:10 UTC to 02:20 failed, in 6 DAGs, against 0 of 30 before"
    )
    assert len(open_incidents(failing_fleet(60))) == 6
    assert len(open_incidents(with_errors(failing_fleet(2), lambda dag_id: f"{dag_id}Error: no"))) == 6


@pytest.mark.parametrize(("pool", "elsewhere", "incidents"), [("default_pool", 9, 4), ("small", 3, 4), ("small", 9, 1)])
def test_a_pool_is_blamed_only_on_good_evidence(pool, elsewhere, incidents):
    s = Scenario()
    for number in range(8 + elsewhere):
        state = "failed" if number < 4 else "success"
        s.dag(f"etl_{number}").run("02:00", "02:10", state)
        s.task("load", "02:00", "02:10", state, pool=pool if number < 8 else "other")
    assert len(open_incidents(s.history("03:00"))) == incidents


def sensing(**tables):
    """The sensor gives up at 02:30. Returns the scenario at the upstream run of that day."""
    s = Scenario().dag("etl").define("load", operator="ExternalTaskSensor").link("load", "source", "load", "sensor")
    s.run(days_ago(1), days_ago(1) + minutes(11), logical_date=days_ago(1)).task(
        "load", days_ago(1), days_ago(1) + minutes(11)
    )
    s.run("02:00", "02:30", "failed", logical_date="02:00").task("load", "02:00", "02:30", "failed")
    return s.dag("source", **tables).simple_run(days_ago(1), logical_date=days_ago(1))


def timed_out(s, **tables):
    return with_errors(
        s.history("03:00", "2026-01-13 12:00", **tables), lambda _: "AirflowSensorTimeout: Sensor has timed out"
    )


def test_a_sensor_that_gave_up_on_a_starved_task_joins_the_pools_incident():
    s = sensing().run("02:00", logical_date="02:00").task("load", state="scheduled", pool="small")
    [found] = open_incidents(timed_out(s, pools=[*POOLS, {"pool": "small", "slots": 0}])).itertuples()
    assert found.summary.startswith("Pool small has no slots")
    assert (
        "source.load in run scheduled__01-15T02:00, which has not finished, waiting for pool small" in found.effects[0]
    )
    assert "failed:etl:load:" in found.members
    assert found.rerun[0].startswith("airflow tasks clear etl")


def test_a_sensor_says_what_became_of_the_task_that_it_gave_up_on():
    skipped = sensing().run("02:00", "02:01", logical_date="02:00").task("load", end="02:01", state="skipped")
    item = only_item(timed_out(skipped))
    assert item.cause[1] == "It waited for source.load in run scheduled__01-15T02:00, which was skipped"
    assert item.do[0].startswith("A re-run alone will time out again")
    item = only_item(timed_out(sensing().simple_run("02:00", 45, logical_date="02:00")))
    assert item.cause[1].endswith("which succeeded only at 15 Jan 02:45 UTC")
    assert item.do == ("What it waited for is now done, so a re-run should pass.",)


def test_every_open_incident_of_the_demo_says_what_to_do(company):
    situation = situation_of(evidence_of(company))
    assert all(item_of(situation, incident).do for incident in situation.still_open)


@pytest.mark.parametrize("is_running_again", [False, True])
@pytest.mark.parametrize(("max_tries", "kinds"), [(0, []), (1, ["failed"])], ids=["as it ran", "once it had failed"])
def test_a_task_that_is_cleared_as_it_runs_has_not_failed(is_running_again, max_tries, kinds):
    s = Scenario().dag("etl").run("02:00").task("load", "02:00", "02:20", "failed")
    if is_running_again:
        s.task("load", "02:25", max_tries=max_tries)
    else:
        s.earlier.append(dict(s.instances[-1]))
        s.instances[-1] |= {"state": None if max_tries else "up_for_retry", "max_tries": max_tries}
    assert list(opskit.findings(s.history("02:26")).kind) == kinds


@pytest.mark.parametrize(("now", "is_told"), [("02:11", False), ("02:30", True)])
def test_a_pause_in_the_middle_of_a_run_is_told_though_the_dag_has_no_schedule(now, is_told):
    s = Scenario().dag("etl", None, "extract >> load", is_paused=True).run("02:00", run_type="manual")
    found = opskit.incidents(s.task("extract", "02:00", "02:10").task("load").history(now))
    assert list(found.kind) == ["paused"] * is_told
    assert all("1 open run cannot go on" in summary for summary in found.summary)


def cleared_after_a_timeout(**dag):
    s = Scenario().dag("etl", None, dagrun_timeout=minutes(10), **dag)
    return s.run("02:00", state="queued", started_at=None, queued_at="02:30").task("load", "02:01", state="skipped")


def test_clearing_a_run_that_timed_out_mends_nothing_and_invents_no_work():
    h = cleared_after_a_timeout().task("load").history("02:35")
    [found] = opskit.incidents(h).itertuples()
    assert (found.kind, found.since, found.rerun) == ("failed", at("02:10"), [])
    assert "timed out" in found.summary
    assert "running" not in set(opskit.spans(h).phase) and "of work" not in opskit.explain(h, "etl").sentence


def test_a_cleared_run_of_a_paused_dag_is_told_to_be_unpaused():
    item = only_item(cleared_after_a_timeout(is_paused=True).task("load").history("02:35"))
    assert (item.do[0], item.commands) == ("Unpause etl, or nothing will start.", ("airflow dags unpause etl",))


def test_a_sensor_on_a_dag_that_does_not_exist_says_so():
    h = timed_out(sensing().simple_run("02:00", logical_date="02:00"))
    edges = h.edges.assign(upstream_dag_id=h.edges.upstream_dag_id.astype(str).replace("source", "sorce"))
    item = only_item(replace(h, edges=edges))
    assert item.cause[1] == "It waited for sorce, and opskit sees no such DAG. Did you mean 'source'?"
    assert item.do[0].startswith("Check the sensor's external_dag_id")


def test_the_runs_that_a_failed_sensor_needs_are_cleared_before_it_though_later_ones_passed(company):
    found = open_incidents(company.at("2026-03-15 02:58"))
    [commands] = found.rerun[found.dag_id == "orders_etl"]
    cleared = [command.split()[3] for command in commands if command.startswith("airflow tasks clear")]
    assert {"orders_etl", "payments_etl"} <= set(cleared[: cleared.index("revenue_report")])


def test_explaining_the_last_run_says_that_the_next_has_not_come(company):
    assert "That was its last run. The next waits for" in str(
        opskit.explain(company.at("2026-03-14 06:00"), "sales_dashboard")
    )


def with_sensors(*dag_ids, state="failed"):
    """Each waits for `source`, and gives up today at 03:00."""
    s = Scenario().dag("busy").simple_run("11:00")
    for dag_id in dag_ids:
        s.dag(dag_id).define("load", operator="ExternalTaskSensor").link("load", "source", "load", "sensor")
        daily(s, 12, 1, length=11).run("02:00", "03:00", "failed" if state == "failed" else None, logical_date="02:00")
        s.task("load", "02:00", "03:00", state)
    return s


@pytest.mark.parametrize(("dags", "state"), [("abcde", "failed"), ("a", "skipped")])
def test_sensors_that_gave_up_together_or_softly_join_what_they_waited_for(dags, state):
    s = daily(with_sensors(*dags, state=state).dag("source", "0 2 * * *", is_paused=True), 12, 1)
    assert only_item(s.history(NOW, SINCE)).title == "source is paused"


@pytest.mark.parametrize(("start", "incidents"), [("02:00", 1), ("03:20", 2)])
def test_a_sensor_joins_a_task_that_overran_it_and_then_failed(start, incidents):
    s = daily(with_sensors("etl").dag("source"), 12, 1).run("02:00", "03:30", "failed", logical_date="02:00")
    assert len(open_incidents(s.task("load", start, "03:30", "failed").history(NOW, SINCE))) == incidents


@pytest.mark.parametrize(("served_at", "incidents"), [("01:00", 1), ("03:00", 2)])
def test_tasks_that_airflow_failed_in_an_idle_queue_stay_in_its_incident(served_at, incidents):
    s = Scenario().dag("busy").run(served_at, at(served_at) + minutes(1))
    s.task("load", served_at, at(served_at) + minutes(1), queue="gpu")
    for dag_id in "ab":
        s.dag(dag_id).run("04:00").task("load", queued="04:00", queue="gpu")
    s.dag("etl").run("02:00", "02:40", "failed").task("load", None, "02:40", "failed", queued="02:00", queue="gpu")
    entry = {"dag_id": "etl", "run_id": s.runs[-1]["run_id"], "task_id": "load", "try_number": 1}
    entry |= {"logged_at": at("02:40"), "event": "stuck in queued tries exceeded"}
    assert len(open_incidents(s.history("05:00", scheduler_failures=[entry]))) == incidents


@pytest.mark.parametrize("is_paused", [True, False])
def test_a_hung_task_in_a_paused_dag_needs_an_unpause_before_it_can_start_again(is_paused):
    h = Scenario().dag(is_paused=is_paused).run("2026-01-14 06:00").task("load", "2026-01-14 06:00").history("12:00")
    [text] = status_of(h)[1]
    assert "clear it" in text
    assert ("Unpause etl, or nothing will start." in text) == is_paused


@pytest.mark.parametrize("idle_runs", [1, 2])
def test_status_finds_an_idle_weekly_task_from_runs_older_than_its_window(idle_runs, monkeypatch, capsys):
    last = ago(48).floor("D")
    db = AirflowDb().dag("weekly", f"0 0 * * {last:%w}")
    for weeks in range(9, -1, -1):
        due = last - pd.Timedelta(weeks=weeks)
        seconds = 1 if weeks < idle_runs else 600
        db.run(due, dag_id="weekly", end_date=due + pd.Timedelta(seconds=seconds), duration=seconds)
    monkeypatch.setenv("OPSKIT_SOURCE", f"sqlite:///{db.path}")
    assert main(["status"]) == 1
    assert "weekly.load seems to do no work" in capsys.readouterr().out
