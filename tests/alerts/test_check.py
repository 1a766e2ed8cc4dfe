import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import opskit
from opskit.alerts.check import check
from opskit.cli import main
from opskit.config import read_settings
from opskit.history import BlindSpot
from opskit.loading.airflows import with_default_store
from opskit.store.delta import DeltaStore
from opskit.support.errors import InputError, SourceError
from tests.helpers import polls
from tests.helpers.mailbox import part
from tests.helpers.polls import with_errors
from tests.helpers.scenario import Scenario, at, minutes
from tests.helpers.web import Reply

SLA = '[[sla]]\ndag = "etl"\nfinish_within = "15m"\n'


@pytest.fixture(autouse=True)
def configured(monkeypatch, mailbox):
    monkeypatch.setenv("OPSKIT_SOURCE", "demo")
    monkeypatch.setenv("OPSKIT_RECIPIENTS", "ops@example.com")


def poll(h, **options):
    settings = read_settings()
    sent = check(settings, read=h if callable(h) else lambda: h.relabelled(slas=settings.sla), **options).sent
    return [one.message.headline for one in sent]


def failing(now="02:30", **options):
    return Scenario().dag().simple_run("02:00", state="failed").history(now, **options)


def recovered(**options):
    return Scenario().dag().simple_run("02:00", state="failed").simple_run("03:00").history("03:30", **options)


@pytest.mark.slow
def test_a_pause_and_the_catching_up_after_it_are_one_message(mailbox):
    Path("opskit.toml").write_text(SLA)

    def etl(caught_up, is_paused):
        s = Scenario().dag("etl", "*/20 * * * *", is_paused=is_paused).simple_run("00:00", 5).simple_run("00:20", 5)
        for number in range(caught_up):
            start = at("06:36") + minutes(number / 4)
            s.run(at("00:40") + minutes(20 * number), start + minutes(0.2), started_at=start).task(
                "load", start, start + minutes(0.2)
            )
        return s

    assert poll(etl(0, True).history("06:35", "00:00")) == ["New: etl is paused"]
    for minute in range(3):
        poll(etl(4 * minute, False).history(at("06:36") + minutes(minute), "00:00"))
    [mail] = mailbox.messages
    assert "It has missed 18 runs" in part(mail, "plain")
    paused_again = etl(12, True).history("06:39", "00:00")
    assert poll(paused_again) + poll(paused_again) == ["Worse: etl is paused"]
    assert "sla_miss" in set(opskit.Report(paused_again, slas=read_settings().sla).findings.kind)


def test_the_same_alert_is_delivered_once_even_by_checks_at_once(mailbox):
    h = failing()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(poll, [h] * 5))
    assert len(mailbox.messages) == 1


@pytest.mark.slow
def test_sixteen_failing_hours_are_one_thread(mailbox):
    Path("opskit.toml").write_text(SLA)
    s = Scenario().dag("etl", "0 * * * *")
    for hour in range(17):
        s.simple_run(f"{hour:02}:00", state="failed" if hour < 16 else "success")
        poll(s.history(f"{hour:02}:30", "00:00"))
    first, *others = mailbox.messages
    assert [part(m, "plain").partition(":")[0] for m in others] == [
        "Still open",
        "Still open",
        "Still open (last reminder)",
        "Recovered",
    ]
    assert {(m["Subject"], m["In-Reply-To"]) for m in others} == {(f"Re: {first['Subject']}", first["Message-ID"])}
    assert "late" in part(first, "plain")


def test_new_comes_before_ongoing_and_what_healed_itself_pages_nobody(mailbox):
    s = Scenario().dag("a").simple_run("05:00", 1, "failed").simple_run("05:05", 1).dag("c")
    for number in range(10):
        s.simple_run(at("05:00") + minutes(5 * number), 1, "failed")
    s.dag("b", "30 5 * * *", next_due_at=at("2026-01-16 05:30")).simple_run("05:30", 1, "failed")
    assert poll(s.history("05:50", "05:00")) == ["New: b.load failed", "New: c.load failed"]
    assert "Next run: 16 Jan 05:30 UTC" in part(mailbox.messages[0], "plain")
    assert "since 15 Jan 05:01 UTC" in part(mailbox.messages[1], "plain")


def test_an_outage_of_slack_loses_nothing_and_repeats_no_email(mailbox, slack):
    slack.trouble = [Reply(503)] * 6
    poll(failing())
    poll(recovered())
    assert (len(mailbox.messages), slack.messages) == (2, [])
    assert poll(recovered()) == ["New: etl.load failed", "Recovered: etl.load failed"]
    assert (len(mailbox.messages), len(slack.messages)) == (2, 2)


def test_what_could_not_be_read_is_never_called_recovered():
    def down():
        raise SourceError("Cannot connect.")

    poll(failing())
    assert poll(down) == ["New: opskit cannot read Airflow"]
    assert poll(down) == []
    blind = Scenario().dag().history("03:00", blind_spots=[BlindSpot("runs", "502.")])
    assert "Recovered: etl.load failed" not in poll(blind)
    assert "Recovered: etl.load failed" in poll(recovered())


def test_a_risk_becomes_a_miss_in_the_same_thread_and_a_brief_miss_is_not_lost():
    Path("opskit.toml").write_text(SLA)
    assert poll(failing("02:12")) == ["New: etl.load failed"]
    assert poll(failing("02:16")) == ["SLA missed: etl.load failed"]
    assert poll(recovered()) == ["Recovered: etl.load failed"]
    assert poll(Scenario().dag().simple_run("04:00", 20).history("05:00")) == ["Late: etl missed its SLA"]


def test_many_incidents_at_once_are_one_digest(mailbox):
    s = Scenario()
    for number in range(30):
        s.dag(f"dag{number}").simple_run("02:00", state="failed")
    assert poll(s.history("03:00")) == ["Digest: 30 alerts (30 new)"]
    assert part(mailbox.messages[0], "plain").count("load failed") == 30


def test_a_digest_leads_with_the_outage(mailbox):
    s = Scenario()
    for number in range(3):
        s.dag(f"hit{number}").simple_run("02:00", state="failed")
    for number in range(6):
        s.dag(f"other{number}").simple_run(at("03:00") + minutes(60 * number), state="failed")
    h = with_errors(s.history("09:00"), lambda dag_id: "OSError: lake is down" if "hit" in dag_id else "KeyError: 'a'")
    (sent,) = check(read_settings(), read=lambda: h).sent
    assert sent.message.text == "Cause 1 (1 alert): OSError: lake is down\nCause 2 (6 alerts): KeyError: 'a'"


def test_an_outage_recovers_only_once_each_of_its_dags_has_passed():
    def second(s):
        return s.dag("second").simple_run("01:00")

    def first(is_mended):
        s = Scenario().dag("first").simple_run("02:00", state="failed")
        return s.simple_run("03:00") if is_mended else s

    both = second(first(False)).simple_run("02:05", state="failed").history("02:30")
    assert len(poll(with_errors(both, lambda _: "OSError: lake is down"))) == 1
    assert poll(second(first(True)).history("03:30")) == []  # its failed run was deleted
    (last,) = poll(second(first(True)).simple_run("04:00").history("04:30"))
    assert last.startswith("Recovered")


def test_routes_and_mutes(mailbox):
    Path("opskit.toml").write_text("""
        [[route]]
        tag = "money"
        severity = "critical"
        to = "finance@example.com"
        [[route]]
        dags = "quiet"
        kind = ["success"]
        to = "curious@example.com"
        [[mute]]
        dags = "noisy*"
        until = 2026-01-15 03:30:00
    """)
    s = Scenario().dag("pay", tags=["money"]).simple_run("02:00", state="failed")
    s.dag("other").simple_run("02:00", state="failed").dag("noisy").simple_run("02:00", state="failed").dag("quiet")
    poll(s.history("03:00"))
    for now in ("04:00", "04:01"):
        poll((s.simple_run("03:48") if now == "04:00" else s).history(now))
    assert sorted((m["To"], m["Subject"]) for m in mailbox.messages) == [
        ("curious@example.com", "quiet succeeded"),
        ("finance@example.com", "pay.load failed"),
        ("ops@example.com", "noisy.load failed"),
        ("ops@example.com", "other.load failed"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[route]]\nslack = "https://hooks.example.com/7f3a9c51"', "name of a variable"),
        ('[[route]]\ndags = "a"', "needs a channel"),
        ('[[mute]]\ndags = "a"', "needs `until`"),
    ],
)
def test_mistakes_in_routes_are_named(text, message):
    Path("opskit.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        poll(failing())


def test_a_dry_run_sends_and_remembers_nothing(mailbox):
    assert poll(failing(), dry_run=True) == poll(failing()) == ["New: etl.load failed"]
    assert len(mailbox.messages) == 1


@pytest.mark.slow
def test_a_refusal_by_slack_is_a_non_zero_exit(slack, fake, monkeypatch, capsys):
    monkeypatch.setenv("OPSKIT_SOURCE", fake.url)
    slack.trouble = [Reply(400, "invalid_blocks")]
    assert main(["check"]) == 2
    assert "invalid_blocks" in capsys.readouterr().err
    assert main(["check"]) == 0
    assert slack.messages


@pytest.mark.slow
def test_replay_shows_what_would_have_been_sent(company, mailbox, monkeypatch, capsys):
    monkeypatch.setenv(
        "OPSKIT_SOURCE",
        str(company.at("2026-03-15 06:00").within(opskit.history.Window(at("2026-03-10 00:00"))).save("x")),
    )
    monkeypatch.setenv("OPSKIT_REMINDERS", "1")
    assert main(["check", "--replay", "2d", "--json"]) == 0
    sent = [
        (one["at"][5:16], one["message"]["state"])
        for one in json.loads(capsys.readouterr().out)
        if "orders_etl" in one["message"]["title"]
    ]
    assert [state for _, state in sent if state not in ("SLA missed", "Worse")] == [
        "New",
        "Still open (last reminder)",
        "Gap remains",  # the outage also hit inventory_snapshot, which needs every day
    ]
    assert sent[0][0].startswith("03-14T02:2")
    assert mailbox.messages == []


@pytest.mark.parametrize("silenced", ["paused", "muted"])
def test_silencing_one_dag_does_not_hide_what_it_does_to_another(silenced):
    Path("opskit.toml").write_text('[[mute]]\ndags = "legacy"\nuntil = "2030-01-01"' * (silenced == "muted"))
    s = Scenario().dag("legacy", is_paused=silenced == "paused").simple_run("01:55", state="failed")
    s.dag().link("load", "legacy", None, "sensor").simple_run("02:10", state="failed")
    assert len(poll(s.history("02:30"))) == 1


def test_a_graver_cause_is_not_swallowed_by_an_open_thread():
    Path("opskit.toml").write_text(SLA)
    assert poll(Scenario().dag().run("02:00").task("load", "02:00").history("02:16")) == ["New: etl missed its SLA"]
    assert poll(Scenario().dag().simple_run("02:00", 20, "failed").history("02:21")) == ["Worse: etl missed its SLA"]


def test_only_a_success_is_a_recovery():
    poll(failing())
    cleared = Scenario().dag().run("02:00", started_at="02:40").task("load", "02:40", try_number=2, max_tries=1)
    assert poll(cleared.history("02:45")) == []
    assert "Recovered: etl.load failed" not in poll(Scenario().history("02:50"))
    assert "Recovered: etl.load failed" in poll(recovered())


def routed(s, routes, mailbox):
    Path("opskit.toml").write_text(
        "".join(f'[[route]]\n{rule}\nto = "{to}@example.com"\n' for to, rule in routes.items())
    )
    poll(s.history("03:00"))
    return sorted(message["To"].partition("@")[0] for message in mailbox.messages)


@pytest.mark.parametrize(
    ("routes", "told"),
    [
        ({"finance": 'owner = "finance"'}, ["finance", "ops"]),
        ({"sales": 'owner = "sales"'}, ["sales"]),
        ({"finance": 'owner = "finance"', "sales": 'dags = "orders"'}, ["finance", "sales"]),
        ({"mixed": 'owner = "finance"\ndags = "orders"'}, ["ops"]),
        ({"late": 'owner = "sales"\nkind = "sla_miss"'}, ["ops"]),
    ],
)
def test_a_route_adds_its_team_and_only_the_causes_own_route_spares_the_default(routes, told, mailbox):
    s = Scenario().dag("orders", owner="sales").simple_run("02:00", state="failed")
    s.dag("books", owner="finance").link("load", "orders", None, "sensor").simple_run("02:10", state="failed")
    assert routed(s, routes, mailbox) == told


def test_the_default_hears_of_an_outage_unless_every_failing_dag_has_a_route(mailbox):
    s = Scenario()
    for number, owner in enumerate(["finance", "finance", "sales", *["other"] * 3]):
        state = "success" if owner == "other" else "failed"
        s.dag(f"dag{number}", owner=owner).run("02:00", "02:10", state)
        s.task("load", "02:00", "02:10", state, hostname=f"{state}-host")
    assert routed(s, {"finance": 'owner = "finance"'}, mailbox) == ["finance", "ops"]


def test_a_field_with_nothing_to_say_is_left_out(mailbox):
    poll(Scenario().dag().run("02:00", "02:10", "failed").task("load", end="02:10", state="failed").history("03:00"))
    assert "Try:" not in part(mailbox.messages[0], "plain")


@pytest.mark.parametrize(
    ("members", "now"),
    [
        (["failed:etl:load:", "sla_miss:etl::finish by 02:15"], lambda: failing("02:40")),
        (
            ["import_error:/dags/etl.py"],
            lambda: (
                Scenario()
                .dag(file="/dags/etl.py")
                .simple_run("02:00")
                .history("02:40", import_errors=[{"file": "/dags/etl.py", "error": "SyntaxError"}])
            ),
        ),
        (
            ["stuck:pool a:b:c"],
            lambda: (
                Scenario()
                .dag()
                .run("02:00")
                .task("load", state="scheduled", pool="a:b:c")
                .history("02:40", pools=[{"pool": "a:b:c", "slots": 0}])
            ),
        ),
    ],
)
def test_the_memory_of_format_1_pages_nobody_again(members, now):
    Path("opskit.toml").write_text('[[sla]]\ndag = "etl"\nfinish_by = "02:15"\n' * (len(members) > 1))
    said = at("02:30").timestamp()
    thread = {"channel": "ops@example.com", "id": "1", "title": "t", "kind": members[0].partition(":")[0], "url": None}
    thread |= {"dag_id": "etl", "dags": ["etl"], "members": members, "since": said, "last_said": said, "reminders": 0}
    with DeltaStore(f"{with_default_store(read_settings()).store}/opskit_alerts", {}).writing() as kept:
        kept.publish({"checked": said, "threads": [thread], "outbox": [], "told": {}})
    assert poll(now()) == poll(now()) == []


@pytest.mark.parametrize(("is_mended", "said"), [(True, ["Recovered: etl.load failed"]), (False, [])])
def test_a_pause_hides_no_recovery_that_came_before_it(is_mended, said):
    poll(failing())
    s = Scenario().dag(is_paused=True).simple_run("02:00", state="failed")
    assert poll((s.simple_run("03:00") if is_mended else s).history("03:30")) == said


@pytest.mark.parametrize("is_active", [True, False])
def test_a_dag_that_is_gone_is_promised_no_next_run(hook, is_active):
    h = polls.hourly("F", "0 * * * *", is_active=is_active, next_due_at=at("02:00"))
    polls.poll(h)
    assert hook and all(("Next run" in json.dumps(message["item"])) == is_active for message in hook)
