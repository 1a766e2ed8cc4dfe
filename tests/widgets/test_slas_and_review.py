import csv
import html
import re
from base64 import b64decode
from pathlib import Path

import pandas as pd
import pytest

import opskit
from opskit import Sla
from opskit.config import read_settings
from opskit.history import Window
from opskit.widgets.tables import in_words
from tests.helpers.pages import alerts, choose, clicks, markup, shown
from tests.helpers.scenario import Scenario, at


def daily(*days, length=10):
    s = Scenario().dag("etl", "0 2 * * *")
    for day in days:
        s.simple_run(f"2026-01-{day:02} 02:00", length)
    return s


def test_an_sla_that_cannot_be_judged_says_so(company):
    slas = [Sla("ordrs_etl", finish_by="06:00"), Sla("*", tag="teir1", finish_by="06:00")]
    explorer = opskit.explore_slas(company, slas)
    name, tag = alerts(explorer)
    assert "Did you mean 'orders_etl'" in name and "none has the tag 'teir1'" in tag
    assert "0 missed" not in shown(explorer)
    assert "No deadline is known to have been missed" in shown(choose(explorer, tab="Missed"))


def test_only_decided_deadlines_count_as_met_or_not():
    h = daily(14, 15).run("2026-01-16 02:00").task("load", "2026-01-16 02:00").history("2026-01-16 02:05")
    assert "2 of 2 met, 1 pending" in shown(opskit.explore_slas(h, Sla("etl", finish_within="1h")))


def test_a_missed_deadline_leads_to_its_cause(company):
    explorer = choose(opskit.explore_slas(company), tab="Missed")
    assert "returns_report: finish within 45 min 17 Mar 14:45 UTC 39 min" in shown(explorer)
    choose(explorer, **next(click for click in clicks(explorer) if "returns_report" in click.get("sla", "")))
    assert "rebuild_order_history" in shown(explorer)


@pytest.mark.parametrize(
    ("promise", "limit", "zone", "outcome"),
    [
        ("finish_by", "03:00:00", "", "finish by 03:00 2 of 2 met"),
        ("finish_by", "11:05", "Japan", "finish by 11:05 Japan 0 of 2 met"),
        ("start_by", "3:30", "CET", "start by 03:30 CET 2 of 2 met"),
        ("max_duration", "00:05:00", "CET", "max duration 5 min 0 of 2 met"),
    ],
)
def test_any_promise_can_be_tried_and_kept(promise, limit, zone, outcome):
    explorer = opskit.explore_slas(daily(14, 15).history("12:00"))
    choose(explorer, tab="Try a deadline", dag="etl", promise=promise, limit=limit, zone=zone)
    assert f"Trying etl: {outcome}" in shown(explorer)
    Path("opskit.toml").write_text(html.unescape(re.search("<pre>(.*?)</pre>", markup(explorer), re.DOTALL)[1]))
    assert outcome.startswith(read_settings().sla[0].promises[0].label)


def test_a_length_without_units_is_not_taken_for_a_time_of_day():
    explorer = choose(opskit.explore_slas(daily(14).history("01:00")), tab="Try a deadline", limit="1:30")
    assert "not a length of time with units" in alerts(explorer)[0]


def test_suggested_deadlines_hold_as_often_as_they_say(company):
    with_a_gap = daily(8, 9, 10, 11, 13, 14, 15).history("12:00", since="2026-01-08 00:00")
    assert opskit.review(with_a_gap).deadlines().would_have_held.item() == 7 / 8
    table = opskit.review(company).deadlines().dropna(subset="finish_within").set_index("dag_id")
    status = opskit.sla_status(company, [Sla(dag, finish_within=limit) for dag, limit in table.finish_within.items()])
    decided = status[status.status.isin(["met", "missed"])]
    assert (decided.status == "met").groupby(decided.dag_id).mean().to_dict() == table.would_have_held.to_dict()


def test_the_review_compares_only_with_what_is_on_record():
    h = daily(14, 15).history("12:00")
    text = shown(opskit.explore_review(h, days=30))
    assert "no earlier run on record" in text and "before" not in text
    assert repr(opskit.review(h, days=1)).endswith("against the 12 h before")


def test_a_manual_run_does_not_set_the_on_time_rate():
    h = daily(14, 15).simple_run(at("05:00"), 120, run_type="manual").history("12:00")
    row = opskit.review(h, Sla("etl", finish_within="1h"), days=30).reliability().iloc[0]
    assert (row.on_time, row.deadlines, row.manual_runs) == (1, 2, 1)


@pytest.mark.slow
def test_the_csv_is_the_table_on_screen(company):
    explorer = choose(opskit.explore_review(company.relabelled(timezone="Asia/Tokyo")), tab="Slowdowns")
    content = (explorer.export() / "slowdowns.csv").read_bytes()
    assert b64decode(re.search(r'base64,([^"]+)', markup(explorer))[1]) == content
    titles, row = csv.reader(content.decode("utf-8-sig").splitlines())
    on_screen = [
        f"{float(cell):.0f} min" if "minutes" in title else cell for title, cell in zip(titles, row, strict=True)
    ]
    assert " ".join([*titles, *on_screen]).replace(" 2026", "").replace(" (minutes)", "") in shown(explorer)
    assert "JST" in row[2] and titles[3] == "usual (minutes)"


def test_a_rate_is_not_rounded_to_all_or_none():
    rates = pd.DataFrame({"on_time": [0, 0.0001, 0.5, 0.9999, 1]})
    _, *rows = in_words(rates, daily(14).history("2026-01-15 00:00"))
    assert rows == [["0.0%"], ["0.1%"], ["50.0%"], ["99.9%"], ["100.0%"]]


def test_a_what_if_shows_misses_and_landings_with_and_without_it(company):
    explorer = choose(opskit.explore_review(company, days=2), tab="What if", name="warehous", value="8")
    assert alerts(explorer)[0].startswith("There is no pool 'warehous'")
    text = shown(choose(explorer, name="warehouse", value="8"))
    assert "With 8 slots in warehouse: 2 deadlines missed, against 3 without." in text
    assert "returns_report finish within 45 min 2 1 0" in " ".join(text.split())
    assert re.search(r"it saves:.* returns_report finish within 45 min 17 Mar 14:45", " ".join(text.split()))
    assert "parallelism" in text
    assert "supplier_prices" not in text.partition("against 3")[2]
    assert "Name what to change" in shown(choose(explorer, change="shift"))


def what_if_tab(change, name, value):
    s = Scenario().dag("etl", "0 2 * * *", "load")
    for day in range(14, 21):
        s.run(f"2026-01-{day} 02:00", f"2026-01-{day} 02:10").task(
            "load", f"2026-01-{day} 02:00", f"2026-01-{day} 02:10"
        )
    explorer = opskit.explore_review(s.history("2026-01-20 12:00"), [Sla("etl", finish_by="03:00")], days=3)
    return choose(explorer, tab="What if", change=change, name=name, value=value)


@pytest.mark.parametrize(("by", "missed"), [("30m", 0), ("55m", 3), ("3h", 3), ("-4h", 0)])
def test_a_run_moved_past_its_deadline_is_not_early_for_the_next(by, missed):
    text = shown(what_if_tab("shift", "etl", by))
    assert f": {missed} deadlines missed, against 0 without." in text
    assert "Now: 0 2 * * *" in text and "Import errors" not in text


def test_a_what_if_names_the_runs_that_would_not_have_landed():
    text = shown(what_if_tab("max_active_runs", "etl", "0"))
    assert "3 runs would not have landed yet, of etl." in text and "No run would have" not in text


def test_a_dag_that_a_what_if_never_triggers_misses_its_deadlines(company):
    explorer = choose(opskit.explore_review(company, days=2), tab="What if", name="warehouse", value="0")
    assert "sales_dashboard finish by 05:00 UTC 2 0 2" in " ".join(shown(explorer).split())


def test_deadlines_at_risk_are_listed_with_when_to_act(company):
    explorer = opskit.explore_slas(company.within(Window(at("2026-03-07 00:00"))).at("2026-03-14 02:45"))
    assert re.search(r"misses 14 Mar 04:30 UTC unless orders_etl\S* is re-run by 03:", shown(explorer))
    assert re.search(r"sessions 02:00 03:\d\d \(03:\d\d to 03:\d\d\)", shown(choose(explorer, tab="Running now")))


@pytest.mark.slow
def test_a_large_history_is_replayed_for_its_gains_only_when_asked(company, monkeypatch):
    monkeypatch.setattr("opskit.widgets.review._MOST_REPLAYED_UNASKED", 100)
    explorer = choose(opskit.explore_review(company, days=2), tab="Best fixes")
    assert "would have" not in shown(explorer) and "Measure each fix" in markup(explorer)
    assert "1 more slot in warehouse would have saved 1 of 1 miss." in shown(choose(explorer, wants_gains=True))


def test_a_run_that_would_land_before_its_real_due_time_has_a_minus_sign():
    assert "10 min -3 h 50 min" in shown(what_if_tab("shift", "etl", "-4h"))
