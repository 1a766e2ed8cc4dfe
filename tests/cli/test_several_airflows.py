"""Two Airflows that both have a DAG called etl."""

import json
import shlex
import threading
from pathlib import Path

import pytest

import opskit
from opskit.cli import main
from opskit.config import read_settings
from opskit.loading import load as loading
from opskit.loading.airflows import airflows
from opskit.notify import webhook
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.fake_pagerduty import KEY, FakePagerDuty
from tests.helpers.mailbox import part
from tests.helpers.pages import choose, shown
from tests.helpers.web import Reply, WebServer

BOTH = '[airflow.old]\nsource = "old.db"\n[airflow.new]\nsource = "new.db"\n'


def settings(text):
    Path("opskit.toml").write_text(text)


@pytest.fixture
def dbs():
    old = AirflowDb(path="old.db").dag().dag("only_old")
    new = AirflowDb("3.1", path="new.db").dag()
    due = ago(3)
    old.failed, new.failed = old.run(due, "failed"), new.run(due, "failed")
    old.run(due, dag_id="only_old")
    settings(BOTH)
    return old, new


@pytest.fixture
def pager(monkeypatch):
    monkeypatch.setattr(webhook, "TRIES", 1)
    with FakePagerDuty() as server:
        monkeypatch.setenv("OPSKIT_PAGERDUTY_URL", server.url)
        monkeypatch.setenv("OPSKIT_PAGERDUTY_KEY", KEY)
        yield server


def pages(pager):
    return sorted(page["payload"]["summary"].partition(" failed")[0] for page in pager.pages.values())


def run(capsys, command):
    capsys.readouterr()
    code = main(shlex.split(command))
    return code, "".join(capsys.readouterr())


def test_one_verdict_covers_both_and_every_item_names_its_airflow(dbs, capsys):
    code, text = run(capsys, "status")
    assert (code, text.splitlines()[0].partition(":")[0]) == (1, "Action needed in old, new")
    assert "\n[old] etl" in text and "\n[new] etl" in text
    answer = json.loads(run(capsys, "status --json")[1])
    assert [(row["airflow"], row["dag_id"]) for row in answer["incidents"]] == [("old", "etl"), ("new", "etl")]
    assert "[old]" not in run(capsys, "status --airflow NEW")[1]
    assert "Did you mean 'old'?" in run(capsys, "status --airflow odl")[1]
    code, text = run(capsys, "status --dags only_*")
    assert code == 0, text
    assert "No DAG matches 'only_*'" in run(capsys, "status --dags only_*,etl")[1]


def test_a_team_is_found_in_whichever_airflow_has_it(dbs, capsys):
    dbs[0].sql("update dag set owners = 'finance' where dag_id = 'only_old'")
    code, text = run(capsys, "status --owner finance")
    assert code == 0 and "[new]" not in text, text
    assert "Did you mean 'finance'?" in run(capsys, "status --owner finanse")[1]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["", 'store = "store"\n'])
def test_the_same_dag_in_two_shares_no_page_or_acknowledgement(store, dbs, pager, capsys):
    settings(store + BOTH)
    assert main(["check"]) == 0
    assert pages(pager) == ["New: [new] etl.load", "New: [old] etl.load"]
    assert "--airflow and one of old, new" in run(capsys, "ack etl")[1]
    assert run(capsys, "ack etl --airflow old")[0] == 0
    assert [ack["airflow"] for ack in json.loads(run(capsys, "ack --json")[1])] == ["old"]
    keys = [row["key"] for row in json.loads(run(capsys, "status --json")[1])["incidents"]]
    assert sorted(page["payload"]["custom_details"]["key"] for page in pager.pages.values()) == sorted(set(keys))
    assert run(capsys, f"ack {keys[1]}")[1].startswith("[new] etl.load failed")
    dbs[1].rerun(dbs[1].failed, ago(0.02))
    main(["check"])
    assert pages(pager) == ["New: [old] etl.load"]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["", 'store = "store"\n'])
@pytest.mark.parametrize("after", ['source = "old.db"\n[airflow.new]\nsource = "new.db"\n', BOTH])
def test_a_store_and_its_open_pages_carry_over_when_a_second_airflow_is_added(store, after, dbs, pager):
    old, _ = dbs
    settings(f'{store}source = "old.db"')
    main(["check"])
    settings(store + after)
    assert main(["check"]) == 0
    assert pages(pager) == ["New: [new] etl.load", "New: etl.load"]
    old.rerun(old.failed, ago(0.02))
    assert main(["check"]) == 0
    assert pages(pager) == ["New: [new] etl.load"]
    assert not store or (main(["sync"]), [path.name for path in Path("store/airflows").iterdir()]) == (0, ["new"])


def test_an_address_that_changes_as_it_is_named_doubles_no_page(dbs, pager):
    settings('store = "store"\nsource = "old.db"')
    main(["check"])
    Path("old.db").rename("moved.db")
    settings('store = "store"\n' + BOTH.replace("old.db", "moved.db"))
    main(["check"])
    assert "opskit sync --same-airflow --airflow old" in str(pager.pages) and "New: [old] etl.load" not in pages(pager)
    assert (main(["sync", "--same-airflow", "--airflow", "old"]), main(["check"])) == (0, 0)
    assert pages(pager) == ["New: [new] etl.load", "New: etl.load"]


def test_a_store_that_cannot_be_read_stays_with_the_airflow_that_it_was_known_to_hold(dbs):
    settings('store = "store"\nsource = "new.db"')
    main(["sync"])
    settings(f'store = "store"\n{BOTH}')
    before = [one.store for one in airflows(read_settings())]
    Path("store").rename("unmounted")
    assert [one.store for one in airflows(read_settings())] == before
    assert [Path(store).name for store in before] == ["old", "store"]


def test_one_that_is_down_is_an_incident_beside_the_others(dbs, pager, mailbox, capsys):
    old, _ = dbs
    old.rerun(old.failed, ago(0.02))
    Path("new.db").unlink()
    code, text = run(capsys, "status")
    assert (code, text.splitlines()[0].partition(",")[0]) == (2, "Not fully checked: 1 recovered")
    assert "new cannot be read" in text and "[new] opskit cannot read Airflow" in text
    main(["check"])
    assert pages(pager)[0].startswith("New: [new] opskit cannot read Airflow")
    report = opskit.Report.daily()
    report.add_actions()
    report.add_failures()
    report.publish("ops@example.com")
    [email] = mailbox.messages
    assert "new cannot be read" in email["Subject"]
    assert "[new] opskit cannot read Airflow" in part(email, "plain") and "[old] etl" in part(email, "plain")


@pytest.mark.slow
def test_one_that_is_slow_delays_no_other_and_is_then_alerted(dbs, pager, monkeypatch):
    old, new = dbs
    for db in dbs:
        db.rerun(db.failed, ago(2))
    main(["check"])
    new.run(ago(1), "failed")
    settings(BOTH.replace('"old.db"', '"old.db"\ntimeout = "1 s"'))
    monkeypatch.setattr("opskit.config.settings._TIMEOUTS_FOR_A_READ", 0.5)
    read = loading._read_live
    seen_meanwhile = []

    def slowly(address, *arguments):
        for _ in range(600 if address.text == old.path else 0):
            if len(pager.pages) == 2:
                seen_meanwhile.extend(pages(pager))
                break
            threading.Event().wait(0.1)
        return read(address, *arguments)

    monkeypatch.setattr(loading, "_read_live", slowly)
    main(["check"])
    assert [page[:18] for page in seen_meanwhile] == ["New: [new] etl.loa", "New: [old] opskit "]
    assert pages(pager) == ["New: [new] etl.load"]


def test_status_shows_the_others_while_one_is_slow(dbs, capsys, monkeypatch):
    read = loading._read_live
    has_printed = threading.Event()

    def slowly(address, *arguments):
        assert address.text == dbs[1].path or has_printed.wait(60)
        return read(address, *arguments)

    def after_the_quick_one(reading, seconds):
        reading._futures[1].result()
        return within(reading, 0)

    within = opskit.answers.airflows.Reading.within
    finish = opskit.answers.airflows.Reading.finish
    monkeypatch.setattr(loading, "_read_live", slowly)
    monkeypatch.setattr("opskit.answers.airflows.Reading.within", after_the_quick_one)
    monkeypatch.setattr("opskit.answers.airflows.Reading.finish", lambda reading: has_printed.set() or finish(reading))
    text = run(capsys, "status")[1]
    assert text.startswith("Still reading old.") and text.splitlines()[-1].startswith("Action needed in old, new")
    assert text.index("\n[new] etl") < text.index("\n[old] etl") and text.count("\n[new] etl") == 1


@pytest.mark.slow
def test_a_rule_applies_where_it_fits_or_where_it_says_and_a_typo_is_told(dbs, pager, capsys):
    rules = (
        '[[sla]]\ndag = "only_old"\nmax_duration = "1h"\n[[sla]]\ndag = "etl"\nairflow = "new"\nmax_duration = "2h"\n'
    )
    mute = '[[mute]]\nairflow = "old"\nuntil = "2099-01-01"\n[[route]]\ndags = "only_old"\npagerduty = true\n'
    settings(BOTH + rules + mute)
    assert [[sla.dag for sla in opskit.load(name).slas] for name in ("old", "new")] == [["only_old"], ["etl"]]
    assert main(["check"]) == 0
    assert pages(pager) == ["New: [new] etl.load"]
    settings(BOTH + (rules + mute).replace("only_old", "only_odl"))
    assert "The SLA for only_odl matches no DAG in old, new." in run(capsys, "status")[1]
    code, text = run(capsys, "check")
    assert code == 2 and "The SLA for only_odl" in text and "A route has dags = 'only_odl'" in text


def test_a_login_goes_only_to_its_own_airflow(serve, monkeypatch):
    first, second = serve("2"), serve("3")
    settings(f'source = "{first.url}"\n[airflow.eu-west]\nsource = "{second.url}"')
    with pytest.raises(opskit.OpskitError, match="OPSKIT_PASSWORD_EU_WEST"):
        opskit.load("eu-west")
    assert not any(b"viewer" in request.content or "Authorization" in request.headers for request in second.requests)
    monkeypatch.setenv("OPSKIT_USERNAME_EU_WEST", "viewer")
    monkeypatch.setenv("OPSKIT_PASSWORD_EU_WEST", "viewer")
    assert opskit.load(second.url, days=1).source.airflow == "eu-west"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[airflow]\nsource = "demo"', r"a heading with its name"),
        ('[[airflow.a]]\nsource = "demo"', r"a heading with its name"),
        ('[airflow."a b"]\nsource = "demo"', "letters, digits"),
        ("[airflow.a-b]\n[airflow.A_B]", "is taken"),
        ("[airflow.default]", "is taken"),
        ('[airflow.a]\npassword = "x"', "Set OPSKIT_PASSWORD_A in"),
        ('[airflow.a]\nsource = "postgresql://me:s3cret-word@db/airflow"', "Move it to OPSKIT_SOURCE_A"),
        ('[airflow.a]\ntimezone = "UTC"', "Move it above the first one"),
        ('[airflow.a]\n[[airflow.a.sla]]\ndag = "x"', 'with airflow = "a"'),
        ('[airflow.a]\nsource = "https://x.test"\n[airflow.b]\nsource = "https://x.test/"', "the same source"),
        ('[airflow.legacy]\n[[mute]]\nairflow = "legasy"\nuntil = "2099-01-01"', "Did you mean 'legacy'"),
        ('[airflow.a]\nsource = "demo"\nstore = "s"\n[airflow.b]\nsource = "demo"\nstore = "s/"', "the same store"),
        ("[airflow.a]", "set OPSKIT_SOURCE_A"),
    ],
)
def test_a_mistake_in_naming_them_is_explained(text, complaint):
    settings(text)
    with pytest.raises(opskit.OpskitError, match=complaint):
        opskit.load()


@pytest.mark.parametrize("name", ["overview", "dag", "incident", "sla", "review"])
def test_every_explorer_switches_between_them(name, dbs):
    explore = next(getattr(opskit, public) for public in opskit.__all__ if public.startswith(f"explore_{name}"))
    explorer = explore(opskit.load())
    assert "[old]" in shown(explorer) and 'name="airflow"' in str(explorer.parts())
    choose(explorer, airflow="new").refresh()
    assert "[new]" in shown(explorer) and "[old]" not in shown(explorer) and "went wrong" not in shown(explorer)


def test_the_heartbeat_needs_every_airflow_read_and_every_message_delivered(dbs, pager, monkeypatch):
    with WebServer(lambda request: Reply(200)) as watchdog:
        monkeypatch.setenv("OPSKIT_CHECK_HEARTBEAT_URL", f"{watchdog.origin}/ping")

        def beats(*options):
            watchdog.requests.clear()
            main(["check", *options])
            return len(watchdog.requests)

        assert beats("--dry-run") == 0
        pager.is_down = True
        assert beats() == 0
        pager.is_down = False
        assert beats() == 1
        Path("new.db").unlink()
        assert (beats(), beats("--airflow", "old")) == (0, 1)


def test_a_plain_source_that_goes_missing_stops_the_heartbeat_until_it_is_named(dbs, pager, monkeypatch, capsys):
    with WebServer(lambda request: Reply(200)) as watchdog:
        monkeypatch.setenv("OPSKIT_CHECK_HEARTBEAT_URL", watchdog.origin)
        monkeypatch.setenv("OPSKIT_SOURCE", str(Path("old.db").resolve()))
        settings('[airflow.new]\nsource = "new.db"\n')
        assert run(capsys, "check")[0] == 0
        monkeypatch.delenv("OPSKIT_SOURCE")
        code, text = run(capsys, "check")
        assert (code, len(watchdog.requests)) == (2, 1)
        assert "OPSKIT_SOURCE is no longer set" in text
        settings(BOTH)
        assert (run(capsys, "check")[0], len(watchdog.requests)) == (0, 2)


@pytest.mark.slow
@pytest.mark.parametrize("store", ["", 'store = "store"\n'])
def test_one_that_is_renamed_keeps_its_pages_and_is_told_by_its_new_name(store, dbs, pager, capsys):
    settings(store + BOTH)
    main(["check"])
    settings(store + BOTH.replace("airflow.old", "airflow.legacy"))
    assert run(capsys, "check") == (0, "")
    dbs[0].rerun(dbs[0].failed, ago(0.02))
    assert run(capsys, "check")[1].endswith("Recovered: [legacy] etl.load failed\n")
    assert pages(pager) == ["New: [new] etl.load"]


@pytest.mark.slow
def test_each_keeps_its_part_of_the_store_whatever_it_is_called_and_whoever_joins(dbs):
    def parts(text):
        settings(f'store = "store"\n{text}')
        return {one.name: Path(one.store).name for one in airflows(read_settings())}

    for text in ('source = "old.db"', BOTH):
        parts(text)
        main(["sync"])
    assert parts(f'source = "third.db"\n{BOTH}') == {"default": "default", "old": "store", "new": "new"}
    assert parts('source = "new.db"\n[airflow.old]\nsource = "old.db"') == {"default": "new", "old": "store"}
    renamed = BOTH.replace("airflow.new", "airflow.next")
    assert parts(renamed) == {"old": "store", "next": "new"}
    Path("store").rename("unmounted")
    assert parts(renamed) == {"old": "store", "next": "new"}


@pytest.mark.slow
@pytest.mark.parametrize("heading", ["", "[airflow.old]\n"])
def test_a_file_that_vanishes_is_paged_until_it_is_back_though_no_store_is_set(heading, dbs, pager):
    settings(f'{heading}source = "old.db"')
    main(["check"])
    before = pages(pager)
    Path("old.db").rename("away.db")
    main(["check"])
    assert "cannot read Airflow" in pages(pager)[1]
    Path("away.db").rename("old.db")
    assert (main(["check"]), pages(pager)) == (0, before)


@pytest.mark.parametrize("before", ["[airflow.a]", '[airflow.a]\nsource = "odl.db"', 'source = "empty.db"'])
def test_mending_an_address_ends_the_page_about_it_though_no_store_is_set(before, pager):
    AirflowDb(path="old.db").dag().run(ago(1))
    Path("empty.db").touch()
    settings(before)
    main(["check"])
    assert "cannot read Airflow" in pages(pager)[0]
    settings(before.partition("source")[0] + '\nsource = "old.db"')
    assert (main(["check"]), pages(pager)) == (0, [])


@pytest.mark.slow
def test_the_page_about_a_missing_variable_ends_for_the_one_at_the_top_of_the_store(dbs, pager, monkeypatch):
    settings('store = "store"\nsource = "old.db"')
    main(["check"])
    settings('store = "store"\n[airflow.old]')
    main(["check"])
    assert "cannot read Airflow" in pages(pager)[0]
    monkeypatch.setenv("OPSKIT_SOURCE_OLD", dbs[0].path)
    assert (main(["check"]), pages(pager)) == (0, ["New: etl.load"])
