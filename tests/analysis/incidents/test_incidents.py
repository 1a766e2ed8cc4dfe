import json

import pandas as pd
import pytest

import opskit
from opskit.cli import main
from opskit.diagnosis import Log
from opskit.history.logs import Logs
from opskit.sources import demo
from opskit.sources.rest import transport
from tests.helpers.polls import hourly
from tests.helpers.scenario import Scenario, at, minutes


def with_errors(h, error_of):
    class Remote:
        def log(self, key):
            return Log("...", error_of(key))

    return h.relabelled(logs=Logs(Remote()))


@pytest.mark.parametrize("now", ["2026-03-18 10:30", "2026-07-05 00:10", "2026-11-30 05:20", "2027-01-02 23:50"])
def test_every_trouble_in_the_demo_is_found_and_nothing_else(now):
    h = demo.history(at(now))
    found = opskit.incidents(h).fillna({"dag_id": ""})
    assert sorted(zip(found.kind, found.dag_id, strict=True)) == [
        ("failed", "orders_etl"),
        ("failed", "supplier_prices"),
        ("gap", "inventory_snapshot"),
        ("hidden_failure", "customer_profiles"),
        ("import_error", ""),
        ("missing_run", "fx_rates"),
        ("sla_miss", "returns_report"),
    ]
    loose = opskit.findings(h).query("kind in ['slow', 'flaky', 'stuck', 'dag_gone', 'unhealthy', 'blind_spot']")
    assert sorted(zip(loose.kind, loose.task_id, strict=True)) == [
        ("flaky", "fetch_ads_api"),
        ("slow", "build_features"),
    ]
    assert opskit.forecast(h).query("dag_id == 'clickstream_sessions'").p50.notna().all()
    late = found.query("kind == 'sla_miss'").iloc[0]
    assert "pool warehouse (held by rebuild_order_history" in opskit.explain(h, late.dag_id, late.run_id).sentence


def test_the_demo_before_its_troubles_has_no_findings(company):
    assert opskit.findings(company.at("2026-03-10 12:00")).query("kind != 'flaky'").empty


def test_an_outage_is_one_incident_with_the_same_key_from_start_to_end(company):
    early, late = (
        opskit.incidents(company.at(f"2026-03-{then}")).query("dag_id == 'orders_etl'").iloc[0]
        for then in ("14 06:00", "16 06:00")
    )
    assert (early.key, early.status, late.status) == (late.key, "new", "recovered")
    assert "in pool warehouse failed, 0 of" in early.shared
    assert {"payments_etl", "revenue_report", "sales_dashboard"} <= set(early.dags)
    assert {"finance", "analytics"} <= set(early.owners)
    assert len(early.slas) == 3


def test_a_bad_host_is_named_with_denominators():
    s = Scenario()
    for number in range(40):
        is_bad = number < 9
        s.dag(f"dag{number}").run("02:00", "02:10", "failed" if is_bad else "success")
        s.task(
            "load",
            "02:00",
            "02:10",
            "failed" if is_bad else "success",
            hostname="worker-4" if number < 10 else "worker-1",
        )
    [incident] = opskit.incidents(s.history("03:00")).itertuples()
    assert incident.shared == "9 of 10 tasks on worker-4 failed, 0 of 30 elsewhere"


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        (["IOError: db-1 is down", "IOError: db-2 is down"], 1),
        (["KeyError: 'a'", "IOError: x"], 2),
        (["AirflowException: Bash command failed."] * 2, 2),
    ],
)
def test_only_a_telling_error_joins_failures(errors, expected):
    h = (
        Scenario()
        .dag("0")
        .simple_run("02:00", state="failed")
        .dag("1")
        .simple_run("02:05", state="failed")
        .history("03:00")
    )
    assert len(opskit.incidents(with_errors(h, lambda key: errors[int(key.dag_id)]))) == expected


def test_an_error_seen_before():
    h = (
        Scenario()
        .dag()
        .simple_run("01:00", state="failed")
        .simple_run("02:00")
        .simple_run("03:00", state="failed")
        .history("04:00")
    )
    [incident] = opskit.incidents(
        with_errors(h, lambda key: f"KeyError: row {len(key.run_id)}"), since=at("03:00")
    ).itertuples()
    assert incident.seen_before == at("01:10")


def test_a_task_killed_with_no_traceback_is_explained_without_a_guess():
    h = with_errors(Scenario().dag().simple_run("02:00", state="failed").history("03:00"), lambda key: None)
    summary = opskit.incidents(h).summary.item()
    assert "No exception was logged" in summary
    assert "may have been killed" in summary
    assert "memory" not in summary


def test_real_logs_give_the_real_exception_and_no_secret(fake):
    h = opskit.load(fake.url)
    found = opskit.incidents(h).query("kind in ['failed', 'hidden_failure']").set_index("dag_id")
    assert (
        found.exception["hidden_failure"]
        == "ValueError: <script>alert(1)</script> <!channel> 国家 поле is missing in row 4711"
    )
    assert found.exception["shapes"] == "KeyError: 2"
    assert "AirflowTaskTimeout" in found.exception["overrun"]
    assert "dagrun_timeout of 15 s and failed while long had not finished" in found.summary["times_out"]
    assert "SIGKILL" in found.exception["killed"]
    logs = "".join(log.text for log in h.logs.kept.values())
    assert "password=***" in logs
    assert "hunter2" not in logs


def test_only_the_end_of_a_long_log_is_kept(fake, monkeypatch):
    monkeypatch.setattr(transport, "TAIL_BYTES", 50_000)
    [path] = (path for path in fake.replies if path.endswith("country/logs/1"))
    fake.replies[path] = "noise\n" * 500_000 + fake.replies[path]
    h = opskit.load(fake.url, dags="hidden_failure")
    log = h.log("hidden_failure", h.runs.run_id[0], "country")
    assert log.exception.startswith("ValueError")
    assert len(log.text) < 20_000


def test_review_compares_periods_with_counts():
    s = Scenario().dag("etl", "0 2 * * *", tags=["core"])
    for day, length, state in [
        (8, 10, "success"),
        (9, 10, "success"),
        (10, 10, "success"),
        (11, 10, "success"),
        (12, 90, "success"),
        (13, 10, "failed"),
        (15, 10, "success"),
    ]:
        s.simple_run(f"2026-01-{day:02} 02:00", length, state)
    s.simple_run("05:00", run_type="backfill")
    review = opskit.review(s.history("2026-01-16 00:00", "2026-01-08 00:00"), [opskit.Sla("etl", finish_within="1h")])
    [row] = review.reliability("tag").itertuples()
    assert (row.tag, row.on_time, row.on_time_before, row.deadlines) == ("core", 0.25, 1, 4)
    assert (row.first_try, row.runs, row.missing, row.backfills, row.time_to_recover) == (
        0.5,
        4,
        1,
        1,
        pd.Timedelta(days=2),
    )
    assert review.deadlines(0.6).finish_within.item() == minutes(28)  # 10 min and the margins
    assert review.deadlines().finish_within.item() == minutes(90)  # the limit: three times the median and an hour


@pytest.mark.slow
def test_the_best_fixes_in_the_demo(company):
    review = opskit.review(company)
    fixes = review.fixes()
    assert len(fixes) == 5
    assert fixes.payback.is_monotonic_decreasing
    assert {("flaky", "fetch_ads_api"), ("slower", "build_features"), ("fails", "geocode")} <= set(
        zip(fixes.problem, fixes.task_id, strict=True)
    )
    assert review.contention.query("dag_id == 'returns_report'").held_by.item() == "rebuild_order_history"


def test_status_exits_by_health(monkeypatch, capsys, fake):
    monkeypatch.setenv("OPSKIT_SOURCE", fake.url)
    assert main(["status", "--json"]) == 1
    assert {"failed", "hidden_failure", "import_error", "stuck"} <= {
        row["kind"] for row in json.loads(capsys.readouterr().out)["findings"]
    }
    fake.replies["/importErrors"]["import_errors"].clear()
    assert main(["status", "--dags", "five_tasks"]) == 0
    del fake.replies["/health" if fake.major == "2" else "/monitor/health"]
    assert main(["status", "--dags", "five_tasks"]) == 2


@pytest.mark.slow
def test_explain_prints_the_answer(monkeypatch, capsys):
    monkeypatch.setenv("OPSKIT_SOURCE", "demo")
    assert main(["explain", "customer_profiles", "--days", "5"]) == 0
    assert "QuotaExceeded" in capsys.readouterr().out
    assert main(["explain", "clickstream_sessions", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["forecast"][0]["p50"]


def test_errors_in_three_teams_code_are_not_put_down_to_their_host():
    s = Scenario()
    for dag_id in "abcdef":
        state, host = ("failed", "busy") if dag_id in "abc" else ("success", "calm")
        s.dag(dag_id).run("02:00", "02:10", state).task("load", "02:00", "02:10", state, hostname=host)

    def found(**errors):
        return opskit.incidents(with_errors(s.history("03:00"), lambda key: errors[key.dag_id]))

    assert len(found(a="ImportError: no pandas", b="SyntaxError: bad indent", c="KeyError: 'sku'")) == 3
    (summary,) = found(a="OSError: disk is full", b="OSError: disk is full", c="MemoryError").summary
    assert "3 of 3 tasks on busy" in summary and "c.load: MemoryError" in summary


def test_an_incident_hides_no_error_that_was_read():
    s = Scenario().dag("etl", None, "big", "small").run("02:00", "02:10", "failed")
    s.task("big", "02:00", "02:05", "failed").task("small", "02:00", "02:10", "failed")
    errors = {"big": "Process terminated by signal 9 (SIGKILL)", "small": "KeyError: 'sku'"}
    (summary,) = opskit.incidents(with_errors(s.history("03:00"), lambda key: errors[key.task_id])).summary
    assert "SIGKILL" in summary and "etl.small: KeyError: 'sku'" in summary


def test_many_failed_copies_give_each_cause_and_say_how_many_were_read():
    s = Scenario().dag().run("02:00", "02:10", "failed")
    for index in range(120):
        s.task("load", "02:00", "02:10", "failed", map_index=index)
    h = with_errors(s.history("03:00"), lambda key: "OSError: disk is full" if key.map_index == 40 else "KeyError: 'a'")
    (summary,) = opskit.incidents(h).summary
    assert "In copy 40: OSError: disk is full" in summary and "The logs of 90 of these 120 copies were read" in summary


@pytest.mark.parametrize("now", ["02:10:01", "02:10:09", "02:30"])
def test_an_asset_that_did_not_come_is_its_producers_incident_from_the_first_second(now):
    s = Scenario().dag("up").define("load", outlets=["a"]).simple_run("02:00", state="failed")
    s.dag("dash", schedule_kind="asset", asset_condition='{"all": ["a"]}').link(None, "up", "load", "asset")
    assert list(opskit.incidents(s.history(now)).members.item()) == ["failed:up:load:", "missing_run:dash::"]


@pytest.mark.parametrize("is_mended", [False, True])
def test_a_deadline_that_passed_between_tries_is_part_of_the_failure(is_mended):
    s = Scenario().dag().define("load", retries=1).run("02:00", "03:10", "failed")
    s.task("load", "02:00", "02:10", "failed").task("load", "03:00", "03:10", "failed")
    if is_mended:
        s.simple_run("04:00")
    found = opskit.incidents(s.history("05:00"), slas=[opskit.Sla("etl", finish_within="30 min")])
    assert (found.kind.item(), len(found.slas.item())) == ("failed", 1)


def test_a_failure_is_not_blamed_for_a_deadline_that_an_earlier_task_lost():
    s = Scenario().dag("etl", None, "extract >> load").run("02:00", "03:10", "failed")
    s.task("extract", "02:00", "03:00").task("load", "03:00", "03:10", "failed")
    found = opskit.incidents(s.history("05:00"), slas=[opskit.Sla("etl", finish_within="30 min")])
    assert sorted(found.kind) == ["failed", "sla_miss"]


@pytest.mark.parametrize("since", [None, "04:59"])
def test_a_pause_that_a_sensor_is_stuck_on_is_the_cause(since):
    s = Scenario().dag("source", "0 * * * *", is_paused=True)
    for due in ("01:00", "02:00", "03:00"):
        s.simple_run(due, logical_date=due)
    s.dag().define("load", operator="ExternalTaskSensor").link("load", "source", None, "sensor")
    for due in ("01:00", "02:00", "03:00"):
        s.simple_run(due, 11, logical_date=due)
    h = s.run("04:00", logical_date="04:00").task("load", "04:00").history("05:00", "00:30")
    found = opskit.incidents(h, since=since and at(since), slas=[opskit.Sla("etl", finish_within="30 min")])
    assert [key.split(":")[0] for key in found.members.item()] == ["paused", "sla_miss", "stuck"]
    assert (found.dag_id.item(), found.severity.item()) == ("source", "critical")


def test_a_gap_names_the_error_that_left_it():
    h = with_errors(hourly("PFPP", "0 * * * *", catchup=True), lambda key: "KeyError: 'price'")
    gap = opskit.incidents(h, since=h.as_of).iloc[0]
    assert (gap.kind, gap.exception) == ("gap", "KeyError: 'price'")


def test_status_says_which_deadlines_are_unknown_and_why(monkeypatch, capsys):
    h = Scenario().dag().simple_run("02:00").history("02:30").relabelled(slas=(opskit.Sla("etl", finish_by="03:00"),))
    monkeypatch.setattr("opskit.cli.status.load_for_verdict", lambda **options: h)
    assert main(["status"]) == 2
    assert "etl was not checked for 14 Jan 03:00 UTC" in capsys.readouterr().out


def with_a_caller(ended="02:11"):
    s = Scenario().dag("close", "0 2 * * *", "call >> book").define("call", operator="TriggerDagRunOperator")
    s.run("02:00", ended, "failed", logical_date="02:00").task("call", "02:00", ended, "failed")
    s.task("book", state="upstream_failed").dag("tax").link(None, "close", "call", "trigger")
    return s.simple_run("02:00:01", 10, "failed", run_type="operator_triggered", logical_date="02:00:01")


@pytest.mark.parametrize("error", [None, "AirflowException: tax failed with failed states ['failed']"])
def test_a_task_that_failed_with_the_run_it_triggered_is_a_casualty_and_only_it_is_cleared(error):
    h = with_errors(with_a_caller().history("02:30"), lambda key: error if "close" in key else "KeyError: 'vat'")
    [incident] = opskit.incidents(h).itertuples()
    assert (incident.dag_id, incident.exception) == ("tax", "KeyError: 'vat'")
    assert [command.split()[3] for command in incident.rerun] == ["close"]


@pytest.mark.parametrize(("ended", "error"), [("02:05", None), ("02:11", "OSError: no space left on device")])
def test_a_caller_that_failed_by_itself_is_no_casualty(ended, error):
    h = with_errors(with_a_caller(ended).history("02:30"), lambda key: error if "close" in key else "KeyError: 'vat'")
    assert sorted(command.split()[3] for [command] in opskit.incidents(h).rerun) == ["close", "tax"]


@pytest.mark.parametrize(
    ("limit", "event"),
    [(minutes(30), "outlasted the dagrun_timeout of 30 min and failed"), (minutes(31), "failed"), (None, "failed")],
)
def test_a_timeout_is_named_only_for_a_run_that_reached_it(limit, event):
    s = Scenario().dag(dagrun_timeout=limit).run("02:00", "02:30", "failed").task("load", "02:00", state="skipped")
    assert opskit.incidents(s.history("03:00")).summary.item().startswith(f"etl: 1 run {event} while load had not")
