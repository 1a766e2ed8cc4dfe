import json
import logging
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import opskit
from opskit import callbacks
from opskit.alerts.check import check
from opskit.cli import main
from opskit.config import read_settings
from opskit.notify import webhook
from opskit.notify.channels import url_channel
from opskit.notify.message import Message
from opskit.notify.pagerduty import PagerDuty
from opskit.support.errors import DeliveryError
from tests.analysis.forecast.test_forecast import SINCE, failed_etl
from tests.helpers.fake_pagerduty import KEY, TEAM_KEY
from tests.helpers.polls import hourly, poll, with_errors
from tests.helpers.scenario import Scenario
from tests.helpers.web import Reply, WebServer


def test_a_page_has_its_facts_and_is_resolved_under_the_same_key(pager, hook):
    h = with_errors(hourly("F"), lambda _: "KeyError: 'price'")
    poll(h)
    [page], key = pager.pages.values(), opskit.incidents(h).key[0]
    details = page["payload"].pop("custom_details")
    assert page["payload"] == {
        "summary": "New: etl.load failed · KeyError: 'price'",
        "source": "demo",
        "severity": "critical",
        "component": "etl",
        "group": "data",
        "class": "unknown",
    }
    assert "airflow tasks clear etl" in details["details"]
    assert page["links"][0]["href"].startswith("https://airflow.example.com/dags/etl/")
    poll(hourly("FP"))
    assert (pager.actions, pager.pages) == (["trigger", "resolve"], {})
    assert [[m[name] for name in ("key", "severity", "owner", "category", "act_by", "is_open")] for m in hook] == [
        [key, "critical", "data", "unknown", None, is_open] for is_open in (True, False)
    ]


@pytest.mark.slow
def test_two_airflows_on_one_service_do_not_resolve_each_other(pager, monkeypatch):
    for source in ("https://prod.invalid", "https://staging.invalid"):
        monkeypatch.setenv("OPSKIT_SOURCE", source)  # only named: the History is handed in
        poll(hourly("F"))
    poll(hourly("FP"))
    assert [page["payload"]["source"] for page in pager.pages.values()] == ["https://prod.invalid"]


@pytest.mark.slow
def test_machines_are_told_by_when_to_act(pager, hook):
    Path("opskit.toml").write_text('[[sla]]\ndag = "etl"\nfinish_by = "04:10"')
    poll(failed_etl().history("02:30", SINCE))
    assert hook[0]["act_by"].startswith("2026-01-15T03:39")
    assert pager.events[0]["payload"]["custom_details"]["act_by"] == hook[0]["act_by"]
    assert pager.events[0]["payload"]["summary"].startswith("New: etl.load failed · act by 15 Jan 03:39 UTC")


@pytest.mark.slow
def test_people_get_a_digest_and_machines_each_incident(pager, hook, slack):
    s = Scenario()
    for number in range(7):
        s.dag(f"dag{number}").simple_run("02:00", state="failed")
    poll(s.history("03:00"))
    poll(s.simple_run("03:00").history("03:30"))
    assert (len(slack.messages), len(pager.pages), len({m["key"] for m in hook})) == (2, 6, 7)
    assert [m["id"] for m in hook[:7] if m["key"] == hook[7]["key"]] == [hook[7]["thread"]]


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(piece=st.text(min_size=1), times=st.sampled_from([1, 300, 50_000]))
@pytest.mark.slow
def test_any_text_fits(pager, piece, times):
    text = piece * times
    names = dict.fromkeys(("key", "source", "owner", "dag_id", "category"), text)
    message = Message("New", "bad", text, text, exception=text, severity="critical", is_open=True, **names)
    channel = PagerDuty(KEY, pager.origin)
    channel(message)
    channel(replace(message, key=f"{text}!"))
    assert len(pager.pages) == 2
    channel(replace(message, is_open=False))
    assert len(pager.pages) == 1
    pager.pages.clear()


def test_a_team_may_have_its_own_address_and_the_default_is_pagerdutys():
    keys = {
        "OPSKIT_PAGERDUTY_KEY": KEY,
        "OPSKIT_PAGERDUTY_KEY_EU": KEY,
        "OPSKIT_PAGERDUTY_URL_EU": "https://eu.invalid",
    }
    urls = [url_channel(name, keys, None, pages=True).url for name in list(keys)[:2]]
    assert urls == ["https://events.pagerduty.com", "https://eu.invalid"]


def test_a_sign_in_page_is_no_delivery():
    with WebServer(lambda _: Reply(200, "<html>Sign in")) as proxy, pytest.raises(DeliveryError, match="web page"):
        PagerDuty(KEY, proxy.origin)(Message("New", "bad", "x", key="k"))


def warning_then(*later):
    s = Scenario().dag("etl", None, "load", "other").simple_run("01:00", state="failed")
    s.run("02:00", "02:10").task("load", state="skipped").task("other", "02:00", "02:10")
    return s.simple_run(*later, state="failed") if later else s


def test_a_warning_that_turns_critical_rings_again_and_leaves_one_page(pager, monkeypatch):
    assert poll(warning_then().history("02:30")) == ["New"]
    worse = warning_then("02:25").history("02:36")
    assert poll(worse) == ["Worse"]
    assert poll(warning_then("02:25").history("02:37")) == []
    warning, critical, resolve = pager.events
    assert [event["payload"]["severity"] for event in (warning, critical)] == ["warning", "critical"]
    assert resolve["dedup_key"] == warning["dedup_key"] != critical["dedup_key"]
    assert list(pager.pages.values()) == [critical]

    assert poll(warning_then("02:25").history("07:00")) == []
    assert [key for _, key in pager.pages] == [critical["dedup_key"]]
    monkeypatch.setattr("opskit.cli.ack.load_for_watching", lambda settings: worse)
    assert main(["ack", critical["dedup_key"]]) == 0
    assert poll(warning_then("02:25").simple_run("07:10").history("07:30")) == ["Recovered"]
    assert pager.pages == {}


def test_a_worsening_that_is_delivered_in_part_is_finished_by_the_next_check(pager):
    poll(warning_then().history("02:30"))
    pager.refuses = "resolve"
    assert poll(warning_then("02:25").history("02:36")) == []
    pager.refuses = None
    assert poll(warning_then("02:25").history("02:37")) == ["Worse"]
    assert [page["payload"]["severity"] for page in pager.pages.values()] == ["critical"]


def test_the_summary_takes_the_time_to_act_from_no_field(pager):
    message = Message("New", "bad", "etl", fields={"Act by": "noon"}, key="k", severity="critical", is_open=True)
    for act_by_text in (None, "03:39 UTC"):
        PagerDuty(KEY, pager.origin)(replace(message, act_by_text=act_by_text))
    assert [event["payload"]["summary"] for event in pager.events] == ["New: etl", "New: etl · act by 03:39 UTC"]


@pytest.mark.slow
def test_a_pause_leaves_the_page_open(pager, slack):
    poll(hourly("F"))
    assert (poll(hourly("FF", is_paused=True)), len(pager.pages)) == ([], 1)
    assert len(slack.messages) == 1


def test_pausing_a_dag_does_not_mend_its_file(hook):
    def broken(is_paused):
        s = Scenario().dag(file="/dags/etl.py", is_paused=is_paused).simple_run("02:00")
        return s.history("03:00", import_errors=[{"file": "/dags/etl.py", "error": "SyntaxError"}])

    assert poll(broken(False)) + poll(broken(True)) == ["New"]


@pytest.mark.slow
def test_a_deleted_run_ends_the_page_in_time_though_it_is_no_recovery(pager):
    poll(hourly("PF"))
    deleted = Scenario().dag().simple_run("01:00")
    assert [poll(deleted.history(now)) for now in ("03:00", "09:00")] == [[], ["Closed"]]


@pytest.mark.slow
def test_what_is_already_over_pages_nobody_but_is_still_told(pager, hook, monkeypatch):
    monkeypatch.delenv("OPSKIT_PAGERDUTY_KEY")
    monkeypatch.setenv("OPSKIT_PAGERDUTY_KEY_TEAM", TEAM_KEY)
    route = '[[route]]\ndags = "etl"\npagerduty = "OPSKIT_PAGERDUTY_KEY_TEAM"'
    Path("opskit.toml").write_text(f'[[sla]]\ndag = "etl"\nfinish_within = "15m"\n{route}')
    poll(hourly("P"))
    assert poll(Scenario().dag().simple_run("04:00", 20).history("05:00")) == ["Late"]
    assert (pager.events, len(hook)) == ([], 1)


@pytest.mark.slow
def test_a_check_by_hand_to_one_address_withdraws_no_page(pager, mailbox):
    poll(hourly("F"))
    poll(hourly("FF"), to=["me@example.com"])
    assert pager.actions == ["trigger"]


@pytest.mark.slow
def test_a_gap_leaves_a_pager_that_takes_only_what_is_critical(pager, monkeypatch):
    monkeypatch.delenv("OPSKIT_PAGERDUTY_KEY")
    monkeypatch.setenv("OPSKIT_PAGERDUTY_KEY_TEAM", TEAM_KEY)
    Path("opskit.toml").write_text('[[route]]\nseverity = "critical"\npagerduty = "OPSKIT_PAGERDUTY_KEY_TEAM"')
    for outcomes in ("F", "FP"):
        poll(hourly(outcomes, "0 * * * *", catchup=True))
    assert pager.actions == ["trigger", "resolve"]


@pytest.mark.parametrize(
    ("catchup", "passing"), [pytest.param(False, "Recovered", marks=pytest.mark.slow), (True, "Gap remains")]
)
def test_flapping_is_one_incident_that_is_over_when_it_has_stayed_well(catchup, passing, pager):
    outcomes = "FPFPFPFPPP"
    told = [poll(hourly(outcomes[:n], "0 * * * *", catchup=catchup)) for n in range(1, len(outcomes) + 1)]
    assert told == [["New"], [passing], ["Flapping"], *[[]] * 6, [passing]]
    assert pager.actions.count("resolve") == (1 if catchup else 2)
    assert len(pager.pages) == catchup
    assert poll(hourly(f"{outcomes}F", "0 * * * *", catchup=catchup)) == ["New"]


def test_a_warning_that_comes_true_is_no_longer_titled_as_one(hook):
    Path("opskit.toml").write_text('[[sla]]\ndag = "etl"\nfinish_within = "30m"')
    s = Scenario().dag()
    for day in range(8, 15):
        s.simple_run(f"2026-01-{day:02} 02:00", 20)
    s.run("02:00").task("load", "02:20")
    for now in ("02:21", "02:31"):
        poll(s.history(now, "2026-01-08 00:00"))
    assert [m["title"] for m in hook] == ["etl may miss its SLA", "etl missed its SLA"]
    assert hook[0]["key"] == hook[1]["key"]


def test_ack_says_why_a_flapping_page_is_open_while_nothing_fails(hook, monkeypatch, capsys):
    for outcomes in ("F", "FP", "FPF"):
        poll(hourly(outcomes))
    monkeypatch.setattr("opskit.cli.ack.load_for_watching", lambda settings: hourly("FPFP"))
    assert main(["ack", "etl"]) == 2
    assert "etl.load failed: it is flapping" in capsys.readouterr().err


@pytest.mark.slow
def test_a_failure_after_a_good_stretch_is_new_even_if_no_check_saw_the_stretch(hook):
    assert [poll(hourly(outcomes)) for outcomes in ("F", "FP", "FPPPF")] == [["New"], ["Recovered"], ["New"]]


@pytest.mark.slow
def test_flapping_that_turns_to_steady_failure_is_recalled(hook):
    told = [poll(hourly(outcomes)) for outcomes in ("F", "FP", "FPF", "FPFPPF", "FPFPPFFF", "FPFPPFFFFF")]
    assert told[2:] == [["Flapping"], [], [], ["Still open"]]


def test_a_callback_opens_no_page(pager, hook, caplog):
    assert callbacks.notify("hello")
    with caplog.at_level(logging.WARNING):
        assert not callbacks.notify("hello", channels="pagerduty")
    assert "Use `opskit check`" in caplog.text
    assert (pager.requests, len(hook)) == ([], 1)


def test_a_test_goes_down_each_channel_and_says_how_it_went(pager, hook, slack, mailbox, monkeypatch, capsys):
    monkeypatch.setenv("OPSKIT_RECIPIENTS", "ops@example.com")
    assert main(["check", "--test"]) == 0
    assert "ok      OPSKIT_PAGERDUTY_KEY: triggered and resolved" in capsys.readouterr().out
    assert (pager.actions, pager.pages) == (["trigger", "resolve"], {})
    seen = [pager.events[0]["payload"]["summary"], hook[0]["title"], slack.messages[0], mailbox.messages[0]["Subject"]]
    assert all("test message" in text for text in seen)

    monkeypatch.setenv("OPSKIT_PAGERDUTY_KEY", "a0mistyped0routing0key")
    Path("opskit.toml").write_text('[[route]]\ndags = "a"\nslack = "OPSKIT_SLACK_WEBHOOK_UNSET"')
    assert main(["check", "--test", "--json"]) == 2
    results = json.loads(printed := capsys.readouterr().out)
    assert [result["status"] for result in results] == ["ok", "ok", "ok", "failed", "failed"]
    assert "Invalid routing key" in printed
    assert "mistyped" not in printed


def test_a_late_run_does_not_reopen_the_failure_that_made_an_earlier_one_late(hook):
    Path("opskit.toml").write_text('[[sla]]\ndag = "etl"\nfinish_within = "20m"')
    s = Scenario().dag("etl").simple_run("01:00", state="failed")
    poll(s.history("01:30"))
    poll(s.simple_run("01:31", 4).history("01:36"))
    poll(s.run("01:37").task("load", "01:37").history("01:58"))
    assert [(message["state"], message["title"]) for message in hook] == [
        ("New", "etl.load failed"),
        ("Recovered", "etl.load failed"),
        ("New", "etl missed its SLA"),
    ]


def test_a_page_that_was_resolved_by_hand_is_not_opened_again_by_a_reminder(pager, hook):
    poll(hourly("F"))
    pager.pages.clear()
    poll(hourly("F" * 6))
    assert ([message["state"] for message in hook], pager.pages) == (["New", "Still open"], {})


def test_each_alertmanager_peer_hears_a_resolve_until_it_has_had_it_for_ten_minutes(monkeypatch):
    def told_at(now):
        before = [len(peer.requests) for peer in (first, second)]
        problems = check(read_settings(), read=lambda: mended.history(now, "00:30")).problems
        return [len(first.requests) > before[0], len(second.requests) > before[1], bool(problems)]

    monkeypatch.setattr(webhook, "TRIES", 1)
    monkeypatch.setenv("OPSKIT_SOURCE", "demo")
    mended = Scenario().dag().simple_run("01:00", state="failed").simple_run("02:00")
    reply = Reply(200)
    with WebServer(lambda _: Reply(200)) as first, WebServer(lambda _: reply) as second:
        monkeypatch.setenv("OPSKIT_ALERTMANAGER_URL", f"{first.origin},{second.origin}")
        poll(hourly("F"))
        reply.status = 503
        assert [told_at("02:30"), told_at("02:45")] == [[True, True, True]] * 2
        reply.status = 200
        assert [told_at("02:46"), told_at("02:47")] == [[True, True, False], [False, False, False]]
