"""What people did, why Airflow failed a task, and the names of mapped copies, from each source."""

import json

import pytest

import opskit
from opskit.sources.event_log import UNREADABLE, tables_of
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.compare import assert_same


def entry(event, extra, **more):
    usual = {"event_log_id": 1, "dag_id": "flaky", "run_id": None, "task_id": None, "owner": "ana"}
    return usual | {"event": event, "extra": extra and json.dumps(extra), "when": ago(0).isoformat()} | more


@pytest.mark.parametrize(
    ("event", "extra", "expected"),
    [
        ("patch_task_instance", {"new_state": "failed", "note": "MARKER"}, [["marked", "failed"]]),
        ("patch_task_instance", {"note": "MARKER"}, []),
        ("patch_dag_run", {"state": "MARKER"}, []),
        ("api.patch_task_instance", {"new_state": "failed"}, []),  # a dry run, by default
        ("api.patch_task_instance", {"new_state": "success", "dry_run": False}, [["marked", "success"]]),
        ("failed", None, []),  # the task's own end
        ("failed", {"upstream": "false"}, [["marked", "failed"]]),
        ("clear", {"confirmed": "false"}, []),
        ("clear", {"confirmed": "true"}, [["cleared", "none"]]),
        ("trigger_dag_run", {"conf": {"key": "MARKER"}, "state": "MARKER"}, [["triggered", "none"]]),
        ("cli_task_clear", "MARKER", [["cleared", "none"]]),
        ("variable.edit", {"val": "MARKER"}, []),
        ("paused", {"is_paused": True}, [["paused", "none"]]),
        ("paused", {"is_paused": False}, [["unpaused", "none"]]),
        ("api.patch_dag", {"is_paused": True}, [["paused", "none"]]),
        ("patch_dag", {"is_paused": False, "method": "PATCH"}, [["unpaused", "none"]]),
        ("patch_dag", {"is_paused": None, "scheduling_state": "draining"}, [["paused", "none"]]),
        ("patch_dag", {"is_paused": "MARKER"}, []),
        ("cli_dag_pause", {"full_command": "MARKER"}, [["paused", "none"]]),
        ("cli_dag_unpause", {"full_command": "MARKER"}, [["unpaused", "none"]]),
    ],
)
def test_only_real_actions_count_and_nothing_else_of_them_is_kept(event, extra, expected):
    actions = tables_of([entry(event, extra)])["actions"]
    assert actions[["action", "state"]].to_numpy().tolist() == expected
    assert "MARKER" not in actions.to_csv()


@pytest.mark.parametrize(("value", "action"), [("True", "paused"), ("'false'", "paused"), ("'true'", "unpaused")])
def test_the_scheduler_and_older_pages_log_a_pause_as_a_list_of_pairs(value, action):
    logged = entry("paused", None) | {"extra": f"[('dag_id', 'flaky'), ('is_paused', {value})]", "owner": "scheduler"}
    assert tables_of([logged])["actions"][["action", "user"]].to_numpy().tolist() == [[action, "scheduler"]]


@pytest.mark.slow
def test_a_quiet_poll_keeps_a_pause_that_is_over_and_an_executors_masked_report(serve, monkeypatch):
    fake = serve()
    monkeypatch.setenv("OPSKIT_STORE", "store")
    opskit.load(fake.url)
    report = "It ended. Learn more: https://airflow.apache.org/docs/x.html Extra info: redis://me:hunter2hunter2@broker"
    fake.events += [
        entry("patch_dag", {"is_paused": True}, when=ago(0.02).isoformat()),
        entry("patch_dag", {"is_paused": False}, event_log_id=2),
        entry("patch_dag", {"is_paused": True}, event_log_id=3, dag_id="no_such_dag"),
        entry("state mismatch", None, event_log_id=4, run_id="r", task_id="fetch", try_number=1) | {"extra": report},
    ]
    h = opskit.load(fake.url)
    assert h.actions[["action", "is_confirmed"]].to_numpy().tolist() == [["paused", True], ["unpaused", True]]
    assert h.scheduler_failures.report.tolist() == ["It ended. Extra info: redis://me:***@broker"]
    assert h.at(ago(0.01)).dag("flaky").is_paused
    assert h.at(ago(0.01)).scheduler_failures.empty
    monkeypatch.delenv("OPSKIT_STORE")
    for other in (opskit.load(fake.url), opskit.load(h.save("incident"))):
        assert_same(h, other, ["actions", "scheduler_failures"])


def test_the_database_log_is_read_if_it_can_be():
    db = AirflowDb().dag()
    db.run(ago(1))
    coverage = opskit.load("airflow.db").coverage
    assert (coverage.is_complete, UNREADABLE in coverage.notes) == (True, True)
    db.sql("create table log (dttm, dag_id, task_id, run_id, event, owner, extra)")
    for extra in (None, '{"upstream": "false"}'):
        db.sql("insert into log values (?, 'etl', 'load', 'r', 'success', 'ana', ?)", ago(0.5), extra)
    h = opskit.load("airflow.db")
    assert h.actions.to_numpy().tolist() == [
        ["etl", "r", "load", h.actions.requested_at[0], "marked", "success", "ana", False]
    ]
    assert h.at(ago(0.7)).actions.empty


@pytest.mark.slow
def test_a_store_keeps_each_action_once_or_else_the_note(fake, monkeypatch):
    monkeypatch.setenv("OPSKIT_STORE", "store")
    fake.grow(2, open_runs=1, failures=0)
    opskit.load(fake.url)
    if fake.events is not None:
        fake.events.append(entry("patch_task_instance", {"new_state": "failed"}, dag_id="dag_000"))
    for state in ("failed", "success", "success"):
        fake.instances[0]["state"] = state
        h = opskit.load(fake.url)
        assert (len(h.actions), UNREADABLE in h.coverage.notes) == ((1, False) if fake.major == "3" else (0, True))
    assert h.coverage.is_complete
    monkeypatch.delenv("OPSKIT_STORE")
    assert_same(h, opskit.load(fake.url), ["actions"])


def test_mapped_copies_go_by_their_masked_names(fake):
    copies = sorted((row for row in fake.instances if row["task_id"] == "square"), key=lambda row: row["map_index"])
    for row, name in zip(copies, ["emea", "db password=hunter2hunter2", "2"], strict=True):
        row.update(state="failed", rendered_map_index=name)
    log = next(text for path, text in fake.replies.items() if path.endswith("/fetch/logs/1"))
    fake.replies[f"/dags/shapes/dagRuns/{copies[0]['dag_run_id']}/taskInstances/square/logs/1"] = log
    h = opskit.load(fake.url, dags="shapes")
    assert h.attempts.rendered_map_index.dropna().tolist() == ["emea", "db password=***"]
    named = opskit.incidents(h).summary[0].partition("error of copies ")[2].partition(". ")[0].rstrip(".")
    assert sorted(named.split(", ")) == ["2", "db password=***", "emea"]
