"""The edits that a store sees."""

from pathlib import Path

import pandas as pd
import pytest

import opskit
from opskit.sources.database import dag_code
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.web import Reply

CODE = 'with DAG("{dag_id}"):\n    Op(task_id="{task_id}", table="orders", password="hunter2hunter2")\n'


@pytest.mark.slow
def test_over_rest_code_is_read_when_a_run_moves_and_again_after_a_failure(fake, monkeypatch):
    monkeypatch.setenv("OPSKIT_STORE", "store")
    fake.grow(2, open_runs=1, failures=0)
    path = "/dagSources/dag_000" if fake.major == "3" else "/dagSources/token"
    fake.replies[path] = {"content": CODE.format(dag_id="dag_000", task_id="fetch")}
    first = opskit.load(fake.url)
    fake.replies[path]["content"] = fake.replies[path]["content"].replace("orders", "orders_v2")
    fake.requests.clear()
    assert opskit.load(fake.url).code_changes.empty
    assert not [request for request in fake.requests if "dagSources" in request.path]

    fake.runs[0]["state"] = "failed"
    fake.fault = lambda request: "dagSources" in request.path and Reply(502, {})
    assert opskit.load(fake.url).code_changes.empty
    fake.fault = lambda request: None
    h = opskit.load(fake.url)
    [edit] = h.code_changes.to_dict("records")
    assert (edit["unchanged_at"], edit["changed_at"], edit["task_ids"]) == (first.as_of, h.as_of, ["fetch"])
    assert '+    Op(task_id="fetch", table="orders_v2", password=***)' in edit["diff"]
    assert h.at(first.as_of).code_changes.empty
    assert opskit.load(h.save("incident")).code_changes["diff"].tolist() == [edit["diff"]]


def test_from_the_database_a_touch_or_another_dags_edit_is_no_change(monkeypatch):
    db = AirflowDb().dag().dag("other")
    db.run(ago(9))
    code = "".join(CODE.format(dag_id=dag_id, task_id="load") for dag_id in ("etl", "other"))
    db.sql("update dag set fileloc = 'both.py'")
    db.sql("create table dag_code (fileloc, last_updated, source_code)")
    db.sql("insert into dag_code values ('both.py', ?, ?)", ago(50), code)
    direct = opskit.load(db.path).code_changes
    monkeypatch.setenv("OPSKIT_STORE", "store")
    assert opskit.load(db.path).code_changes.equals(direct)
    assert direct.is_certain.tolist() == [False, False]

    edited_at = ago(1)
    for at, text in ((ago(2), code), (edited_at, code.replace("orders", "orders_v2", 1))):
        db.sql("update dag_code set last_updated = ?, source_code = ?", at, text)
        edits = opskit.load(db.path).code_changes.query("is_certain")
    assert edits[["dag_id", "changed_at"]].to_numpy().tolist() == [["etl", edited_at]]
    kept = pd.concat(map(pd.read_parquet, Path("store/opskit_dag_code").glob("*.parquet")))
    assert kept.source.str.contains("password=***", regex=False).all()


def test_a_secret_that_an_earlier_release_left_in_the_kept_code_is_no_edit(monkeypatch):
    monkeypatch.setenv("OPSKIT_STORE", "store")
    db = AirflowDb().dag()
    db.sql("update dag set fileloc = 'etl.py'")
    db.sql("create table dag_code (fileloc, last_updated, source_code)")
    db.sql("insert into dag_code values ('etl.py', ?, ?)", ago(50), CODE.format(dag_id="etl", task_id="load"))
    with monkeypatch.context() as earlier:
        earlier.setattr(dag_code, "mask", str)
        opskit.load(db.path)
    db.sql("update dag_code set last_updated = ?", ago(1))
    assert opskit.load(db.path).code_changes["diff"].isna().all()
