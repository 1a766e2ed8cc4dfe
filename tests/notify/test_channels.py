import json
import logging
from dataclasses import replace

import apprise
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

import opskit
from opskit.notify.alertmanager import labels_of
from opskit.notify.apprise_channel import Apprise
from opskit.notify.message import Message
from opskit.notify.slack import Slack, payload
from opskit.notify.webhook import Webhook
from opskit.support.errors import DeliveryError
from tests.helpers.fake_slack import SECRET, _fits
from tests.helpers.mailbox import part
from tests.helpers.scenario import Scenario
from tests.helpers.web import Reply, WebServer

NASTY = "<!channel> <@U1> *bold* <script>\r\nBcc: x@example.com"


def test_a_huge_alert_is_trimmed_to_slacks_limits(slack):
    error = "ValueError: " + "<x> " * 2500 + "the last line"
    Slack(slack.url)(
        Message("Failed", "bad", "etl", exception=error, items=tuple(f"task_{n}_{'x' * 60}" for n in range(80)))
    )
    [sent] = slack.messages
    for kept in ("ValueError", "the last line", "characters left out", "#d32f2f"):
        assert kept in sent
    assert f"and {80 - sent.count('task_')} more" in sent


@given(st.text("<&a \n", max_size=9), st.integers(0, 3000), st.integers(0, 300))
def test_any_text_fits_slack_and_carries_no_markup(piece, times, items):
    text = piece * times
    body = payload(Message("Failed", "bad", text, text, {"Owner": text}, text, (text[:700],) * items))
    assert _fits(body["attachments"][0]["blocks"])
    assert "<" not in json.dumps(body)


def test_slack_is_retried_and_its_url_is_in_no_error_or_log(slack, caplog, monkeypatch):
    monkeypatch.delenv("OPSKIT_SLACK_WEBHOOK")
    caplog.set_level(logging.DEBUG)
    slack.trouble = [Reply(429, headers={"Retry-After": "0"}), Reply(503)]
    Slack(slack.url)(Message("Failed", "bad", "etl"))
    assert len(slack.messages) == 1
    for trouble in (Reply(404, f"no such hook {SECRET}"), Reply(200, "<html>a portal")):
        slack.trouble = [trouble]
        with pytest.raises(DeliveryError) as raised:
            Slack(slack.url)(Message("Failed", "bad", "etl"))
        assert "7f3a9c51" not in str(raised.value) + caplog.text


@pytest.mark.parametrize("channel", [Webhook, lambda url: Apprise(url.replace("http", "json"))])
def test_a_refusal_inside_http_200_is_an_error(channel):
    replies = [Reply(200, {"errcode": 0}), Reply(200, {"errcode": 310000, "errmsg": "keywords not in content"})]
    with WebServer(lambda request: replies.pop(0)) as server:
        channel(f"{server.origin}/hook")(Message("Failed", "bad", "etl", "it broke"))
        with pytest.raises(DeliveryError, match="310000"):
            channel(f"{server.origin}/hook")(Message("Failed", "bad", "etl"))
    assert b"it broke" in server.requests[0].content


def aim_plugin(url, server, monkeypatch):
    plugin = type(apprise.Apprise.instantiate(url))
    monkeypatch.setattr(plugin, "notify_url", server.origin)


def test_apprise_alone_takes_dingtalks_refusal_for_a_delivery(monkeypatch):
    """Once it no longer does, see whether its replies still need to be overheard."""
    with WebServer(lambda request: Reply(200, {"errcode": 310000})) as server:
        aim_plugin(url := "dingtalk://madeup", server, monkeypatch)
        assert apprise.Apprise(url).notify("it broke")
        with pytest.raises(DeliveryError, match="310000"):
            Apprise(url)(Message("Failed", "bad", "etl"))


def test_a_services_own_code_for_success_is_no_refusal(monkeypatch):
    with WebServer(lambda request: Reply(200, {"code": 1000, "success": True})) as server:
        aim_plugin(url := "wxpusher://AT_madeup/UID_someone", server, monkeypatch)
        Apprise(url)(Message("Failed", "bad", "etl"))
    assert len(server.requests) == 1


def test_a_refusal_is_heard_however_an_apprise_plugin_sends():
    with WebServer(lambda request: Reply(200, {"errcode": 310000})) as server, requests.Session() as session:

        @apprise.decorators.notify(on="withsession")
        def plugin(body, *ignored, **also_ignored):
            return session.post(server.origin, data=body).ok

        with pytest.raises(DeliveryError, match="310000"):
            Apprise("withsession://")(Message("Failed", "bad", "etl"))
        assert session.get(server.origin).json() == {"errcode": 310000}


def test_a_team_gets_its_own_report_and_slack_the_summary(company, mailbox, slack):
    report = opskit.Report(company, owner="logistics")
    report.add_actions()
    report.publish("logistics@example.com", slack=True)
    for text in (part(mailbox.messages[0], "plain"), slack.messages[0]):
        assert "supplier_prices" in text
        assert "customer_profiles" not in text
    assert next(mailbox.messages[0].iter_attachments()).get_filename() == "findings.csv"


def test_a_quiet_day_is_reported_too(mailbox):
    opskit.Report(Scenario().dag().simple_run("02:00").history("04:00")).publish("ops@example.com")
    assert mailbox.messages[0]["Subject"].startswith("All healthy")


@pytest.mark.parametrize("code", [202, "0", "OK"])
def test_a_webhook_that_answers_with_a_code_of_success_has_taken_the_message(code):
    with WebServer(lambda request: Reply(200, {"code": code})) as server:
        Webhook(server.origin)(Message("Failed", "bad", "etl"))
    assert len(server.requests) == 1


@pytest.mark.parametrize("name", ["old", "renamed", None])
def test_an_alert_keeps_its_labels_whatever_its_airflow_is_now_called(name):
    message = Message("Recovered", "good", "title", airflow=name)
    assert labels_of(replace(message, key="old/import_error:::dags/a.py"))["airflow"] == "old"
    assert "airflow" not in labels_of(replace(message, key="import_error:::dags/a.py"))
