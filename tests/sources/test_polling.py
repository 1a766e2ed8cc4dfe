"""What a check over REST costs once there is a store, and that it still sees every change."""

import datetime as dt

import pytest

import opskit
from opskit.cli import main
from opskit.history.schema import RUN_TABLES
from tests.helpers.compare import assert_same
from tests.helpers.web import Reply


@pytest.fixture(autouse=True)
def store(fake, monkeypatch, tmp_path):
    monkeypatch.setenv("OPSKIT_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("OPSKIT_SOURCE", fake.url)


def retried(fake, dag_id):
    return next(row for row in fake.instances if (row["dag_id"], row["task_id"]) == (dag_id, "fetch"))


def test_a_check_of_300_dags_in_which_nothing_changed_takes_24_requests(fake, slack):
    fake.grow(300, open_runs=25, failures=8)
    assert main(["check"]) == 0
    assert sum("/logs/" in request.path for request in fake.requests) == 8
    fake.requests.clear()
    assert main(["check"]) == 0
    paths = [request.path for request in fake.requests]
    assert len(paths) <= 24, paths
    assert not [path for path in paths if "/logs/" in path or path.endswith("/tries")]


def test_a_poll_sees_a_task_that_moved_a_deleted_run_and_changed_graphs(fake, monkeypatch):
    fake.grow(20, open_runs=8, failures=2)
    opskit.load()
    now = dt.datetime.now(dt.UTC).isoformat()
    row = retried(fake, "dag_005")
    tries = fake.replies[f"/dags/dag_005/dagRuns/{row['dag_run_id']}/taskInstances/fetch/tries"]["task_instances"]
    next(one for one in tries if one["try_number"] == 2)["state"] = "failed"
    row.update(try_number=3, start_date=now, queued_when=now, updated_at=None)
    fake.runs[:] = [run for run in fake.runs if run["dag_id"] not in ("dag_006", "dag_015")]
    fake.dags[18]["description"] = "deployed again"
    for dag_id in ("dag_005", "dag_018"):
        fake.replies[f"/dags/{dag_id}/tasks"]["tasks"][0]["retries"] = 9
        fake.replies[f"/dags/{dag_id}/details"].get("latest_dag_version", {}).update(created_at=now, version_number=2)
    h = opskit.load()
    assert list(h.attempts.query("dag_id == 'dag_005' and task_id == 'fetch'").state) == ["failed", "failed", "running"]
    assert list(h.runs.dag_id[h.runs.is_deleted]) == ["dag_006", "dag_015"]
    assert list(h.tasks.query("retries == 9").dag_id) == ["dag_005", "dag_018"]


def test_the_first_run_of_a_version_shows_a_graph_that_was_edited_in_place(fake):
    fake.grow(20, open_runs=1, failures=0)
    run = fake.runs.pop(0)
    opskit.load()
    fake.runs.append(run)
    fake.replies["/dags/dag_000/tasks"]["tasks"][0]["retries"] = 9
    assert list(opskit.load().tasks.query("retries == 9").dag_id) == ["dag_000"]


@pytest.mark.slow
def test_one_dags_fault_blinds_only_that_dag_and_its_tries_are_asked_for_again(fake, monkeypatch):
    fake.grow(6, open_runs=6, failures=0)
    retried(fake, "dag_002")["try_number"] = 1
    start, retried(fake, "dag_002")["start_date"] = retried(fake, "dag_002")["start_date"], None
    opskit.load()
    retried(fake, "dag_002").update(try_number=2, start_date=start)
    faults = (("dag_001", "/taskInstances/list"), ("dag_002", "/tries"))
    fake.fault = lambda r: any(d in str(r) and r.path.endswith(end) for d, end in faults) and Reply(400, {})
    assert {spot.dag_id for spot in opskit.load().coverage.blind_spots} == {"dag_001", "dag_002"}
    fake.fault = lambda request: None
    h = opskit.load()
    monkeypatch.delenv("OPSKIT_STORE")
    assert_same(h, opskit.load(), RUN_TABLES)
