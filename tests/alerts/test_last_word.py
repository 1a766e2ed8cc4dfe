"""What a person was last told agrees with `status`, whatever Airflow has been through."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import pandas as pd
import pytest

import opskit
from opskit.alerts.decide import Decider
from opskit.alerts.routing import Routing
from opskit.alerts.state import AlertState
from opskit.answers.troubles import evidence_of, situation_of
from opskit.config import read_settings
from opskit.history.slas import Sla
from opskit.wording.findings import describe
from tests.helpers.polls import hourly, with_errors
from tests.helpers.scenario import Scenario, at, minutes

EVERYONE, TEAM = "ops@example.com", "reports@example.com"
DAGS = ("orders", "report", "stock")
STEP = minutes(60)


class Inbox:
    """Runs checks whose state goes through JSON, and keeps each channel's last message under each title."""

    def __init__(self):
        self.state = AlertState()
        self.last = {}
        self.last_in_thread = {}

    def check(self, h):
        settings = read_settings()
        decider = Decider(self.state, Routing(settings), settings)
        decider.decide_messages(h)
        assert decider.problems == []
        told = [(entry.channel, entry.message) for entry in self.state.outbox]
        for channel, message in told:
            self.last[channel, message.title] = message
            self.last_in_thread[message.thread or message.id] = message
        self.state.outbox = []
        self.state = AlertState.from_json(json.loads(json.dumps(self.state.to_json())))
        return [message for _, message in told]

    def states(self, h):
        return [message.headline for message in self.check(h)]

    def findings_told_as_open(self, channel):
        threads = (thread for thread in self.state.open_threads if thread.channel == channel)
        return {member for thread in threads if self.last_in_thread[thread.id].is_open for member in thread.members}


@dataclass
class Run:
    dag_id: str
    due: pd.Timestamp
    tries: list = field(default_factory=list)  # each is (start, end, state)


class World:
    """Three hourly DAGs. `report` has a sensor on `orders` and an SLA, and `stock` needs every one of its runs."""

    def __init__(self, chance):
        self.chance = chance
        self.now = at("00:40")
        self.runs = []
        self.failing, self.slow, self.paused = set(), set(), set()
        self.shares_errors = False

    def change(self):
        chance = self.chance
        for switch in chance.choices([self.failing, self.slow, self.paused], [10, 2, 1], k=chance.randint(0, 2)):
            switch ^= {chance.choice(DAGS)}
        self.shares_errors ^= chance.random() < 0.3
        self.clear([run for run in self.runs if chance.random() < 0.3])

    def clear(self, runs):
        for run in runs:
            if run.tries[-1][2] == "failed" and run.dag_id not in self.paused:
                run.tries.append((self.now + self.chance.choice([minutes(1), STEP - minutes(2)]), None, "running"))

    def step(self):
        self.now += STEP
        due = self.now.floor("h")
        self.runs += [Run(dag_id, due, [(due, None, "running")]) for dag_id in DAGS if dag_id not in self.paused]
        for run in self.runs:
            start, end, _ = run.tries[-1]
            if end is None and start < self.now - minutes(5) and not (run.dag_id in self.slow and start >= due):
                has_failed = run.dag_id in self.failing or (run.dag_id == "report" and "orders" in self.failing)
                end = max(start, due - minutes(15)) + minutes(5 + DAGS.index(run.dag_id))
                run.tries[-1] = (start, end, "failed" if has_failed else "success")

    def history(self):
        s = Scenario()
        for dag_id in DAGS:
            s.dag(dag_id, "0 * * * *", catchup=dag_id == "stock", is_paused=dag_id in self.paused)
            if dag_id == "report":
                s.link("load", "orders", None, "sensor")
            for run in (run for run in self.runs if run.dag_id == dag_id):
                start, end, state = run.tries[-1]
                s.run(run.due, end, state, logical_date=run.due, started_at=start)
                for clears, one in enumerate(run.tries):
                    s.task("load", *one, max_tries=clears)
        h = s.history(self.now, "00:50").relabelled(slas=(Sla("report", finish_within="30m"),))
        return with_errors(h, lambda dag_id: "OSError: lake is down" if self.shares_errors else f"{dag_id}Error: no")


@pytest.fixture
def inbox(monkeypatch):
    monkeypatch.setenv("OPSKIT_RECIPIENTS", EVERYONE)
    return Inbox()


def assert_agrees_with_status(inbox, told, h, paused):
    status = situation_of(evidence_of(h))
    open_titles = {describe(incident.head, h).headline for incident in status.still_open}
    open_findings = {member for incident in status.still_open for member in incident.members}
    failing = [f"{member.dag_id}.{member.task_id} " for member in open_findings if member.kind == "failed"]
    for message in told:
        if message.state == "Recovered":
            assert message.title not in open_titles
            assert not message.title.startswith(tuple(failing))
        elif message.state in ("New", "Flapping") and ".load " in message.title and "failed" in message.title:
            assert message.title in open_titles or message.title.startswith(tuple(failing))
    for incident in status.still_open:
        if paused.isdisjoint(incident.head.all_dags):
            heard = inbox.findings_told_as_open(EVERYONE) | inbox.findings_told_as_open(TEAM)
            assert not heard.isdisjoint(incident.members), incident.head.key


@pytest.mark.parametrize(
    ("seed", "polls"), [(1, 6), *(pytest.param(seed, 16, marks=pytest.mark.slow) for seed in range(2, 14))]
)
def test_over_a_random_history(seed, polls, inbox):
    Path("opskit.toml").write_text(f'[[route]]\ndags = "report"\nto = "{TEAM}"')
    world = World(Random(seed))
    for _ in range(polls):
        world.change()
        world.step()
        h = world.history()
        assert_agrees_with_status(inbox, inbox.check(h), h, world.paused)

    # Everything is mended and re-run, and the runs that a pause kept back are made.
    world.failing, world.slow, world.paused = set(), set(), set()
    made = {run.due for run in world.runs if run.dag_id == "stock"}
    missing = set(pd.date_range(at("01:00"), world.now, freq="h")) - made
    world.runs += [Run("stock", due, [(world.now, None, "running")]) for due in sorted(missing)]
    world.clear(world.runs)
    for hours in (2, 7):
        for _ in range(hours):
            world.step()
        inbox.check(h := world.history())
    assert situation_of(evidence_of(h)).still_open == []
    assert inbox.last
    # A thread may have ended under a later title.
    ends = {title: inbox.last_in_thread[message.thread or message.id] for title, message in inbox.last.items()}
    assert [title for title, message in ends.items() if message.is_open and "may miss" not in title[1]] == []
    assert inbox.state.threads == []


def test_filling_an_old_gap_is_no_recovery_of_the_failure_that_is_open_under_its_title(inbox, monkeypatch):
    monkeypatch.setenv("OPSKIT_REMINDERS", "0")

    def etl(outcomes, first_is_redone=False):
        s = Scenario().dag("etl", "0 * * * *", catchup=True)
        for hour, outcome in enumerate(outcomes, 1):
            due = at(f"{hour:02}:00")
            if hour == 1 and first_is_redone:
                s.run(due, "06:35", logical_date=due, started_at="06:31").task("load", due, "01:10", "failed")
                s.task("load", "06:31", "06:35", max_tries=1)
            else:
                s.simple_run(due, state="failed" if outcome == "F" else "success", logical_date=due)
        return s.history(at(f"{len(outcomes):02}:{40 if first_is_redone else 30}"), "00:30")

    told = [inbox.states(etl(outcomes)) for outcomes in ("F", "FP", "FPPPPF")]
    assert told == [["New: etl.load failed"], ["Gap remains: etl.load failed"], ["New: etl.load failed"]]
    redone = etl("FPPPPF", first_is_redone=True)
    assert list(opskit.incidents(redone).query("status != 'recovered'").kind) == ["failed"]
    assert inbox.states(redone) == []


def test_a_failure_that_was_paused_is_told_as_recovered_once_it_passes(inbox):
    histories = (hourly("F"), hourly("F", is_paused=True), hourly("FP"))
    assert [inbox.states(h) for h in histories] == [["New: etl.load failed"], [], ["Recovered: etl.load failed"]]


def two_dags(first, second, *, shares_error):
    s = Scenario()
    for dag_id, outcomes in (("a", first), ("b", second)):
        s.dag(dag_id)
        for hour, outcome in enumerate(outcomes, 1):
            s.simple_run(f"{hour:02}:00", state="failed" if outcome == "F" else "success")
    h = s.history(f"{len(first):02}:30", "00:30")
    return with_errors(h, lambda dag_id: "OSError: lake is down" if shares_error else f"{dag_id}Error: no")


def test_each_of_two_incidents_that_merged_is_told_as_recovered(inbox):
    assert len(inbox.states(two_dags("F", "F", shares_error=False))) == 2
    assert inbox.states(two_dags("FF", "FF", shares_error=True)) == []
    last = inbox.states(two_dags("FFP", "FFP", shares_error=True))
    assert sorted(last) == ["Recovered: a.load failed", "Recovered: b.load failed"]


def test_flapping_is_titled_by_the_part_that_came_back(inbox):
    for outcomes in ("F", "FP"):
        inbox.check(two_dags(outcomes, outcomes, shares_error=True))
    assert inbox.states(two_dags("FPP", "FPF", shares_error=True)) == ["Flapping: b.load failed"]


def test_a_reminder_is_titled_by_the_part_that_is_still_open(inbox):
    inbox.check(two_dags("F", "F", shares_error=True))
    assert inbox.states(two_dags("FPPPP", "FFFFF", shares_error=False)) == ["Still open: b.load failed"]
    assert inbox.states(two_dags("FPPPPP", "FFFFFP", shares_error=False)) == ["Recovered: b.load failed"]


def test_a_reminder_of_a_gap_is_not_titled_by_the_failure_that_left_it(inbox):
    told = [inbox.states(hourly(outcomes, "0 * * * *", catchup=True)) for outcomes in ("F", "FP", "FPPPPP")]
    assert told[1:] == [["Gap remains: etl.load failed"], ["Still open: etl has a gap"]]


def test_a_reminder_counts_the_runs_that_have_been_missed_by_now(inbox):
    s = Scenario().dag("etl", "0 * * * *").simple_run("01:00").simple_run("02:00")
    told = [inbox.states(s.history(as_of, "00:30")) for as_of in ("04:30", "09:30")]
    assert told == [["New: etl missed 2 runs"], ["Still open: etl missed 7 runs"]]
