"""Whatever the source or the clock does, the store comes to agree with a direct read."""

import json
import sqlite3
from contextlib import closing, suppress
from random import Random

import pandas as pd
import pytest

import opskit
from opskit.cli import main
from opskit.history.frames import conform
from opskit.sources.reader import ENDINGS, Ended, Tally
from opskit.store import reconcile
from opskit.support.errors import SourceError
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.compare import assert_same
from tests.helpers.web import Reply
from tests.store.faults import HARMS, assert_agrees, bookkeeping_files, data_files, read_directly, tries_of

pytestmark = pytest.mark.usefixtures("store")
DAY = 24


def backup_of(db):
    db._connection.backup(backup := sqlite3.connect(":memory:"))
    return backup


def open_failures(h):
    found = opskit.findings(h, since=h.coverage.since)
    return set(found.dag_id[(found.kind == "failed") & (found.status != "recovered")])


def test_a_run_that_arrives_late_is_read():
    db = AirflowDb().dag()
    db.run(ago(30))
    opskit.load()
    db.run(ago(20), "failed")
    assert_agrees(h := opskit.load(), read_directly())
    assert open_failures(h) == {"etl"}


def test_a_run_that_is_absent_for_two_polls_and_returns_failed():
    db = AirflowDb().dag()
    db.run(ago(30))
    db.run(due := ago(3), "running")
    opskit.load()
    db.sql("delete from dag_run where id = 2")
    db.sql("delete from task_instance where state = 'running'")
    for _ in range(2):
        assert opskit.load().runs.is_deleted.tolist() == [False, True]
    db.run(due, "failed")
    assert_agrees(h := opskit.load(), read_directly())
    assert h.attempts.state.tolist() == ["success", "failed"]


def test_a_task_that_passed_and_is_then_marked_failed_is_not_said_never_to_have_started(capsys):
    db = AirflowDb().dag()
    db.run(ago(3))
    opskit.load()
    for table in ("dag_run", "task_instance"):
        db.sql(f"update {table} set state = 'failed'")
    main(["status"])
    assert "It had succeeded, and was set to failed afterwards" in capsys.readouterr().out


def test_an_airflow_that_has_lost_every_run_is_not_healthy():
    db = AirflowDb().dag()
    db.run(ago(3))
    opskit.load()
    db.clean(ago(0))
    assert opskit.findings(opskit.load()).kind.tolist() == ["blind_spot"]


def test_a_restore_takes_a_run_back_to_failed_and_the_tries_that_were_seen_stay():
    db = AirflowDb("3.1").dag()
    key = db.run(ago(30), "failed")
    with closing(backup_of(db)) as backup:
        db.rerun(key, ago(20))
        db.run(ago(6))
        db.graph("etl", {"load": {}, "send": {}}, ago(5))
        assert open_failures(opskit.load()) == set()
        backup.backup(db._connection)
    assert_agrees(h := opskit.load(), direct := read_directly())
    assert open_failures(h) == open_failures(direct) == {"etl"}
    assert h.attempts.state.tolist() == ["failed", "success", "success"]

    db.rerun(key, ago(0.02), "failed")  # Airflow's second try, but the store's third
    tries = opskit.load().attempts[["try_number", "state"]].to_numpy().tolist()
    assert tries == [[0, "success"], [1, "failed"], [2, "failed"], [1, "success"]]


def test_a_task_that_goes_back_to_failed_in_a_green_run():
    db = AirflowDb().dag()
    db.run(ago(30))
    opskit.load()
    db.sql("update task_instance set state = 'failed'")
    assert_agrees(opskit.load(), read_directly())


def test_the_last_run_of_a_quiet_dag_is_watched_though_it_is_older_than_the_window():
    db = AirflowDb().dag()
    db.run(ago(40 * DAY))
    opskit.load(latest_runs=True)
    for table in ("dag_run", "task_instance"):
        db.sql(f"update {table} set state = 'failed'")
    assert opskit.load(latest_runs=True).runs.state.tolist() == ["failed"]


@pytest.mark.parametrize("hours", [1, *(pytest.param(hours, marks=pytest.mark.slow) for hours in (3650 * DAY, -1))])
def test_one_poll_with_a_wrong_clock_loses_nothing_and_dates_nothing_in_the_future(clock, hours):
    db = AirflowDb().dag()
    db.run(ago(30), "failed")
    opskit.load()
    db.dag("newcomer").graph("etl", {"load": {"retries": 1}})
    clock.error = pd.Timedelta(hours=hours)
    opskit.load()
    clock.error = pd.Timedelta(0)
    clock.advance(seconds=1)
    db.run(ago(0), "failed", "newcomer")
    db.sql("update task_instance set state = 'skipped', updated_at = ? where dag_id = 'etl'", ago(0))
    db.graph("etl", {"load": {"retries": 2}})
    clock.advance(minutes=20)
    assert_agrees(h := opskit.load(), read_directly())
    assert max(h.dags.first_seen_at.max(), h.past_tasks.replaced_at.max()) <= h.as_of


def test_over_rest_airflows_own_clock_says_what_has_changed(fake, clock):
    fake.grow(3, open_runs=0, failures=1)
    fake.now = lambda: clock.true_time
    opskit.load(fake.url)
    clock.error = pd.Timedelta(hours=1)
    opskit.load(fake.url)
    clock.error = pd.Timedelta(0)
    fake.instances[-1].update(state="skipped", updated_at=ago(0).isoformat())
    assert_agrees(opskit.load(fake.url), read_directly(fake.url))


@pytest.mark.slow
@pytest.mark.parametrize(("hours", "words"), [(1, "1 h ahead of"), (-3, "3 h behind"), (400 * DAY, "ahead of")])
def test_a_wrong_clock_is_named_and_what_is_due_is_judged_by_airflows(serve, clock, hours, words):
    fake = serve()
    fake.now = lambda: clock.true_time
    truth = opskit.load(fake.url)
    clock.error = pd.Timedelta(hours=hours)
    for h in (opskit.load(fake.url), read_directly(fake.url)):
        assert h.as_of == truth.as_of
        [spot] = h.coverage.blind_spots
        assert f"{words} Airflow's" in spot.reason
        assert set(opskit.findings(h).kind) <= {*opskit.findings(truth).kind, "blind_spot"}


def test_over_rest_runs_that_change_or_come_without_a_trace_are_read(fake, monkeypatch):
    monkeypatch.setattr(reconcile, "FEW_ROWS", 2)
    fake.grow(12, open_runs=0, failures=1)
    for minutes, run in enumerate(fake.runs):
        run["end_date"] = (pd.Timestamp(run["end_date"]) + pd.Timedelta(minutes=minutes)).isoformat()
    late = fake.runs.pop(4)
    opskit.load(fake.url)
    fake.runs.append(late)
    fake.runs[0]["state"], fake.runs[1]["state"] = "success", "failed"
    next(row for row in fake.instances if row["dag_id"] == "dag_007")["state"] = "failed"
    assert_agrees(opskit.load(fake.url), read_directly(fake.url))


def test_a_comparison_that_fails_is_a_blind_spot(serve):
    fake = serve()
    opskit.load(fake.url)
    fake.fault = lambda request: "end_date_lte" in request.arguments and Reply(502, {})
    assert [spot.table for spot in opskit.load(fake.url).coverage.blind_spots] == ["kept_history"]


@pytest.mark.slow
def test_sync_since_reads_its_span_again_and_a_plain_sync_reads_nothing(capsys):
    db = AirflowDb().dag()
    for days in (100, 50, 1):
        db.run(ago(days * DAY))
    opskit.load(days=120)
    db.sql("update task_instance set hostname = 'corrected'")
    assert main(["sync", "--json"]) == main(["sync", "--json"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["runs_read"] == 0
    assert main(["sync", "--since", f"{ago(110 * DAY):%Y-%m-%d}"]) == 0
    assert_same(opskit.load(days=120), read_directly(days=120), ["runs", "task_instances"])


@pytest.mark.slow
@pytest.mark.parametrize("is_first", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("path", "table"), [("/berlin_daily/details", "dag_details"), ("/assets", "edges")])
def test_a_part_of_a_graph_that_failed_is_read_again_and_is_no_change(serve, path, table, is_first):
    fake = serve()
    if not is_first:
        opskit.load(fake.url)
        fake.replies["/dags/flaky/details"]["latest_dag_version"]["created_at"] = ago(0).isoformat()
    fake.fault = lambda request: request.path.endswith(path) and Reply(502, {})
    for _ in range(2):
        assert {spot.table for spot in opskit.load(fake.url).coverage.blind_spots} == {table}
    fake.fault = lambda request: None
    h = opskit.load(fake.url)
    assert h.coverage.is_complete
    assert_same(h, read_directly(fake.url), ["dags", "tasks", "edges", "past_dags", "past_tasks", "past_edges"])


def test_an_event_log_that_failed_is_read_again(serve):
    fake = serve()
    event = {"event_log_id": 1, "event": "clear_dag_run", "when": ago(1).isoformat(), "dag_id": "flaky", "owner": "ana"}
    fake.events.append(event)
    fake.fault = lambda request: request.path.endswith("/eventLogs") and Reply(502, {})
    assert opskit.load(fake.url).actions.empty
    fake.fault = lambda request: None
    assert opskit.load(fake.url).actions.action.tolist() == ["cleared"]


class ListOfEndings:
    """A source that can only count, as the REST API can."""

    def __init__(self, rows):
        self.rows = rows
        self.requests = self.rows_listed = 0

    def _within(self, ended):
        self.requests += 1
        return self.rows[self.rows.ended_at.between(ended.since, ended.until)]

    def tally(self, ended):
        return Tally(len(self._within(ended)))

    def list_ended(self, ended):
        rows = self._within(ended)
        self.rows_listed += len(rows)
        return rows


def test_the_cost_of_comparing_follows_the_differences_and_not_the_rows():
    ends = pd.date_range(end=ago(1), periods=100_000, freq="min")
    held = conform(pd.DataFrame({"dag_id": "etl", "run_id": range(len(ends)), "ended_at": ends}), ENDINGS)
    everything = Ended("success", ["etl"], ends[0], ago(0))

    def compare(rows):
        source = ListOfEndings(rows)
        return reconcile.differences(source, everything, held), source

    found, source = compare(held)
    assert (len(found.only_held), source.requests, source.rows_listed) == (0, 2, 50)
    found, source = compare(held.drop(1234))
    assert found.only_held.run_id.tolist() == ["1234"]
    assert source.requests < 30
    assert source.rows_listed < 200
    # A restore undoes the clears of 300 runs, which leaves as many successes as there were.
    restored = held.assign(ended_at=held.ended_at.mask(held.index >= len(held) - 300, ends[5]))
    assert len(compare(restored)[0].only_held) == 300


class Mishaps:
    """An Airflow, read through a replica, and all that can befall it, the clock and the store."""

    def __init__(self, chance, clock, store):
        self.chance, self.clock, self.store = chance, clock, store
        version = chance.choice(["2.5", "2.10", "3.1"])
        self.primary, self.replica = AirflowDb(version, "primary.db").dag("a").dag("b"), AirflowDb(version)
        self.keys = [self.primary.run(ago(hours), dag_id=d) for hours in (300, 200, 90, 50, 30, 9) for d in "ab"]
        self.backups, self.hidden, self.lag = [backup_of(self.primary)], None, 0
        self.was_damaged = False

    def step(self):
        """Airflow works for a while, and then something may go wrong."""
        self.clock.error = pd.Timedelta(0)
        self.clock.advance(minutes=self.chance.choice([11, 30, 200]))
        state = self.chance.choice(["success", "failed"])
        if self.chance.random() < 0.6:
            self.keys.append(self.primary.run(ago(0) - pd.Timedelta(minutes=10), state, self.chance.choice("ab")))
        else:
            self.primary.rerun(self.chance.choice(self.keys), ago(0.01), state)
        mishaps = [self.lag_behind, self.set_clock, self.hide, self.restore, self.edit, self.deploy, self.damage]
        self.chance.choice(mishaps)()
        self.backups.append(backup_of(self.primary))
        self.backups[max(-1 - self.lag, -len(self.backups))].backup(self.replica._connection)
        if self.hidden:
            for table in ("dag_run", "task_instance"):
                self.replica.sql(f"delete from {table} where dag_id = ? and run_id = ?", *self.hidden)

    def lag_behind(self):
        self.lag = self.chance.choice([0, 1, 3])

    def set_clock(self):
        self.clock.error = pd.Timedelta(hours=self.chance.choice([1, -1, 50, 9000]))

    def hide(self):
        key = self.chance.choice(self.keys)
        self.hidden = None if self.hidden else (key["dag_id"], key["run_id"])

    def restore(self):
        self.chance.choice(self.backups).backup(self.primary._connection)

    def edit(self):
        key, state = self.chance.choice(self.keys), self.chance.choice(["success", "failed"])
        for table in self.chance.choice([["dag_run"], ["task_instance"], ["dag_run", "task_instance"]]):
            where = "dag_id = ? and run_id = ?"
            self.primary.sql(f"update {table} set state = ? where {where}", state, key["dag_id"], key["run_id"])

    def deploy(self):
        self.primary.graph(self.chance.choice("ab"), {"load": {"retries": self.chance.randrange(9)}})

    def damage(self):
        files = data_files(self.store) if self.chance.random() < 0.7 else bookkeeping_files(self.store)
        self.chance.choice(HARMS)(self.chance.choice(files), self.chance)
        self.was_damaged = True


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_after_random_mishaps_one_poll_gives_what_a_direct_read_gives(seed, clock, store, monkeypatch):
    monkeypatch.setattr(reconcile, "FEW_ROWS", 3)
    world = Mishaps(Random(seed), clock, store)
    world.backups[0].backup(world.replica._connection)
    seen = tries_of(opskit.load(days=30))
    for _ in range(20 if seed else 5):
        world.step()
        h = opskit.load(days=30)
        if clock.error:
            continue
        assert_agrees(h, read_directly(days=30))
        assert seen <= tries_of(h) or (world.was_damaged and "Lost" in str(h.coverage))
        seen = tries_of(h)
    for backup in world.backups:
        backup.close()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_after_random_bad_replies_the_store_is_blind_or_right_and_one_good_poll_mends_it(seed, serve):
    chance = Random(seed)
    fake = serve("3" if seed % 2 else "2")
    fake.grow(4, open_runs=0, failures=1)
    parts = ["/details", "/tasks", "/tries", "/taskInstances", "/dagRuns", "/health", "/pools", "/importErrors"]
    replies = [Reply(502, {}), Reply(404, "Not here"), Reply(200, {"ok": True}), Reply(0)]
    for _ in range(4):
        run = chance.choice(fake.runs)
        task = next(row for row in fake.instances if row["dag_id"] == run["dag_id"])
        run["state"] = task["state"] = "failed" if run["state"] == "success" else "success"
        direct = read_directly(fake.url)

        faults = {part: chance.choice(replies) for part in chance.sample(parts, 2)}
        fake.fault = lambda request, faults=faults: next(
            (reply for part, reply in faults.items() if request.path.removesuffix("/list").endswith(part)), None
        )
        with suppress(SourceError):  # without DAGs or runs a load fails, which check alerts
            h = opskit.load(fake.url)
            if not h.coverage.blind_spots:
                assert_agrees(h, direct)

        fake.fault = lambda request: None
        assert_agrees(opskit.load(fake.url), direct)
