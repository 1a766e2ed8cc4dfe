import datetime as dt
import random

import pandas as pd
import pytest

import opskit
from opskit import OpskitError, Sla
from opskit.history import Window
from opskit.history.cron import moved_by
from opskit.loading.load import load_for_watching
from tests.helpers.mixed_fleet import mixed_fleet
from tests.helpers.scenario import Scenario, at, minutes

DAYS = [f"2026-01-{day:02}" for day in range(5, 15)]
SLA = Sla("etl", finish_by="03:00")


def contended():
    """Each night `etl` waits for the one slot until `hog` is done, and `report` and `mart` wait for `etl`."""
    s = Scenario().dag("hog", "30 1 * * *", "all")
    for day in DAYS:
        s.run(f"{day} 01:30", f"{day} 03:00").task("all", f"{day} 01:30", f"{day} 03:00", pool="warehouse")
    s.dag("etl", "0 2 * * *", "extract >> load").define("load", outlets=["orders"])
    for day in DAYS:
        s.run(f"{day} 02:00", f"{day} 03:30").task("extract", f"{day} 02:00", f"{day} 02:20")
        s.task("load", f"{day} 03:00", f"{day} 03:30", pool="warehouse")
    s.dag("report", "0 2 * * *", "wait >> render").define("wait", operator="ExternalTaskSensor")
    for day in DAYS:
        s.run(f"{day} 02:00", f"{day} 03:41").task("wait", f"{day} 02:00", f"{day} 03:31")
        s.task("render", f"{day} 03:31", f"{day} 03:41")
    s.link("wait", "etl", None, "sensor").dag("mart", "Asset", "build", asset_condition='"orders"')
    for day in DAYS:
        s.run(f"{day} 03:30", f"{day} 03:35", run_type="asset_triggered").task("build", f"{day} 03:30", f"{day} 03:35")
    return s.link(None, "etl", "load", "asset")


def history(s):
    return s.history("01:00", "2026-01-05 00:00", pools=[{"pool": "warehouse", "slots": 1}])


@pytest.fixture(scope="module")
def h():
    return history(contended())


def landings(h):
    return {dag_id: set(runs.ended_at.dt.strftime("%H:%M")) for dag_id, runs in h.runs.groupby("dag_id")}


@pytest.mark.parametrize(
    ("changes", "hog", "etl", "report", "mart"),
    [
        ({}, "03:00", "03:30", "03:41", "03:35"),
        ({"pools": {"warehouse": 2}}, "03:00", "02:50", "03:01", "02:55"),
        ({"pools": {" warehouse ": " 2.0"}}, "03:00", "02:50", "03:01", "02:55"),
        ({"shift": {"hog": "-30m"}}, "02:30", "03:00", "03:11", "03:05"),
        ({"shift": {"hog": "− 30 min"}}, "02:30", "03:00", "03:11", "03:05"),
        ({"shift": {"hog": dt.timedelta(hours=1)}}, "04:20", "02:50", "03:01", "02:55"),
        ({"speed": {"etl.load": 2}}, "03:00", "03:15", "03:26", "03:20"),
        ({"speed": {"etl.load": "2x"}}, "03:00", "03:15", "03:26", "03:20"),
        ({"speed": {"hog": 0.5, "etl": 3}}, "04:30", "04:40", "04:51", "04:45"),
    ],
)
def test_a_change_reaches_everything_that_waited(h, changes, hog, etl, report, mart):
    then = opskit.what_if(h, **changes)
    assert landings(then) == {"hog": {hog}, "etl": {etl}, "report": {report}, "mart": {mart}}
    assert set(opskit.findings(then, []).kind) == set()


def test_slas_are_judged_on_the_result(h):
    missed = [
        (opskit.sla_status(one, SLA).status == "missed").sum() for one in (h, opskit.what_if(h, pools={"warehouse": 2}))
    ]
    assert missed == [10, 0]


def test_limits_on_runs_and_tasks():
    s = Scenario().dag("etl", None, "a", "b")
    for due in ("02:00", "02:01"):
        end = at(due) + minutes(10)
        s.run(due, end, run_type="manual").task("a", due, end).task("b", due, end)
    h = s.history("06:00")
    ends = {
        "max_active_runs": ({"etl": 1}, {"02:10", "02:20"}),
        "max_active_tasks": ({"etl": 1}, {"02:20", "02:21"}),
        "max_active_tis_per_dag": ({"etl.a": 1}, {"02:10", "02:20"}),
    }
    for name, (change, expected) in ends.items():
        then = opskit.what_if(h, **{name: change})
        assert landings(then)["etl"] == expected
        assert set(opskit.waits(then).reason) == {
            dict(zip(ends, ["run_limit", "dag_limit", "task_limit"], strict=True))[name]
        }


def test_starting_earlier_gains_nothing_on_a_sensor_for_a_file():
    s = Scenario().dag("etl", "0 2 * * *", "wait >> load").define("wait", operator="FileSensor")
    for day in DAYS:
        s.run(f"{day} 02:00", f"{day} 03:10").task("wait", f"{day} 02:00", f"{day} 03:00")
        s.task("load", f"{day} 03:00", f"{day} 03:10")
    assert landings(opskit.what_if(history(s), shift={"etl": "-1h"})) == {"etl": {"03:10"}}


def test_a_triggered_run_follows_its_trigger_which_may_wait_for_it():
    s = Scenario().dag("etl", "0 2 * * *", "load >> call").run("02:00", "02:31").task("load", "02:00", "02:20")
    s.task("call", "02:20", "02:31").dag("child", None).link(None, "etl", "call", "trigger")
    h = s.simple_run("02:20", run_type="operator_triggered").history("06:00")
    assert landings(opskit.what_if(h, speed={"etl.load": 2, "child": 2})) == {"etl": {"02:16"}, "child": {"02:15"}}


def test_a_cleared_run_keeps_its_times_and_holds_up_nothing_meanwhile():
    s = Scenario().dag("etl", "0 2 * * *", max_active_runs=1)
    s.run("2026-01-12 02:00", "2026-01-14 09:10", started_at="2026-01-14 09:00")
    s.task("load", "2026-01-12 02:00", "2026-01-12 02:05", "failed").task(
        "load", "2026-01-14 09:00", "2026-01-14 09:10"
    )
    then = opskit.what_if(history(s.simple_run("2026-01-13 02:00")), speed={"etl": 2})
    assert landings(then) == {"etl": {"09:10", "02:05"}}
    assert any("Real times are kept for 1 run" in note for note in then.coverage.notes)


def test_a_pool_with_no_slots_leaves_runs_open(h):
    assert set(opskit.what_if(h, pools={"warehouse": 0}).runs.query("dag_id == 'etl'").state) == {"running"}


def test_with_nothing_changed_a_messy_fleet_is_as_it_was(tmp_path):
    h = opskit.load(mixed_fleet(tmp_path / "fleet.db", 12, 2), days=2, progress=False)
    then = opskit.what_if(h)
    for name in ("runs", "task_instances", "attempts"):
        real, played = getattr(h, name), getattr(then, name)
        times = real.select_dtypes(["datetimetz", "timedelta"]).columns
        pd.testing.assert_frame_equal(real.drop(columns=times), played.drop(columns=times))
        assert (real.ended_at - played.ended_at)[real.started_at.notna()].abs().max() < minutes(0.1)


@pytest.mark.slow
def test_every_analysis_and_chart_takes_the_result_and_says_that_it_is_simulated(company, tmp_path):
    week = company.within(Window(company.as_of - pd.Timedelta(days=5)))
    then = opskit.what_if(week, pools={"warehouse": 8}, shift={"orders_etl": "-30m"})
    for answer in (
        opskit.findings,
        opskit.sla_status,
        opskit.waits,
        opskit.gaps,
        opskit.forecast,
        opskit.expected_runs,
    ):
        assert len(answer(then))
    assert not opskit.incidents(then).rerun.map(len).any()
    assert "orders_etl" not in set(opskit.expected_runs(then).query("status != 'ran'").dag_id)
    for figure in (opskit.plot_gantt(then, "orders_etl"), opskit.plot_pools(then), opskit.plot_sla(then)):
        assert "simulated" in figure.layout.title.text
    assert opskit.Report(then).subject.startswith("[simulated]")
    assert "parallelism" in repr(then.coverage)
    saved = then.save(tmp_path / "what_if")
    assert "a simulation of demo with 8 slots in warehouse, orders_etl 30 min earlier" in repr(opskit.load(saved))
    with pytest.raises(OpskitError, match="only what really happened"):
        load_for_watching(str(saved))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"pools": {"warehous": 2}}, "There is no pool 'warehous' here. Did you mean"),
        ({"pools": {"other": "x"}}, "There is no pool 'other' here. Known: .*warehouse"),
        ({"pools": {"warehouse": "+2"}}, "Give the new total"),
        ({"pools": {"warehouse": 2.5}}, "not a whole number"),
        ({"pools": {"warehouse": -1}}, "not a whole number"),
        ({"pools": {"warehouse": True}}, "not a whole number"),
        ({"pools": ["warehouse"]}, "must be a dict"),
        ({"shift": {"elt": "1h"}}, "There is no DAG 'elt'"),
        ({"shift": {"etl": -30}}, "with units"),
        ({"shift": {"etl": "3d"}}, "more than a day"),
        ({"shift": {"mart": "1h"}}, "no time schedule"),
        ({"speed": {"etl.laod": 2}}, "There is no DAG or task 'etl.laod' here. Did you mean"),
        ({"speed": {"etl": 0}}, "not a speed"),
        ({"speed": {"etl": "fast"}}, "not a speed"),
        ({"max_active_tis_per_dag": {"etl": 1}}, "name one"),
    ],
)
def test_a_mistake_is_named(h, changes, words):
    with pytest.raises(OpskitError, match=words):
        opskit.what_if(h, **changes)


@pytest.mark.parametrize(
    ("cron", "by", "moved"),
    [
        ("0 2 * * *", -30, "30 1 * * *"),
        ("@daily", -60, "0 23 * * *"),
        ("*/30 * * * *", 10, "10,40 * * * *"),
        ("0 2 * * 1-5", 45, "45 2 * * 1-5"),
        ("0 0 * * 1", -30, "30 23 * * 0"),
        ("0 9 * * mon-fri", 960, "0 1 * * 2,3,4,5,6"),
        ("0 0 1 * *", -30, None),
        ("0,45 2 * * *", 30, None),
    ],
)
def test_moving_a_cron_expression(cron, by, moved):
    assert moved_by(cron, minutes(by)) == moved


def test_a_fix_has_the_gain_that_a_replay_shows(h):
    [fix] = opskit.review(h, [SLA, Sla("report", finish_by="03:00")], days=4).fixes().itertuples()
    assert (fix.problem, fix.gain) == ("waits for a pool", "1 more slot in warehouse would have saved 4 of 8 misses.")


@pytest.mark.slow
def test_each_kind_of_fix_has_a_gain(company):
    gains = opskit.review(company).fixes().set_index("task_id").gain
    assert gains["parse"] == "Passing first time would have saved 2 of 2 misses."
    assert gains["geocode"] == "Passing first time would have landed 4 more runs."
    assert gains["build_features"].startswith("Its earlier speed would have landed 6 runs 29 min earlier")


def decided(h, *slas):
    rows = opskit.sla_status(h, slas)
    return rows[rows.deadline.between(at("2026-01-06 00:00"), at("2026-01-14 12:00"))]


@pytest.mark.parametrize("dag_id", ["etl", "mart"])
@pytest.mark.parametrize("shifts", [["3h"], ["90m", "90m"], ["5h", "-2h"]])
def test_a_run_moved_past_its_time_of_day_misses_it_and_is_not_early_for_the_next(h, dag_id, shifts, tmp_path):
    sla, then = Sla(dag_id, finish_by="04:00"), h
    for shift in shifts:
        then = opskit.what_if(then, shift={"etl": shift})
    assert set(decided(h, sla).status) == {"met"}
    for simulated in (then, opskit.load(then.save(tmp_path / "then"))):
        rows = decided(simulated, sla)
        assert list(rows.status) == ["missed"] * 9
        assert list(rows.run_id) == list(decided(h, sla).run_id)
        assert set(rows.late_by) == {minutes(110 if dag_id == "etl" else 115)}


@pytest.mark.parametrize("promise", [{"finish_by": "04:00"}, {"finish_within": "1h"}])
def test_a_run_that_a_what_if_never_triggers_still_owes_its_deadline(h, promise):
    rows = decided(opskit.what_if(h, pools={"warehouse": 0}), Sla("mart", **promise))
    assert set(rows.status) == {"missed"} and len(rows) >= 8 and rows.run_id.isna().all()


@pytest.mark.slow
def test_a_later_start_with_nothing_in_its_way_never_saves_a_deadline():
    chance, s = random.Random(1), Scenario().dag("etl", "0 2 * * *")
    for day in DAYS:
        s.simple_run(f"{day} 02:00", chance.randrange(5, 200))
    h = history(s)
    for _ in range(8):
        sla = Sla("etl", **{chance.choice(["finish_by", "start_by"]): f"{chance.randrange(24)}:30"})
        then = opskit.what_if(h, shift={"etl": f"{chance.randrange(1, 24 * 60)}m"})
        real, moved = (decided(one, sla).set_index("deadline").status for one in (h, then))
        assert list(real.index) == list(moved.index)
        assert (moved[real == "missed"] == "missed").all() and "unknown" not in set(moved)
