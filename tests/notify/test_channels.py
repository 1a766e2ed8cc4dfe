import datetime as dt
import json
import logging
import sys
import threading
from types import SimpleNamespace

import apprise
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

import opskit
from opskit import callbacks
from opskit.callbacks import delivery
from opskit.notify.apprise_channel import Apprise
from opskit.notify.message import Message
from opskit.notify.slack import Slack, payload
from opskit.notify.webhook import Webhook
from opskit.support.errors import DeliveryError
from tests.helpers.fake_slack import SECRET, _fits
from tests.helpers.mailbox import part
from tests.helpers.scenario import Scenario
from tests.helpers.web import Reply, WebServer
from tests.lab.processes import wait_for

NASTY = "<!channel> <@U1> *bold* <script>\r\nBcc: x@example.com"


def context(error=None):
    started = dt.datetime(2026, 1, 15, 2, tzinfo=dt.UTC)
    times = {"start_date": started, "end_date": started + dt.timedelta(seconds=90)}
    instance = SimpleNamespace(
        dag_id="etl", task_id="load", run_id="r1", map_index=-1, try_number=2, max_tries=2, **times
    )
    return {"ti": instance, "task": SimpleNamespace(owner="data"), "exception": error}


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


def test_a_callback_reaches_every_channel_and_its_text_stays_text(mailbox, slack):
    callbacks.on_failure.using(to=lambda context: f"{context['task'].owner}@example.com")(
        context(ValueError(f"{NASTY} password=hunter2"))
    )
    [mail], [chat] = mailbox.messages, slack.messages
    assert (mail["Subject"], mail["To"], mail["Bcc"]) == ("Failed: etl.load", "data@example.com", None)
    for text in (part(mail, "html"), chat):
        assert all(word in text for word in ("2 of 3", "1 min 30 s", "data", "ValueError", "#d32f2f"))
        assert not any(word in text for word in ("<!channel>", "<script>", "hunter2"))


def test_a_callback_never_raises_and_one_bad_channel_stops_no_other(monkeypatch, caplog):
    monkeypatch.setattr(delivery, "TIME_LIMIT_SECONDS", 0.3)
    tickets, release = [], threading.Event()
    callbacks.on_success.using(channels=[lambda m: 1 / 0, lambda m: release.wait(), "slack", "email", tickets.append])(
        context()
    )
    callbacks.on_failure({"ti": object()})
    release.set()
    assert [(ticket.state, ticket.tone) for ticket in tickets] == [("Succeeded", "good")]
    assert all(words in caplog.text for words in ("ZeroDivisionError", "OPSKIT_SLACK_WEBHOOK is not set", "gave up"))
    assert callbacks.notify("nobody listens") is False


def test_airflow_2s_sla_miss_callback():
    sent, miss = [], SimpleNamespace(task_id="load", execution_date=dt.datetime(2026, 1, 15))
    dag = SimpleNamespace(dag_id="etl", owner="data")
    callbacks.on_sla_miss.using(channels=sent.append)(dag, "", "", [miss], [SimpleNamespace(task_id="wait")])
    assert (sent[0].headline, sent[0].fields["Blocked by"]) == ("SLA missed: etl", "wait")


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


def test_a_url_from_the_airflow_variable_is_masked_too(monkeypatch):
    sent, url = [], "https://tickets.example.com/hook/from-the-variable"
    monkeypatch.setattr("opskit.callbacks.context.variable", lambda: {"OPSKIT_WEBHOOK": url})
    callbacks.on_failure.using(channels=sent.append)(context(OSError(f"cannot post to {url}")))
    assert sent[0].exception == "OSError: cannot post to ***"


def test_a_callback_gives_the_whole_message_of_an_exception():
    sent = []
    callbacks.on_failure.using(channels=sent.append)(context(ValueError("SQL error:\nno column 'cost'\nDB_PASS=x1")))
    assert sent[0].exception == "ValueError: SQL error:\nno column 'cost'\nDB_PASS=***"


@pytest.mark.parametrize(("version", "words"), [("3.1.0", "does not tell"), ("3.1.1", "• load")])
def test_a_dags_callback_waits_for_a_slow_dag_processor_and_asks_it_only_what_it_answers(
    slack, monkeypatch, version, words
):
    def task_states(dag_id, run_ids):
        assert version != "3.1.0"
        return {"first": {"load": "failed"}}

    modules = {
        "airflow": {"__version__": version},
        "airflow.sdk": {"Variable": SimpleNamespace(get=lambda *_: threading.Event().wait(0.6) or "{}")},
        "airflow.sdk.execution_time.task_runner": {"RuntimeTaskInstance": SimpleNamespace(get_task_states=task_states)},
    }
    for name, members in modules.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))
    monkeypatch.setattr(delivery, "TIME_LIMIT_SECONDS", 0.5)
    callbacks.on_failure({"dag": SimpleNamespace(dag_id="etl", owner="data"), "run_id": "first", "reason": "failure"})
    assert words in wait_for("the message", lambda: slack.messages, 10)[0]


def test_before_airflow_2_10_a_try_that_has_ended_keeps_its_number(slack, monkeypatch):
    monkeypatch.setitem(sys.modules, "airflow", SimpleNamespace(__version__="2.9.3"))
    given = context()
    given["ti"]._try_number = given["ti"].try_number - 1
    callbacks.on_retry(given)
    assert "1 of 3" in slack.messages[0]
