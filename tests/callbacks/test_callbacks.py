import datetime as dt
import sys
import threading
from types import SimpleNamespace

import pytest

from opskit import callbacks
from opskit.callbacks import delivery
from tests.helpers.mailbox import part
from tests.lab.processes import wait_for
from tests.notify.test_channels import NASTY


def context(error=None):
    started = dt.datetime(2026, 1, 15, 2, tzinfo=dt.UTC)
    times = {"start_date": started, "end_date": started + dt.timedelta(seconds=90)}
    instance = SimpleNamespace(
        dag_id="etl", task_id="load", run_id="r1", map_index=-1, try_number=2, max_tries=2, **times
    )
    return {"ti": instance, "task": SimpleNamespace(owner="data"), "exception": error}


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
