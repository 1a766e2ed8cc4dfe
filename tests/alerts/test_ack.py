import json
import shlex
from pathlib import Path

import pytest

import opskit
from opskit.alerts import acknowledge as acknowledging
from opskit.alerts.acknowledge import acknowledge, draft, open_incidents
from opskit.alerts.check import check
from opskit.answers.troubles import evidence_of, situation_of
from opskit.cli import main
from opskit.config import read_settings
from opskit.store.acks import read_acks
from opskit.store.delta import DeltaStore
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.polls import as_loaded, hourly, poll
from tests.helpers.scenario import Scenario, at, minutes


@pytest.fixture
def ack(monkeypatch, hook):
    """Acknowledges all that is open in a History, at its moment."""

    def of(h, length=None):
        situation = situation_of(evidence_of(h := as_loaded(h)))
        monkeypatch.setattr(acknowledging, "now", lambda: h.as_of)
        acknowledge(h.silences, [draft(situation, i) for i in open_incidents(situation)], length, "")
        return h.silences.store

    return of


@pytest.mark.slow
def test_it_stops_reminders_but_no_worsening_or_recovery_and_not_the_next_failure(ack):
    poll(hourly("F"))
    store = ack(hourly("F"))
    assert poll(hourly("F" * 6)) == []
    Path("opskit.toml").write_text('[[sla]]\ndag = "etl"\nfinish_within = "15m"')
    assert [poll(hourly("F" * n)) for n in (7, 12)] == [["SLA missed"], []]
    again = "F" * 12 + "PPPF"
    assert opskit.incidents(as_loaded(hourly(again))).acknowledged.isna().all()  # with no check to have seen it end
    assert [poll(hourly(o)) for o in (again[:13], again, again + "FFFF")] == [["Recovered"], ["New"], ["Still open"]]
    assert read_acks(store) == ()


@pytest.mark.slow
def test_a_snooze_ends_with_a_reminder(ack):
    poll(hourly("F"))
    ack(hourly("F"), "2h")
    assert [poll(hourly("F" * n)) for n in (2, 3, 4)] == [[], ["Still open"], []]


@pytest.mark.slow
def test_it_lasts_while_the_window_moves_past_it(ack, hook):
    def window(day):
        start = at("01:00") + minutes(1440 * day)
        s = Scenario().dag().simple_run(start, state="failed").simple_run(start + minutes(1440), state="failed")
        return s.history(start + minutes(1470), start)

    poll(window(0))
    ack(window(0))
    assert [poll(window(day)) for day in (1, 2, 3)] == [[], [], []]


@pytest.mark.slow
def test_trouble_with_no_known_start_is_not_acknowledged_for_ever(ack):
    def file(now, is_broken):
        errors = [{"file": "/dags/x.py", "error": "SyntaxError"}] * is_broken
        return Scenario().dag().simple_run("01:00").history(now, import_errors=errors)

    poll(file("02:00", True))
    ack(file("02:00", True))
    polls = [("07:00", True), ("08:00", False), ("10:00", True), ("15:00", True)]
    assert [poll(file(*one)) for one in polls] == [[], ["Recovered"], ["New"], ["Still open"]]


def test_an_accepted_gap_is_no_finding_but_is_still_missing_and_a_new_gap_is_news(ack, hook):
    def etl(outcomes):
        return hourly(outcomes, "0 * * * *", catchup=True)

    poll(etl("PFP"))
    ack(etl("PFP"))
    assert poll(etl("PFPP")) == ["Accepted"]
    assert not hook[-1]["is_open"]
    h = as_loaded(etl("PFPP"))
    assert "gap" not in set(opskit.findings(h).kind)
    [gap] = opskit.gaps(h).itertuples()
    assert (gap.first_due_at, gap.matters, "Accepted for good by" in gap.reason) == (at("02:00"), True, True)
    report = opskit.Report(h)
    report.add_actions()
    page = report.publish(to=[]).page.read_text()
    assert all(words in page for words in ("Accepted as it is", "1 DAG with accepted gaps, 0 DAGs fine"))
    assert "All healthy" not in page
    assert poll(etl("PFPPFP")) == ["New"]
    assert "1 run never succeeded, due 15 Jan 05:00" in hook[-1]["text"]


@pytest.mark.slow
def test_a_snoozed_gap_stays_open(ack):
    ack(h := hourly("PFP", "0 * * * *", catchup=True), "1 day")
    assert list(opskit.incidents(as_loaded(h)).query("kind == 'gap'").acknowledged.notna()) == [True]


def test_routes_and_mutes_can_name_a_task(mailbox, monkeypatch):
    monkeypatch.setenv("OPSKIT_SOURCE", "demo")
    Path("opskit.toml").write_text("""
        recipients = "ops@example.com"
        [[route]]
        task = "send"
        to = "post@example.com"
        [[mute]]
        tasks = ["b.load"]
        until = "2026-02-01"
        by = "finance"
        reason = "being replaced"
    """)
    s = Scenario().dag("a").simple_run("02:00", state="failed").dag("b").simple_run("02:00", state="failed")
    s.dag("c", None, "send").run("02:00", "02:10", "failed").task("send", "02:00", "02:10", "failed")
    poll(h := s.history("03:00"))
    assert sorted((m["To"], m["Subject"]) for m in mailbox.messages) == [
        ("ops@example.com", "a.load failed"),
        ("post@example.com", "c.send failed"),
    ]
    muted = opskit.incidents(as_loaded(h)).set_index("dag_id").muted.dropna().to_dict()
    assert muted == {"b": "Muted by finance until 1 Feb 2026 00:00 UTC: being replaced"}


@pytest.fixture
def db(monkeypatch, hook):
    db = AirflowDb().dag().dag("other")
    db.run(ago(3), "failed")
    db.run(ago(3), dag_id="other")
    monkeypatch.setenv("OPSKIT_SOURCE", db.path)
    monkeypatch.setenv("OPSKIT_STORE", "store")
    return db


@pytest.fixture
def run(capsys):
    def command(line, code=0):
        assert main(shlex.split(line)) == code, capsys.readouterr().err
        return "".join(capsys.readouterr())

    return command


@pytest.mark.slow
def test_a_colleague_sees_it_everywhere_and_nothing_becomes_healthy(db, run, monkeypatch):
    before = run("status", 1).splitlines()[0]
    run("ack --for 2 Hours ETL --by ana --note '<b>on\nit\x1b[2J</b> password=hunter22'")
    [kept] = read_acks("store")
    assert (round((kept.until - kept.as_of) / minutes(60), 1), kept.note) == (2, "<b>on it[2J</b> password=***")
    monkeypatch.setenv("XDG_STATE_HOME", "elsewhere")
    monkeypatch.setenv("OPSKIT_SOURCE", "store")
    monkeypatch.delenv("OPSKIT_STORE")
    status = run("status", 1)
    assert status.splitlines()[0] == before
    assert "Silenced Acknowledged by ana until" in status
    report = opskit.Report(h := opskit.load("store"))
    report.add_actions()
    for page in (report.publish(to=[]).page.read_text(), str(opskit.explore_incident(h).parts())):
        assert ("&lt;b&gt;on it" in page, "<b>on it" in page) == (True, False)
    assert [one["by"] for one in json.loads(run("ack --json"))] == ["ana"]
    assert "Undone: etl.load failed" in run("ack --undo etl.load")
    assert run("ack --list") == "Nothing is acknowledged.\n"


@pytest.mark.slow
def test_it_does_not_wait_for_a_sync_or_a_check(db, run, pager, monkeypatch):
    monkeypatch.setenv("OPSKIT_SOURCE", db.path)
    monkeypatch.setattr("opskit.cli.ack._WAIT_SECONDS", 0.01)
    with DeltaStore("store", {}).writing():  # the very first sync
        assert "Acknowledged" in run("ack etl --for 1h")
    run("check")
    with DeltaStore("store", {}).writing(), DeltaStore("store/opskit_alerts", {}).writing():
        assert "This goes by the last sync" in run(f"ack {pager.events[0]['dedup_key']}")
    assert [one.until for one in read_acks("store")] == [None]


@pytest.mark.slow
def test_with_no_store_it_is_kept_where_check_and_status_look(db, run, hook, monkeypatch):
    monkeypatch.delenv("OPSKIT_STORE")
    assert "only this account" in run("ack etl")
    assert "Acknowledged by" in run("status", 1)
    run("check")
    assert hook[0]["item"]["silenced"]


@pytest.mark.slow
def test_an_airflow_that_is_down_can_be_acknowledged(hook, run, serve, monkeypatch):
    (gone := serve()).stop()
    monkeypatch.setenv("OPSKIT_SOURCE", gone.url)
    monkeypatch.setenv("OPSKIT_REMIND_EVERY", "0.001 s")
    run("check")
    assert "opskit cannot read Airflow" in run(f"ack {hook[0]['key']}")
    run("check")
    run(f"ack --undo {hook[0]['key']}")
    run("check")
    assert [message["state"] for message in hook] == ["New", "Still open"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("other", "No open incident matches 'other'.\nName one of these, by its key or its DAG:\n  failed:etl:load:"),
        pytest.param("etl --undo", "No acknowledgement matches 'etl'", marks=pytest.mark.slow),
        ("etl --for 2", "not a length of time with units"),
        ("etl --for ''", "not a length of time with units"),
        ("--for 2h", "Name a DAG"),
        pytest.param(f"etl --note {'x' * 501}", "at most 500", marks=pytest.mark.slow),
    ],
    ids=range(6),
)
def test_mistakes_are_named(line, message, db, run):
    assert message in run(f"ack {line}", 2)
    assert read_acks("store") == ()


@pytest.mark.slow
def test_a_dags_gap_is_not_accepted_along_with_its_failure(run, monkeypatch):
    monkeypatch.setenv("OPSKIT_SOURCE", str(hourly("PFPF", "0 * * * *", catchup=True).save("x")))
    assert "To accept its gap for good as well: opskit ack gap:etl::" in run("ack etl")
    assert [one["for_good"] for one in json.loads(run("ack --json"))] == [False]
    assert "Accepted for good" in run("ack gap:etl::")
    assert "== Accepted as it is ==" in run("status", 1)


def test_the_button(db):
    explorer = opskit.explore_incident(opskit.load(), "etl")
    explorer.answer({"set": {"ack_for": "soon", "ack_note": "restoring"}})
    explorer.answer({"do": "ack"})
    assert "not a length of time" in explorer.view.refusal
    explorer.answer({"set": {"ack_for": "90 min"}})
    explorer.answer({"do": "ack"})
    assert all(words in str(explorer.parts()) for words in (": restoring", "Undo the acknowledgement"))
    assert [one.note for one in read_acks("store")] == ["restoring"]
    explorer.answer({"do": "unack"})
    assert (read_acks("store"), "Silenced" in str(explorer.parts())) == ((), False)


@pytest.mark.slow
@pytest.mark.parametrize("destroy", [lambda file: file.write_text("junk"), Path.unlink])
def test_check_says_once_that_they_are_lost_and_new_ones_can_be_made(destroy, ack):
    def problems():
        return check(read_settings(), read=lambda: as_loaded(hourly("F"))).problems

    store = ack(hourly("F"))
    assert problems() == []
    for file in [path for path in Path(store, "opskit_acks").rglob("*") if path.is_file()]:
        destroy(file)
    [problem] = problems()
    assert ("acknowledgements were damaged or deleted" in problem, problems()) == (True, [])
    assert read_acks(ack(hourly("F")))
