import pandas as pd
import pytest

import opskit
from opskit import Sla
from tests.bench import accuracy
from tests.helpers.fleet import fleet, noisy
from tests.helpers.scenario import Scenario, at, minutes


@pytest.mark.slow
@pytest.mark.parametrize("days", [15, 40])
def test_slowdowns_are_found_and_healthy_tasks_left_alone(days):
    found, dated = accuracy.slowdowns_found(days - 5)
    assert found >= 0.9
    assert dated >= 0.7
    assert accuracy.false_alarms(days) < 0.01


@pytest.mark.parametrize(("runs", "kinds"), [(15, []), (16, ["slow"])])
def test_an_outlier_knows_weekdays(runs, kinds):
    seconds = noisy(1, runs, 1)
    seconds[0, ::7] *= 3
    seconds[0, -1] = seconds[0, 0]
    assert list(opskit.findings(fleet(seconds)).kind) == kinds


@pytest.mark.parametrize(
    ("retried", "keep_tries", "summary"),
    [(1, True, None), (3, True, "in 3 of 8 runs, losing 21 min."), (3, False, "in 3 of 8 runs.")],
)
def test_time_lost_to_retries_inside_green_runs(retried, keep_tries, summary):
    s = Scenario().dag().define("load", retries=1)
    for hour in range(8):
        s.run(f"0{hour}:00", f"0{hour}:20")
        if hour < retried:
            s.task("load", f"0{hour}:00", f"0{hour}:02", "failed")
        s.task("load", f"0{hour}:07", f"0{hour}:17")
    found = opskit.findings(s.history("09:00", keep_tries=keep_tries))
    assert list(found.summary) == ([f"etl: load needed a retry to pass {summary}"] if summary else [])


@pytest.mark.slow
def test_the_forecast_holds_in_a_back_test():
    held, error = accuracy.forecast_back_test()
    assert 0.7 <= held <= 0.9
    assert error <= 0.75


def two_steps(days):
    s = Scenario().dag("etl", None, "extract >> load")
    for day in range(15 - days, 15):
        due = at(f"2026-01-{day:02} 02:00")
        s.run(due, due + minutes(50)).task("extract", due, due + minutes(20)).task(
            "load", due + minutes(20), due + minutes(50)
        )
    return s


def test_a_late_run_is_at_risk_before_its_deadline():
    h = two_steps(10).run("02:00").task("extract", "02:30").task("load").history("02:35", "2026-01-01 00:00")
    slas = [Sla("etl", finish_within="1h"), Sla("etl", "extract", finish_within="1h")]
    [row] = opskit.forecast(h, slas).itertuples()
    assert (row.p50, row.deadline, row.miss_chance, row.at_risk) == (at("03:20"), at("03:00"), 1, True)
    [finding] = opskit.findings(h, slas).itertuples()
    assert (finding.kind, pd.isna(finding.task_id)) == ("at_risk", True)


def test_with_too_little_history_it_says_so():
    [row] = opskit.forecast(
        two_steps(2).run("02:00").task("extract", "02:00").task("load").history("02:05")
    ).itertuples()
    assert pd.isna(row.p50)
    assert row.note.startswith("too little history: 2 good runs")


def test_an_overrun_is_not_forecast_into_the_past():
    h = (
        two_steps(10)
        .run("02:00")
        .task("extract", "02:00", "02:20")
        .task("load", "02:20")
        .history("04:00", "2026-01-01 00:00")
    )
    [row] = opskit.forecast(h).itertuples()
    assert h.as_of < row.p10 < row.p50 < row.p90
    assert "longer than in any recent run" in row.note


def test_a_sensor_lands_after_the_dag_that_it_waits_for(company):
    ahead = opskit.forecast(company.at("2026-03-14 03:10")).set_index("dag_id")
    assert "orders_etl.load_staging, which failed" in ahead.note["revenue_report"]
    s = two_steps(10).run("02:00").task("extract", "02:30").task("load")
    s.dag("report", None, "wait").define("wait", operator="ExternalTaskSensor").link("wait", "etl", None, "sensor")
    for day in range(5, 15):
        s.run(f"2026-01-{day:02} 02:00", f"2026-01-{day:02} 02:50").task(
            "wait", f"2026-01-{day:02} 02:00", f"2026-01-{day:02} 02:50"
        )
    h = s.run("02:00").task("wait", "02:00").history("02:35", "2026-01-01 00:00")
    assert list(opskit.forecast(h).p50) == [at("03:20")] * 2


def test_a_known_slowdown_is_in_the_forecast(company):
    run = company.run("recommendations")
    ahead = opskit.forecast(company.at(run.due_at + minutes(5))).set_index("dag_id")
    assert abs(ahead.p50["recommendations"] - run.ended_at) < minutes(10)
