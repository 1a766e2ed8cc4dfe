"""No published version is lost, wherever delta-rs would checkpoint by itself."""

import itertools
import json
import shutil

import pandas as pd
import pytest
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

import opskit
from opskit.history.schema import COUNT
from opskit.store import delta, versions
from opskit.store.delta import DeltaStore
from opskit.support.errors import StoreError
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.compare import assert_same


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def every_commit_is_a_hundredth(monkeypatch):
    monkeypatch.setitem(versions.CONFIGURATION, "delta.checkpointInterval", "1")
    monkeypatch.setattr(delta, "TIDY_EVERY", 1)


def unprotected():
    patch = pytest.MonkeyPatch()
    patch.delitem(versions.CONFIGURATION, "delta.enableExpiredLogCleanup")
    return patch


def lost_versions(folder):
    [manifest] = DeltaTable(f"{folder}/opskit_manifest").to_pyarrow_dataset().to_table().to_pylist()
    lost = []
    for name, version in json.loads(manifest["versions"]).items():
        try:
            DeltaTable(f"{folder}/opskit_{name}", version=version)
        except DeltaError:
            lost.append(name)
    return lost


def lake(folder="lake"):
    return DeltaStore(folder, {"a": {"n": COUNT}, "b": {"n": COUNT}})


def write(number, names="ab", *, publishes=True):
    with lake().writing() as transaction:
        for name in names:
            transaction.replace(name, pd.DataFrame({"n": [number]}))
        if publishes:
            transaction.publish({"n": number})


def read():
    return lake().read(lambda snapshot: (snapshot.state["n"], *(snapshot.rows(name).n.item() for name in "ab")))


def break_the_lake():
    patch = unprotected()
    for number in range(3):
        write(number)
    patch.undo()
    assert lost_versions("lake") == ["a", "b"]


def test_the_published_version_outlives_tidying_and_unpublished_writes():
    for number in range(3):
        write(number)
        write(-1, publishes=False)
        write(number, "a")
        assert (lost_versions("lake"), read()) == ([], (number, number, number))


def test_a_broken_store_is_read_and_then_mended_whole(monkeypatch):
    monkeypatch.setenv("OPSKIT_STORE", "store")
    db = AirflowDb().dag()
    db.run(ago(40))
    key = db.run(ago(3))
    patch = unprotected()
    patch.setattr(delta, "TIDY_EVERY", 3)
    opskit.load(db.path)
    db.rerun(key, ago(0.02))
    before = opskit.load(db.path)
    memory = DeltaStore("store/opskit_alerts", {})
    with memory.writing() as kept:
        kept.publish({"told": {"etl": 1}})
    patch.undo()
    assert "runs" in lost_versions("store")
    assert_same(opskit.load("store"), before)

    db.clean(ago(30))
    after = opskit.load(db.path)
    assert lost_versions("store") == []
    assert list(after.runs.is_deleted) == [True, False]
    assert_same(after, before, ignoring=["is_deleted"])
    with memory.writing() as kept:
        assert kept.state == {"told": {"etl": 1}}
    assert versions.is_protected(DeltaTable(memory.uri("manifest")))


@pytest.mark.slow
def test_a_kill_at_any_step_of_mending_loses_nothing(monkeypatch):
    break_the_lake()
    shutil.copytree("lake", "broken")
    for fatal in itertools.count(1):
        shutil.rmtree("lake")
        shutil.copytree("broken", "lake")
        steps = itertools.count(1)

        def mortal(step, steps=steps, fatal=fatal):
            def run(*arguments):
                if next(steps) == fatal:
                    raise Killed
                return step(*arguments)

            return run

        with monkeypatch.context() as patch:
            for name in ("protect", "tidy", "_overwrite"):
                patch.setattr(delta, name, mortal(getattr(delta, name)))
            try:
                write(9, publishes=False)
                break
            except Killed:
                assert read() == (2, 2, 2)
        write(3, "a")
        write(4, "a")
        assert (lost_versions("lake"), read()) == ([], (4, 4, 2))
    assert fatal > 6


def test_a_later_write_never_stands_in_for_a_lost_version():
    write(1)
    write(2, publishes=False)
    versions.tidy(DeltaTable("lake/opskit_a"))
    with pytest.raises(StoreError, match="damaged"):
        read()
