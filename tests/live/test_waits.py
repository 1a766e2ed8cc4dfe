"""Each reason to wait is produced for real, and compared with the scheduler's own answer."""

import datetime as dt
import shutil
from contextlib import contextmanager

import pytest

import opskit
from opskit.sources.rest.api import path_of
from tests.lab.airflow import HERE
from tests.lab.processes import wait_for

pytestmark = [pytest.mark.live, pytest.mark.slow, pytest.mark.usefixtures("source")]


class Lab:
    def __init__(self, airflow):
        self.airflow, self.go = airflow, airflow.home / "go"
        self._first_date = dt.datetime.now(dt.UTC).replace(microsecond=0) - dt.timedelta(hours=1)

    def call(self, method, *path, **body):
        with self.airflow.client() as admin:
            reply = admin.request(method, path_of(*path), json=body or None).raise_for_status()
        return reply.json() if reply.content else None

    def start(self, name, run_id, minute=0, until=None):
        date = (self._first_date + dt.timedelta(minutes=minute)).isoformat()
        self.call("POST", "dags", f"wait_{name}", "dagRuns", dag_run_id=run_id, logical_date=date)
        if until:
            self.reach(name, run_id, *until)

    def reach(self, name, run_id, *states):
        query = "select 1 from task_instance where dag_id = %s and run_id = %s and state = any(%s)"
        wait_for(f"{name} to be {states}", lambda: self.airflow.sql(query, f"wait_{name}", run_id, list(states)), 240)

    def unmet(self, name, run_id):
        reply = self.call("GET", "dags", f"wait_{name}", "dagRuns", run_id, "taskInstances", "task", "dependencies")
        return {dependency["name"] for dependency in reply["dependencies"]}

    def load(self, source):
        return opskit.load(getattr(self.airflow, source), dags="wait_*")

    def waiting(self, name, reason, source="url", seconds=12):
        """Its open wait for that reason, once that has lasted so many `seconds`."""

        def found():
            h = self.load(source)
            rows = opskit.waits(h).query(f"dag_id == 'wait_{name}' and reason == '{reason}' and until.isna()")
            return list(rows[rows.since < h.as_of - dt.timedelta(seconds=seconds)].itertuples())

        return wait_for(f"{name} to wait for {reason}", found, 240)[0]

    def check_afterwards(self, waits, source):
        self.airflow.wait_until_idle()
        found = opskit.waits(self.load(source))
        for wait in waits:
            same = found[(found.dag_id == wait.dag_id) & ((found.since - wait.since).abs() < dt.timedelta(seconds=2))]
            same = same[same.task_id.fillna("") == (wait.task_id if isinstance(wait.task_id, str) else "")]
            ended = [(row.reason, list(row.held_by)) for row in same[same.until.notna()].itertuples()]
            assert (wait.reason, list(wait.held_by)) in ended, (source, wait, found.to_string())


@pytest.fixture(scope="module")
def installed(airflow):
    file = shutil.copy(HERE / "waiting_dags.py", airflow.home / "dags")
    airflow.command("dags", "reserialize")
    lab = Lab(airflow)
    yield lab
    (airflow.home / "dags" / file).unlink()
    airflow.sql("delete from dag_run where dag_id like 'wait\\_%%' returning 1")
    for (dag_id,) in airflow.sql("select dag_id from dag where dag_id like 'wait\\_%%'"):
        lab.call("DELETE", "dags", dag_id)


@pytest.fixture
def lab(installed):
    installed.go.unlink(missing_ok=True)
    yield installed
    installed.go.touch()


def test_limits_and_past_runs(lab):
    lab.start("past_run", "bad", until=["failed"])
    for name in ("pool", "dag_limit", "task_limit", "run_limit"):
        lab.start(name, "first")
    for name in ("task_limit", "run_limit"):
        lab.reach(name, "first", "running")
    for name in ("task_limit", "run_limit", "past_run"):
        lab.start(name, "second", 1)
    expected = {
        "pool": ("first", "Pool Slots Available", "wait_pool.holder"),
        "dag_limit": ("first", "Task Instance Slots Available", "wait_dag_limit.holder"),
        "task_limit": ("second", "Task Concurrency", "wait_task_limit.task"),
        "run_limit": ("second", "Dagrun Running", "wait_run_limit/first"),
        "past_run": ("second", "Previous Dagrun State", "wait_past_run.task/bad"),
    }
    seen = {"url": [], "database_url": []}
    for reason, (run_id, dependency, holder) in expected.items():
        for source, waits in seen.items():
            if (reason, source, lab.airflow.major) == ("run_limit", "url", "2"):
                continue  # this API does not say when a manual run was queued
            # The REST API does not give a task's limits.
            is_hidden = (reason, source) == ("task_limit", "url")
            waits.append(wait := lab.waiting(reason, "unknown" if is_hidden else reason, source))
            assert (wait.run_id, list(wait.held_by)) == (run_id, [] if is_hidden else [holder])
        assert dependency in lab.unmet(reason, run_id)
    [incident] = opskit.incidents(lab.load("url")).query("dag_id == 'wait_past_run'").itertuples()
    assert "(depends_on_past), which failed" in incident.effects[0]

    lab.go.touch()
    lab.airflow.clear("wait_past_run", "bad")
    for source, waits in seen.items():
        lab.check_afterwards(waits, source)


def test_other_dags_sensors_retries_and_people(lab):
    lab.start("source", "bad", 0, until=["failed"])
    lab.start("source", "good", 1, until=["success"])
    expected = {"upstream_dag": ["wait_source/bad"], "sensor": [], "retry": []}
    expected |= {"approval": []} if lab.airflow.major == "3" else {}
    for name in ("early", "deferring", *expected):
        lab.start(name, "only", 1)
    expected = {"retry": [], "asset": ["file:///lab/late"]} | expected
    seen = {"url": [], "database_url": []}
    for reason, holders in expected.items():
        for source, waits in seen.items():
            # With no log to read, the sensor first has to overlook the run of its own date for a while.
            is_slow = (reason, source) == ("upstream_dag", "database_url")
            waits.append(wait := lab.waiting(reason, reason, source, 35 if is_slow else 12))
            assert list(wait.held_by) == holders
    assert lab.unmet("sensor", "only") == set()
    assert opskit.incidents(lab.load("url")).query("dag_id == 'wait_source'").status.item() == "new"

    lab.go.touch()
    lab.airflow.clear("wait_source", "bad")
    lab.start("late", "only")
    if "approval" in expected:
        path = ("dags", "wait_approval", "dagRuns", "only", "taskInstances", "task", "-1", "hitlDetails")
        lab.call("PATCH", *path, chosen_options=["Approve"], params_input={})
    wait_for("the asset's run", lambda: lab.airflow.sql("select 1 from dag_run where dag_id = 'wait_asset'"))
    for source, waits in seen.items():
        lab.check_afterwards(waits, source)
    # Airflow 3 forgets when a deferred task first started, so there it is read as a sensor's lost pokes are.
    for source in ["url"] if lab.airflow.major == "3" else seen:
        deferred = opskit.waits(lab.load(source)).query("dag_id == 'wait_deferring' and reason == 'sensor'")
        assert (deferred.until - deferred.since).sum() > dt.timedelta(seconds=20), source


@contextmanager
def suspended(processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def test_a_worker(lab):
    family = lab.airflow.workers["scheduler"].process.children(recursive=True)
    # A task's process that has just ended has no command line left.
    titles = {process: " ".join(process.as_dict(["cmdline"])["cmdline"] or ()) for process in family}
    with suspended([process for process, title in titles.items() if "worker -- LocalExecutor" in title]):
        lab.start("plain", "no_worker", 0, until=["queued"])
        wait = lab.waiting("plain", "worker")
    lab.check_afterwards([wait], "url")


def test_a_pause_and_silent_components(lab):
    """Airflow keeps no record of these, so afterwards only a store or a longer silence shows them."""
    workers = lab.airflow.workers
    # Airflow 2's API does not say when a manual run was queued.
    source = "database_url" if lab.airflow.major == "2" else "url"
    with suspended([workers["triggerer"].process]):
        lab.start("deferring", "stalled", 2, until=["deferred"])
        lab.call("PATCH", "dags", "wait_plain", is_paused=True)
        lab.start("plain", "paused", 1)
        lab.waiting("plain", "paused", source)
        assert "Dag Not Paused" in lab.unmet("plain", "paused")
        lab.waiting("deferring", "triggerer")
        with suspended([workers["scheduler"].process]):
            lab.call("PATCH", "dags", "wait_plain", is_paused=False)
            lab.waiting("plain", "scheduler", source)
    lab.airflow.wait_until_idle()
