import pandas as pd
import pytest

import opskit
from opskit.diagnosis import Log
from opskit.history.logs import Logs, TryKey
from opskit.history.silences import Filter, Mute, Silences
from opskit.support.airflow.loops import index_in_loop
from opskit.support.airflow.pages import link
from tests.helpers.pages import alerts, choose, clicks, marks, markup, shown
from tests.helpers.scenario import Scenario


def test_every_tab_of_the_overview_keeps_to_the_filters(company):
    overview = choose(opskit.explore_overview(company), dag="customer_profiles")
    assert "geocode" in shown(overview)
    choose(overview, owner="logistics")
    for tab in ("Now", "DAGs", "Timeline", "SLAs", "Gaps", "Findings", "One DAG"):
        page = str(choose(overview, tab=tab).parts())
        assert "supplier_prices" in page, tab
        assert "customer_profiles" not in page and "returns_report" not in page, tab


def test_filters_with_nothing_in_common_give_no_verdict(company):
    text = shown(choose(opskit.explore_overview(company), owner="logistics", tag="ml"))
    assert text.endswith("No DAG matches this owner and tag.")
    assert "fine" not in text and "Action needed" not in text


def test_the_fleet_begins_with_the_worst_and_leads_to_a_log(company):
    overview = opskit.explore_overview(company)
    runs = [click for click in clicks(overview) if click.get("run") and "due" not in click]
    assert {run["dag"] for run in runs} == set(company.runs.dag_id)
    assert runs[0] == {"tab": "One DAG", "dag": "supplier_prices", "run": company.run("supplier_prices").run_id}
    assert alerts(choose(overview, **runs[0])) == ["KeyError: 'unit_price'"]


def test_a_mistyped_dag_is_refused_and_the_tabs_go_on(company):
    explorer = choose(opskit.explore_dag(company, "orders_etl"), dag="ordrs_etl")
    assert alerts(explorer) == ["There is no DAG 'ordrs_etl' here. Did you mean 'orders_etl'?"]
    assert "extract_orders >> validate" in shown(choose(explorer, tab="Code"))
    with pytest.raises(opskit.OpskitError, match="has no run"):
        opskit.explore_dag(company, "orders_etl", "yesterday")


def test_a_cell_of_the_grid_opens_its_run_and_task(company):
    explorer = choose(opskit.explore_dag(company, "orders_etl"), tab="Runs")
    failed = company.runs.query("dag_id == 'orders_etl' and state == 'failed'").run_id.item()
    [cell] = (mark for mark in marks(explorer) if (mark["run"], mark["task"]) == (failed, "load_staging"))
    assert "Connection refused" in alerts(choose(explorer, **cell))[0]
    assert (choose(explorer, dag="fx_rates").view.run, explorer.view.task) == ("", "")


def test_a_closed_group_opens_at_a_click(company):
    explorer = opskit.explore_dag(company, "orders_etl")
    choose(explorer, **next(click for click in clicks(explorer) if click.get("flipped") == ["extract"]))
    assert "extract.orders" not in str(marks(explorer))
    choose(explorer, **next(mark for mark in marks(explorer) if mark["flipped"] == []))
    assert "extract.orders" in str(marks(explorer))


@pytest.mark.parametrize("tab", ["Graph", "Timings"])
def test_each_copy_and_try_shows_its_own_log(tab):
    s = Scenario().dag().run("02:00", "02:30", "failed").task("load", "02:00", "02:05", map_index=0)
    s.task("load", "02:00", "02:05", "failed", map_index=1).task("load", "02:10", "02:30", "failed", map_index=1)
    h = s.history("03:00")
    logs = {(0, 1): Log("all good"), (1, 1): Log("x", "First"), (1, 2): Log("x", "Second")}
    h = h.relabelled(logs=Logs(kept={TryKey("etl", h.runs.run_id[0], "load", *key): log for key, log in logs.items()}))
    explorer = choose(opskit.explore_dag(h), tab=tab, flipped=["load"])
    assert alerts(explorer) == ["Second"]
    choose(explorer, **next(mark for mark in marks(explorer) if mark["attempt"][:1] == [0]))
    assert (alerts(explorer), "all good" in shown(explorer)) == ([], True)
    assert '/tasks/load/mapped/0"' in markup(explorer)
    choose(explorer, **next(click for click in clicks(explorer) if click.get("attempt") == [1, 1]))
    assert alerts(explorer) == ["First"]


def test_a_copy_is_named_in_the_query_on_airflow_2():
    assert link("http://a", "2.11.2", "d", "r", "t", map_index=0).endswith("?dag_run_id=r&task_id=t&map_index=0")


def test_the_fleet_and_the_list_of_incidents_mark_what_is_muted():
    h = Scenario().dag("etl", "0 2 * * *").simple_run("2026-01-15 02:00", state="failed").history("2026-01-15 03:00")
    h = h.relabelled(silences=Silences(mutes=(Mute(Filter(), h.as_of + pd.Timedelta(days=1)),)))
    assert "etl failed · muted" in shown(opskit.explore_overview(h))
    assert "UTC · muted · etl" in shown(opskit.explore_incident(h))


def test_timings_are_drawn_for_a_run_that_waited_and_a_wait_leads_to_its_task():
    s = Scenario().dag("hog").run("01:00", "02:50").task("load", "01:00", "02:50", pool="small")
    s.dag(max_active_runs=1).simple_run("01:00", 90)
    s.run("02:00", "03:00", started_at="02:30").task("load", "02:50", "03:00", pool="small")
    explorer = choose(
        opskit.explore_dag(s.history("04:00", pools=[{"pool": "small", "slots": 1}]), "etl"), tab="Timings"
    )
    assert alerts(explorer) == []
    assert {mark["task"] for mark in marks(explorer)} == {"", "load"}


def test_a_pass_of_a_loop_has_one_name_and_opens_at_a_click():
    first, second = (index_in_loop(number, -1) for number in (1, 2))
    s = Scenario().dag().run("02:00", "02:30").task("load", "02:00", "02:05", map_index=first)
    h = s.task("load", "02:05", "02:30", map_index=second).history("03:00")
    explorer = choose(opskit.explore_dag(h), tab="Timings")
    choose(explorer, **marks(explorer)[-1])
    assert "load [pass 2], try 1" in shown(explorer)
    assert str(first) not in shown(explorer)


def test_a_broken_file_leads_to_its_traceback():
    broken = [{"file": "a.py", "error": "KeyError: 0", "traceback": "line 7, in load"}]
    overview = opskit.explore_overview(Scenario().dag().simple_run("02:00").history("03:00", import_errors=broken))
    assert "Show the traceback" in shown(overview) and "line 7" not in shown(overview)
    assert "line 7, in load" in shown(choose(overview, tab="Platform"))
