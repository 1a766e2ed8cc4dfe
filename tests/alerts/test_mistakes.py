"""One mistake, in the settings, the data, the clock or opskit itself, never costs another alert."""

from pathlib import Path

import pytest

from opskit.alerts import alert
from opskit.alerts.case import Case
from opskit.alerts.check import check
from opskit.alerts.last_settings import settings_for_check
from opskit.cli import main
from opskit.config import read_settings
from opskit.loading.airflows import with_default_store
from opskit.notify.slack import Slack
from opskit.notify.webhook import Webhook
from opskit.store.delta import DeltaStore, Transaction
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.fake_pagerduty import TEAM_KEY
from tests.helpers.polls import as_loaded, hourly, poll, with_errors
from tests.helpers.scenario import Scenario

TEAM = "OPSKIT_PAGERDUTY_KEY_TEAM"


def failing(*dag_ids, later=None):
    s = Scenario()
    for dag_id in dag_ids:
        s.dag(dag_id, owner=f"{dag_id}_team").simple_run("02:00", state="failed")
        if later:
            s.simple_run("03:00", state=later)
    return s.history("03:30" if later else "02:30")


def checked(h, **reading):
    """Who was told what, and the problems."""
    checked = check(read_settings(**reading), read=lambda: as_loaded(h))
    sent, problems = checked.sent, checked.problems
    return sorted((one.channel, one.message.headline) for one in sent), " ".join(problems)


@pytest.fixture
def db(monkeypatch):
    db = AirflowDb().dag(tasks={"load": {"owner": "finance"}})
    db.run(ago(3), "failed")
    monkeypatch.setenv("OPSKIT_SOURCE", db.path)
    return db


def test_an_unset_channel_holds_back_no_other_and_gets_its_alerts_once_it_is_set(hook, pager, monkeypatch):
    monkeypatch.delenv("OPSKIT_PAGERDUTY_KEY")
    Path("opskit.toml").write_text(f'[[route]]\ndags = "a"\npagerduty = "{TEAM}"')
    told, problems = checked(failing("a", "b"))
    assert told == [("OPSKIT_WEBHOOK", "New: a.load failed"), ("OPSKIT_WEBHOOK", "New: b.load failed")]
    assert f"{TEAM} is not set" in problems
    monkeypatch.setenv(TEAM, TEAM_KEY)
    assert checked(failing("a", "b")) == ([(TEAM, "New: a.load failed")], "")


def test_nor_do_recipients_without_a_mail_server(hook, monkeypatch):
    monkeypatch.setenv("OPSKIT_RECIPIENTS", "ops@example.com")
    told, problems = checked(failing("a"))
    assert (told, "OPSKIT_SMTP_URL" in problems) == ([("OPSKIT_WEBHOOK", "New: a.load failed")], True)


def test_a_critical_failure_that_fits_no_route_goes_to_every_one(db, mailbox, capsys):
    Path("opskit.toml").write_text('[[route]]\nowner = "finanse"\nto = "finance@example.com"')
    assert main(["check"]) == 2
    assert [mail["Subject"] for mail in mailbox.messages] == ["etl.load failed"]
    assert "so every channel gets it" in capsys.readouterr().err
    assert main(["doctor"]) == 1
    assert "owner = 'finanse', which matches nothing in Airflow. Did you mean 'finance'?" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rule", "is_mistyped"),
    [
        ('owner = "a_team"\ndags = "a*"\ntasks = "a.load"', False),
        ('owner = ["a_team", "c_team"]', True),
        ('tag = "money"', True),
        ('dags = "c*"', True),
        ('tasks = "lode"', True),
        ('kind = "failure"', True),
    ],
)
def test_any_word_of_a_route_that_matches_nothing_is_reported(rule, is_mistyped, mailbox, monkeypatch):
    monkeypatch.setenv("OPSKIT_SOURCE", "demo")
    Path("opskit.toml").write_text(f'[[route]]\n{rule}\nto = "team@example.com"')
    told, problems = checked(failing("a"))
    assert told == [("team@example.com", "New: a.load failed")]
    assert ("matches nothing" in problems or "is not a kind" in problems) == is_mistyped


@pytest.mark.parametrize(
    "rule", ['[[mute]]\ndags = "x"', '[[route]]\nownr = "x"', '[[sla]]\ndag = "x"\nfinish_by = 77']
)
def test_a_rule_with_a_mistake_is_left_out_and_named(rule, hook, db, capsys):
    Path("opskit.toml").write_text(rule)
    assert main(["check"]) == 2
    assert ([message["state"] for message in hook], "was left out" in capsys.readouterr().err) == (["New"], True)


@pytest.mark.parametrize("slip", ["timezone = UTC", pytest.param("[[route]]\nownr = 'x'", marks=pytest.mark.slow)])
def test_from_cron_the_last_sound_file_stays_in_force(slip, db, mailbox, capsys):
    sound = 'store = "store"\n{}\n[[route]]\nowner = "finance"\nto = "finance@example.com"'
    db.dag("late", tasks={"load": {"owner": "finance"}})
    Path("opskit.toml").write_text(sound.format(""))
    assert main(["check"]) == 0
    Path("opskit.toml").write_text(sound.format(slip))
    db.run(ago(1), "failed", "late")
    assert main(["check"]) == 2
    assert [mail["Subject"] for mail in mailbox.messages] == ["etl.load failed", "late.load failed"]
    assert "The settings from before stay in force" in capsys.readouterr().err


SOUND = 'source = "https://airflow.example.com"\nrecipients = "ops@example.com"\n'


@pytest.mark.parametrize(
    "text",
    [
        "",
        SOUND.replace("source", "# source"),
        SOUND.replace("https://", ""),
        SOUND.replace("recipients", "# recipients"),
        SOUND + 'store = "gcs://bucket/opskit"',
        SOUND + 'store = "~no_such_user/opskit"',
        SOUND + 'airflow_url = "https://[your-host]"',
    ],
)
def test_a_file_that_would_stop_every_alert_never_replaces_the_last_sound_one(text):
    for written in (SOUND, text, text):
        Path("opskit.toml").write_text(written)
        settings = settings_for_check((), keeps_copy=True)
    assert (settings.source, settings.recipients) == ("https://airflow.example.com", ("ops@example.com",))
    assert (settings.store, settings.airflow_url) == (None, None)
    assert "The settings from before stay in force" in settings.mistakes[0]


@pytest.mark.parametrize(
    ("kind", "variable", "value"),
    [("slack", "OPSKIT_SLACK_WEBHOOK_TEAM", "#finance"), ("pagerduty", TEAM, f'"{TEAM_KEY}"')],
)
def test_a_channel_whose_variable_can_never_work_counts_as_no_route(kind, variable, value, hook, pager, monkeypatch):
    monkeypatch.setenv(variable, value)
    Path("opskit.toml").write_text(f'[[route]]\ndags = "a"\n{kind} = "{variable}"')
    sent, problems = checked(failing("a"))
    assert ("OPSKIT_WEBHOOK", "New: a.load failed") in sent
    assert f"{variable} must" in problems


def test_a_missing_ca_bundle_holds_back_no_alert(hook, monkeypatch):
    monkeypatch.setenv("OPSKIT_CA_BUNDLE", "gone.pem")
    sent, problems = checked(failing("a"))
    assert (sent, "gone.pem" in problems) == ([("OPSKIT_WEBHOOK", "New: a.load failed")], True)


@pytest.mark.parametrize("edited", ["", '[[sla]]\ndag = "elt"\nfinish_within = "15m"'])
def test_a_miss_whose_sla_is_gone_recovers_only_once_its_run_lands(edited, hook, slack):
    def told(h):
        return [(name, headline.partition(":")[0]) for name, headline in checked(h)[0] if "etl missed" in headline]

    running = Scenario().dag("etl").run("02:00").task("load", "02:00")
    Path("opskit.toml").write_text('[[sla]]\ndag = "etl"\nfinish_within = "15m"')
    assert len(told(running.history("02:30"))) == 2
    Path("opskit.toml").write_text(edited)
    assert told(running.history("02:31")) == [("OPSKIT_WEBHOOK", "Closed")]
    assert told(Scenario().dag("etl").simple_run("02:00", 35).history("02:40")) == [
        ("OPSKIT_SLACK_WEBHOOK", "Recovered")
    ]


def test_leaving_out_a_rule_ends_nothing_that_it_began(pager, monkeypatch):
    monkeypatch.setenv(TEAM, TEAM_KEY)
    rules = f'[[sla]]\ndag = "late"\nfinish_within = "15m"\n[[route]]\ndags = "a"\npagerduty = "{TEAM}"'
    s = Scenario().dag("a").simple_run("02:00", state="failed").dag("late").run("02:00").task("load", "02:00")
    for text in (rules, rules.replace("finish_within", "within").replace("dags", "dagz")):
        Path("opskit.toml").write_text(text)
        settings = read_settings(skip_bad_rules=True)
        check(settings, read=lambda settings=settings: s.history("02:30").relabelled(slas=settings.sla))
    assert pager.actions == ["trigger"] * 3


def test_a_new_workspace_names_no_source(hook, monkeypatch, capsys):
    monkeypatch.delenv("OPSKIT_SOURCE")
    assert (main(["init"]), main(["check"]), hook) == (0, 2, [])
    assert "No source is set" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["", 'source = "demo"'])
def test_a_source_that_goes_missing_is_alerted_and_never_replaced_by_the_demo(source, hook, db, monkeypatch):
    Path("opskit.toml").write_text(source)
    monkeypatch.delenv("OPSKIT_SOURCE")
    assert (main(["check"]), hook) == (2, [])
    monkeypatch.setenv("OPSKIT_STORE", "store")
    assert main(["check"]) == 2
    assert [(message["title"], "OPSKIT_SOURCE" in message["text"]) for message in hook] == [
        ("opskit cannot read Airflow", True)
    ]


def broken_for(dag_id, function):
    """`function`, but for a fault whenever an argument names the DAG."""

    def call(*arguments):
        about = [getattr(one, "thread", None) or getattr(one, "head", one) for one in arguments]
        if any(getattr(one, "dag_id", None) == dag_id for one in about):
            raise ZeroDivisionError("password=hunter22")
        return function(*arguments)

    return call


@pytest.mark.parametrize("step", ["alert_scope_of", "item_of"])
def test_an_incident_that_cannot_be_described_is_still_told(step, hook, monkeypatch):
    monkeypatch.setattr(alert, step, broken_for("a", getattr(alert, step)))
    told, problems = checked(failing("a", "b"))
    assert [headline for _, headline in told] == ["New: a.load: failed", "New: b.load failed"]
    assert "ZeroDivisionError" in problems
    assert "hunter22" not in problems


def test_a_fault_in_one_thread_stops_no_other(hook, monkeypatch):
    poll(failing("a", "b"))
    with monkeypatch.context() as patch:
        patch.setattr(Case, "was_read", broken_for("a", Case.was_read))
        assert checked(failing("a", "b", later="success"))[0] == [("OPSKIT_WEBHOOK", "Recovered: b.load failed")]
    assert checked(failing("a", "b", later="success")) == ([("OPSKIT_WEBHOOK", "Recovered: a.load failed")], "")


@pytest.mark.parametrize("error_of", [lambda dag_id: 1 / 0, lambda dag_id: f"OSError: {dag_id} caf\udce9"])
def test_no_log_stops_an_alert(error_of, hook):
    assert poll(with_errors(failing("a", "b"), error_of)) == ["New", "New"]


def test_and_one_that_cannot_be_read_costs_no_other_its_cause(hook):
    poll(with_errors(failing("a", "b"), lambda dag_id: {"b": "KeyError: 'price'"}[dag_id]))
    assert sorted(message["exception"] for message in hook) == ["", "KeyError: 'price'"]


def test_a_message_that_a_channel_chokes_on_goes_bare_at_once(slack, hook, monkeypatch):
    send = Slack.__call__
    monkeypatch.setattr(
        Slack, "__call__", lambda self, message: 1 / 0 if "a." in message.title else send(self, message)
    )
    assert poll(failing("a", "b")) == ["New"] * 4
    assert sorted("could not be sent" in text for text in slack.messages) == [False, True]


def test_an_outbox_with_text_that_utf8_cannot_carry_drains(slack, hook, pager, mailbox, monkeypatch):
    monkeypatch.setenv("OPSKIT_RECIPIENTS", "ops@example.com")
    text = "OSError: caf\udce9"
    message = {"state": "New", "tone": "bad", "title": text, "exception": text, "item": {"cause": [text]}}
    message |= {"key": "failed:etl:load:", "severity": "critical", "is_open": True}
    channels = ("ops@example.com", "OPSKIT_SLACK_WEBHOOK", "OPSKIT_WEBHOOK", "OPSKIT_PAGERDUTY_KEY")
    outbox = [{"channel": name, "message": message | {"id": str(n)}, "written": 0} for n, name in enumerate(channels)]
    with DeltaStore(f"{with_default_store(read_settings()).store}/opskit_alerts", {}).writing() as stored:
        stored.publish({"outbox": outbox})
    assert [poll(hourly("P")), poll(hourly("P"))] == [["New"] * 4, []]
    assert hook[0]["title"] == mailbox.messages[0]["Subject"] == r"OSError: caf\udce9"


def test_any_error_in_a_poll_is_alerted_and_stops_no_later_poll(hook, db, monkeypatch, capsys):
    def pause(seconds):
        faults.undo()
        if len(hook) > 1:
            raise KeyboardInterrupt

    monkeypatch.setattr("opskit.cli.check.time", type("Clock", (), {"monotonic": float, "sleep": pause}))
    with pytest.MonkeyPatch.context() as faults:
        faults.setattr("opskit.alerts.check.load_for_watching", lambda **options: [][0])
        faults.setattr("opskit.cli.check._show", lambda *arguments: 1 / 0)
        assert main(["check", "--every", "1m"]) == 130
    assert [(message["state"], message["title"]) for message in hook] == [
        ("New", "opskit cannot read Airflow"),
        ("New", "etl.load failed"),
        ("Recovered", "opskit cannot read Airflow"),
    ]
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_one_check_with_the_clock_far_ahead_stops_no_reminder_or_recovery(hook, monkeypatch):
    monkeypatch.setenv("OPSKIT_REMINDERS", "1")
    poll(hourly("F"))
    poll(Scenario().dag().simple_run("01:00", state="failed").history("2036-01-15 01:31", "00:30"))
    for outcomes in ("FF", "F" * 6, "F" * 6 + "P"):
        poll(hourly(outcomes))
    of_the_failure = [message["state"] for message in hook if message["key"] == hook[0]["key"]]
    assert of_the_failure == ["New", "Still open (last reminder)", "Still open (last reminder)", "Recovered"]


def test_nor_does_it_hide_a_deadline_that_is_missed_just_after(hook):
    Path("opskit.toml").write_text('[[sla]]\ndag = "etl"\nfinish_within = "15m"')
    s = Scenario().dag().simple_run("01:00")
    for now in ("01:30", "23:00"):
        poll(s.history(now))
    assert poll(s.simple_run("02:00", 20).history("02:30")) == ["Late"]


def test_a_crash_among_many_messages_loses_none_and_repeats_one(hook, monkeypatch):
    def killed_after_the_third(self, message):
        send(self, message)
        if len(hook) == 3:
            raise SystemExit

    send, publish, writes = Webhook.__call__, Transaction.publish, []
    h = failing(*"abcdefg")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Webhook, "__call__", killed_after_the_third)
        poll(h)
    monkeypatch.setattr(Transaction, "publish", lambda self, state: writes.append(publish(self, state)))
    poll(h)
    assert (len(hook), len({message["id"] for message in hook}), len({message["key"] for message in hook})) == (8, 7, 7)
    assert len(writes) == 2  # however many messages there are
