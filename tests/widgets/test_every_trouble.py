"""Every kind of trouble leads, in one click, to its own run, cause, impact and fix."""

import csv
from pathlib import Path

import pandas as pd
import pytest

import opskit
from opskit.history.silences import Silences
from opskit.history.times import parse_moment
from opskit.store.acks import read_acks
from tests.helpers.pages import alerts, choose, clicks, marks, shown
from tests.helpers.scenario import Scenario, at
from tests.helpers.troubles import STORIES, every_trouble


@pytest.fixture(scope="module")
def overview():
    return opskit.explore_overview(every_trouble())


@pytest.fixture(scope="module")
def incident_of(company):
    first = opskit.explore_incident(company)

    def of(dag_id, kind):
        explorer = type(first)(first.view.changed(clue=dag_id))
        name = next(name for name in explorer.view._matching if name.startswith(f"{kind}:{dag_id}"))
        return choose(explorer, choice=name)

    return of


@pytest.mark.parametrize("dag_id", STORIES)
def test_every_place_that_shows_a_trouble_leads_to_its_story(overview, dag_id):
    ways = set()
    for tab in ("Now", "Findings", "SLAs", "Gaps"):
        page = type(overview)(overview.view.changed(tab=tab))
        ways |= {tuple(click.items()) for click in clicks(page) if click.get("dag") == dag_id and "due" in click}
    assert ways
    for click in ways:
        page = choose(type(overview)(overview.view), **dict(click))
        story, text = STORIES[dag_id], shown(page)
        assert story.run == page.view.run_id or (story.run in text and not page.view.run_id)
        assert story.cause in text and story.fix in text and not alerts(page)[1:]


def test_what_needs_a_person_comes_before_the_grid(overview):
    text = shown(type(overview)(overview.view))
    assert text.index("KeyError: 'broken'") < text.index("Each DAG's latest runs")


@pytest.mark.slow
def test_a_gap_shows_the_failure_that_left_it_and_who_went_ahead(incident_of):
    explorer = incident_of("inventory_snapshot", "gap")
    assert "load_counts, try" in shown(choose(explorer, tab="First failure"))
    assert "Went ahead without it: restock_planner" in shown(choose(explorer, tab="Who is affected"))


@pytest.mark.slow
def test_a_late_run_keeps_its_cause_now_in_a_replay_and_in_its_summary(incident_of):
    explorer = incident_of("returns_report", "sla_miss")
    held = "pool warehouse (held by rebuild_order_history)"
    assert held in shown(explorer)
    assert held in explorer.postmortem()
    assert "failed on try" not in explorer.postmortem()
    assert held in shown(choose(explorer, tab="Who is affected", moment="14:45"))


def test_a_recovered_outage_lists_the_runs_that_it_left_undone(incident_of):
    text = shown(choose(incident_of("orders_etl", "failed"), tab="What to re-run"))
    assert "never made good" in text and "inventory_snapshot" in text


def test_a_tables_commands_are_shown_whole(company):
    gaps = opskit.gaps(company)
    assert all(command in repr(gaps.query("runs > 0")) for commands in gaps.rerun for command in commands)
    assert "<pre" not in gaps.drop(columns="rerun")._repr_html_()


@pytest.mark.slow
def test_a_bar_opens_its_own_try_and_a_waiting_task_says_why():
    s = Scenario().dag("etl", None, "a >> b >> c").define("a", retries=1).run("02:00")
    s.task("a", "02:00", "02:05", "failed").task("a", "02:10", "02:15").task("b", state="scheduled").task("c")
    h = s.history("03:00", pools=[{"pool": "default_pool", "slots": 0}])
    explorer = choose(opskit.explore_dag(h), tab="Timings")
    tries = {tuple(mark["attempt"]): mark for mark in marks(explorer) if mark["task"] == "a"}
    assert "a, try 1: failed" in shown(choose(explorer, **tries[-1, 1]))
    assert "a, try 2: success" in shown(choose(explorer, **tries[-1, 2]))
    assert "b has been waiting since 15 Jan 02:15 UTC for pool default_pool" in shown(choose(explorer, task="b"))
    assert "c needs b, which has been waiting" in shown(choose(explorer, task="c"))


def test_runs_of_one_minute_have_different_labels():
    s = Scenario().dag()
    for name in "ab":
        s.simple_run("02:00", run_type="manual", run_id=name)
    text = shown(opskit.explore_dag(s.history("03:00")))
    assert "02:00:00 UTC · success · a" in text and "02:00:00 UTC · success · b" in text


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Dec 27", "2025-12-26 23:00"),
        ("Dec 27, 2025 10:00", "2025-12-27 09:00"),
        ("22:17 UTC", "2026-01-14 22:17"),
        ("22:17", "2026-01-14 21:17"),
        ("yesterday", "2026-01-13 23:00"),
        ("Today 03:00", "2026-01-15 02:00"),
    ],
)
def test_times_are_read_as_people_type_them(typed, meant):
    assert parse_moment(typed, "Europe/Berlin", at("12:00")) == at(meant)


def on_the_gap():
    return opskit.explore_incident(
        every_trouble().relabelled(silences=Silences(store="store", is_shared=True)), "holed"
    )


@pytest.mark.slow
def test_accepting_for_good_takes_two_steps_and_travels_with_the_file():
    explorer = on_the_gap()
    for action, refusal in (("ack", "Say for how long"), ("accept", "Choose Accept for good first")):
        explorer.answer({"do": action})
        assert refusal in alerts(explorer)[0]
    choose(explorer, ack_note="rebuilt by hand", is_accepting=True).answer({"do": "accept"})
    assert "Accepted for good by" in explorer.view.notice
    reader = opskit.explore_incident(opskit.load(explorer.save("x")))
    assert "Accepted, and not mended" in reader.postmortem() and "rebuilt by hand" in reader.postmortem()
    assert "gap" not in set(opskit.findings(reader.history).kind)


def test_a_second_click_or_an_older_notebook_replaces_no_acknowledgement(monkeypatch):
    monkeypatch.setattr("opskit.alerts.acknowledge.now", lambda: at("05:30"))
    first, older = on_the_gap(), on_the_gap()
    choose(first, ack_for="2h", ack_note="do NOT re-run").answer({"do": "ack"})
    first.answer({"do": "ack"})
    choose(older, ack_for="1h").answer({"do": "ack"})
    assert all("do NOT re-run" in alerts(explorer)[0] for explorer in (first, older))
    [ack] = read_acks("store")
    assert (ack.note, ack.until, ack.due_times) == ("do NOT re-run", at("07:30"), ())


def test_saving_during_a_replay_writes_the_summary_on_screen():
    explorer = choose(opskit.explore_incident(every_trouble(), "broken"), moment="03:00")
    explorer.save("x")
    assert "as of 15 Jan 03:00 UTC" in Path("x.opskit.md").read_text()


def test_missed_deadlines_have_a_window(company):
    explorer = opskit.explore_slas(company)
    assert len(choose(explorer, window="24h").view._results) < len(choose(explorer, window="").view._results)


def test_the_report_has_every_count_each_team_and_the_long_waits(company):
    report = opskit.Report(company)
    report.add_failures()
    report.add_teams()
    report.add("Count", 3, {"rows": 7})
    report.add("Waits", pd.DataFrame({"waited": pd.to_timedelta(range(30), "min")}))
    page = report.publish([], "out").page.read_text()
    assert f"Recovered ({report.situation.verdict.troubles['recovered']})" in page
    assert "for pool warehouse (held by rebuild_order_history)" in page
    assert " on time (" in page and "could not be made" not in page
    exported = report.sections[-1].blocks[0].as_table()
    assert (exported.columns, sum(float(row[0]) for row in exported.rows)) == (["waited (minutes)"], 435)


@pytest.mark.slow
def test_exported_lengths_are_numbers(company):
    rows = list(csv.DictReader((opskit.explore_review(company).export() / "slowdowns.csv").open(encoding="utf-8-sig")))
    assert float(rows[0]["now (minutes)"]) > float(rows[0]["usual (minutes)"]) > 0
