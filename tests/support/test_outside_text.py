"""Whatever text Airflow holds is made encodable, and is masked, on its way into a History."""

import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opskit
from opskit.cli import main
from opskit.diagnosis import Log
from opskit.history.logs import TryKey
from opskit.sources import gated
from opskit.store.logs import StoredLogs
from opskit.support.unicode import encodable, parse_json
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.commands import everything_written

HALF = "caf\udce9"
SPELLED_OUT = r"caf\udce9"
DESCRIPTION = "Loads postgresql://etl:hunter2@db/shop"
ASSET = "https://lake.example.com/orders?sig=hunter2"
MASKED_ASSET = "https://lake.example.com/orders?sig=***"


def everything_in(h):
    return "\n".join(table.to_csv() for table in h.tables.values())


@given(st.text(st.characters(categories=["Cs", "Ll", "So", "Po"])))
def test_any_string_in_json_comes_out_encodable(text):
    [(key, [value])] = parse_json(json.dumps({text: [text]})).items()
    assert key.encode() == value.encode()
    assert encodable(value) == value


def test_only_lone_surrogates_change():
    assert parse_json(rb'["caf\udce9", "\ud83d\ude00 \u00e9", 1, null]') == [SPELLED_OUT, "😀 é", 1, None]


@pytest.fixture
def halves_everywhere(serve, monkeypatch):
    """An Airflow with a lone surrogate in every kind of text, read through a store."""
    fake = serve("3")
    for dag in fake.dags:
        dag.update(description=HALF, owners=[HALF], tags=[{"name": HALF}])
    for row in (*fake.runs, *fake.instances):
        row.update(note=HALF, triggering_user_name=HALF, hostname=HALF, rendered_map_index=HALF)
        if row["dag_id"] == "consumer":
            row["dag_run_id"] += HALF
    fake.replies["/importErrors"]["import_errors"][0].update(filename=f"{HALF}.py", stack_trace=f"OSError: {HALF}")
    error = {"exc_type": "OSError", "exc_value": f"cannot read {HALF}.csv"}
    event = {"timestamp": "2026-01-15T02:00:00Z", "level": "error", "event": "Task failed with exception"}
    for path in (path for path in fake.replies if "/logs/" in path):
        fake.replies[path] = json.dumps(event | {"error_detail": [error]})
    monkeypatch.setenv("OPSKIT_SOURCE", fake.url)
    monkeypatch.setenv("OPSKIT_STORE", "store")


@pytest.mark.slow
def test_the_commands_work_despite_lone_surrogates(halves_everywhere, slack, capsys):
    assert [main([command]) for command in ("sync", "status", "check")] == [0, 1, 0]
    assert f"cannot read {SPELLED_OUT}.csv" in capsys.readouterr().out
    assert "cannot read caf" in "".join(slack.messages)
    h = opskit.load()
    assert set(h.dags.description) == {SPELLED_OUT}
    assert h.runs.run_id.str.endswith(SPELLED_OUT).any()
    assert list(h.import_errors.error) == [f"OSError: {SPELLED_OUT}"]


@pytest.mark.slow
def test_the_report_is_made_despite_lone_surrogates(halves_everywhere, slack):
    assert main(["report", "--slack"]) == 0
    assert f"cannot read {SPELLED_OUT}.csv".encode() in everything_written()
    assert slack.messages


def test_a_log_that_a_store_already_holds_is_made_encodable():
    key = TryKey("etl", "r1", "load", -1, 1)
    ended_at = pd.Timestamp("2026-01-15", tz="UTC")
    Path("store").mkdir()
    logs = StoredLogs(str(Path("store").resolve()))
    logs.keep(key, ended_at, Log(HALF, HALF))
    assert logs.find(key, ended_at) == Log(SPELLED_OUT, SPELLED_OUT)


def test_descriptions_and_asset_uris_from_the_api_are_masked(fake):
    for dag in fake.dags:
        dag["description"] = DESCRIPTION
    for path, reply in fake.replies.items():
        if path in ("/assets", "/datasets") or path.endswith("/details"):
            reply.update(json.loads(json.dumps(reply).replace("file:///lab/orders.csv", ASSET)))
    h = opskit.load(fake.url)
    assert set(h.dags.description) == {"Loads postgresql://etl:***@db/shop"}
    assert MASKED_ASSET in h.tasks.outlets.explode().dropna().tolist()
    assert MASKED_ASSET in h.dags.set_index("dag_id").asset_condition["consumer"]
    assert "hunter2" not in everything_in(h)


def test_a_queued_asset_meets_a_condition_in_which_its_uri_is_masked():
    due_at = pd.Timestamp("2026-01-15", tz="UTC")
    queued = [gated.QueuedAsset(due_at, ASSET, "orders", ())]
    dag = {"next_due_at": due_at, "schedule": "0 0 * * *"}
    assert gated.next_due_at(dag, {"all": [{"asset": {"uri": ASSET}}]}, queued) == due_at


def test_text_from_the_database_is_masked_and_encodable():
    task = {"owner": HALF, "outlets": [{"__type": "dataset", "__var": {"uri": ASSET}}]}
    db = AirflowDb("3.1").dag(schedule="Feed(token=hunter2)", tasks={"load": task})
    db.run(ago(3000))
    db.sql("alter table dag add column description")
    db.sql("update dag set description = ?", DESCRIPTION)
    h = opskit.load("airflow.db")
    assert list(h.dags.description) == ["Loads postgresql://etl:***@db/shop"]
    assert h.tasks[["owner", "outlets"]].to_dict("records") == [{"owner": SPELLED_OUT, "outlets": [MASKED_ASSET]}]
    assert "hunter2" not in everything_in(h)
