import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opskit.history import Window
from opskit.history.schema import TIME
from opskit.sources import demo
from opskit.support.errors import InputError
from tests.helpers.scenario import Scenario, at, minutes


def test_types_hold_even_when_empty(company):
    empty = Scenario().history("04:00")
    for name, table in empty.tables.items():
        assert list(map(str, table.dtypes)) == list(map(str, company.tables[name].dtypes))
    assert str(company.runs.due_at.dtype) == "datetime64[us, UTC]"
    assert company.attempts.duration.dtype.kind == "m"
    assert company.task_instances.dag_id.dtype == company.runs.dag_id.dtype == "category"


@pytest.mark.parametrize("state", ["upstream_failed", "skipped", "success", "failed"])
def test_dates_that_airflow_invented_give_no_duration_and_no_attempt(state):
    h = (
        Scenario()
        .dag()
        .run("02:00")
        .task("load", "02:05", "02:05", state, hostname="", queued_at=None)
        .history("04:00")
    )
    assert h.task_instances.duration.isna().all()
    assert h.attempts.empty


@pytest.mark.parametrize("state", [None, "scheduled"])
def test_a_cleared_task_does_not_keep_its_old_dates(state):
    s = Scenario().dag().run("02:00").task("load", "02:00", "02:10")
    s.instances[0]["state"] = state
    [row] = s.history("04:00").task_instances.itertuples()
    assert row.state == (state or "none")
    assert all(map(pd.isna, [row.queued_at, row.started_at, row.ended_at, row.duration]))


@pytest.mark.parametrize(
    ("columns", "due"),
    [
        ({}, "02:00"),
        ({"run_after": None, "data_interval_end": "01:00"}, "01:00"),
        ({"run_after": None, "logical_date": "2026-01-14 01:00"}, "01:00"),
        ({"run_type": "manual", "run_after": None, "logical_date": "2020-01-01 00:00"}, "02:00"),
        ({"run_type": "manual", "run_after": "01:00", "queued_at": "01:30"}, "01:30"),
        ({"run_type": "manual", "run_after": "01:45", "queued_at": "01:30"}, "01:45"),
        ({"run_type": "manual", "run_after": None, "started_at": "03:00"}, "02:05"),
    ],
)
def test_due_at(columns, due):
    h = Scenario().dag("etl", "0 1 * * *").run("02:00", **columns).task("load", "02:05", "02:10").history("04:00")
    assert list(h.runs.due_at) == [at(due)]


def test_a_window_holds_whole_runs_that_were_due_or_active_in_it():
    s = (
        Scenario()
        .dag()
        .run("2026-01-01 00:00")
        .task("load")
        .simple_run("01:00")
        .simple_run("01:55")
        .simple_run("03:00")
    )
    h = s.history("04:00", since="2026-01-01 00:00")
    assert list(h.within(Window(at("02:00"))).runs.due_at) == [at("2026-01-01 00:00"), at("01:55"), at("03:00")]
    assert len(h.within(Window(at("03:30"), latest_runs=True)).task_instances) == 4


def test_a_cleared_run_is_rebuilt_from_its_attempts():
    s = Scenario().dag("etl", None, "load >> publish").run("02:00", "09:20", started_at="09:00")
    s.task("load", "02:00", "02:10", "failed").task("load", "09:00", "09:10", max_tries=1).task(
        "publish", "09:10", "09:20"
    )
    h = s.history("10:00")
    during, after = h.at("2026-01-15 02:05"), h.at("2026-01-15 06:00")
    assert (list(during.runs.state), list(during.task_instances.state)) == (["running"], ["running", "none"])
    assert (list(after.runs.state), list(after.task_instances.state)) == (["failed"], ["failed", "upstream_failed"])
    assert list(after.runs.ended_at) == [at("02:10")]


def test_health_and_import_errors_are_never_carried_back(company):
    past = company.at("2026-03-17 10:30")
    assert past.health.empty
    assert past.import_errors.empty
    assert any("assumed" in note for note in past.coverage.notes)


def test_a_moment_outside_the_history_is_refused(company):
    with pytest.raises(InputError, match="outside this History"):
        company.at("2027-01-01")


@pytest.mark.slow
@given(st.integers(1, 5 * 24 * 60))
def test_replay_holds_nothing_from_later(company, ago):
    then = company.as_of - minutes(ago)
    past = company.within(Window(then - minutes(600))).at(then)
    for table in past.tables.values():
        assert not (table.select_dtypes(TIME) > then).any(axis=None)


@pytest.mark.parametrize("then", ["2026-03-18 02:17", "2026-03-18 03:05", "2026-03-18 06:08"])
def test_replay_equals_what_a_load_then_would_have_given(company, then):
    replayed, seen = company.at(then), demo.history(at(then))
    columns = ["dag_id", "run_id", "state", "started_at", "ended_at"]
    for name in ("runs", "attempts"):
        assert replayed.tables[name][columns].astype(str).equals(seen.tables[name][columns].astype(str))
    # Waiting for a slot leaves no trace in Airflow.
    busy = [h.task_instances[~h.task_instances.state.isin(["none", "scheduled"])] for h in (replayed, seen)]
    assert busy[0][columns].astype(str).to_dict("records") == busy[1][columns].astype(str).to_dict("records")


def test_a_list_where_one_dag_is_meant_is_refused(company):
    with pytest.raises(InputError, match=r"There is no DAG \['orders_etl', 'fx_rates'\]"):
        company.only(["orders_etl", "fx_rates"])
